"""Cause from echo: which of the things that went wrong is the one to fix.

A fault that a message states outright explains everything after it, and all such faults are reported.
Without one, the first rank to fail by itself explains its peers' errors. Only without that do timeouts and
failed connections count against the network, because a dead peer causes those too.
"""

from collections.abc import Iterator
from itertools import chain, islice

from ringdoctor.logs import overview, runs
from ringdoctor.logs.events import Event
from ringdoctor.logs.job import LoggedJob
from ringdoctor.logs.read.inputs import Inputs
from ringdoctor.logs.rules import (
    collectives,
    ending,
    exits,
    hints,
    machine,
    rdma,
    rendezvous,
    script,
    settings,
    sockets,
    speed,
    table,
    transport,
    undecided,
    versions,
)
from ringdoctor.logs.rules.harmless import harmless
from ringdoctor.logs.rules.wording import quotes
from ringdoctor.messages.kinds import CLOSED, COMMUNICATION, TIMED_OUT, Kind
from ringdoctor.model.findings import SEVERITIES, Claim, Finding, NotChecked, Report, verdict_of, with_exclude
from ringdoctor.model.names import count

_STATED = (
    machine.faults,
    versions.faults,
    rendezvous.faults,
    sockets.faults,
    rdma.faults,
    transport.faults,
    collectives.stated,
)
_RATES = (Kind.TOKENS, Kind.FLOPS, Kind.UTILISATION)
_SPEED = Claim("its speed", "Its speed was not judged.")


def diagnose(inputs: Inputs, baseline: Inputs | None = None) -> Report:
    """Return the report on a job's logs. With a `baseline`, it also compares the speed of the two."""
    earlier_ends = runs.drop_earlier_runs(inputs.log)
    job = LoggedJob(inputs.log)
    findings = _causes(job, inputs)
    details = _details(job, inputs, findings)
    signs = ending.trouble(job)
    causes = {found.id for found in findings}
    slow = _slowdowns(job, causes, failed_without_cause=bool(signs) and not causes)
    skipped = [*inputs.skipped]
    skipped += [NotChecked(path, "this file of stderr was not named") for path in inputs.stderr_left_out[:3]]
    if baseline:
        scaling = speed.scaling(job, LoggedJob(baseline.log))
        if isinstance(scaling, Finding):
            slow.append(scaling)
        elif isinstance(scaling, NotChecked):
            skipped.append(scaling)
        else:
            details.append(scaling)
        skipped += baseline.skipped
    if causes:
        slow = [found for found in slow if found.id not in causes and found.severity != "note"]
    findings += slow
    stuck = any(dump.stuck for dump in inputs.dumps)
    went_well = not signs and not stuck and ending.ended_well(job)
    compared = baseline is not None and not isinstance(scaling, NotChecked)
    doubts = dict(_doubts(job, inputs, compared=compared)) if went_well else {}
    claims = [Claim("the job's normal end"), *doubts] if went_well else []
    if went_well and baseline is None and _SPEED not in doubts and job.log.has(*_RATES):
        details.append("Its speed was not judged. --baseline compares it with the same job on one node.")
    verdict = verdict_of(findings, claims)
    stopped_short = bool(job.hosts) and not job.worked and not causes
    if doubts and verdict == "unknown":
        findings.insert(0, next(iter(doubts.values())))
    elif verdict == "unknown" or stopped_short:
        findings.insert(0, undecided.explain(job, signs, stuck=stuck, unread=inputs.stderr_left_out))
    script.link(job, inputs.script, findings)
    findings += harmless(job, findings)
    report = Report(
        verdict=verdict,
        claims=claims,
        findings=sorted(findings, key=lambda found: SEVERITIES.index(found.severity)),
        not_checked=[*skipped, *_gaps(job, earlier_ends, went_well=went_well)],
        job=job.summary(),
        nodes=overview.names(job),
        details=details,
        tables=[*overview.table(job), *speed.table(job)],
    )
    report = with_exclude(report)
    if baseline:  # its hosts are redacted too, but are no choice for this job
        report.nodes = overview.names(LoggedJob(baseline.log)) | report.nodes
    return report


def _doubts(job: LoggedJob, inputs: Inputs, *, compared: bool) -> Iterator[tuple[Claim, Finding]]:
    """Yield what keeps a job that ended well from a pass, each with the note that says so."""
    if inputs.several_nodes and script.ran_alone(job):
        size = Claim("its size", "The log shows one rank, and the script asks for several nodes.")
        yield size, undecided.alone(job, inputs.several_nodes)
    if inputs.stderr_left_out and not job.log.has(Kind.FINISHED):
        stderr = Claim("its stderr", "The job's stderr was not among the files.")
        yield stderr, undecided.without_stderr(job, inputs.stderr_left_out)
    if not compared and (unjudged := speed.unjudged(job)):
        yield _SPEED, undecided.unjudged_speed(job, *unjudged)


def _details(job: LoggedJob, inputs: Inputs, causes: list[Finding]) -> list[str]:
    """Return the report's sentences on what was read, on NCCL's own diagnostics and on echoes."""
    details = [overview.scope(job)] if job.log.files else []
    if inputs.dumps and not causes:
        from ringdoctor.rules.job import flight_recorder

        details.append(flight_recorder.describe(inputs.dumps))
    details += dict.fromkeys(f"NCCL's diagnostics: {event['said']}" for event in job.log(Kind.DIAGNOSTIC)[:5])
    if causes:
        details += _echoes(job, causes[0])
    return details


def _slowdowns(job: LoggedJob, causes: set[str], *, failed_without_cause: bool) -> list[Finding]:
    """Return what slows the job. Beside an unexplained failure, which they did not cause, these are notes."""
    slow = [] if "rdma.mixed" in causes else list(transport.slowdowns(job))
    slow += speed.bandwidth(job)
    if failed_without_cause:
        for found in slow:
            found.severity = "note"
    return slow


def _causes(job: LoggedJob, inputs: Inputs) -> list[Finding]:
    """Return every fault that a message states, or else the best founded inference."""
    stated: dict[str, Finding] = {}
    for found in chain.from_iterable(rule(job) for rule in _STATED):
        stated.setdefault(found.id, found)
    for found in table.stated(job, list(stated.values())):
        stated.setdefault(found.id, found)
    return list(stated.values()) or list(islice(_inferences(job, inputs), 1))


def _inferences(job: LoggedJob, inputs: Inputs) -> Iterator[Finding]:
    """Yield the causes that can be inferred, from the best founded to the least."""
    yield from exits.own_errors(job)
    yield from chain(machine.peer_memory(job), hints.call_stacks(job), hints.messages(job))
    yield from chain(sockets.wrong_choice(job), table.suggested(job), sockets.lost_node(job))
    yield from chain(rendezvous.unreached(job), rdma.refused(job), rdma.unanswered(job))
    yield from chain(transport.plugin_transfers(job), versions.by_wording(job))
    yield from chain(sockets.blocked(job), sockets.gloo_unconnected(job))
    if inputs.dumps or inputs.statuses:
        from ringdoctor.rules.job import flight_recorder, ras  # plain logs are answered sooner without

        yield from flight_recorder.analyse(inputs.dumps, job.host_of)
        for status in inputs.statuses:
            yield from ras.analyse(status, collectives.addresses(job))
    yield from chain(collectives.inferred(job), rendezvous.absentees(job), sockets.silent_choice(job))
    yield from chain(sockets.masked(job), settings.differences(job))
    yield from exits.departures(job)


def _echoes(job: LoggedJob, cause: Finding) -> list[str]:
    """Quote two echoes in the cause's evidence, and return a sentence that counts them all."""
    quoted = {(item.file, item.line) for item in cause.evidence}
    echoes = [e for e in job.log(*CLOSED, *TIMED_OUT) if (e.file, e.line) not in quoted]
    if not echoes or cause.severity != "error":
        return []
    for item in quotes(echoes, 2):
        item.text = f"echo: {item.text}"
        cause.evidence.append(item)
    lines = len({(event.file, event.line) for event in echoes})
    return [f"Closed connections and timeouts ({count(lines, 'line')}) follow from {cause.id}."]


def _gaps(job: LoggedJob, earlier_ends: list[Event], *, went_well: bool) -> Iterator[NotChecked]:
    for end in earlier_ends[:3]:
        what = f"Earlier runs in {end.file}, up to line {end.line}"
        yield NotChecked(what, f"only the last run is judged; the one before it ended with: {end.text[:200]}")
    if others := len(earlier_ends[3:]):
        yield NotChecked(f"Earlier runs in {count(others, 'other file')}", "only the last run is judged")
    if went_well and not ending.shows_ranks(job):
        yield NotChecked("Whether several ranks took part", "the log shows the work of one process only")
    if job.log.files and not any(host.network for host in job.hosts.values()):
        yield NotChecked("NCCL's choice of network", "the log does not show it; NCCL_DEBUG=INFO prints it")
    if job.started and not job.worked and not job.log.has(*COMMUNICATION):
        yield NotChecked("Whether a collective finished", "the log shows no training step and no orderly end")
    if job.log.sampled:
        yield NotChecked(
            "Some repetitions of very frequent messages", "only the first and the latest were read"
        )
