"""What /proc says of a process and of the node: state, CPU time, I/O, open files and what it waits for."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

from ...runtime import files
from .. import process_tree

_CALLS = {
    "x86_64": {
        "descriptor": (0, 1, 17, 18, 19, 20, 42, 43, 44, 45, 46, 47, 74, 75, 288),
        "path": (2, 4, 6),
        "path at": (257, 262, 332),
        "lock": (72, 73),
        "child": (61, 247),
        "sleep": (35, 230),
        "futex": (202,),
        "poll": (7, 23, 232, 270, 271, 281, 441),
    },
    "aarch64": {
        "descriptor": (63, 64, 65, 66, 67, 68, 82, 83, 202, 203, 206, 207, 211, 212, 242),
        "path at": (56, 79, 291),
        "lock": (25, 32),
        "child": (95, 260),
        "sleep": (101, 115),
        "futex": (98,),
        "poll": (22, 72, 73, 441),
    },
}
_SELECT = (23, 270, 72)
_CHANNELS = {
    "sleep": "nanosleep|nsleep",
    "pipe": "pipe_(read|write|wait)|wait_for_partner|fifo_open",
    "lock": "locks_|flock_|setlk",
    "child": "do_wait",
    "futex": "futex",
    "poll": "poll|select",
    "file": "folio_wait|wait_on_page|io_schedule|rpc_wait|nfs_|request_wait_answer|ptlrpc",
}


def descriptors(pid: int) -> dict[int, str]:
    """Return what each open descriptor leads to, such as a path or `socket:[123]`."""
    found = {}
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found[int(name)] = os.readlink(f"/proc/{pid}/fd/{name}")
    return found


def read(pid: int, thread: int, peers: dict[str, str]) -> dict[str, Any]:
    """Return the fields of `model.job.Process` for one thread. `peers` names the far end of each socket."""
    task = f"/proc/{pid}/task/{thread}"
    fields, whole = process_tree.status(f"{pid}/task/{thread}"), process_tree.status(pid)
    if not (fields and whole):
        return {"pid": pid}
    tick = os.sysconf("SC_CLK_TCK")
    counts = dict(
        re.findall(r"(\w+):\s+(\d+)", f"{files.read(task + '/status')}\n{files.read(task + '/io')}")
    )
    named = {"wakeups": "voluntary_ctxt_switches", "read_bytes": "rchar", "written_bytes": "wchar"}
    channel = files.word(f"{task}/wchan") or ""
    uptime = (files.read("/proc/uptime") or "").partition(" ")[0]
    return {
        "pid": pid,
        "command": files.word(f"/proc/{pid}/comm") or "",
        "age": round(max(0.0, float(uptime) - int(whole[19]) / tick), 2) if uptime else None,
        "state": fields[0],
        "waits_in": "" if channel == "0" else channel,
        "waits_for": _wait(pid, task, channel, peers) if fields[0] in "SD" else None,
        "cpu_seconds": (int(fields[11]) + int(fields[12])) / tick,
        **{field: int(counts[name]) for field, name in named.items() if name in counts},
    }


def _wait(pid: int, task: str, channel: str, peers: dict[str, str]) -> dict[str, Any] | None:
    """Go by the system call. Reading that needs the right to trace, and the wait channel does not."""
    words = (files.read(f"{task}/syscall") or "").split()
    if len(words) > 3:
        call, first, second = int(words[0]), int(words[1], 16), int(words[2], 16)
        calls = _CALLS.get(os.uname().machine, {})
        kind = next((kind for kind, numbers in calls.items() if call in numbers), None)
        with contextlib.suppress(OSError, OverflowError):
            if kind in ("descriptor", "lock"):
                return _on_descriptor(pid, first, kind, peers)
            if kind in ("path", "path at"):
                return {"kind": "file", "target": _text_at(pid, first if kind == "path" else second)}
            if kind == "poll" and call in _SELECT and first == 0:  # time.sleep before Python 3.11
                return {"kind": "sleep"}
            if kind:
                return {"kind": kind}
    return next(({"kind": kind} for kind, names in _CHANNELS.items() if re.search(names, channel)), None)


def _on_descriptor(pid: int, descriptor: int, kind: str, peers: dict[str, str]) -> dict[str, Any]:
    target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
    if kind == "lock":
        return {"kind": "lock", "target": target, "holder": _holder(pid)}
    if target.startswith("socket:"):
        return {"kind": "socket", "target": peers.get(target, "")}
    if target.startswith("pipe:"):
        return {"kind": "pipe"}
    return {"kind": "file", "target": target}


def _holder(waiter: int) -> int | None:
    """Return who holds the lock that a process waits for. The kernel lists waiters under the holder."""
    holder = None
    for line in (files.read("/proc/locks", 4 << 20) or "").splitlines():
        owner = line.split()[-4]
        if "->" not in line:
            holder = int(owner) if owner.isdecimal() else None
        elif owner == str(waiter):
            return holder
    return None


def _text_at(pid: int, address: int) -> str:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), 1024, address).partition(b"\0")[0].decode(errors="replace")


def pressure() -> dict[str, float]:
    found = {}
    for resource in ("cpu", "memory", "io"):
        if share := re.match(r"some avg10=([0-9.]+)", files.read(f"/proc/pressure/{resource}") or ""):
            found[resource] = float(share[1])
    return found
