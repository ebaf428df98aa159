"""What can be learned of a silent job's ranks from outside: RAS, Flight Recorder dumps and stacks."""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from typing import Any, Callable

from ..runtime import files
from ..runtime.core import Agent, describe
from ..runtime.threads import gather
from . import process_tree
from . import spool as spools
from .operations import Inspected, InspectedProcess

SECONDS = 15
_DUMP_SECONDS = 8


def processes(agent: Agent, pids: list[int], ras: str | None) -> Inspected:
    """Return the state and stack of any processes of this user, by pid, and what RAS says at `ras`."""
    return _inspect(agent, {str(pid): pid for pid in pids}, ras, {})


def examine(agent: Agent, spool: str, folder: str, ras: str | None) -> Inspected:
    """Inspect a launched job's ranks, by local rank. Their dumps follow in the journal, under `folder`."""
    plan = spools.load(spool, spools.PLAN)
    dump = functools.partial(_dump, spool, {**agent.environ, **plan["env"]}, plan["numbers"], folder)
    found = _inspect(agent, spools.load(spool, spools.RANKS), ras, {"dumps": dump})
    spools.tell(spool, "collect", folder=folder)
    return found


def _inspect(
    agent: Agent, pids: dict[str, int], ras: str | None, meanwhile: dict[str, Callable[[], Any]]
) -> Inspected:
    """Ask every source at once, because any of them may take until the deadline."""
    seen = {name: _state(pid) for name, pid in pids.items()}
    tasks = dict(meanwhile)
    for name, pid in pids.items():
        tasks[name] = functools.partial(_stack, agent, pid)
    if ras:
        tasks["ras"] = functools.partial(_ask_ras, ras)
    found = gather(tasks, SECONDS)
    for name, process in seen.items():
        if isinstance(found[name], Exception):
            process["why_no_stack"] = describe(found[name])
        else:
            process["stack"] = found[name]
    answer = found.get("ras")
    return {"processes": seen, "ras": answer if isinstance(answer, str) else None}


def _state(pid: int) -> InspectedProcess:
    return {
        "state": "".join(process_tree.status(pid)[:1]),
        "waits_in": files.word(f"/proc/{pid}/wchan") or "",
        "stack": [],
        "why_no_stack": None,
    }


def _stack(agent: Agent, pid: int) -> list[list[Any]]:
    """Return the main thread's function, file and line, innermost first."""
    path = os.pathsep.join([os.path.dirname(sys.executable), agent.environ.get("PATH", "")])
    program = shutil.which("py-spy", path=path)
    if program is None:
        raise RuntimeError("py-spy is not installed (pip install py-spy)")
    argv = [program, "dump", "--nonblocking", "--json", "--pid", str(pid)]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS - 1)
    if done.returncode:
        raise RuntimeError("py-spy: " + done.stderr.decode(errors="replace").strip().partition("\n")[0])
    threads = json.loads(done.stdout)
    main = next((one for one in threads if one.get("thread_name") == "MainThread"), threads[-1])
    return [[frame["name"], frame["filename"], frame["line"]] for frame in main["frames"][:100]]


def _ask_ras(address: str) -> str:
    host, _, port = address.rpartition(":")
    with socket.create_connection((host.strip("[]") or "localhost", int(port)), SECONDS - 1) as link:
        link.sendall(b"VERBOSE STATUS\n")
        with link.makefile("rb") as answer:
            return answer.read(4 << 20).decode(errors="replace")


def _dump(spool: str, env: dict[str, Any], numbers: list[int], folder: str) -> None:
    """Copy a fresh dump of each rank into the spool's `folder`."""
    own = os.path.join(spool, spools.FILES)
    written = request_dumps(env, numbers)
    if written is None:
        return
    os.makedirs(os.path.join(own, folder), exist_ok=True)
    for number, path in written.items():
        shutil.copy(path, os.path.join(own, folder, f"flight-recorder-{number}"))
    for path in glob.glob(os.path.join(glob.escape(own), "flight-recorder-*")):
        os.unlink(path)  # if the job recovers, these must not pass for its last state


def request_dumps(env: dict[str, Any], numbers: list[int]) -> dict[int, str] | None:
    """Ask these ranks for a Flight Recorder dump, and return the files that come, by rank.

    `env` is the ranks' environment. Returns None where that names no pipe or no file.
    """
    prefix = env.get("TORCH_FR_DUMP_TEMP_FILE") or env.get("TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
    stem = env.get("TORCH_NCCL_DEBUG_INFO_PIPE_FILE")
    if not (prefix and stem):
        return None
    before = {number: _version(f"{prefix}{number}") for number in numbers}
    asked = [number for number in numbers if _poke(f"{stem}{number}.pipe")]
    deadline, seen = time.monotonic() + _DUMP_SECONDS, before
    written: list[int] = []
    while asked and time.monotonic() < deadline:
        time.sleep(0.3)
        earlier, seen = seen, {number: _version(f"{prefix}{number}") for number in numbers}
        written = [number for number in asked if seen[number] not in (before[number], None)]
        if written == asked and seen == earlier:
            break
    return {number: f"{prefix}{number}" for number in written}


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
