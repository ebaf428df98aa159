"""From a started job to its outcome."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence

from ringdoctor.launch import disk_full, remains
from ringdoctor.launch.job import STALLED, Outcome
from ringdoctor.launch.run_folder import SNAPSHOT
from ringdoctor.launch.supervisor import Supervisor
from ringdoctor.model import storage
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import NotChecked, Report
from ringdoctor.model.names import fold

PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@contextlib.contextmanager
def catching(numbers: Sequence[signal.Signals], handle: Callable[[int], None]) -> Iterator[None]:
    """Only the main thread gets signals, and under nohup SIGHUP stays ignored."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    wanted = [n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda caught, frame: handle(caught)) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def watch(job: Supervisor) -> Outcome:
    stalls = None
    if job.record.stall_timeout:
        from ringdoctor.launch.stall import StallDetector  # slow to import, like the next

        stalls = StallDetector(job, _nodes_by_address(job))
    with job.console.in_background():
        while job.running:
            job.turn()
            if stalls:
                stalls.turn()
        unconfirmed = remains.end(job)
        if unconfirmed and (job.failed_at or job.stopping):  # otherwise a detached job just runs on
            remains.warn(job, unconfirmed)
    report = job.folder.load_report()
    if stalls and stalls.killed_for:
        status, report = STALLED, _about_the_job(stalls.killed_for, report)
    elif job.failed_at and not job.stopped_by:
        from ringdoctor.launch import failure

        status, findings = failure.diagnose(job)
        report = _about_the_job(Report(verdict="faulty", findings=findings), report)
    elif job.stopped_by:
        ends = [
            rank.exit_status if rank.status is not None else 128 + job.stopped_by
            for rank in job.ranks.values()
        ]
        status = next(filter(None, ends), 0)
    else:
        status = 0
    if job.full_disks:
        report.verdict = "faulty"
        report.findings.append(disk_full.output_not_stored(job.full_disks))
    failed = bool(status) and not job.stopped_by
    if failed and unconfirmed:
        what = f"whether the job's processes on {fold(unconfirmed)} have ended"
        report.not_checked.append(NotChecked(what, "no confirmation came"))
    return Outcome(status, report, job.folder.path, failed=failed, unconfirmed=unconfirmed)


def conclude(job: Supervisor, outcome: Outcome) -> Outcome:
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
    return found


def _nodes_by_address(job: Supervisor) -> dict[str, str]:
    with contextlib.suppress(InputError):
        networks = storage.load(job.folder.path / SNAPSHOT).networks
        return {entry.address: node for node, network in networks.items() for entry in network.addresses}
    return {}
