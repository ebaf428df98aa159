"""Finds the smallest set of nodes whose boundary explains the slow pairs."""

from collections import defaultdict
from statistics import median
from typing import NamedTuple

from ringdoctor.model.bench import Transfer
from ringdoctor.rules.perf.localise import SLOW, Link, Localisation

BEYOND_OVERSUBSCRIPTION = 1 / 9
"""Of the typical rate. Uplinks that are oversubscribed eight to one still give more."""
_LIMITS = (SLOW, 0.35, 0.15)
"""The lower ones find a slow rack in a network that is oversubscribed as well."""
_MISFITS = 0.25
_FAR_SLOWER = 0.4
_FEWEST_PARTNERS = 3
"""With two partners each, many boundaries explain the same pairs."""
_MOST_PASSES = 10


class Boundary(NamedTuple):
    """A set of nodes that is slow with the nodes outside it."""

    inside: list[str]
    unpaired: list[str]
    """Slow with outsiders too, but not yet seen to be fast with anyone inside. They may be slow nodes."""
    crossing: dict[Link, float]
    halves: bool
    """The other side is about as large, so either may be at fault."""

    def explains(self, transfer: Transfer) -> bool:
        crosses = (transfer.source in self.inside) != (transfer.target in self.inside)
        has_slow_end = transfer.source in self.unpaired or transfer.target in self.unpaired
        return crosses and not (has_slow_end or transfer.error)


class Pairs:
    """Holds each measured pair's rate in its slower direction, without those that the CPUs held back."""

    def __init__(self, found: Localisation) -> None:
        self.typical = found.typical
        self.rates: dict[Link, float] = {}
        for (source, target), transfers in found.links.items():
            rate = max(transfer.rate for transfer in transfers)
            telling = rate >= SLOW * self.typical or not all(transfer.host_bound for transfer in transfers)
            if rate and telling:
                pair = min(source, target), max(source, target)
                self.rates[pair] = min(rate, self.rates.get(pair, rate))
        self.nodes = list(dict.fromkeys(node for node, _ in found.sides))
        self.slow = {pair: rate for pair, rate in self.rates.items() if rate < SLOW * self.typical}
        self._partners: dict[str, dict[str, float]] = defaultdict(dict)
        for (one, other), rate in self.rates.items():
            self._partners[one][other] = self._partners[other][one] = rate

    @property
    def evenly_slow(self) -> bool:
        """Whether every node has a slow pair and a fast one, as when all uplinks are oversubscribed."""
        touched = {node for pair in self.slow for node in pair}
        with_fast = {node for pair in self.rates if pair not in self.slow for node in pair}
        return len(self.slow) > 1 and min(len(touched), len(with_fast)) >= len(self.nodes) // 2 * 2

    def boundary(self) -> Boundary | None:
        for share in _LIMITS if len(self.slow) > 1 else ():
            limit = share * self.typical
            if inside := self._best_side(limit):
                crossing = {p: rate for p, rate in self.rates.items() if (p[0] in inside) != (p[1] in inside)}
                others = [rate for pair, rate in self.slow.items() if inside.isdisjoint(pair)]
                if share < SLOW and others and median(crossing.values()) > _FAR_SLOWER * median(others):
                    continue
                fast = [
                    pair for pair, rate in self.rates.items() if rate >= limit and inside.issuperset(pair)
                ]
                paired = {node for pair in fast for node in pair}
                more_outside = len(self.nodes) - 2 * len(inside)
                by_design = median(crossing.values()) >= BEYOND_OVERSUBSCRIPTION * self.typical
                halves = more_outside == 0 or (more_outside == 1 and by_design)
                return Boundary(sorted(paired), sorted(inside - paired), crossing, halves)
        return None

    def _best_side(self, limit: float) -> set[str]:
        """Return the set, of at most half the nodes, that the fewest pairs contradict."""
        slow = sum(rate < limit for rate in self.rates.values())
        sides = [self._improved(start, limit) for start in (set(), self._apart_from_most(limit))]
        sides += [self._improved(set(self._partners) - side, limit) for side in sides]
        fitting = [side for side in sides if 1 < len(side) <= len(self.nodes) / 2]
        best = min(fitting, key=lambda side: (self._misfits(side, limit), len(side)), default=set())
        return best if self._misfits(best, limit) <= _MISFITS * slow else set()

    def _misfits(self, inside: set[str], limit: float) -> int:
        """Count the slow pairs outside the set, and the fast pairs across its boundary."""
        members_if_wrong = {True: 0, False: 1}
        return sum(
            len(inside.intersection(pair)) == members_if_wrong[rate < limit]
            for pair, rate in self.rates.items()
        )

    def _improved(self, start: set[str], limit: float) -> set[str]:
        """Move one node at a time to the side where fewer of its pairs contradict it, the slowest first."""
        inside = set(start)
        order = sorted(self._partners, key=lambda node: self.share_fast(node, limit))
        for _ in range(_MOST_PASSES):
            before = set(inside)
            for node in order:
                outward = [
                    rate < limit for other, rate in self._partners[node].items() if other not in inside
                ]
                fast_inward = sum(
                    rate >= limit for other, rate in self._partners[node].items() if other in inside
                )
                known_well = len(self._partners[node]) >= _FEWEST_PARTNERS
                if known_well and sum(outward) + fast_inward > max(1, outward.count(False)):
                    inside.add(node)
                else:
                    inside.discard(node)
            if inside == before:
                break
        return inside

    def share_fast(self, node: str, limit: float) -> float:
        rates = self._partners.get(node, {}).values()
        return sum(rate >= limit for rate in rates) / max(1, len(rates))

    def _apart_from_most(self, limit: float) -> set[str]:
        """Return the nodes that no chain of fast pairs joins to the largest part of the cluster."""
        left, parts = dict.fromkeys(self._partners), []
        while left:
            part = [left.popitem()[0]]
            for node in part:
                for other in [other for other, rate in self._partners[node].items() if rate >= limit]:
                    if other in left:
                        del left[other]
                        part.append(other)
            parts.append(part)
        largest = max(parts, key=len)
        return set(self._partners) - set(largest)
