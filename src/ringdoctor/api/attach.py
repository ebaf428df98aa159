"""`ringdoctor.attach()`."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ringdoctor.connectors.connect import connect
from ringdoctor.connectors.target import Target, current_slurm_job
from ringdoctor.model import storage
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report, ignoring
from ringdoctor.model.job import JobSample, Recording
from ringdoctor.model.stamp import stamp_now
from ringdoctor.options.attach import NOT_FOR_A_RUNNING_JOB, AttachOptions
from ringdoctor.options.declare import Unpack, changed, validate
from ringdoctor.rules.job import running
from ringdoctor.sampling import jobs, listing, series
from ringdoctor.sampling.sampler import Sampler
from ringdoctor.survey.session import Progress, Session


class Examined(NamedTuple):
    """Holds a report, and the samples behind it unless no single job was found."""

    report: Report
    recording: Recording | None = None


def attach(
    hosts: str | Sequence[str] | None = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[AttachOptions],
) -> Report:
    """Examine a running job that any launcher started, and name the rank, line and node that hold it up.

    `hosts` and `progress` are as for `check`. Without a job, or with several that `match` does not choose
    among, the verdict is `unknown`. The options that request new nodes, and `peers`, are refused.
    """
    options = validate(AttachOptions, options)
    report, recording = examine(hosts, options, progress)
    save(recording, options["save"])
    return ignoring(report, options["ignore"])


def examine(
    hosts: str | Sequence[str] | None,
    options: AttachOptions,
    progress: Progress | None = None,
    on_report: Callable[[Report], None] | None = None,
) -> Examined:
    """Find the job and sample it. With `on_report` it is watched, until it ends or Ctrl-C is pressed."""
    if options["save"] is not None:
        storage.require_writable(options["save"])
    with _session(hosts, options, progress) as session:
        session.progress("Looking for jobs")
        found = jobs.discover(session, options["timeout"])
        pattern = re.compile(options["match"] or "")
        chosen = [job for job in found.jobs if job.matches(pattern)]
        if len(chosen) != 1:
            return Examined(listing.no_single_job(found, chosen, session.lost))
        session.progress("Sampling the ranks")
        sampler = Sampler(session, found.selections(chosen[0]))
        if on_report is None:
            samples = series.look(sampler, options["seconds"])
        else:
            samples = _watch(sampler, options["seconds"], on_report)
    report = running.judge(samples)
    report.nodes |= found.names(session.channel.nodes)
    report.measured = stamp_now()
    recording = Recording(
        kind="attach", job=report.job, nodes=report.nodes, samples=samples, measured=report.measured
    )
    return Examined(report, recording)


def save(recording: Recording | None, path: str | os.PathLike[str] | None) -> None:
    """Write the samples, if there are any and a file was named."""
    if recording is not None and path is not None:
        storage.save(recording, path)


def _watch(sampler: Sampler, seconds: float | None, on_report: Callable[[Report], None]) -> list[JobSample]:
    """Return the last samples in which the job still ran."""
    last: list[JobSample] = []
    try:
        for samples, report in series.watch(sampler, seconds):
            on_report(report)
            if not (last and series.has_ended(samples[-1])):
                last = samples
    except KeyboardInterrupt:
        if not last:
            raise
    return last or [sampler.take(0)]


@contextlib.contextmanager
def _session(
    hosts: str | Sequence[str] | None, options: AttachOptions, progress: Progress | None
) -> Iterator[Session]:
    for given in changed(AttachOptions, options):
        if given.name in NOT_FOR_A_RUNNING_JOB:
            raise InputError(f"attach examines a job that already runs, so it cannot use {given.name}")
    target = Target.of({**options, "hosts": hosts})
    if target.launcher() == "slurm" and options["jobid"] is None and not current_slurm_job():
        raise InputError(
            "this shell is in no SLURM allocation. Name the job with --jobid: see `squeue --me`."
        )
    if progress:
        progress("Connecting to the nodes")
    with contextlib.closing(connect(target, options["timeout"], progress)) as channel:
        yield Session(channel, progress)
