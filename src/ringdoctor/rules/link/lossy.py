"""Links that lose or corrupt packets, from paced transfers and from the rise of error counters."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from statistics import median_low

from ringdoctor.causes import advice
from ringdoctor.model.bench import Bench
from ringdoctor.model.counters import Counters
from ringdoctor.model.findings import Evidence, Finding, NotChecked
from ringdoctor.model.names import count, fold, listing
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.link.usage import exclusion

LOSSY, FEWEST_LOST = 0.002, 3
"""The share and the number of paced packets that make a path lossy."""
_DAMAGE = {
    "rx_errors": 10,
    "tx_errors": 10,
    "symbol_error": 10,
    "port_rcv_errors": 10,
    "link_error_recovery": 1,
}
"""Congestion causes none of these, so a rise by this much is a fault wherever it shows."""
_DROPS = (
    *("rx_dropped", "tx_dropped", "port_xmit_discards"),
    *("packet_seq_err", "out_of_sequence", "local_ack_timeout_err"),
)
_FEWEST_DROPS, _TIMES_PEERS, _NEAR_THE_WORST = 100, 10, 0.75
_DROPPED_SHARE = 0.001
_EFFECT = "Each loss stalls a transfer, and the whole collective waits for it."

Path = tuple[str, str]


class Losses:
    """Finds the nodes that explain the paths on which paced transfers lost packets."""

    def __init__(self, bench: Bench) -> None:
        flapped = bench.flapped()
        self.measured = {
            (transfer.source, transfer.target): max(rails, key=lambda rail: rail.resent / rail.sent)
            for transfer in bench.paced
            if transfer.stage == "again" and flapped.isdisjoint((transfer.source, transfer.target))
            if (rails := [rail for rail in transfer.rails if rail.sent])
        }
        """Each path's worst rail."""
        self.unexplained = [
            path for path, rail in self.measured.items() if rail.resent >= max(FEWEST_LOST, LOSSY * rail.sent)
        ]
        self.everywhere = bool(self.measured) and len(self.unexplained) == len(self.measured)
        self.nodes: dict[str, list[Path]] = defaultdict(list)
        tried = Counter(side for path in self.measured for side in enumerate(path))
        while not self.everywhere:
            lossy = Counter(side for path in self.unexplained for side in enumerate(path))
            sides = [side for side, paths in lossy.most_common() if paths > max(1, tried[side] / 2)]
            if not sides:
                break
            end, node = sides[0]
            self.nodes[node] += [path for path in self.unexplained if path[end] == node]
            self.unexplained = [path for path in self.unexplained if path[end] != node]
        self.unexplained = [path for path in self.unexplained if self.nodes.keys().isdisjoint(path)]

    def row(self, path: Path) -> Evidence:
        rail = self.measured[path]
        lost = f"{rail.resent:,} of {count(rail.sent, 'packet')} lost\t{rail.resent / rail.sent:.1%}"
        return Evidence(f"{path[0]} -> {path[1]}\t{rail.address}\t{lost}")


@rule
def lossy(context: RuleContext) -> Iterator[Result]:
    """Report the nodes whose links lost packets during `bench`, unless congestion explains it."""
    bench = context.snapshot.bench
    if bench is None or not (bench.transfers or bench.sweeps):
        return
    losses, flapped = Losses(bench), bench.flapped()
    rises = {node: rise for node, rise in bench.rises().items() if node not in flapped}
    counted = list(_damage(rises))
    if not (counted or losses.nodes or flapped):  # the partners of a sick node count drops too
        counted = list(_drops(rises))
    blamed = {*losses.nodes, *(row.node for row in counted)}
    if nodes := [node for node in context.snapshot.nodes if node in blamed]:
        paths = [path for own in losses.nodes.values() for path in own]
        claim = "counted damaged or dropped packets under load"
        if paths:
            rails = [losses.measured[path] for path in paths]
            share = sum(rail.resent for rail in rails) / sum(rail.sent for rail in rails)
            claim = f"loses {share:.1%} of its packets even under a light load, where other nodes lose none"
        yield Finding(
            id="link.lossy",
            severity="warning",
            nodes=nodes,
            summary=f"The link of {fold(nodes)} {claim}. {_EFFECT}",
            evidence=[*map(losses.row, paths), *counted],
            fix=f"{exclusion(context, nodes)}\n{advice.link.LOSSY}",
        )
    if paths := [path for path in losses.unexplained if blamed.isdisjoint(path)]:
        yield _between_nodes(bench, losses, paths)
    yield from _unread(context, bench)


def _between_nodes(bench: Bench, losses: Losses, paths: list[Path]) -> Finding:
    ends = [node for node in bench.ranks if any(node in path for path in paths)]
    alike = 2 * len(paths) > len(losses.measured)
    if alike:
        summary = "Most paths lose packets under a light load, as with a rate limit or a busy network."
    elif len(ends) == 2:
        summary = f"Packets are lost between {listing(ends)}, even under a light load. {_EFFECT}"
    else:
        summary = (
            f"{count(len(paths), 'path')} lose packets between nodes that lose none with others. {_EFFECT}"
        )
    return Finding(
        id="link.lossy",
        severity="note" if alike else "warning",
        nodes=ends if len(bench.ranks) == 2 and not alike else [],
        summary=summary,
        evidence=list(map(losses.row, paths)),
        fix=advice.link.LOSSY_PATH,
    )


def _links(rise: Counters) -> dict[str, dict[str, int]]:
    return {**rise.interfaces, **rise.ports}


def _damage(rises: Mapping[str, Counters]) -> Iterator[Evidence]:
    for node, rise in rises.items():
        for link, counters in _links(rise).items():
            for name, least in _DAMAGE.items():
                if counters.get(name, 0) >= least:
                    yield Evidence(f"{link}\t{name} rose by {counters[name]:,}\tin {rise.time:.0f} s", node)


def _drops(rises: Mapping[str, Counters]) -> Iterator[Evidence]:
    """Congestion drops packets too, so only the nodes that stand far out count."""
    totals = {
        node: sum(counters.get(name, 0) for counters in _links(rise).values() for name in _DROPS)
        for node, rise in rises.items()
    }
    if len(totals) < 3:
        return
    limit = max(
        _FEWEST_DROPS, _TIMES_PEERS * median_low(totals.values()), _NEAR_THE_WORST * max(totals.values())
    )
    for node in (node for node, total in totals.items() if total >= limit):
        for link, counters in _links(rises[node]).items():
            packets = counters.get("rx_packets", 0) + counters.get("tx_packets", 0)
            for name in _DROPS:
                if counters.get(name, 0) > _DROPPED_SHARE * packets:
                    yield Evidence(f"{link}\t{name} rose by {counters[name]:,}\tfar more than on peers", node)


def _unread(context: RuleContext, bench: Bench) -> Iterator[NotChecked]:
    if not bench.counters:  # an earlier release read none
        return
    rises, unread = bench.rises(), []
    for node in (node for node in bench.ranks if node in context.facts):
        rise = rises.get(node, Counters(0))
        interfaces_read = all("carrier_changes" in own for own in rise.interfaces.values())
        if not (rise.tcp and rise.interfaces and interfaces_read and all(rise.ports.values())):
            unread.append(node)
    if unread:
        yield NotChecked(
            f"link errors and flaps on {fold(unread)}", "some of the counters cannot be read there"
        )
