"""A member's place in a group that has formed."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence

from ringdoctor.connectors.peers.rank_assignment import Placement
from ringdoctor.inprocess import environment
from ringdoctor.inprocess.command import Command
from ringdoctor.inprocess.heartbeat import Failure, PeerHeartbeat
from ringdoctor.model import clock
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Master, Report
from ringdoctor.model.join_errors import CommandError
from ringdoctor.model.text import printable
from ringdoctor.plan.rank_variables import rank_variables

_ECHO_SECONDS = 5
"""After a peer has failed, how long a command may stay silent before it is taken to be waiting for it."""


def place_variables(placement: Placement, master: Master | None = None) -> dict[str, str]:
    """Return a member's rank variables. With `master` they are complete, as a launcher would set them."""
    return rank_variables(
        rank=placement.rank,
        world_size=placement.world_size,
        local_rank=placement.local_rank,
        local_world_size=placement.local_world_size,
        node_rank=placement.node_rank if master else None,
        master=master,
    )


class Group:
    """Gives a member its rank, the master and the job's variables, and runs its training command."""

    def __init__(
        self, placement: Placement, report: Report, variables: environment.Changes, heartbeat: PeerHeartbeat
    ) -> None:
        assert report.master is not None
        self.rank, self.world_size = placement.rank, placement.world_size
        self.local_rank, self.local_world_size = placement.local_rank, placement.local_world_size
        self.node, self.node_rank, self.nodes = placement.node, placement.node_rank, placement.nodes
        self.master_addr, self.master_port = report.master.addr, report.master.port
        self.report = report
        self.settings = dict(report.settings.get(placement.node, {}))
        self.env: dict[str, str | None] = {
            **variables,
            **place_variables(placement, report.master),
            "TORCHELASTIC_USE_AGENT_STORE": None,  # it would keep rank 0 from starting the store
        }
        """Every variable that the block changes. None means unset."""
        self._heartbeat = heartbeat

    def __repr__(self) -> str:
        return f"<Group: rank {self.rank} of {self.world_size} on {self.node}>"

    def run(
        self,
        command: Sequence[str | os.PathLike[str] | int | float],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        log: Callable[[str], object] | None = None,
        check: bool = True,
        watch: bool = True,
    ) -> int:
        """Run this rank's training command, and return its exit status.

        Each line of its stdout and stderr goes to `log`, by default to `sys.stdout`, which Celery and Airflow
        send to the task's log. With `check`, a status other than 0 raises `CommandError`. With `watch`, a
        command that falls silent after another member failed or died is stopped, which raises it too.
        """
        if isinstance(command, str | bytes | os.PathLike) or not command:
            raise InputError("the command must be a list of words, such as [sys.executable, 'train.py']")
        if not (log is None or callable(log)):
            raise InputError("log must be a function that takes a line, such as print or logger.info")
        for name, value in (env or {}).items():
            if not isinstance(value, str | os.PathLike):
                raise InputError(f"the value of {name} must be text")
        environ = {"PYTHONUNBUFFERED": "1", **environment.changed(environment.unchanged(), self.env)}
        argv = [str(word) for word in command]
        running = Command(argv, {**environ, **(env or {})}, cwd, log or _print)
        with contextlib.closing(running):
            self._heartbeat.starting(argv)
            status, cause = self._follow(running, watch=watch)
        me = f"rank {self.rank} on {self.node}"
        first = printable(cause.why) if cause else None
        lines = [printable(line) for line in running.tail]
        after = f", after {lines[-1]!r}" if lines else ""
        self._heartbeat.finished(f"failed: its command {_ending(status)}{after}" if status else None)
        if status is None:
            raise CommandError(f"The command of {me} was stopped, because {first}.")
        if status and check:
            summary = f"The command of {me} {_ending(status)}."
            if first:
                summary += f" Before that, {first}."
            if lines:
                summary += " Its last lines:"
            raise CommandError("\n  ".join([summary, *lines]), status)
        return status

    def _follow(self, running: Command, *, watch: bool) -> tuple[int | None, Failure | None]:
        all_well_at = clock.now()
        while (status := running.follow(0.1)) is None:
            now, failure = clock.now(), self._heartbeat.failure()
            if not (watch and failure):
                all_well_at = now
                continue
            silent_since_failure = now - max(all_well_at, running.spoke_at)
            past_grace = silent_since_failure > max(_ECHO_SECONDS, failure.grace)
            if past_grace and now > running.spoke_at + failure.doubt:
                return None, failure
        return status, self._heartbeat.failure()


def _ending(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def _print(line: str) -> None:
    try:
        sys.stdout.write(line + "\n")
    except UnicodeEncodeError:
        sys.stdout.write(line.encode("ascii", "backslashreplace").decode() + "\n")
    sys.stdout.flush()
