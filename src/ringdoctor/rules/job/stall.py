"""Which rank a job that `run` watches is waiting for, once it has made no progress for too long."""

from collections.abc import Sequence

from ringdoctor.causes.advice import running_job
from ringdoctor.model.findings import Finding, NotChecked, Report
from ringdoctor.model.job import JobSample
from ringdoctor.rules.job import doing, overview, running
from ringdoctor.rules.job.places import Activity
from ringdoctor.rules.job.timeline import Timeline, Track


def judge(samples: Sequence[JobSample]) -> Report | None:
    """Name what a job is waiting for, or return None if it got on between the samples.

    Ranks always differ for a moment, so give it at least two.
    """
    job = Timeline(samples)
    found = running.answer(job, overdue=True)
    if found.state in ("moving", "slowed") or _imports_get_on(job):
        return None
    if found.finding is None:
        is_loading = found.state == "starting" and any(track.working for track in job.launchers)
        if is_loading or any(map(_gets_on, job.running)):
            return None
        found = running.Answer(found.state, _undetermined())
    report = running.report_of(job, found)
    report.findings[0].evidence[:0] = overview.positions(job)
    report.not_checked += _unlisted_gaps(job.latest, report.not_checked)
    return report


def stands_still(samples: Sequence[JobSample]) -> bool:
    """Say whether ranks wait for others, and counters prove that no collective ended between the samples."""
    job = Timeline(samples)
    works_alone = any(track.working and len(track.visits) > 1 and not track.held for track in job.running)
    if works_alone or any(map(_gets_on, job.running)):
        return False
    held = [track for track in job.running if track.held]
    if job.uses_nccl:
        is_counted = any(track.rank.collectives is not None for track in held)
        return bool(held) and (is_counted or all(sample.ras and sample.ras.mismatches for sample in samples))
    return bool(held) and all(map(_heard_nothing, held))


def _gets_on(track: Track) -> bool:
    is_ending = bool(track.seen[0].connections) and not track.rank.connections
    does_ordinary_work = doing.ordinary_work(track) is not None and doing.is_busy(track)
    return bool(track.steps) or is_ending or does_ordinary_work


def _heard_nothing(track: Track) -> bool:
    """Say whether no data came from other ranks, or where that is not known whether it never woke."""
    if track.received is not None:
        return track.received == 0
    return track.rank.wakeups is not None and track.rank.wakeups == track.seen[0].wakeups


def _imports_get_on(job: Timeline) -> bool:
    return any(
        len(track.visits) > 1 and any(place.activity is Activity.IMPORT for place in track.looks)
        for track in job.running
    )


def _unlisted_gaps(sample: JobSample, listed: list[NotChecked]) -> list[NotChecked]:
    names = " ".join(gap.what for gap in listed)
    gaps = []
    if not sample.dumps and "Flight Recorder" not in names:
        gaps.append(NotChecked("the Flight Recorder", "no rank wrote a dump. Only NCCL process groups do"))
    if sample.ras is None and "RAS" not in names:
        why = "it does not answer. It needs NCCL 2.24 or newer, and a communicator"
        gaps.append(NotChecked("NCCL's RAS", why))
    return gaps


def _undetermined() -> Finding:
    return Finding(
        id="job.undetermined",
        severity="warning",
        summary="No rank stands out from the others. The job may be busy without printing, or every rank may "
        "be waiting for the network or a disk.",
        fix=running_job.QUIET,
    )
