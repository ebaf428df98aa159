"""Starts a job's keeper and outlives it, so that the ranks end even when the keeper is killed or stuck.

Its stdin comes from the agent and carries the controller's beats. When it ends, or the lease runs out, the
guard closes the keeper's stdin.
"""

from __future__ import annotations

import os
import select
import shutil
import signal
import subprocess
import time

from ..runtime.lease import MARGIN_SECONDS, Lease
from . import process_tree, rank_wrapper, remains
from . import spool as spools
from .keeper import AFTER_FAILURE_SECONDS

_TURN_SECONDS = 0.05


class Guard:
    """Runs the keeper, and ends the job's processes if the keeper does not."""

    def __init__(self, spool: str) -> None:
        self._spool = spool
        self._lease: Lease | None = None
        self._attached = True
        self._kill_at = float("inf")
        self._keeper = subprocess.Popen(
            spools.command(spool, "job.keeper"),
            stdin=subprocess.PIPE,
            env={**os.environ, remains.VARIABLE: spool + os.sep},
            start_new_session=True,
        )
        for stream in (1, 2):  # the agent reads the keeper's first words until this pipe ends
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    def run(self) -> None:
        while self._keeper.pid not in process_tree.reap() and time.monotonic() < self._kill_at:
            self._turn()
        plan = spools.load(self._spool, spools.PLAN)
        grace = min(AFTER_FAILURE_SECONDS, plan.get("grace", 0), self._kill_at - time.monotonic())
        process_tree.send(process_tree.descendants(), signal.SIGTERM)
        process_tree.end(_unreaped_descendants, grace)
        if not plan.get("detach"):
            while self._attached:  # the controller may have some of the journal left to read
                self._turn()
            shutil.rmtree(self._spool, ignore_errors=True)

    def _turn(self) -> None:
        if not self._attached:
            time.sleep(_TURN_SECONDS)
        elif not select.select([0], [], [], _TURN_SECONDS)[0]:
            if self._lease and self._lease.expired:
                self._hang_up()
        elif not os.read(0, 4096):
            self._hang_up()
        elif self._lease:
            self._lease.renew()
        elif seconds := spools.load(self._spool, spools.PLAN).get("lease"):
            self._lease = Lease(seconds)

    def _hang_up(self) -> None:
        assert self._keeper.stdin is not None
        self._keeper.stdin.close()
        self._attached = False
        plan = spools.load(self._spool, spools.PLAN)
        if not plan.get("detach"):
            self._kill_at = time.monotonic() + plan.get("grace_when_cut_off", 0) + MARGIN_SECONDS


def _unreaped_descendants() -> list[int]:
    process_tree.reap()
    return process_tree.descendants()


def main(spool: str) -> None:
    process_tree.adopt_orphans()
    for number in rank_wrapper.SIGNALS:  # they are meant for the ranks, which would inherit SIG_IGN
        signal.signal(number, lambda number, frame: None)
    Guard(spool).run()
