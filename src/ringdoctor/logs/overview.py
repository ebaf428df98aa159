"""The rebuilt job as the report shows it."""

from collections.abc import Iterator

from ringdoctor.logs.job import STEPS, Host, LoggedJob
from ringdoctor.logs.rules.addresses import is_address
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Table
from ringdoctor.model.names import count, fold, group, ranges

_REACHED = dict(zip(STEPS, ("began init", "finished init", "aborted", "closed"), strict=True))


def table(job: LoggedJob) -> Iterator[Table]:
    """Yield the table of hosts, with one row for those that chose alike and got equally far."""
    hosts = {host.name or "": host for host in job.named}
    ranks = group(map(str, job.host_of), lambda rank: job.host_of[int(rank)])
    rows = []
    for facts, names in group(hosts, lambda name: _facts(job, hosts[name], ranks.get(name, []))).items():
        numbers = ranges(int(rank) for name in names for rank in ranks.get(name, []))
        rows.append([fold(names), numbers or "?", *facts])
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
    """Return a sentence on how much was read, and from how many of the job's hosts."""
    files = job.log.files
    told = f"Read {count(sum(files.values()), 'line')} in {count(len(files), 'file')}."
    if job.nodes and 0 < len(job.named) < job.nodes:
        told += f" They hold NCCL's lines from {len(job.named)} of the job's {job.nodes} hosts."
    return told


def names(job: LoggedJob) -> dict[str, list[str]]:
    """Return every host name in the log, with the longer spellings of each."""
    log = job.log
    seen = dict(log.names)
    for event in log(*log.kinds):
        stated = [event.host, event["host"], event["address"], event["node"]]
        if event.kind == Kind.FAILURE_HOST:
            stated.append(event["name"])
        seen.update(dict.fromkeys(filter(None, stated)))
    nodes: dict[str, list[str]] = {}
    for name in (name.removeprefix("::ffff:") for name in seen):
        if not is_address(name) and not name.startswith("localhost"):
            short = name.partition(".")[0]
            key = short if short in seen else name
            nodes.setdefault(key, []).extend(spelling for spelling in (name, short) if spelling != key)
    return nodes
