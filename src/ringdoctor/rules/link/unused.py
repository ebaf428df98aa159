"""Cards that NCCL counts on, and that the kernel's routes leave idle."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_high

from ringdoctor.causes import advice
from ringdoctor.model.addresses import subnet
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import fold, listing
from ringdoctor.model.units import size_text
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.link.usage import selections

_NEARLY_ALL = 0.95
_ENOUGH_BYTES = 1 << 20


@rule
def cards_in_one_subnet(context: RuleContext) -> Iterator[Result]:
    """Report cards that share a subnet, so that one of them sends everything.

    `check` sees it in the routes that its probes took, and `bench` measures it.
    """
    chosen, bench = selections(context), context.snapshot.bench
    if all(len(own.carriers) < 2 for own in chosen.values()):
        return
    routed: dict[str, set[str]] = defaultdict(set)
    for probe in context.snapshot.probes:
        if probe.outcome == "ok" and probe.via:
            routed[probe.source].add(probe.via)
    rises = bench.rises() if bench else {}
    measured: list[Evidence] = []
    predicted: list[Evidence] = []
    for node, selection in chosen.items():
        subnets: dict[str, dict[str, None]] = defaultdict(dict)
        for entry in filter(None, (context.networks[node].owner(end.address) for end in selection.carriers)):
            subnets[str(subnet(entry.address, entry.prefix))][entry.interface] = None
        counters = rises[node].interfaces if node in rises else {}
        for shared, cards in subnets.items():
            sent = {
                card: counters[card]["tx_bytes"] for card in cards if "tx_bytes" in counters.get(card, {})
            }
            if len(cards) < 2:
                continue
            if len(sent) == len(cards) and sum(sent.values()) >= _ENOUGH_BYTES:
                if max(sent.values()) >= _NEARLY_ALL * sum(sent.values()):
                    shares = listing(f"{card} sent {size_text(size)}" for card, size in sent.items())
                    measured.append(Evidence(f"{shared}\t{shares}", node))
            elif len(taken := routed[node] & cards.keys()) == 1:
                predicted.append(
                    Evidence(f"{shared}\tis on {listing(cards)}, and leaves by {taken.pop()}", node)
                )
    blamed = {row.node for row in measured or predicted}
    if not (nodes := [node for node in chosen if node in blamed]):
        return
    peers_could_take_more = median_high(len(own.carriers) for own in chosen.values()) > 1
    yield Finding(
        id="link.unused",
        severity="warning" if measured and peers_could_take_more else "note",
        nodes=nodes,
        summary=f"On {fold(nodes)}, several cards are in one subnet, and the kernel sends everything through "
        "one of them. NCCL gets one card's bandwidth.",
        evidence=measured or predicted,
        fix=advice.link.ONE_SUBNET,
    )
