"""What the rules on variables take and give. `lint` applies them to files, and `check` to live nodes."""

from typing import NamedTuple

from ringdoctor.model.findings import Severity
from ringdoctor.nccl.variables import NEWEST_TORCH, Variable
from ringdoctor.nccl.version import NEWEST, Version


class Versions(NamedTuple):
    """Names the releases of NCCL and PyTorch that variables are judged for."""

    nccl: Version = NEWEST
    torch: Version = NEWEST_TORCH
    torch_is_given: bool = False
    """The user named the release, so a file may be rewritten for it."""

    def of(self, variable: Variable) -> Version:
        return self.torch if variable.owner == "torch" else self.nccl


class Problem(NamedTuple):
    """Describes a mistake and its fix, before a file or a node makes a finding of it."""

    id: str
    severity: Severity
    summary: str
    fix: str
    rename: str | None = None
    """A name that means the same, so that a file may be rewritten with it."""
    meant: str | None = None
    """The real name that this one misspells."""
