"""The variables that NCCL, PyTorch, Gloo and known plugins read. The facts are in `variables.tsv`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ringdoctor.model.secrets import HIDDEN
from ringdoctor.nccl.version import Version, parse

TABLE = Path(__file__).with_name("variables.tsv")
NEWEST_TORCH: Version = (2, 13, 0)
# The table starts here, so a variable that this release reads may be older.
_OLDEST_NCCL: Version = (2, 3, 7)
# Outside the catalogue, but a rule or a comparison of two runs reads the value.
_NEEDED = {
    *("MASTER_ADDR", "MASTER_PORT", "LD_LIBRARY_PATH", "LD_PRELOAD", "IBV_DRIVERS", "RDMAV_DRIVERS"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES"),
    *("PET_LOCAL_ADDR", "PET_RDZV_CONF", "VLLM_HOST_IP", "SGLANG_HOST_IP"),
    *("FI_PROVIDER", "UCX_TLS", "UCX_NET_DEVICES", "PYTORCH_CUDA_ALLOC_CONF"),
}


class Variable(NamedTuple):
    """One row of the catalogue: a variable, the library that reads it, and the values that it takes.

    `first` and `last` are releases of the owner. They are empty where there is no known limit.
    """

    name: str
    owner: str
    first: str = ""
    last: str = ""
    default: str = ""
    replaced_by: str = ""
    type: str = ""
    """A kind, then for integers perhaps `LOW..HIGH`, then `tolerated` if jobs work with other values."""

    @property
    def kind(self) -> str:
        return self.type.partition(" ")[0]

    @property
    def bounds(self) -> tuple[int, int] | None:
        if ".." not in self.type:
            return None
        low, high = self.type.split()[1].split("..")
        return int(low), int(high)

    def removed_in(self, version: Version) -> bool:
        """Whether `version` no longer reads it. Patch releases of one minor release count as one."""
        return bool(self.last) and version[:2] > parse(self.last)[:2]

    def newer_than(self, version: Version) -> bool:
        """Whether it was added after `version`."""
        first = parse(self.first)
        unbounded = not self.first or (self.owner == "nccl" and first <= _OLDEST_NCCL)
        # No 2.31 was examined, so what 2.32 added may date from there.
        earliest = (2, 31) if first[:2] == (2, 32) else first[:2]
        return not unbounded and version[:2] < earliest


@cache
def catalogue() -> dict[str, Variable]:
    """Return every known variable by name."""
    rows = (line.split("\t") for line in TABLE.read_text(encoding="utf-8").splitlines()[1:])
    return {row[0]: Variable(*row) for row in rows}


def without_unknown_values(values: Mapping[str, str]) -> dict[str, str]:
    """The variables as a snapshot holds them. Any value that ringdoctor has no use for may be a secret."""

    def is_kept(name: str, value: str) -> bool:
        is_switch = len(value) <= 1
        return is_switch or name in catalogue() or name in _NEEDED

    return {name: value if is_kept(name, value) else HIDDEN for name, value in values.items()}
