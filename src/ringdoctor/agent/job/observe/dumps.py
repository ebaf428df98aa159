"""Has ranks write their Flight Recorder dumps, through the pipe that torch opens for that."""

from __future__ import annotations

import binascii
import contextlib
import os
import time
import zlib
from typing import Any

_DUMP_SECONDS = 8
_LARGEST = 64 << 20
NO_PIPE = (
    "a rank has no pipe through which to ask for a dump. An NCCL job opens one if it is started with "
    "TORCH_NCCL_DEBUG_INFO_PIPE_FILE=/tmp/dump-"
)


def has_pipe(variables: dict[str, str], number: int, opened: set[str]) -> bool:
    """Say whether a rank holds the pipe that its variables name. No other pipe is ever written to."""
    stem = variables.get("TORCH_NCCL_DEBUG_INFO_PIPE_FILE")
    return bool(stem) and os.path.basename(f"{stem}{number}.pipe") in map(os.path.basename, opened)


def collect(pid: int, variables: dict[str, str], number: int) -> str:
    """Return a fresh dump of a rank that has a pipe, compressed and in base64."""
    stem = variables["TORCH_NCCL_DEBUG_INFO_PIPE_FILE"]
    named = variables.get("TORCH_FR_DUMP_TEMP_FILE") or variables.get("TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
    cache = variables.get("XDG_CACHE_HOME") or f"{variables.get('HOME', '')}/.cache"
    usual = [
        f"{cache}/torch/comm_lib_trace_rank_",
        f"{cache}/torch/nccl_trace_rank_",
        "/tmp/nccl_trace_rank_",
    ]
    prefixes = [_as_seen_by(pid, prefix) for prefix in ([named] if named else usual)]
    written = _request(_as_seen_by(pid, stem), prefixes, [number])
    if not written:
        raise RuntimeError(f"a rank wrote no dump within {_DUMP_SECONDS} s")
    with open(written[number], "rb") as file:
        return binascii.b2a_base64(zlib.compress(file.read(_LARGEST), 1)).decode()


def _as_seen_by(pid: int, path: str) -> str:
    return f"/proc/{pid}/root{path}" if os.path.isabs(path) else f"/proc/{pid}/cwd/{path}"


def request_dumps(env: dict[str, Any], numbers: list[int]) -> dict[int, str] | None:
    """Ask these ranks for a Flight Recorder dump, and return the files that come, by rank.

    `env` is the ranks' environment. Returns None where that names no pipe or no file.
    """
    prefix = env.get("TORCH_FR_DUMP_TEMP_FILE") or env.get("TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
    stem = env.get("TORCH_NCCL_DEBUG_INFO_PIPE_FILE")
    return _request(stem, [prefix], numbers) if prefix and stem else None


def _request(stem: str, prefixes: list[str], numbers: list[int]) -> dict[int, str]:
    paths = {f"{prefix}{number}": number for prefix in prefixes for number in numbers}
    before = {path: _version(path) for path in paths}
    asked = {number for number in numbers if _poke(f"{stem}{number}.pipe")}
    deadline, seen = time.monotonic() + _DUMP_SECONDS, before
    written: dict[int, str] = {}
    while asked and time.monotonic() < deadline:
        time.sleep(0.3)
        earlier, seen = seen, {path: _version(path) for path in paths}
        fresh = [path for path in paths if seen[path] not in (before[path], None)]
        written = {paths[path]: path for path in fresh if paths[path] in asked}
        if written.keys() == asked and seen == earlier:
            break
    return written


def _version(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return (status.st_mtime_ns, status.st_size) if status.st_size else None
    return None


def _poke(path: str) -> bool:
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        return os.write(pipe, b"1\n") > 0
    finally:
        os.close(pipe)
