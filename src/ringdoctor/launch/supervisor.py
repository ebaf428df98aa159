"""Follows every node's journal until the job has ended, and stops the job when it must."""

import binascii
import enum
import json
import os
import re
import signal
import time
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from ringdoctor.agent.job import journal, operations
from ringdoctor.agent.job.keeper import AFTER_FAILURE_SECONDS
from ringdoctor.launch.console import Console
from ringdoctor.launch.lease_renewal import LeaseRenewal
from ringdoctor.launch.ranks import JobRank
from ringdoctor.launch.run_folder import OUTPUT, RunFolder, RunRecord
from ringdoctor.model.clock import LONGEST_GAP
from ringdoctor.model.findings import Report
from ringdoctor.rules.job import disk_full
from ringdoctor.rules.job.first_failure import ECHO_SECONDS
from ringdoctor.survey.session import Call, Session

_SETTLE_SECONDS = 1.0
"""The rank at fault may still be printing when its peers have already gone."""
_READ_SECONDS = 10
_WARNING_SECONDS = 300
"""A job that ends this soon after SIGUSR1 or SIGUSR2 has ended because of it."""


class State(enum.Enum):
    """Says how far a job is on its way to its end. It only moves down this list, and may skip steps."""

    RUNNING = enum.auto()
    FAILING = enum.auto()
    """A rank or a node has failed. The others run on a little, so that the first error is written whole."""
    STOPPING = enum.auto()
    """The ranks have been signalled, and have their grace period."""
    KILLING = enum.auto()


class Ending(enum.Enum):
    """Names why a job ended."""

    SUCCEEDED = enum.auto()
    FAILED = enum.auto()
    STALLED = enum.auto()
    """It was killed for its silence."""
    STOPPED = enum.auto()
    """The user or the scheduler asked for it."""


@dataclass
class Result:
    """Records what brought a job to its end."""

    failed_at: float | None = None
    """When the first failure was seen, on the monotonic clock."""
    stopped_by: int | None = None
    """The signal with which the user or the scheduler ended the job."""
    stall: Report | None = None
    """The diagnosis of the stall for which it was killed."""
    signalled: bool = False
    """The user or the scheduler asked for its end, even after a failure, or warned it shortly before."""

    @property
    def ending(self) -> Ending:
        if self.stall:
            return Ending.STALLED
        if self.stopped_by:
            return Ending.STOPPED
        return Ending.SUCCEEDED if self.failed_at is None else Ending.FAILED


class Supervisor:
    """Reads each node's journal, shows and stores the ranks' output, and stops all ranks when one fails."""

    def __init__(
        self,
        session: Session,
        record: RunRecord,
        folder: RunFolder,
        console: Console,
        signals: deque[int] | None = None,
        leases: LeaseRenewal | None = None,
    ) -> None:
        """`signals` fills with those that reach this process and are to be passed on."""
        self.state, self.result, self.leases = State.RUNNING, Result(), leases
        self._signals = deque[int]() if signals is None else signals
        self.session, self.record, self.folder, self.console = session, record, folder, console
        self.places = {place.node: place for place in record.places}
        console.note_places(record.places)
        self.ranks: dict[tuple[str, int], JobRank] = {}
        self.launchers: dict[str, JobRank] = {}
        for node, place in self.places.items():
            home = folder.of_node(node)
            self.launchers[node] = JobRank(node, None, "torchrun", home)
            numbers = [None] if record.exec and len(place.ranks) > 1 else place.ranks
            for local, number in enumerate(numbers):
                label = "exec" if number is None else f"rank{number}"
                self.ranks[node, local] = JobRank(node, number, label, home, may_launch=record.exec)
        self.lost: dict[str, str] = {}
        self.full_disks: dict[str, dict[str, Any]] = {}
        """By node, the keeper's latest word that it cannot store the output."""
        self.collected: set[tuple[str, str]] = set()
        self.heard = time.monotonic()
        """When a rank last printed a sign of progress."""
        self._progress = re.compile(record.progress) if record.progress else None
        self.cause_may_follow: Callable[[], bool] = lambda: False
        """Asked after a failure: whether the errors so far are only echoes of one yet to be printed."""
        self._errors_read_at = 0.0
        self._warned_until = 0.0
        self._last_turn = time.monotonic()
        self._listened = 0.0
        """Seconds of listening to the nodes. A pause or a blocked stdout is not their silence."""
        self._parsers = {node: journal.Parser() for node in self.places}
        self._reads: dict[str, tuple[Call[operations.Journal], float]] = {}
        for node in self.places:
            self._read(node)

    @property
    def running(self) -> bool:
        """Whether some node's journal has yet to end."""
        return bool(self._reads)

    @property
    def stopping(self) -> bool:
        return self.state in (State.STOPPING, State.KILLING)

    def roots(self) -> dict[str, list[int]]:
        """Return the processes that `run` started on each node, as far as they run."""
        roots: dict[str, list[int]] = {}
        for rank in self.ranks.values():
            if rank.running and rank.pid:
                roots.setdefault(rank.node, []).append(rank.pid)
        return roots

    def silences(self) -> dict[str, float]:
        """Return for how many seconds each running node has owed an answer. A healthy one's is a few."""
        return {node: self._listened - since for node, (_, since) in self._reads.items()}

    def turn(self) -> None:
        """Take in what has arrived, and act on it."""
        patience = 0.1
        for _ in self.places:
            if not self.session.poll(patience):
                break
            patience = 0
        before, self._last_turn = self._last_turn, time.monotonic()
        self._listened += min(self._last_turn - before, LONGEST_GAP)
        for node, (call, since) in list(self._reads.items()):
            if not call.waiting:
                del self._reads[node]
                self._on_answer(node, call)
            elif self._listened > since + self.record.link_timeout:
                self.session.lose(node, f"it stopped answering for {self.record.link_timeout:g} s")
        if self.leases:
            self.leases.give_up(self.session.lost)
        while self._signals:
            self._on_signal(self._signals.popleft())
        if self.state is State.FAILING and self._has_settled():
            self.stop_after_failure()
        reachable_ranks = (rank for rank in self.ranks.values() if rank.node in self._reads)
        if self.state is State.STOPPING and not any(rank.running for rank in reachable_ranks):
            self.kill()

    def wait(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.running and not done() and time.monotonic() < deadline:
            self.turn()

    def note_failure(self) -> None:
        """Record that the job has failed, unless it is on its way to its end already."""
        if self.state is State.RUNNING:
            self.state, self.result.failed_at = State.FAILING, time.monotonic()
            self.result.signalled |= time.monotonic() < self._warned_until

    def stop(self, number: int, grace: float) -> None:
        """Send the ranks this signal. Their nodes kill them after `grace` seconds."""
        if not self.stopping:
            self.state = State.STOPPING
        self._tell("stop", number=number, grace=grace, asked=False)

    def stop_after_failure(self) -> None:
        self.stop(signal.SIGTERM, min(AFTER_FAILURE_SECONDS, self.record.grace))

    def kill(self) -> None:
        if self.state is not State.KILLING:
            self.state = State.KILLING
            self.stop(signal.SIGKILL, 0)

    def _has_settled(self) -> bool:
        """Whether the rank at fault has had its time to print its error."""
        now, failed_at = time.monotonic(), self.result.failed_at or 0.0
        if now < max(failed_at, self._errors_read_at) + _SETTLE_SECONDS:
            return False
        if self.lost or now > failed_at + ECHO_SECONDS or not any(r.running for r in self.ranks.values()):
            return True
        cause_may_follow = self.cause_may_follow()
        self._errors_read_at = time.monotonic()
        return not cause_may_follow

    def _tell(self, order: str, **details: Any) -> None:
        each = {
            n: operations.Tell(spool=p.spool, order=order, details=details) for n, p in self.places.items()
        }
        self.session.submit(operations.TELL, each)

    def _on_signal(self, number: int) -> None:
        name = signal.Signals(number).name
        is_warning = number in (signal.SIGUSR1, signal.SIGUSR2)
        self.result.signalled |= not is_warning or self.state is not State.RUNNING
        if is_warning:
            self._warned_until = time.monotonic() + _WARNING_SECONDS
            self.console.say(f"passing {name} on to the ranks")
            self._tell("signal_ranks", number=number)
        elif self.stopping and number == signal.SIGINT:
            self.console.say("killing the ranks")
            self.kill()
        elif not self.stopping:
            self._on_asked_to_stop(number if number == signal.SIGINT else signal.SIGTERM)

    def _on_asked_to_stop(self, number: int) -> None:
        failed = [rank for rank in self.ranks.values() if rank.status and not rank.told_to_stop]
        if not failed and not self.lost:
            self.result.stopped_by = number
        again = " Ctrl-C again kills them now." if number == signal.SIGINT else ""
        name = signal.Signals(number).name
        self.console.say(f"{name}: the ranks have {self.record.grace:g} s to end.{again}")
        self.stop(number, self.record.grace)

    def _read(self, node: str) -> None:
        args = operations.Read(
            spool=self.places[node].spool,
            position=self._parsers[node].position,
            forget=not self.record.detached,
            seconds=min(_READ_SECONDS, self.record.link_timeout / 10),
            pause=min(len(self.places) / 200, _SETTLE_SECONDS),
        )
        self._reads[node] = self.session.submit(operations.READ, {node: args}), self._listened

    def _on_answer(self, node: str, call: Call[operations.Journal]) -> None:
        packed = call.results.get(node)
        if packed is False:
            full = f"{os.path.dirname(self.places[node].spool)} is full (host.disk-full). Free some space"
            self.console.say(f"cannot follow {node}: {full}")
            self.session.lose(node, full)
            packed = None
        if packed is None:
            gone = "the job's keeper there is gone: it was killed, or the node restarted"
            self.lost[node] = self.session.lost.get(node) or call.errors.get(node) or gone
            self._finish_lines(node)
            if not (self.record.detached and node in self.session.lost):  # then only our view of it is lost
                self.note_failure()
            return
        for record in self._parsers[node].feed(zlib.decompress(binascii.a2b_base64(packed))):
            self._on_record(node, record)
        if not self.launchers[node].ended:
            self._read(node)

    def _on_record(self, node: str, record: journal.JournalEntry) -> None:
        moment = record.time - self.places[node].clock
        if record.kind == journal.FILE:
            name, _, data = record.data.partition(b"\0")
            if name == journal.DISK_FULL.encode():
                self._on_full_disk(node, json.loads(data))
                return
            parts = [part for part in PurePath(os.fsdecode(name)).parts if part not in ("/", "..")]
            self.folder.write(self.folder.of_node(node).joinpath(*parts), data, anew=record.local == 0)
            return
        rank = self.launchers[node] if record.local == journal.LAUNCHER else self.ranks[node, record.local]
        if record.kind == journal.EVENT:
            self._on_event(rank, json.loads(record.data), moment)
        else:
            self.folder.write(rank.file(record.kind == journal.STDERR), record.data)
            self._print(rank, record.data, record.kind == journal.STDERR, moment)

    def _on_full_disk(self, node: str, notice: dict[str, Any]) -> None:
        is_news = node not in self.full_disks
        self.full_disks[node] = {**notice, "spool": self.places[node].spool}
        self.heard = time.monotonic()  # it is sent when ranks have printed what cannot be passed on
        if is_news:
            finding = disk_full.output_not_stored({node: self.full_disks[node]})
            self.console.show(Report(verdict="faulty", findings=[finding]))

    def _print(self, rank: JobRank, data: bytes, from_stderr: bool, moment: float) -> None:
        """Show a rank's lines, but not torchrun's own: they repeat a failure, or blame its echo."""
        lines = rank.feed(data, from_stderr, moment)
        if rank is not self.launchers[rank.node]:
            if lines:
                self.folder.write(self.folder.path / OUTPUT, lines)
            self.console.lines(lines, from_stderr=from_stderr, bar=rank.unfinished_bar(from_stderr))
            if rank.shows_progress(lines, from_stderr, self._progress):
                self.heard = time.monotonic()

    def _on_event(self, rank: JobRank, event: Mapping[str, Any], moment: float) -> None:
        if event["event"] == "started":
            rank.pid, self.heard = event["pid"], time.monotonic()
        elif event["event"] == "collected":
            self.collected.add((rank.node, event["folder"]))
        elif event["event"] == "asked-to-stop":
            self.result.signalled = True
            if not self.stopping:
                self._on_asked_to_stop(event["number"])
        else:
            rank.status, rank.ended = event["status"], moment
            rank.told_to_stop = event.get("told", False)
            if event["event"] == "end":  # of the whole node
                self._finish_lines(rank.node)
                failed = any(one.status != 0 for one in self.ranks.values() if one.node == rank.node)
            else:
                self._finish_lines(rank.node, rank)
                failed = bool(rank.status)
            if failed:
                self.note_failure()

    def _finish_lines(self, node: str, only: JobRank | None = None) -> None:
        everyone = [self.launchers[node], *(rank for rank in self.ranks.values() if rank.node == node)]
        for rank in [only] if only else everyone:
            for from_stderr in (False, True):
                self._print(rank, b"", from_stderr, rank.ended)
