"""What can be learned of a silent job's ranks from outside: RAS, Flight Recorder dumps and stacks."""

from __future__ import annotations

import functools
import glob
import os
import shutil
from typing import Any, Callable

from ..runtime import files
from ..runtime.core import Agent, describe
from ..runtime.threads import gather
from . import process_tree
from . import spool as spools
from .observe import stacks
from .observe.dumps import request_dumps
from .observe.ras import ask as ask_ras
from .operations import Inspected, InspectedProcess

SECONDS = 15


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
        tasks["ras"] = functools.partial(ask_ras, ras, "VERBOSE STATUS\n", SECONDS - 1)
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
    return [list(frame) for frame in stacks.read(agent, pid).stacks[-1]]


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
