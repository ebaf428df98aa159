"""Wording and layout that every human-readable format shares."""

from collections import Counter
from itertools import groupby, zip_longest

from ringdoctor.model.findings import SEVERITIES, Evidence, Finding, Report
from ringdoctor.model.names import count, fold, group
from ringdoctor.model.text import printable

MOST_EVIDENCE = 12
_PROOFS = {"nccl": "an NCCL all-reduce", "gloo": "a Gloo all-reduce", "probes": "TCP probes"}


def proof(report: Report) -> str:
    """`an NCCL all-reduce on 2 nodes`, or nothing."""
    if report.verified is None:
        return ""
    return f"{_PROOFS[report.verified]} on {count(report.job.hosts or 1, 'node')}"


def headline(report: Report) -> str:
    """Return the sentences after the verdict: the count of findings, and what was shown or was not."""
    tally = Counter(finding.severity for finding in report.findings)
    found = ", ".join(count(tally[severity], severity) for severity in SEVERITIES if tally[severity])
    sentences = [f"{found or 'no findings'}."]
    if not report.unfixed and not report.unproven:
        if report.settings and report.claims:
            sentences.append("The job will work with the settings above.")
        if report.verified:
            sentences.append(f"Verified by {proof(report)}.")
    return one_line(" ".join([*sentences, *report.unproven, *report.caveats]))


def stamp(report: Report) -> str:
    """Return when, by which version and with which command the report was made, or nothing."""
    if report.measured is None:
        return ""
    when = report.measured.taken.replace("T", " ").replace("+00:00", " UTC")
    command = f": {report.measured.command}" if report.measured.command else ""
    return one_line(f"Taken {when} by ringdoctor {report.measured.version}{command}")


def job_facts(report: Report) -> list[str]:
    job = report.job
    known = [
        job.hosts and count(job.hosts, "node"),
        job.ranks and count(job.ranks, "rank"),
        job.nccl_version and f"NCCL {job.nccl_version}",
        job.network and f"network {job.network}",
        job.gdr is not None and f"GPUDirect RDMA {'on' if job.gdr else 'off'}",
    ]
    return [fact for fact in known if isinstance(fact, str) and fact]


def fix_label(finding: Finding, report: Report) -> str:
    """Return the heading of a fix, which says what verified it.

    A collective proves only the variables that its own library reads. The probes prove the rest.
    """
    if not (finding.fixed_by and report.verified):
        return "Fix:"
    if any(name.startswith(f"{report.verified.upper()}_") for name in finding.fixed_by):
        return f"Fix, verified by {proof(report)}:"
    by_probes = finding.id.startswith(("socket.", "rendezvous."))
    return f"Fix, verified by {_PROOFS['probes']}:" if by_probes else "Fix:"


def fix_parts(fix: str) -> list[tuple[bool, list[str]]]:
    """A fix as runs of lines, each with whether it is meant to be pasted."""
    runs = groupby(printable(fix).split("\n"), key=lambda line: line.startswith("  "))
    return [(paste, [line[2:] if paste else line for line in lines]) for paste, lines in runs]


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def aligned(rows: list[list[str]]) -> list[str]:
    """Rows as lines with their columns padded. A row's last cell never widens a column."""
    widths = [max(map(len, column)) for column in zip_longest(*(row[:-1] for row in rows), fillvalue="")]
    return ["  ".join([*map(str.ljust, row[:-1], widths), *row[-1:]]).rstrip() for row in rows]


def _source(evidence: Evidence) -> str:
    if evidence.file is None:
        return evidence.node or ""
    return ":".join(str(part) for part in (evidence.file, evidence.line, evidence.column) if part is not None)


def evidence_lines(finding: Finding, most: int = MOST_EVIDENCE) -> list[str]:
    shown = finding.evidence[:most]
    rows = [
        [*filter(None, [one_line(_source(item))]), *printable(item.text).replace("\n", " ").split("\t")]
        for item in shown
    ]
    hidden = len(finding.evidence) - len(shown)
    return aligned(rows) + ([f"... and {hidden} more, in --format json"] if hidden else [])


def settings_rows(report: Report) -> list[list[str]]:
    """Nodes, variable and value, with equal nodes folded together."""
    rows = []
    for name in sorted({name for values in report.settings.values() for name in values}):
        values = {node: chosen[name] for node, chosen in report.settings.items() if name in chosen}
        for value, nodes in group(values, values.__getitem__).items():
            rows.append([fold(nodes), name, "(unset)" if value is None else value])
    return rows
