"""The report as a file for node_exporter's textfile collector."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import get_args

from ringdoctor.model.findings import SEVERITIES, Report, Verdict
from ringdoctor.report.phrases import one_line

Sample = tuple[Mapping[str, object], float]


def render(report: Report) -> str:
    tally = Counter(finding.severity for finding in report.findings)
    causes = [({"id": f.id, "severity": f.severity}, f) for f in report.findings]
    rates = [matrix for matrix in report.matrices if matrix.kind != "reach"]
    reach = [matrix for matrix in report.matrices if matrix.kind == "reach"]
    peaks = [
        ({"collective": c.kind, "scope": c.scope}, max(p.busbw for p in c.points), c.expected)
        for c in report.curves
    ]
    excluded = set(report.exclude)
    # Pairs get a series only where they are behind a finding, since there are millions on a large cluster.
    families: dict[tuple[str, str], Iterable[Sample]] = {
        ("verdict", "1 for the verdict of the last run"): (
            ({"verdict": verdict}, verdict == report.verdict) for verdict in get_args(Verdict)
        ),
        ("findings", "Findings by severity"): (({"severity": name}, tally[name]) for name in SEVERITIES),
        ("finding", "1 for each cause that was found"): ((labels, 1) for labels, _ in causes),
        ("node_finding", "1 for each node that a cause blames"): (
            ({**labels, "node": node}, 1) for labels, finding in causes for node in finding.nodes
        ),
        ("measured_timestamp_seconds", "When the last run was measured"): _when(report),
        ("nodes", "Nodes that were examined"): [({}, len(report.nodes))],
        ("not_checked", "Things that could not be examined"): [({}, len(report.not_checked))],
        ("node_excluded", "1 for a node that is slow or failing"): (
            ({"node": node}, node in excluded) for matrix in rates for node in matrix.nodes
        ),
        ("node_reachable_ratio", "The share of a node's probed pairs that connect"): (
            ({"node": node}, share) for matrix in reach for node, share in matrix.per_node.items()
        ),
        ("node_bytes_per_second", "A node's best rate with a partner, in its worse direction"): (
            ({"node": node, "method": m.kind}, rate) for m in rates for node, rate in m.per_node.items()
        ),
        ("typical_bytes_per_second", "The median of the nodes' best rates"): (
            ({"method": matrix.kind}, matrix.typical) for matrix in rates
        ),
        ("slow_pair_bytes_per_second", "The rate of each pair behind a finding"): (
            ({"source": source, "target": target, "method": matrix.kind}, matrix.values[source][target])
            for matrix in rates
            for source, target in matrix.flagged
        ),
        ("busbw_bytes_per_second", "Peak bus bandwidth"): ((labels, peak) for labels, peak, _ in peaks),
        ("expected_busbw_bytes_per_second", "The bus bandwidth that the links should give"): (
            (labels, expected) for labels, _, expected in peaks if expected
        ),
    }
    return "\n".join(line for key, samples in families.items() for line in _family(*key, samples))


def _when(report: Report) -> Iterator[Sample]:
    if report.measured:
        with contextlib.suppress(ValueError):  # a snapshot's text can be anything
            taken = datetime.fromisoformat(report.measured.taken)
            yield {"version": report.measured.version}, taken.timestamp()


def _family(name: str, meaning: str, samples: Iterable[Sample]) -> Iterator[str]:
    """Yield a gauge's lines, with each series once. A repeat makes node_exporter drop the file."""
    series = {_labels(labels): value for labels, value in samples}
    if series:
        yield f"# HELP ringdoctor_{name} {meaning}."
        yield f"# TYPE ringdoctor_{name} gauge"
        yield from (f"ringdoctor_{name}{labels} {value:.15g}" for labels, value in series.items())


def _labels(labels: Mapping[str, object]) -> str:
    quoted = {name: one_line(str(v)).replace("\\", "\\\\").replace('"', '\\"') for name, v in labels.items()}
    return "{" + ",".join(f'{name}="{value}"' for name, value in quoted.items()) + "}" if labels else ""
