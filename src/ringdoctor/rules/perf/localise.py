"""Which nodes and links are slow, from the rates of pairs. The survey asks it what to measure again."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median_high
from typing import Literal

from ringdoctor.model.bench import Bench, Sweep, Transfer

SLOW = 0.75
"""Below this share of the typical rate."""

Side = Literal["sends", "receives", "exchanges"]
Link = tuple[str, str]


def _best(transfers: Iterable[Transfer]) -> float:
    return max(transfer.rate for transfer in transfers)


def _typical(rates: Iterable[float]) -> float:
    return median_high([rate for rate in rates if rate] or [0.0])


class Localisation:
    """Finds the slow nodes and links among the measured pairs.

    Noise only ever slows a transfer down, so every node and link is judged by its best rate. The
    transfers of a node whose link went down meanwhile say nothing about its partners, and are left out.
    """

    def __init__(self, bench: Bench, slow_share: float = SLOW) -> None:
        self._slow_share, flapped = slow_share, bench.flapped()
        self.directed = bench.backend == "tcp"
        self.sides: dict[tuple[str, Side], list[Transfer]] = defaultdict(list)
        self.links: dict[Link, list[Transfer]] = defaultdict(list)
        self._controls: dict[int, float] = {}
        for transfer in bench.transfers:
            if transfer.stage == "ring" or transfer.source in flapped or transfer.target in flapped:
                continue
            self.sides[transfer.source, "sends" if self.directed else "exchanges"].append(transfer)
            self.sides[transfer.target, "receives" if self.directed else "exchanges"].append(transfer)
            self.links[self.link(transfer.source, transfer.target)].append(transfer)
            if transfer.stage == "control" and not transfer.error:
                self._controls[transfer.round] = min(transfer.rate, self._controls.get(transfer.round, 1e18))
        self.best = {key: _best(transfers) for key, transfers in self.sides.items()}
        self.typical = _typical(self.best.values())
        slow = [key for key, rate in self.best.items() if rate < slow_share * self.typical]
        doubted = {node for node, _ in slow}
        self.fast = [node for node in dict.fromkeys(node for node, _ in self.sides) if node not in doubted]
        self.suspects = slow if self.fast else []
        """Slow with every partner so far. Without a fast node to try them against, only links are judged."""
        suspected = {node for node, _ in self.suspects}
        rates = {
            link: _best(transfers) for link, transfers in self.links.items() if suspected.isdisjoint(link)
        }
        self.typical_link = _typical(rates.values())
        self.suspect_links = [link for link, rate in rates.items() if rate < slow_share * self.typical_link]

    def link(self, source: str, target: str) -> Link:
        return (source, target) if self.directed or source < target else (target, source)

    def partners(self, node: str, side: Side) -> set[str]:
        return {t.target if t.source == node else t.source for t in self.sides[node, side]}

    def slow_nodes(self) -> list[tuple[str, Side]]:
        """Return the suspects that were slow with several partners, and again in a repeat."""
        return [
            key
            for key in self.suspects
            if len(self.partners(*key)) > 1 and self._confirmed(self.sides[key], self.typical)
        ]

    def slow_links(self) -> list[Link]:
        return [link for link in self.suspect_links if self._confirmed(self.links[link], self.typical_link)]

    def ahead(self) -> list[str]:
        """Nodes far faster than the typical one with every partner, as when most nodes are slow."""
        return [
            node
            for (node, side), transfers in self.sides.items()
            if side != "receives" and len(transfers) > 1 and min(t.rate for t in transfers) > 2 * self.typical
        ]

    def node_rates(self) -> dict[str, float]:
        """Each node's best rate in its worse direction."""
        rates: dict[str, float] = {}
        for (node, _), rate in self.best.items():
            rates[node] = min(rate, rates.get(node, rate))
        return rates

    def _confirmed(self, transfers: list[Transfer], typical: float) -> bool:
        """Whether the slowness is the link's.

        That takes two transfers that the CPUs did not limit. One must be a repeat that failed, or that was
        much slower than the control pair beside it.
        """
        telling = [transfer for transfer in transfers if not transfer.host_bound]
        return len(telling) > 1 and any(
            t.stage == "again"
            and (t.error or t.rate < self._slow_share * min(typical, self._controls.get(t.round, 1e18)))
            for t in telling
        )


class Insides:
    """Compares each node's collectives among its own GPUs with those of nodes that have the same GPUs."""

    def __init__(self, bench: Bench, model: dict[str, str]) -> None:
        self.sweeps: dict[str, list[Sweep]] = defaultdict(list)
        self.errors: dict[str, list[Sweep]] = defaultdict(list)
        for sweep in bench.sweeps:
            if len(sweep.nodes) == 1 and sweep.error:
                self.errors[sweep.nodes[0]].append(sweep)
            elif len(sweep.nodes) == 1 and sweep.timings and sweep.kind == bench.options.ops[0]:
                self.sweeps[sweep.nodes[0]].append(sweep)
        self.best = {node: max(sweep.peak for sweep in sweeps) for node, sweeps in self.sweeps.items()}
        alike: dict[tuple[str, int], list[float]] = defaultdict(list)
        for node, rate in self.best.items():
            alike[model[node], bench.ranks[node]].append(rate)
        typical = {key: _typical(rates) for key, rates in alike.items()}
        self.typical = {node: typical[model[node], bench.ranks[node]] for node in self.best}
        slow = [node for node, rate in self.best.items() if rate < SLOW * self.typical[node]]
        self.suspects = list(dict.fromkeys([*slow, *self.errors]))
        failing = [node for node, sweeps in self.errors.items() if any(s.again for s in sweeps)]
        self.all_fail = bool(failing) and len(failing) == sum(gpus > 1 for gpus in bench.ranks.values())
        """Then the fault is in what they share, and no node is to blame."""
        self.failing = [] if self.all_fail else failing
        self.slow = [n for n in slow if n not in self.failing and any(s.again for s in self.sweeps[n])]
