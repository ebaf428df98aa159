"""Finds and ends what is left of a job whose keeper is gone, from outside the job's family."""

from __future__ import annotations

import contextlib
import os
import signal

from ..runtime.core import Agent
from . import process_tree
from . import spool as spools

VARIABLE = "RINGDOCTOR_SPOOL"
"""Every process of a job inherits it."""
_RANK_WRAPPERS = ("job.rank_wrapper", "job_rank")  # the second in jobs that 0.1.0 detached


def _words(pid: int, name: str) -> list[str]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return os.fsdecode(file.read()).split("\0")
    return []


def _runs(pid: int, spool: str, module: str) -> bool:
    return _words(pid, "cmdline")[-3:-1] == spools.command(spool, module)[-2:]


def _belongs(pid: int, spool: str) -> bool:
    # A job that an older release detached has only the second variable, and only unless its user set it.
    marks = {f"{VARIABLE}={spool}/", f"TORCH_NCCL_DEBUG_INFO_PIPE_FILE={spool}/dump-"}
    wraps_a_rank = any(_runs(pid, spool, module) for module in _RANK_WRAPPERS)
    return wraps_a_rank or not marks.isdisjoint(_words(pid, "environ"))


def end(agent: Agent, spool: str, grace: float) -> list[int]:
    """SIGTERM, and SIGKILL after `grace` seconds. Returns the processes that outlive both."""
    guards = [pid for pid in process_tree.everyone() if _runs(pid, spool, "job.guard")]
    known: set[tuple[int, str]] = set()  # a process without the variable stays known when its parent dies

    def left() -> list[int]:
        marked = [pid for pid in process_tree.everyone() if _belongs(pid, spool)]
        known.update(
            (pid, process_tree.birth(pid)) for pid in [*marked, *process_tree.descendants([*marked, *guards])]
        )
        return sorted(pid for pid, birth in known if birth and process_tree.birth(pid) == birth)

    if not guards:  # a guard has sent it already
        process_tree.send(left(), signal.SIGTERM)
    return process_tree.end(left, grace)
