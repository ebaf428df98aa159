"""Links that go down and come up again."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_low

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import count, fold
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.link.usage import depended_on, exclusion, selections

_MORE_THAN_PEERS, _TIMES_PEERS = 10, 4
"""Booting takes a few changes, and each restart of a switch takes two."""


@rule
def flapping(context: RuleContext) -> Iterator[Result]:
    """Report links that went down during `bench`, or far more often than their peers since boot."""
    bench = context.snapshot.bench
    seen = [
        Evidence(f"{link}\t{counter} rose by {rise:,}\tduring the run", node)
        for node, link, counter, rise in (bench.flaps() if bench else [])
    ]
    evidence = [*seen, *_since_boot(context)]
    blamed = {row.node for row in evidence}
    if not (nodes := [node for node in context.snapshot.nodes if node in blamed]):
        return
    when = "while bandwidth was measured" if seen else "far more often than on its peers, since boot"
    yield Finding(
        id="link.flapping",
        severity="warning",
        nodes=nodes,
        summary=f"On {fold(nodes)}, a link went down {when}. Each time a job stalls, and it may time out.",
        evidence=evidence,
        fix=f"{exclusion(context, nodes)}\n{advice.link.FLAPPING}",
    )


def _since_boot(context: RuleContext) -> Iterator[Evidence]:
    """Compare like with like: a card with cards, and a bond or other virtual link with its kind."""
    kinds: dict[str | None, list[tuple[str, str, int]]] = defaultdict(list)
    for node, selection in selections(context).items():
        for item in depended_on(context.networks[node], selection, context.enabled.views.get(node)):
            if item.carrier_changes is not None and not item.is_local_bridge:
                kinds[item.kind].append((node, item.name, item.carrier_changes))
    for links in kinds.values():
        usual = median_low(changes for _, _, changes in links)
        for node, name, changes in links:
            if changes >= max(usual + _MORE_THAN_PEERS, _TIMES_PEERS * usual):
                yield Evidence(f"{name}\t{count(changes, 'carrier change')}\tits peers have {usual:,}", node)
