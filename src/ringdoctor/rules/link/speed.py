"""Interfaces that came up with less than their peers: speed, PCIe lanes or bond members."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median_high
from typing import NamedTuple

from ringdoctor.causes import advice
from ringdoctor.model.exclusion import is_minority
from ringdoctor.model.facts import Interface, Network
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import fold, listing
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.link.usage import NOMINAL_DRIVERS, exclusion, interfaces_of, named, selections

_WIDEST = 32
"""A virtual function reports a width beyond any real one."""


class _Link(NamedTuple):
    node: str
    network: Network
    interface: Interface

    @property
    def cards(self) -> list[Interface]:
        return named(self.network, self.interface.members) or [self.interface]

    @property
    def down(self) -> list[str]:
        return [member.name for member in named(self.network, self.interface.members) if not member.running]

    @property
    def members_up(self) -> int:
        return len(self.interface.members) - len(self.down)


@rule
def less_than_peers(context: RuleContext) -> Iterator[Result]:
    """Report interfaces that carry NCCL's data with less speed, lanes or bond members than their peers."""
    slower: list[Evidence] = []
    unprotected: list[Evidence] = []
    for links in _alike(context):
        speed = median_high([link.interface.speed for link in links if link.interface.speed] or [0])
        members = median_high([link.members_up for link in links if link.interface.members] or [0])
        lanes = _usual_lanes(links)
        for link in links:
            name, own = link.interface.name, link.interface.speed
            is_slow = own is not None and own < speed
            lost = (
                f"has lost {listing(link.down)}"
                if link.down
                else f"has {link.members_up} of {members} members"
            )
            short = bool(link.interface.members) and link.members_up < members
            rate = f"runs at {(own or 0) / 1000:g} Gbit/s, not {speed / 1000:g}"
            if short and is_slow:
                slower.append(Evidence(f"{name}\t{lost}, and {rate}", link.node))
            elif short and own is None:
                slower.append(Evidence(f"{name}\t{lost}", link.node))
            elif is_slow:
                slower.append(Evidence(f"{name}\t{rate}", link.node))
            elif short or link.down:
                unprotected.append(Evidence(f"{name}\t{lost}", link.node))
            for card in link.cards:
                if card.lanes and card.lanes < (usual := lanes.get((card.driver, card.speed), 0)):
                    slower.append(
                        Evidence(f"{card.name}\thas {card.lanes} PCIe lanes, not {usual}", link.node)
                    )
    if nodes := _nodes(context, slower):
        yield Finding(
            id="perf.slow-link",
            severity="warning",
            nodes=nodes,
            summary=f"The link of {fold(nodes)} is slower than its peers. Every collective will wait for it.",
            evidence=slower,
            fix=f"{exclusion(context, nodes)}\n{advice.rdma.RESEAT}",
            exclude=nodes if is_minority(nodes, context.facts) else [],
        )
    if nodes := _nodes(context, unprotected):
        yield Finding(
            id="perf.slow-link",
            severity="note",
            nodes=nodes,
            summary=f"On {fold(nodes)}, a bond lacks a member, though it is as fast as its peers.",
            evidence=unprotected,
            fix=advice.rdma.RESEAT,
        )


def _nodes(context: RuleContext, evidence: list[Evidence]) -> list[str]:
    blamed = {row.node for row in evidence}
    return [node for node in context.networks if node in blamed]


def _alike(context: RuleContext) -> list[list[_Link]]:
    """Return the links that carry data, in sets whose speeds can be compared.

    NCCL passes over an interface that is slower than the node's others, so one counts too where it carries
    data on most nodes.
    """
    chosen = selections(context)
    names = Counter(name for own in chosen.values() for name in {end.interface for end in own.carriers})
    sets: dict[tuple[bool, str | None], list[_Link]] = defaultdict(list)
    for node, selection in chosen.items():
        network = context.networks[node]
        passed_over = [end for end in selection.spares if 2 * names[end.interface] > len(chosen)]
        for item in interfaces_of(network, [*selection.carriers, *passed_over]):
            if item.driver not in NOMINAL_DRIVERS and not item.is_local_bridge:
                sets[item.physical, None if item.physical else item.kind].append(_Link(node, network, item))
    return list(sets.values())


def _usual_lanes(links: list[_Link]) -> dict[tuple[str | None, int | None], int]:
    """Return the usual PCIe width by driver and speed, because a newer card may need fewer lanes."""
    widths: dict[tuple[str | None, int | None], list[int]] = defaultdict(list)
    for card in (card for link in links for card in link.cards):
        if card.lanes and card.lanes <= _WIDEST:
            widths[card.driver, card.speed].append(card.lanes)
    return {kind: median_high(own) for kind, own in widths.items()}
