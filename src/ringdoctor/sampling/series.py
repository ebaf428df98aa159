"""How long and how often a job is sampled: until the answer is clear, or for as long as it is watched."""

import math
from collections import deque
from collections.abc import Iterator

from ringdoctor.model import clock
from ringdoctor.model.findings import Report
from ringdoctor.model.job import JobSample
from ringdoctor.rules.job import running
from ringdoctor.sampling.sampler import Sampler

USUAL_SECONDS = 10
_HANG_SECONDS = 2.5
"""A hang is named once it has been seen for this long."""
_MOST_SAMPLES = 40
_WATCH_SECONDS = 3
_RECENT_SAMPLES = 5
_GOING_ON = ("moving", "slowed")
_ORDINARY = (*_GOING_ON, "idle")
"""In these states no rank is asked for a dump."""


def look(sampler: Sampler, seconds: float | None) -> list[JobSample]:
    """Return at least two samples, over `seconds`. With None it ends as soon as a hang is clear."""
    samples = [sampler.take(0)]
    length = seconds or USUAL_SECONDS
    deadline, each, report = clock.Deadline(length), math.ceil(length / _MOST_SAMPLES), Report()
    while True:
        samples.append(sampler.take(each, dumps=report.state not in _ORDINARY))
        report = running.judge(samples[-_RECENT_SAMPLES:] if seconds else samples)
        is_clear = bool(report.errors) and samples[-1].time - samples[0].time >= _HANG_SECONDS
        if deadline.left < each / 2 or has_ended(samples[-1]) or (is_clear and seconds is None):
            return samples


def watch(sampler: Sampler, seconds: float | None) -> Iterator[tuple[list[JobSample], Report]]:
    """Yield the samples that show the job's present state, with their report, until it ends or time is up.

    Those are the most recent ones. While the job stands still they reach back to when it stopped.
    """
    deadline = clock.Deadline(seconds or math.inf)
    recent = deque([sampler.take(0, dumps=False)], maxlen=_RECENT_SAMPLES)
    standstill: list[JobSample] = []
    report = Report(state="moving")
    while not (deadline.passed or has_ended(recent[-1])):
        recent.append(sampler.take(_WATCH_SECONDS, dumps=report.state not in _ORDINARY))
        samples, report = list(recent), running.judge(list(recent))
        if report.state in _GOING_ON:
            standstill = []
        else:
            standstill = _lengthened(standstill, samples, report)
            samples, report = standstill, running.judge(standstill)
        yield samples, report


def _lengthened(earlier: list[JobSample], recent: list[JobSample], now: Report) -> list[JobSample]:
    """Return the recent samples with the earlier ones before them, unless those tell another story."""
    longer = [*earlier[:1], *earlier[1:][-_MOST_SAMPLES:], recent[-1]]
    if len(longer) <= len(recent):
        return recent
    whole = running.judge(longer)
    return longer if whole.state == now.state or (now.state == "busy" and whole.findings) else recent


def has_ended(sample: JobSample) -> bool:
    """Say whether nothing of the job is left on the nodes that can still be asked."""
    return not (sample.launchers or sample.unanswered or any(rank.running for rank in sample.ranks))
