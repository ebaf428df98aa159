"""What to run, and how it ended."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ringdoctor.causes import catalogue
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report

MOST_RANKS_PER_NODE = 256
LINK_TIMEOUT = 120.0
LINK_TIMEOUTS = (5, 86400)
STALLED = 124
"""The exit status of a job that was killed for its silence, as `timeout` has it."""
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "vllm", "mpirun", "srun", "bash", "sh", "uv")
_LAUNCHER_MODULES = (["-m", "torch.distributed.run"], ["-m", "torch.distributed.launch"])
_INTERPRETER = re.compile(r"python([\d.]*)")


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """The fields are `run`'s options of the same names."""

    command: Sequence[str]
    nproc_per_node: int | None = None
    exec: bool = False
    no_python: bool = False
    override: bool = False
    force: bool = False
    ignore: Sequence[str] = ()
    strict: bool = False
    stall_timeout: float | None = None
    kill_on_stall: bool = False
    grace: float = 60
    link_timeout: float = LINK_TIMEOUT
    detach: bool = False
    run_dir: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.command, str) or not all(isinstance(word, str) for word in self.command):
            raise InputError("the command must be a list of strings, such as ['train.py', '--lr', '0.1']")
        if not self.argv or not self.argv[0]:
            raise InputError("name the script to run: ringdoctor run [OPTIONS] -- train.py ARGS")
        if self.python:
            _require_script(self.argv)
        elif self.program and re.search(r"[\s=]", self.program):
            raise InputError(
                f"{self.program!r} is not the name of a program. For a shell line, write: sh -c 'LINE'"
            )
        if self.nproc_per_node is not None and not 0 < self.nproc_per_node <= MOST_RANKS_PER_NODE:
            raise InputError(
                f"--nproc-per-node must be from 1 to {MOST_RANKS_PER_NODE}, not {self.nproc_per_node}"
            )
        require_valid_times(self.stall_timeout, self.kill_on_stall, self.grace)
        least, most = LINK_TIMEOUTS
        if not least <= self.link_timeout <= most:
            raise InputError(
                f"--link-timeout must be from {least} to {most} seconds, not {self.link_timeout}"
            )
        for name in self.ignore:
            catalogue.require_known(name, or_family=True)

    @property
    def python(self) -> bool:
        """Whether `argv` goes to the job's interpreter."""
        return not (self.exec or self.no_python)

    @property
    def argv(self) -> list[str]:
        words = list(self.command)
        redundant = self.python and words and _INTERPRETER.fullmatch(words[0])
        return words[1:] if redundant else words

    @property
    def python_version(self) -> str:
        """The one in a leading `python3.12`, which the job's interpreter must then have."""
        named = self.python and _INTERPRETER.fullmatch(self.command[0])
        return named[1] if named else ""

    @property
    def file(self) -> str | None:
        """The path that must exist on every node."""
        first = self.argv[0]
        return first if (not first.startswith("-") if self.python else "/" in first) else None

    @property
    def program(self) -> str | None:
        """The name that must be on every node's PATH."""
        return None if self.python or self.file else self.argv[0]


@dataclass(frozen=True)
class Outcome:
    status: int
    """The job's exit status. 1 where it was not launched, and 0 once it is detached."""
    report: Report
    """Why it failed or was not launched. Otherwise the check's report."""
    folder: Path
    launched: bool = True
    failed: bool = False
    """It was refused, failed or stalled, and `report` says why. Being told to stop is no failure."""
    unconfirmed: Sequence[str] = ()
    """The nodes on which the job's processes could not be confirmed dead."""


def _require_script(argv: list[str]) -> None:
    first, name = argv[0], os.path.basename(argv[0])
    if _INTERPRETER.fullmatch(name):
        raise InputError(
            f"{first} is an interpreter, and the check must see it too. Write --python {shlex.quote(first)} "
            "before the --, and the script alone after it."
        )
    if name in _LAUNCHERS or name.endswith(".sh") or argv[:2] in _LAUNCHER_MODULES:
        raise InputError(
            f"{argv[1] if first == '-m' else first} is not a Python script, and `run` starts torchrun "
            "itself. Give the script alone, or add --exec to run this once per node, or --no-python to run "
            "it once per rank."
        )


def require_valid_times(stall_timeout: float | None, kill_on_stall: bool, grace: float | None) -> None:
    if stall_timeout is not None and not (math.isfinite(stall_timeout) and stall_timeout > 0):
        raise InputError(f"--stall-timeout must be a number of seconds above 0, not {stall_timeout}")
    if kill_on_stall and stall_timeout is None:
        raise InputError("--kill-on-stall needs --stall-timeout")
    if grace is not None and not (math.isfinite(grace) and grace >= 0):
        raise InputError(f"--grace must be 0 or more seconds, not {grace}")
