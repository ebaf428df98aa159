"""The rebuilt job as the report shows it."""

from collections.abc import Iterator

from ringdoctor.logs.job import STEPS, Host, LoggedJob
from ringdoctor.logs.rules.addresses import is_address
from ringdoctor.logs.wording import quotes
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding, Table
from ringdoctor.model.names import count, fold, group, ranges

_REACHED = dict(zip(STEPS, ("began init", "finished init", "aborted", "closed"), strict=True))
_NAMED_IN = {"address": None, "node": None, "name": (Kind.FAILURE_HOST,)}


def table(job: LoggedJob) -> Iterator[Table]:
    hosts = {host.name or "": host for host in job.named}
    ranks = group(map(str, job.host_of), lambda rank: job.host_of[int(rank)])
    rows = []
    for facts, names in group(hosts, lambda name: _facts(job, hosts[name], ranks.get(name, []))).items():
        rows.append(
            [fold(names), ranges(int(rank) for name in names for rank in ranks.get(name, [])) or "?", *facts]
        )
    if rows:
        yield Table(
            "The job", ["hosts", "ranks", "NCCL", "interface", "network", "GPUDirect", "got to"], rows
        )


def _facts(job: LoggedJob, host: Host, ranks: list[str]) -> tuple[str, ...]:
    steps = {job.steps.get(int(rank)) for rank in ranks}
    return (
        ",".join(sorted(host.versions)) or "?",
        host.bootstrap[0] if host.bootstrap else "?",
        host.fabric or "?",
        {True: "yes", False: "no", None: "-"}[host.gdr],
        ", ".join(text for step, text in _REACHED.items() if step in steps) or "?",
    )


def scope(job: LoggedJob) -> str:
    files = job.log.files
    told = f"Read {count(sum(files.values()), 'line')} in {count(len(files), 'file')}."
    if job.nodes and 0 < len(job.named) < job.nodes:
        told += f" They hold NCCL's lines from {len(job.named)} of the job's {job.nodes} hosts."
    return told


def harmless(job: LoggedJob, findings: list[Finding]) -> Iterator[Finding]:
    """Lines that look alarming and had no part in this."""
    log = job.log
    events = log(Kind.HARMLESS)
    if not any(found.id.startswith(("rdma.", "plugin.")) for found in findings):
        spare = job.spread is False or job.summary().network not in ("Socket", None)
        events = (
            log(Kind.NO_VERBS, Kind.NO_ADAPTER, Kind.PLUGIN_START, Kind.NO_PROVIDER, Kind.NO_PLUGIN) * spare
            + events
        )
    distinct = list({event.text[-40:].strip("0123456789 "): event for event in reversed(events)}.values())[
        ::-1
    ]
    if distinct:
        summary = "These lines look alarming, and are common in jobs that work."
        yield Finding(id="job.harmless", severity="note", summary=summary, evidence=quotes(distinct, 6))


def names(job: LoggedJob) -> dict[str, list[str]]:
    """Every host name in the log, with the longer spellings of each."""
    log = job.log
    seen = dict(log.names)
    for event in log(*log.kinds):
        stated = [event[key] for key, kinds in _NAMED_IN.items() if kinds is None or event.kind in kinds]
        seen.update(dict.fromkeys(filter(None, [event.host, event["host"], *stated])))
    nodes: dict[str, list[str]] = {}
    for name in (name.removeprefix("::ffff:") for name in seen):
        if not is_address(name) and not name.startswith("localhost"):
            short = name.partition(".")[0]
            key = short if short in seen else name
            nodes.setdefault(key, []).extend([name] * (name != key) + [short] * (short != key))
    return nodes
