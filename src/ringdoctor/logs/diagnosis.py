"""Cause from echo: which of the things that went wrong is the one to fix.

A fault that a message states outright explains everything after it, and all such faults are reported.
Without one, the first rank to fail by itself explains its peers' errors. Only without that do timeouts and
failed connections count against the network, because a dead peer causes those too.
"""

from collections.abc import Iterator
from itertools import chain, islice

from ringdoctor.logs import overview
from ringdoctor.logs.job import LoggedJob
from ringdoctor.logs.read.inputs import Inputs
from ringdoctor.logs.rules import (
    collectives,
    exits,
    hints,
    machine,
    rdma,
    rendezvous,
    sockets,
    speed,
    transport,
    undecided,
    versions,
)
from ringdoctor.logs.wording import quotes
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import SEVERITIES, Finding, NotChecked, Report, Verdict, verdict_of
from ringdoctor.model.names import count
from ringdoctor.rules.job import flight_recorder, ras

_STATED = (
    machine.faults,
    versions.faults,
    rendezvous.faults,
    sockets.faults,
    rdma.faults,
    transport.faults,
    collectives.stated,
)


def diagnose(material: Inputs, baseline: Inputs | None = None) -> Report:
    job = LoggedJob(material.log)
    details = [overview.scope(job)] if job.log.files else []
    findings = _causes(job, material)
    if material.dumps and not findings:
        details.append(flight_recorder.describe(material.dumps))
    details += dict.fromkeys(f"NCCL's diagnostics: {event['said']}" for event in job.log(Kind.DIAGNOSTIC)[:5])
    if findings:
        details += _echoes(job, findings[0])
    signs = undecided.trouble(job)
    stuck = any(dump.stuck for dump in material.dumps)
    named = {found.id for found in findings}
    slow = [*(() if "rdma.mixed" in named else transport.slowdowns(job)), *speed.bandwidth(job)]
    skipped = list(material.skipped)
    if baseline:
        scaling = speed.scaling(job, LoggedJob(baseline.log))
        details += [scaling] if isinstance(scaling, str) else []
        slow += [scaling] if isinstance(scaling, Finding) else []
        skipped += [scaling, *baseline.skipped] if isinstance(scaling, NotChecked) else baseline.skipped
    for found in slow:
        if signs and not findings and found.id != "perf.poor-scaling":
            found.severity = "note"  # slowness is not why the job failed, and must not pass for the answer
    findings += [f for f in slow if f.id not in named and not (named and f.severity == "note")]
    otherwise: Verdict = "healthy" if not signs and not stuck and undecided.ended_well(job) else "unknown"
    verdict = verdict_of(findings, otherwise)
    stopped_short = bool(job.hosts) and not job.worked and not named and not undecided.outlived_start(job)
    if verdict == "unknown" or stopped_short:
        findings.insert(0, undecided.explain(job, signs, stuck=stuck))
    findings += overview.harmless(job, findings)
    return Report(
        verdict=verdict,
        findings=sorted(findings, key=lambda found: SEVERITIES.index(found.severity)),
        not_checked=[*skipped, *_gaps(job)],
        job=job.summary(),
        nodes=(overview.names(LoggedJob(baseline.log)) if baseline else {}) | overview.names(job),
        details=details,
        tables=[*overview.table(job), *speed.table(job)],
    )


def _causes(job: LoggedJob, material: Inputs) -> list[Finding]:
    stated: dict[str, Finding] = {}
    for found in chain.from_iterable(rule(job) for rule in _STATED):
        stated.setdefault(found.id, found)
    return list(stated.values()) or list(islice(_inferences(job, material), 1))


def _inferences(job: LoggedJob, material: Inputs) -> Iterator[Finding]:
    """From the best founded to the least. The first is the answer."""
    yield from exits.own_errors(job)
    yield from chain(machine.peer_memory(job), hints.call_stacks(job), hints.messages(job))
    yield from sockets.wrong_choice(job)
    yield from chain(rendezvous.unreached(job), rdma.refused(job), rdma.unanswered(job))
    yield from chain(transport.plugin_transfers(job), versions.by_wording(job))
    yield from sockets.blocked(job)
    yield from flight_recorder.analyse(material.dumps, job.host_of)
    for status in material.statuses:
        yield from ras.analyse(status, collectives.addresses(job))
    yield from chain(collectives.inferred(job), rendezvous.absentees(job), sockets.silent_choice(job))
    yield from exits.departures(job)


def _echoes(job: LoggedJob, cause: Finding) -> list[str]:
    quoted = {(item.file, item.line) for item in cause.evidence}
    echoes = [e for e in job.log(*exits.CLOSED, *exits.TIMED_OUT) if (e.file, e.line) not in quoted]
    if not echoes or cause.severity != "error":
        return []
    for item in quotes(echoes, 2):
        item.text = f"echo: {item.text}"
        cause.evidence.append(item)
    lines = len({(event.file, event.line) for event in echoes})
    return [f"Closed connections and timeouts ({count(lines, 'line')}) follow from {cause.id}."]


def _gaps(job: LoggedJob) -> Iterator[NotChecked]:
    if job.log.files and not any(host.network for host in job.hosts.values()):
        yield NotChecked("NCCL's choice of network", "the log does not show it; NCCL_DEBUG=INFO prints it")
    if job.started and not job.worked and not job.log.has(*exits.COMMUNICATION):
        yield NotChecked("Whether a collective finished", "the log shows no training step and no orderly end")
    if job.log.sampled:
        yield NotChecked(
            "Some repetitions of very frequent messages", "only the first and the latest were read"
        )
