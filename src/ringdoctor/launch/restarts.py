"""Carries a job through its failures: one attempt after another, with spares in place of bad nodes."""

import contextlib
import dataclasses
import signal
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from ringdoctor.agent.runtime.lease import surely_ended_after
from ringdoctor.launch import monitor, requeue
from ringdoctor.launch.attempt import Approved, Attempt, Refused
from ringdoctor.launch.connection import Connection
from ringdoctor.launch.console import Console
from ringdoctor.launch.job import JobSpec, Outcome
from ringdoctor.launch.pool import Pool
from ringdoctor.launch.run_folder import OUTPUT, RunFolder
from ringdoctor.launch.supervisor import Ending
from ringdoctor.model import attempts
from ringdoctor.model.errors import InputError, RingdoctorError
from ringdoctor.model.findings import Report, ignoring
from ringdoctor.model.names import fold
from ringdoctor.nccl import devices
from ringdoctor.rules.job import restart

_LAST_OUTPUT_BYTES = 1 << 20


class _Signalled(BaseException):
    """Interrupts a check or a pause. While ranks run, the attempt passes signals on instead."""


def _interrupt(number: int) -> None:
    raise _Signalled(number)


class Restarts:
    """Runs a job until it succeeds, is told to stop, or the policy in `rules.job.restart` gives up."""

    def __init__(
        self,
        job: JobSpec,
        connection: Connection,
        folder: RunFolder,
        console: Console,
        end_progress: Callable[[], None],
    ) -> None:
        """`end_progress` takes the first check's progress off the terminal."""
        self._end_progress = end_progress
        self._job, self._connection, self._folder, self._console = job, connection, folder, console
        self._pool = Pool(connection.nodes, job.spares)
        self._history = attempts.History(nodes=connection.nodes)
        self._failures: list[restart.Failure] = []
        self._last = Outcome(1, Report(), folder.path, launched=False)
        self._checks = 0
        self._master = self._pool.active[0]
        self._ranks: list[int] = []
        """How many ranks each node of the first attempt had."""
        self._requeue_without: list[str] = []

    def run(self) -> Outcome:
        """Return the last attempt's outcome, with the folder of the whole run."""
        try:
            with monitor.catching(monitor.PASSED_ON, _interrupt):
                if self._pool.spares:
                    self._check_with_spares()
                while self._attempt():
                    pass
        except _Signalled as caught:
            number = caught.args[0]
            self._history.conclusion = f"{signal.Signals(number).name} ended the run."
            self._last = dataclasses.replace(self._last, status=128 + number, failed=False)
            self._requeue_without = []
        except RingdoctorError as error:
            if not self._history.attempts:
                raise
            self._history.conclusion = f"It could not start again: {error}"
        return self._conclude()

    def _attempt(self) -> bool:
        """Check and run the job once, and return whether it is to start again."""
        attempt, checked = self._check_until_fit()
        self._end_progress()
        if isinstance(checked, Refused):
            self._last = dataclasses.replace(attempt.run(checked), launched=self._last.launched)
            return False
        entry = attempts.Try(
            number=attempt.restarts + 1, nodes=list(checked.snapshot.alive), started=time.time()
        )
        self._history.attempts.append(entry)
        self._save()
        self._master, self._ranks = checked.master.node, self._ranks or list(_ranks_by_node(checked).values())
        outcome = self._last = attempt.run(checked)
        assert attempt.result is not None
        entry.ended, entry.result = attempt.ending_at or time.time(), _result(attempt.result.ending, outcome)
        self._save()
        if not outcome.failed or not self._job.max_restarts:
            return False
        failure = restart.Failure(
            nodes=attempt.nodes,
            report=outcome.report,
            status=outcome.status,
            stalled=attempt.result.ending is Ending.STALLED,
            signalled=attempt.result.signalled,
            seconds=entry.ended - entry.started,
            position=restart.position_in(_tail(attempt.folder.path / OUTPUT)),
        )
        return self._recover(attempt, failure)

    def _recover(self, attempt: Attempt, failure: restart.Failure) -> bool:
        """Act on the policy's decision, and return once nothing of the attempt can be running."""
        job, pool = self._job, self._pool
        self._failures.append(failure)
        decision = restart.decide(self._failures, max_restarts=job.max_restarts, spares=len(pool.spares))
        if decision.give_up:
            self._history.conclusion = decision.give_up
            return False
        self._console.show(failure.report)
        stuck = dict.fromkeys(attempt.clear_nodes(), "its processes do not end")
        if stuck and not self._remove(stuck):
            return False
        staying = []
        for node, why in decision.replace.items():
            if node in stuck:
                continue
            if spare := pool.replace_suspect(node):
                self._note(node, spare, why)
            else:
                staying.append(node)
        if staying and self._may_requeue():
            self._run_out_of_spares(staying)
            return False
        self._pause(max(decision.pause, self._fence()))
        return True

    def _fence(self) -> float:
        """Hang up if a node was lost, and return the seconds until it has surely killed its ranks."""
        lost = [node for node in self._history.attempts[-1].nodes if node in self._connection.session.lost]
        if not lost:
            return 0
        seconds = surely_ended_after(self._job.link_timeout, self._job.grace_when_cut_off)
        self._console.say(f"waiting until {fold(lost)} must have ended its ranks by itself")
        since = time.monotonic()
        self._connection.hang_up()
        return seconds - (time.monotonic() - since)

    def _pause(self, seconds: float) -> None:
        when = f" in {seconds:.0f} s" if seconds else ""
        self._console.say(f"restart {len(self._failures)} of {self._job.max_restarts}{when}")
        time.sleep(seconds)

    def _check_until_fit(self) -> tuple[Attempt, Approved | Refused]:
        """Check the job's nodes, and again after each replacement."""
        while True:
            pool, number = self._pool, len(self._history.attempts) + 1
            attempt, checked = self._check(pool.active, attempts.folder_name(number))
            unfit = self._unfit(checked)
            if isinstance(checked, Approved) and (odd := self._odd_nodes(attempt, checked)):
                unfit |= odd
                checked = Refused(checked.report, f"{fold(odd)} would change the number of ranks.")
            is_good_enough = isinstance(checked, Approved) and len(unfit) > len(pool.spares)
            if unfit and not is_good_enough:
                replaced = self._remove(unfit)
            else:  # of two nodes that cannot reach each other, a third tells which is at fault
                replaced = isinstance(checked, Refused) and bool(pool.spares) and self._check_with_spares()
            if not replaced:
                return attempt, checked
            attempt.folder.path.rename(self._folder.path / self._next_check())

    def _check_with_spares(self) -> bool:
        """Check the spares too, and return whether a node was left out for that."""
        _, checked = self._check([*self._pool.active, *self._pool.spares], self._next_check())
        unfit = self._unfit(checked)
        if not self._pool.can_replace(list(unfit)):  # the check of the job's own nodes decides
            unfit = {node: why for node, why in unfit.items() if node in self._pool.spares}
        return bool(unfit) and self._remove(unfit)

    def _check(self, nodes: list[str], name: str) -> tuple[Attempt, Approved | Refused]:
        if self._checks or self._history.attempts:
            self._connection.reach(nodes, self._pool.spares)
        folder = RunFolder(self._folder.path / name, self._console.say)
        attempt = Attempt(self._job, self._connection, nodes, folder, self._console, len(self._failures))
        return attempt, attempt.check()

    def _next_check(self) -> str:
        self._checks += 1
        return f"check-{self._checks}"

    def _unfit(self, checked: Approved | Refused) -> dict[str, str]:
        report = ignoring(checked.report, self._job.ignore)
        return {node: f"it failed the check ({restart.reason(report, node)})" for node in report.exclude}

    def _odd_nodes(self, attempt: Attempt, checked: Approved) -> dict[str, str]:
        """Return the nodes that keep the job from having the world size of its first attempt."""
        ranks = _ranks_by_node(checked)
        if not self._ranks or sum(ranks.values()) == sum(self._ranks):
            return {}
        odd = [node for node in attempt.nodes if ranks.get(node) not in self._ranks] or attempt.nodes
        return {node: f"it has room for {ranks.get(node, 0)} of the ranks" for node in odd}

    def _remove(self, unfit: dict[str, str]) -> bool:
        """Leave these nodes out for good, and return whether enough others are left."""
        if not self._pool.can_replace(list(unfit)):
            self._run_out_of_spares(list(unfit))
            return False
        for node, spare in self._pool.remove(list(unfit)).items():
            self._note(node, spare, unfit[node])
        return True

    def _may_requeue(self) -> bool:
        return self._job.requeue and requeue.times_requeued() < max(1, self._job.max_restarts)

    def _run_out_of_spares(self, nodes: list[str]) -> None:
        self._history.conclusion = f"No spare is left for {fold(nodes)}."
        if self._may_requeue():
            self._requeue_without = [*self._pool.unfit, *self._pool.suspects, *nodes]
            self._history.conclusion += f" The job is requeued without {fold(self._requeue_without)}."

    def _note(self, node: str, spare: str | None, why: str) -> None:
        change = attempts.Replacement(time=time.time(), node=node, by=spare, why=why)
        self._history.replacements.append(change)
        self._save()
        self._end_progress()
        self._console.say(attempts.describe(change))
        if node == self._master:  # the address that the user named for it went with it
            request = self._connection.request
            self._connection.request = msgspec.structs.replace(
                request, master_addr=None, master_from_env=False
            )

    def _save(self) -> None:
        content = msgspec.json.format(msgspec.json.encode(self._history)) + b"\n"
        self._folder.write(self._folder.path / attempts.FILE, content, anew=True)

    def _conclude(self) -> Outcome:
        self._end_progress()
        history, outcome = self._history, dataclasses.replace(self._last, folder=self._folder.path)
        history.status, history.failed = outcome.status, outcome.failed
        self._save()
        self._folder.save_report(history.add_to(outcome.report))
        for line in history.summary(self._folder.path):
            self._console.say(line)
        if self._requeue_without:
            try:
                requeue.without(self._requeue_without)
            except InputError as error:
                self._console.say(f"could not requeue the job: {error}")
        return outcome


def _ranks_by_node(checked: Approved) -> dict[str, int]:
    return {node: devices.ranks_on(checked.snapshot, node) for node in checked.snapshot.alive}


def _result(ending: Ending, outcome: Outcome) -> str:
    if not outcome.failed:
        return "was told to stop" if ending is Ending.STOPPED else "succeeded"
    verb = "stalled" if ending is Ending.STALLED else "failed"
    causes = (f"{one.id}: {one.summary.splitlines()[0][:200]}" for one in outcome.report.findings[:1])
    return " with ".join([verb, *causes])


def _tail(path: Path) -> str:
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LAST_OUTPUT_BYTES))
        return file.read().decode(errors="replace")
    return ""
