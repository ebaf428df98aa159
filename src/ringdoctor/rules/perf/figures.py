"""The measurements as a report shows them."""

from collections.abc import Iterator

from ringdoctor.model.bench import KINDS, Bench, Sweep
from ringdoctor.model.findings import Curve, Matrix, NotChecked, Point, Table
from ringdoctor.model.names import count
from ringdoctor.model.units import figure, rate_text, size_text
from ringdoctor.rules.context import Result, RuleContext
from ringdoctor.rules.perf.expect import Expectations
from ringdoctor.rules.perf.groups import Pairs
from ringdoctor.rules.perf.localise import Localisation


def method(context: RuleContext, bench: Bench, found: Localisation) -> Iterator[Result]:
    """Say what was measured, on how many pairs, and what limited it."""
    if bench.backend == "tcp":
        yield NotChecked(
            "NCCL's own bandwidth",
            "it takes libnccl and a free GPU on every node. These figures are plain TCP, in each direction",
        )
    if found.links:
        nodes, pairs = len(bench.ranks), len({frozenset(link) for link in found.links})
        rounds = max(transfer.round for own in found.links.values() for transfer in own)
        every = nodes * (nodes - 1) // 2
        hint = "" if pairs == every else " --all-pairs measures the rest."
        what = "TCP" if bench.backend == "tcp" else "all-gather"
        typical = f" The typical rate is {rate_text(found.typical, bench.backend)}." if found.typical else ""
        yield (
            f"Measured {what} on {pairs:,} of {count(every, 'pair')} in "
            f"{count(rounds, 'round')}.{typical}{hint}"
        )
    if bound := sum(transfer.host_bound for transfer in bench.transfers):
        yield (
            f"The CPUs, and not the link, set the pace of {bound} of "
            f"{count(len(bench.transfers), 'transfer')}."
        )
    if ring := [transfer for transfer in bench.transfers if transfer.stage == "ring"]:
        worst = min(ring, key=lambda transfer: transfer.rate)
        yield (
            f"With all {len(ring)} nodes sending around a ring at once, "
            f"the slowest hop was {worst.source} to {worst.target}: "
            f"{worst.error or rate_text(worst.rate, 'tcp')}. That bounds a ring's bus bandwidth."
        )
    tuned = bench.tuning.kept if bench.tuning else {}
    if any(name not in tuned for values in context.settings.values() for name in values):
        yield "Bandwidth was measured with the repairs in this report's settings."


def matrices(bench: Bench, found: Localisation) -> list[Matrix]:
    """Return the best rate of each measured pair, with the slow ones flagged."""
    if not found.links:
        return []
    flagged = set(found.slow_links())
    flagged |= {found.link(t.source, t.target) for key in found.slow_nodes() for t in found.sides[key]}
    if boundary := Pairs(found).boundary():
        inside = set(boundary.inside)
        flagged |= {link for link in found.links if len(inside.intersection(link)) == 1}
    values: dict[str, dict[str, float]] = {}
    for (source, target), transfers in found.links.items():
        rate = values.setdefault(source, {})[target] = round(max(transfer.rate for transfer in transfers))
        if not found.directed:
            values.setdefault(target, {})[source] = rate
    if not found.directed:
        flagged |= {(target, source) for source, target in flagged}
    title = "TCP between nodes" if found.directed else "All-gather between pairs of nodes"
    per_node: dict[str, float] = {node: round(rate) for node, rate in found.node_rates().items()}
    return [
        Matrix(
            title, bench.backend, list(bench.ranks), values, round(found.typical), per_node, sorted(flagged)
        )
    ]


def _points(sweep: Sweep) -> list[Point]:
    return [Point(t.size, t.seconds, round(t.size / t.seconds), round(sweep.busbw(t))) for t in sweep.timings]


def curves(bench: Bench, expected: Expectations) -> list[Curve]:
    """Return bandwidth against size for each collective, within the median node and across nodes."""
    inside, across = [], []
    for kind in KINDS:
        sweeps = [sweep for sweep in bench.sweeps if sweep.kind == kind and sweep.timings and not sweep.again]
        if alone := sorted((s for s in sweeps if len(s.nodes) == 1), key=lambda sweep: sweep.peak):
            sweep = alone[len(alone) // 2]
            goal = expected.within(sweep.nodes[0]) if kind == "all-reduce" else None
            inside.append(Curve(kind, "node", sweep.ranks, _points(sweep), goal.rate if goal else None))
        for sweep in (sweep for sweep in sweeps if len(sweep.nodes) > 1):
            goal = expected.across(kind)
            across.append(Curve(kind, "cluster", sweep.ranks, _points(sweep), goal.rate if goal else None))
    return [*inside, *across]


def _nearest_power(size: int) -> int:
    """Round a size up to a power of two, so that the collectives' slightly different sizes line up."""
    return 1 << (size - 1).bit_length()


def tables(shown: list[Curve]) -> Iterator[Table]:
    """Show the curves as tables, with a row for each size."""
    for scope, where in (("node", "within the median node"), ("cluster", "across nodes")):
        if not (own := [curve for curve in shown if curve.scope == scope]):
            continue
        columns = [{_nearest_power(point.size): point for point in curve.points} for curve in own]
        rows = [
            [
                size_text(max(column[size].size for column in columns if size in column)),
                f"{figure(columns[0][size].seconds * 1e6)} us" if size in columns[0] else "-",
                figure(columns[0][size].algbw / 1e9) if size in columns[0] else "-",
                *(figure(column[size].busbw / 1e9) if size in column else "-" for column in columns),
            ]
            for size in sorted({size for column in columns for size in column})
        ]
        if any(curve.expected for curve in own):
            rows.append(["expected", "", "", *(figure(c.expected / 1e9) if c.expected else "-" for c in own)])
        first = own[0].kind
        title = f"Bus bandwidth {where}, {own[0].ranks} ranks (GB/s; time and algbw are {first}'s)"
        yield Table(title, ["size", "time", "algbw", *(curve.kind for curve in own)], rows)
