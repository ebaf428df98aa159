"""From a started job to its outcome."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence

from ringdoctor.launch import remains
from ringdoctor.launch.job import STALLED, Outcome
from ringdoctor.launch.stall import StallDetector
from ringdoctor.launch.supervisor import Ending, State, Supervisor
from ringdoctor.model.findings import NotChecked, Report, with_exclude
from ringdoctor.model.names import fold
from ringdoctor.model.stamp import stamp_now
from ringdoctor.rules.job import disk_full

PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@contextlib.contextmanager
def catching(numbers: Sequence[signal.Signals], handle: Callable[[int], None]) -> Iterator[None]:
    """Pass signals to `handle`. Only the main thread gets any, and under nohup SIGHUP stays ignored."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    wanted = [n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda caught, frame: handle(caught)) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def watch(job: Supervisor, on_ending: Callable[[], None] = lambda: None) -> Outcome:
    """Follow the job to its end, make sure that its processes are gone, and diagnose a failure.

    `on_ending` is called as soon as a failure, a stall or a signal begins to end the job.
    """
    job.cause_may_follow = lambda: _has_only_echoes(job)
    stalls = StallDetector(job)
    with job.console.in_background():
        while job.running and job.state is State.RUNNING:
            job.turn()
            stalls.turn()
        if job.state is not State.RUNNING:
            on_ending()
        while job.running:
            job.turn()
        unconfirmed = remains.end(job)
        if unconfirmed and job.state is not State.RUNNING:  # otherwise a detached job just runs on
            remains.warn(job, unconfirmed)
    job.result.stall = stalls.killed_for
    status, report = _status_and_report(job)
    if job.full_disks:
        report.verdict = "faulty"
        report.findings.append(disk_full.output_not_stored(job.full_disks))
    failed = bool(status) and not job.result.stopped_by
    if failed and unconfirmed:
        what = f"whether the job's processes on {fold(unconfirmed)} have ended"
        report.not_checked.append(NotChecked(what, "no confirmation came"))
    return Outcome(status, report, job.folder.path, failed=failed, unconfirmed=unconfirmed)


def _has_only_echoes(job: Supervisor) -> bool:
    from ringdoctor.launch.sampling import take_sample  # slow to import
    from ringdoctor.rules.job.errors import only_echoes

    return only_echoes(take_sample(job))


def _status_and_report(job: Supervisor) -> tuple[int, Report]:
    """Return the job's exit status, and the report of why it failed, or else the check's."""
    check, result = job.folder.load_report(), job.result
    if result.stall:
        return STALLED, _about_the_job(result.stall, check)
    if result.ending is Ending.FAILED:
        from ringdoctor.launch import failure  # slow to import

        status, findings = failure.diagnose(job)
        return status, _about_the_job(Report(verdict="faulty", findings=findings), check)
    if result.stopped_by:
        signalled = 128 + result.stopped_by
        statuses = (signalled if rank.status is None else rank.exit_status for rank in job.ranks.values())
        return next(filter(None, statuses), 0), check
    return 0, check


def conclude(job: Supervisor, outcome: Outcome) -> Outcome:
    """Save the outcome in the run folder, and tell the user."""
    if not (job.record.detached and outcome.unconfirmed):  # or `stop` could not try those nodes again
        job.record.status, job.record.failed = outcome.status, outcome.failed
    job.folder.save_report(outcome.report)
    job.folder.save(job.record)
    ending = f"the job ended with status {outcome.status}"
    if outcome.unconfirmed:
        ending = f"the job's status is {outcome.status}, and it may still run on {fold(outcome.unconfirmed)}"
    job.console.say(f"{ending}. Its logs are in {job.folder.path}")
    return outcome


def _about_the_job(found: Report, check: Report) -> Report:
    found.job, found.nodes = check.job, check.nodes
    found.exclude, found.machines, found.measured = check.exclude, check.machines, stamp_now()
    return with_exclude(found)
