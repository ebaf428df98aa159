"""`ringdoctor.check()`."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

import msgspec

from ringdoctor.analysis.losses import expectations
from ringdoctor.connectors.connect import connect
from ringdoctor.connectors.target import Target
from ringdoctor.model import recordings, storage
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report, ignoring
from ringdoctor.model.snapshot import Request, Snapshot
from ringdoctor.options.check import CheckOptions, ClusterOptions, SurveyOptions, request_of
from ringdoctor.options.declare import Unpack, validate
from ringdoctor.options.report import IgnoreOptions
from ringdoctor.survey.rounds import survey
from ringdoctor.survey.session import Progress, Session


def check(
    hosts: str | Sequence[str] | None = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[CheckOptions],
) -> Report:
    """Diagnose a cluster, derive the settings that it needs, and verify them.

    `hosts` is a list, or text such as `node[01-04]`. `progress` is called with a description of each step.
    A fault of the cluster is a finding in the report. Only input that cannot be used raises, with
    `InputError`.
    """
    options = validate(CheckOptions, options)
    expect = options["expect"]
    return examine(hosts, options, lambda target, request: measure(target, request, progress, expect))


def examine(
    hosts: str | Sequence[str] | None, options: SurveyOptions, measure: Callable[[Target, Request], Snapshot]
) -> Report:
    """Measure the nodes, save the snapshot if the validated options ask for that, and judge it."""
    save = options["save"]

    def work(target: Target, request: Request) -> Report:
        if save is not None:
            storage.require_writable(save)
        snapshot = measure(target, request)
        if save is not None:
            storage.save(snapshot, save)
        return _diagnose(snapshot)

    report = _reported(Target.of({**options, "hosts": hosts}), request_of(options), work)
    return ignoring(report, options["ignore"])


def _diagnose(snapshot: Snapshot) -> Report:
    from ringdoctor.rules.diagnose import diagnose  # a survey loads it while it waits for the nodes

    return diagnose(snapshot)


def _reported(target: Target, request: Request, work: Callable[[Target, Request], Report]) -> Report:
    """Return `work`'s report. Among peers rank 0 does the work, and every process gets the report."""
    if not target.among_peers:
        return work(target, request)
    from ringdoctor.inprocess.peers import among_peers

    return msgspec.convert(among_peers(target, request, lambda *at: msgspec.to_builtins(work(*at))), Report)


def load_report(snapshot: str | os.PathLike[str], **options: Unpack[IgnoreOptions]) -> Report:
    """Judge, offline, a snapshot that `check` or `bench` saved, or the samples of `attach` or `run`."""
    ignore = validate(IgnoreOptions, options)["ignore"]
    if samples := recordings.find(snapshot):
        from ringdoctor.api.replay import replay  # slow to import

        return ignoring(replay(samples), ignore)
    return ignoring(_diagnose(storage.load(snapshot)), ignore)


def measure(
    target: Target,
    request: Request,
    progress: Progress | None = None,
    expect: str | os.PathLike[str] | None = None,
) -> Snapshot:
    """Survey the target's nodes. `expect` is the snapshot with which they were accepted."""
    accepted = None if expect is None else storage.load(expect)
    if accepted is not None and not accepted.facts:
        raise InputError(f"no node had answered when {expect} was saved, so it says nothing to expect")
    with open_session(target, request, progress) as session:
        snapshot = survey(session, request)
    if accepted is not None:
        snapshot.expected = expectations(snapshot, accepted)
    return snapshot


@contextlib.contextmanager
def open_session(target: Target, request: Request, progress: Progress | None = None) -> Iterator[Session]:
    """Keep agents on the target's nodes for the length of the block."""
    if progress:
        progress("Connecting to the nodes")
    with contextlib.closing(connect(target, request.timeout, progress)) as channel:
        yield Session(channel, progress)


def split_options(**options: Unpack[ClusterOptions]) -> tuple[Target, Request]:
    """Return where to look and what to test there."""
    options = validate(ClusterOptions, options)
    return Target.of(options), request_of(options)
