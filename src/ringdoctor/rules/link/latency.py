"""Nodes whose round trips are far longer than those of their peers."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_low

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import fold
from ringdoctor.model.units import milliseconds
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.link.usage import exclusion, selections

_TIMES_PEERS, _LEAST_SECONDS = 10, 0.002
"""Sleeping CPUs and interrupt moderation add up to a millisecond on a sound link."""
_FAR_SECONDS = 0.005


@rule
def long_round_trips(context: RuleContext) -> Iterator[Result]:
    """Report interfaces whose shortest round trip, with any peer, is many times the usual one."""
    chosen = selections(context)
    used = {(node, end.address): end.interface for node, own in chosen.items() for end in own.in_use}
    shortest: dict[tuple[str, str], float] = {}
    peers: dict[tuple[str, str], set[str]] = defaultdict(set)
    for probe in context.snapshot.probes:
        far = used.get((probe.target, probe.address))
        if not probe.round_trip or far is None or probe.source == probe.target:
            continue
        near = used.get((probe.source, probe.from_address or ""))
        for node, interface, peer in ((probe.target, far, probe.source), (probe.source, near, probe.target)):
            if interface:
                shortest[node, interface] = min(probe.round_trip, shortest.get((node, interface), 1e9))
                peers[node, interface].add(peer)
    if not shortest:
        return
    usual = median_low(shortest.values())
    limit = max(_TIMES_PEERS * usual, _LEAST_SECONDS)
    late = [link for link, seconds in shortest.items() if seconds >= limit and len(peers[link]) > 1]
    blamed = {node for node, _ in late}
    if not late or len(blamed) == len(chosen):
        if (longest := max(shortest.values())) >= _FAR_SECONDS:
            yield f"A round trip between nodes takes up to {milliseconds(longest)}, as between distant sites."
        return
    nodes = [node for node in chosen if node in blamed]
    carries_data = any(chosen[node].carriers for node in nodes)
    effect = (
        "Every step of a collective waits that long." if carries_data else "Only NCCL's start-up uses it."
    )
    yield Finding(
        id="perf.slow-link",
        severity="warning" if carries_data else "note",
        nodes=nodes,
        summary=f"A round trip to {fold(nodes)} takes {milliseconds(min(shortest[link] for link in late))} "
        f"or more, where its peers take {milliseconds(usual)}. {effect}",
        evidence=[
            Evidence(f"{name}\t{milliseconds(shortest[node, name])} at best", node) for node, name in late
        ],
        fix=f"{exclusion(context, nodes)}\n{advice.link.LATENCY}",
        exclude=nodes if carries_data else [],
    )
