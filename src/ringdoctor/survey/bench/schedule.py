"""Rounds of disjoint pairs: no node is in two pairs of a round, so a round's pairs all run at once."""

import random
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import median

from ringdoctor.model.bench import Bench, Transfer
from ringdoctor.rules.perf.groups import BEYOND_OVERSUBSCRIPTION, Pairs
from ringdoctor.rules.perf.localise import SLOW, Localisation
from ringdoctor.rules.perf.rails import by_rail

Pair = tuple[str, str]
Measure = Callable[[list[Pair], int], list[Transfer]]
"""Measures the pairs at once, and gives their transfers that round's number."""

MOST_REPEATS = 4
MIXED_ROUNDS = 3
_ALIKE = 2.5


def all_pairs(nodes: list[str]) -> Iterator[list[Pair]]:
    """A round-robin tournament: N-1 rounds, or N when N is odd and one node rests in each."""
    turning = len(nodes) - 1 + len(nodes) % 2
    for turn in range(turning if len(nodes) > 1 else 0):
        pairs = [
            (nodes[(turn + step) % turning], nodes[(turn - step) % turning])
            for step in range(1, turning // 2 + 1)
        ]
        yield pairs + [(nodes[turn], last) for last in nodes[turning:]]


def two_partners(nodes: list[str]) -> list[list[Pair]]:
    """Neighbours, which often share a switch, then nodes half the list apart, which often do not."""
    if len(nodes) < 4:
        return list(all_pairs(nodes))
    rest, half = nodes[len(nodes) % 2 :], len(nodes) // 2
    return [list(zip(nodes[::2], nodes[1::2], strict=False)), list(zip(rest, rest[half:], strict=False))]


def repeats(found: Localisation, done: set[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Each suspect node with a fast one, each suspect link by itself, and a control pair if two are left."""
    free = dict.fromkeys(found.fast)
    repeated = {node for node, _ in done}
    pairs: list[Pair] = []
    taken: set[str] = set()
    for node, side in found.suspects:
        met = found.partners(node, side)
        if free and node not in taken and (node not in repeated or len(met) < 2):
            partner = next((other for other in free if other not in met), next(iter(free)))
            pairs.append((node, partner))
            taken |= {node, partner}
            del free[partner]
    for link in found.suspect_links:
        if taken.isdisjoint(link) and link not in done and link[::-1] not in done:
            pairs.append(link)
            taken.update(link)
    spare = [node for node in free if node not in taken]
    doubtful = {frozenset(link) for link in found.suspect_links}
    controls = (pair for pair in pairwise(spare) if frozenset(pair) not in doubtful)
    control = next(controls, None)
    return pairs, [control] if control else []


def mixed(nodes: list[str], met: set[frozenset[str]], seed: int) -> list[Pair]:
    """Pair the nodes without regard to their order, and where possible with new partners."""
    left, pairs = random.Random(seed).sample(nodes, len(nodes)), []
    while len(left) > 1:
        node = left.pop()
        partner = next((other for other in reversed(left) if frozenset((node, other)) not in met), left[-1])
        left.remove(partner)
        pairs.append((node, partner))
    return pairs


def localise(bench: Bench, nodes: list[str], measure: Measure, progress: Callable[[str], None]) -> int:
    """Adds the transfers to `bench`, and returns the number of rounds."""
    rounds = _Rounds(bench, measure, progress)
    first = list(all_pairs(nodes)) if bench.options.all_pairs else two_partners(nodes)
    for number, pairs in enumerate(first, 1):
        rounds.run(pairs, f"Measuring pairs of nodes: round {number} of {len(first)}")
    if not (bench.options.all_pairs and _has_group(bench)):
        rounds.repeat_suspects()
    if not bench.options.all_pairs and _may_hide_a_group(Localisation(bench), first[-1] if first else []):
        rounds.look_for_a_group()
        if not _has_group(bench):
            rounds.repeat_suspects()
    return rounds.number


def _has_group(bench: Bench) -> bool:
    boundary = Pairs(Localisation(bench)).boundary()
    return bool(boundary and boundary.inside and not boundary.unpaired)


def _may_hide_a_group(found: Localisation, far_pairs: list[Pair]) -> bool:
    """Whether pairs are still slow for a reason other than one slow node, or even oversubscription.

    That slows all of `far_pairs` alike, which a group of under half the nodes cannot do.
    """
    pairs = Pairs(found)
    by_the_links = not any(transfer.host_bound for own in found.links.values() for transfer in own)
    if (
        by_the_links
        and len(pairs.nodes) > 3
        and max(pairs.rates.values(), default=0) > _ALIKE * pairs.typical
    ):
        return True  # most nodes may have met only partners across the boundary
    suspects = {node for node, _ in found.suspects}
    unexplained = len(suspects) > 1 or any(suspects.isdisjoint(pair) for pair in pairs.slow)
    if len(pairs.nodes) < 4 or not pairs.slow or not unexplained:
        return False
    rates = pairs.slow.values()
    alike = max(rates) < _ALIKE * min(rates) and median(rates) >= BEYOND_OVERSUBSCRIPTION * pairs.typical
    all_slow = all((min(pair), max(pair)) in pairs.slow for pair in far_pairs)
    return not (all_slow and alike)


class _Rounds:
    """Runs rounds one after the other, and adds their transfers to the bench."""

    def __init__(self, bench: Bench, measure: Measure, progress: Callable[[str], None]) -> None:
        self._bench, self._measure, self._progress = bench, measure, progress
        self._repeated: set[Pair] = set()
        self.number = 0

    def run(self, pairs: list[Pair], step: str) -> list[Transfer]:
        self.number += 1
        self._progress(step)
        transfers = self._measure(pairs, self.number)
        self._bench.transfers += transfers
        return transfers

    def repeat_suspects(self) -> None:
        for _ in range(MOST_REPEATS):
            rails = [rail.found for rail in by_rail(self._bench)]
            doubted = [rail for rail in rails if rail.suspects or not rail.fast]
            wanted = (repeats(found, self._repeated) for found in [Localisation(self._bench), *doubted])
            pairs, control = next((plan for plan in wanted if plan[0]), ([], []))
            if not pairs:
                return
            for transfer in self.run(pairs + control, "Measuring the slow pairs again"):
                transfer.stage = "control" if control and transfer.source in control[0] else "again"
            self._repeated.update(pairs)

    def look_for_a_group(self) -> None:
        """Give every node new partners, then pair the nodes that were slow with most of theirs."""
        step = "Looking for a group of nodes behind a slow uplink"
        for _ in range(MIXED_ROUNDS):
            found = Localisation(self._bench)
            known = Pairs(found)
            pairs = mixed(known.nodes, set(map(frozenset, found.links)), self.number)
            # The slower node sends first, so that a group's transfers meet on its uplink in one direction.
            fast = {node: known.share_fast(node, SLOW * known.typical) for node in known.nodes}
            self.run([(a, b) if fast[a] <= fast[b] else (b, a) for a, b in pairs], step)
        for _ in range(2):
            found = Localisation(self._bench)
            boundary = Pairs(found).boundary()
            if boundary is None or not boundary.unpaired:
                return
            met = set(map(frozenset, found.links))
            pairs = list(zip(boundary.unpaired, boundary.inside, strict=False))
            pairs += mixed(boundary.unpaired[len(pairs) :], met, self.number)
            if all(frozenset(pair) in met for pair in pairs):
                return
            self.run(pairs, step)
