"""Which pairs of nodes the probes covered, and how each fared."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from ringdoctor.model.findings import Matrix, NotChecked
from ringdoctor.model.names import count
from ringdoctor.rules.context import Result, RuleContext, rule

ALL_PAIRS_UP_TO = 16


@rule
def coverage(context: RuleContext) -> Iterator[Result]:
    """Give the matrix of connections between nodes, and count the pairs that were left out.

    The matrix shows the addresses that NCCL would use as the job is configured.
    """
    size = len(context.networks)
    if size < 2:
        return
    values: dict[str, dict[str, float]] = {}
    for target in context.networks:
        for endpoint in context.select(target).in_use:
            for probe in context.reach.probes(target, endpoint.address):
                row = values.setdefault(probe.source, {})
                row[target] = 0 if probe.failed else row.get(target, 1)
    if not values:
        return
    pairs = [(source, target) for source, row in values.items() for target in row]
    failed = [(source, target) for source, row in values.items() for target, ok in row.items() if not ok]
    tried, broken = (Counter(chain.from_iterable(each)) for each in (pairs, failed))
    shares = {node: round(1 - broken[node] / tried[node], 3) for node in context.networks if tried[node]}
    yield Matrix(
        "Connections on NCCL's interfaces", "reach", list(context.networks), values, 1, shares, failed
    )

    met: dict[str, set[str]] = {node: set() for node in context.networks}
    for source, target in pairs:
        met[source].add(target)
        met[target].add(source)
    left = (size * (size - 1) - sum(map(len, met.values()))) // 2
    if left and size > ALL_PAIRS_UP_TO:
        fewest = min(len(peers) for peers in met.values() if peers)
        followed = ", and those with failures met more" if failed else ""
        yield NotChecked(
            f"the other {count(left, 'pair')} of nodes",
            f"every node met at least {fewest} peers{followed}. That finds a faulty node, and can miss a "
            "single faulty path. `ringdoctor bench --all-pairs` tries them all",
        )
