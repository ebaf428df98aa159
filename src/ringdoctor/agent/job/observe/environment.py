"""The variables by which launchers tell a process its place in a job. No other variable is kept."""

from __future__ import annotations

import os
import re
import struct
from typing import Iterable

from ...runtime import files
from . import elf

_KEPT = re.compile(
    r"(LOCAL_|NODE_|GROUP_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_(ADDR|PORT)|PET_(NNODES|NODE_RANK|NPROC_PER_NODE)"
    r"|PET_(MASTER_ADDR|MASTER_PORT|RDZV_ENDPOINT|RDZV_ID)|SLURM_(JOB_ID|STEP_ID|PROCID|LOCALID|STEP_NUM_TASKS)"
    r"|(OMPI|MV2)_COMM_WORLD_(RANK|SIZE|LOCAL_RANK)|PMIX?_(RANK|SIZE|NAMESPACE)|PALS_(RANKID|APID)|RAY_JOB_ID"
    r"|NCCL_RAS_ADDR|TORCH_FR_DUMP_TEMP_FILE|TORCH_NCCL_DEBUG_INFO_(TEMP|PIPE)_FILE|CUDA_VISIBLE_DEVICES"
    r"|HOME|XDG_CACHE_HOME"
)
_LIBC = re.compile(r".*/(libc[.-]|ld-musl)[^/]*")
_MOST_VARIABLES = 8192


def at_start(pid: int) -> dict[str, str] | None:
    """Return the variables that a process was started with, or None if it is not ours to look at."""
    text = files.read(f"/proc/{pid}/environ", 4 << 20)
    return None if text is None else _kept(text.split("\0"))


def now(pid: int, loaded: list[elf.Mapping]) -> dict[str, str]:
    """Return the variables that a process has now, or none where its memory cannot be read.

    Ray Train and Lightning set a rank's variables after its start, and a new process title erases the
    kernel's copy.
    """
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            return _kept(_entries(memory.fileno(), _table(pid, loaded)))
    except (OSError, ValueError, LookupError, OverflowError, struct.error):
        return {}


def _table(pid: int, loaded: list[elf.Mapping]) -> int:
    """Return the address of `environ`. A program that has its own copy overrides the C library's."""
    paths = [os.readlink(f"/proc/{pid}/exe"), *(one.path for one in loaded if _LIBC.fullmatch(one.path))]
    for path in paths:
        file = elf.of(pid, path)
        address = elf.exported(file, b"__environ") or elf.exported(file, b"environ")
        if address:
            return address + file.shift(loaded, path)
    raise LookupError("environ")


def _entries(memory: int, variable: int) -> Iterable[str]:
    (table,) = struct.unpack("Q", os.pread(memory, 8, variable))
    for number in range(_MOST_VARIABLES):
        (entry,) = struct.unpack("Q", os.pread(memory, 8, table + 8 * number))
        if not entry:
            return
        yield os.pread(memory, 1024, entry).partition(b"\0")[0].decode(errors="replace")


def _kept(entries: Iterable[str]) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if _KEPT.fullmatch(name)}


def number(variables: dict[str, str], *names: str) -> int | None:
    """Return the value of the first of these variables that holds a whole number."""
    values = (variables.get(name, "") for name in names)
    return next((int(value) for value in values if re.fullmatch(r"[0-9]{1,7}", value)), None)
