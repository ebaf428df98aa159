"""Every process that descends from this one, including those that tried to leave as daemons."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from typing import Callable, Iterable

from ..runtime import files

_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS = 10


def adopt_orphans() -> None:
    with contextlib.suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def status(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat from the state on. Empty when the process is gone."""
    return (files.read(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()


def birth(pid: int) -> str:
    """When a process started, which tells it from a later one with its number. Empty once it has ended."""
    fields = status(pid)
    ended = not fields or (fields[0] == "Z" and fields[17] == "1")  # a zombie's other threads may live on
    return "" if ended else fields[19]


def everyone() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def _children() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid in everyone():
        fields = status(pid)
        if fields:
            children.setdefault(int(fields[1]), []).append(pid)
    return children


def catchers(root: int, number: int) -> list[int]:
    """The topmost processes from `root` down that handle a signal. Others would die of it."""
    children, waiting, found = _children(), [root], []
    for pid in waiting:
        caught = re.search(r"SigCgt:\s*(\w+)", files.read(f"/proc/{pid}/status") or "")
        if caught and int(caught[1], 16) >> (number - 1) & 1:
            found.append(pid)
        else:
            waiting += children.pop(pid, [])
    return found


def descendants(roots: list[int] | None = None) -> list[int]:
    """Those of `roots`, by default of this process."""
    roots = [os.getpid()] if roots is None else roots
    children, found = _children(), list(roots)
    for pid in found:
        found += children.pop(pid, [])
    return found[len(roots) :]


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def end(find: Callable[[], list[int]], grace: float) -> list[int]:
    """Kill what `find` still gives after `grace` seconds. Returns what does not die, as in a stuck driver."""
    kill_at = time.monotonic() + max(0, grace)
    while (left := find()) and time.monotonic() < kill_at + _KILL_SECONDS:
        if time.monotonic() >= kill_at:
            send(left, signal.SIGKILL)
        time.sleep(0.05)
    return left


def kill_all() -> bool:
    """Whether there was anything left to kill."""
    left = descendants()
    send(left, signal.SIGKILL)
    return bool(left)


def reap() -> dict[int, int]:
    """The children that have ended, with their status. A negative one is a signal."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        for pid, outcome in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
            ended[pid] = -os.WTERMSIG(outcome) if os.WIFSIGNALED(outcome) else os.WEXITSTATUS(outcome)
    return ended
