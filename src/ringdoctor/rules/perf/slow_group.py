"""The finding on nodes behind a slow uplink."""

from collections import defaultdict
from statistics import median

from ringdoctor.causes import advice
from ringdoctor.model.bench import Bench
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import fold, listing
from ringdoctor.model.units import rate_text
from ringdoctor.rules.context import RuleContext
from ringdoctor.rules.link.usage import exclusion
from ringdoctor.rules.perf.groups import BEYOND_OVERSUBSCRIPTION, Boundary


def judge(context: RuleContext, bench: Bench, boundary: Boundary, typical: float) -> Finding:
    """Report a group that is fast within itself and slow with everyone else."""
    inside = set(boundary.inside)
    nodes = [node for node in bench.ranks if node in inside]
    rate = median(boundary.crossing.values())
    across, within = rate_text(rate, bench.backend), rate_text(typical, bench.backend)
    rates = f"{across}, where pairs on either side reach {within}"
    evidence = [
        Evidence(f"{one} <-> {other}\t{rate_text(own, bench.backend)}")
        for (one, other), own in sorted(boundary.crossing.items(), key=lambda item: item[1])
    ]
    if boundary.halves:
        sides = sorted([nodes, [node for node in bench.ranks if node not in inside]])
        return Finding(
            id="perf.slow-group",
            severity="warning" if rate < BEYOND_OVERSUBSCRIPTION * typical else "note",
            summary=f"Pairs between {_name(bench, sides[0])} and {_name(bench, sides[1])} carry {rates}. "
            "That halves the nodes, so the uplink of either side may be the limit.",
            evidence=evidence,
            fix=advice.link.ONE_SWITCH,
        )
    return Finding(
        id="perf.slow-group",
        severity="warning",
        nodes=nodes,
        summary=f"Pairs between {_name(bench, nodes)} and the other nodes carry {rates}. They are behind a "
        "slow uplink, and a job that spans it runs at that pace.",
        evidence=evidence,
        fix=f"{exclusion(context, nodes)}\n{advice.link.SLOW_UPLINK}",
    )


def _name(bench: Bench, nodes: list[str]) -> str:
    """Return the nodes, with the switches or labels that hold them and no other measured node."""
    members: dict[str, set[str]] = defaultdict(set)
    for node, places in bench.places.items():
        for place in places:
            members[place].add(node)
    left, names = set(nodes), []
    for place in sorted(members, key=lambda place: -len(members[place])):
        if members[place] <= left:
            names.append(place)
            left -= members[place]
    return fold(nodes) if left else f"{fold(nodes)} ({listing(names)})"
