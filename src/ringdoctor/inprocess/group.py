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
from ringdoctor.model.findings import Report
from ringdoctor.model.join_errors import CommandError
from ringdoctor.model.text import printable

_ECHO_SECONDS = 5
"""After a peer has failed, how long a command may stay silent before it is taken to be waiting for it."""


def place_variables(seat: Placement) -> dict[str, str]:
    return {
        "RANK": str(seat.rank),
        "WORLD_SIZE": str(seat.world_size),
        "LOCAL_RANK": str(seat.local_rank),
        "LOCAL_WORLD_SIZE": str(seat.local_world_size),
    }


class Group:
    def __init__(
        self, seat: Placement, report: Report, variables: environment.Changes, watch: PeerHeartbeat
    ) -> None:
        assert report.master is not None
        self.rank, self.world_size = seat.rank, seat.world_size
        self.local_rank, self.local_world_size = seat.local_rank, seat.local_world_size
        self.node, self.node_rank, self.nodes = seat.node, seat.node_rank, seat.nodes
        self.master_addr, self.master_port = report.master.addr, report.master.port
        self.report = report
        self.settings = dict(report.settings.get(seat.node, {}))
        self.env: dict[str, str | None] = {
            **variables,
            **place_variables(seat),
            "GROUP_RANK": str(seat.node_rank),
            "NODE_RANK": str(seat.node_rank),
            "MASTER_ADDR": self.master_addr,
            "MASTER_PORT": str(self.master_port),
            "TORCHELASTIC_USE_AGENT_STORE": None,  # it would keep rank 0 from starting the store
        }
        """Every variable that the block changes. None means unset."""
        self._watch = watch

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
        for name in (name for name, value in (env or {}).items() if not isinstance(value, str | os.PathLike)):
            raise InputError(f"the value of {name} must be text")
        environ = {"PYTHONUNBUFFERED": "1", **environment.changed(environment.unchanged(), self.env)}
        argv = [str(word) for word in command]
        running = Command(argv, {**environ, **(env or {})}, cwd, log or _print)
        with contextlib.closing(running):
            self._watch.starting(argv)
            status, cause = self._follow(running, watch=watch)
        me = f"rank {self.rank} on {self.node}"
        first = printable(cause.why) if cause else None
        lines = [printable(line) for line in running.tail]
        after = "".join(f", after {line!r}" for line in lines[-1:])
        self._watch.finished(f"failed: its command {_ending(status)}{after}" if status else None)
        if status is None:
            raise CommandError(f"The command of {me} was stopped, because {first}.")
        if status and check:
            summary = f"The command of {me} {_ending(status)}." + (f" Before that, {first}." if first else "")
            raise CommandError("\n  ".join([summary + " Its last lines:" * bool(lines), *lines]), status)
        return status

    def _follow(self, running: Command, *, watch: bool) -> tuple[int | None, Failure | None]:
        all_well_at = clock.now()
        while (status := running.follow(0.1)) is None:
            now, failure = clock.now(), self._watch.failure()
            if not (watch and failure):
                all_well_at = now
            elif (
                now > max(all_well_at, running.spoke_at) + max(_ECHO_SECONDS, failure.grace)
                and now > running.spoke_at + failure.doubt
            ):
                return None, failure
        return status, self._watch.failure()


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
