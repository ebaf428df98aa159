"""What a node has lost since it was accepted, and which accepted node to compare it with."""

from typing import NamedTuple

from ringdoctor.model.facts import Facts
from ringdoctor.model.inventory import Accepted, Part, parts_of
from ringdoctor.model.snapshot import Snapshot


class Loss(NamedTuple):
    """Pairs an expected part with what is left of it, which is None where it is gone."""

    expected: Part
    found: Part | None

    def shortfalls(self) -> list[tuple[str, float, float]]:
        """Return the unit, the figure found and the figure expected, for each that has fallen."""
        found = self.found.figures if self.found else {}
        return [
            (unit, found[unit], figure)
            for unit, figure in self.expected.figures.items()
            if found.get(unit, figure) < figure
        ]


def losses(expected: list[Part], present: list[Part]) -> list[Loss]:
    """Match parts by name. One that has no namesake takes the best new part of its kind, as after a swap."""
    named = {(part.kind, part.name): part for part in present}
    known = {(part.kind, part.name) for part in expected}
    new = sorted((part for key, part in named.items() if key not in known), key=_rate, reverse=True)
    found = []
    for part in sorted(expected, key=_rate, reverse=True):
        match = named.get((part.kind, part.name))
        if match is None and (match := next((one for one in new if one.kind == part.kind), None)):
            new.remove(match)
        found.append(Loss(part, match))
    return [loss for loss in found if loss.found is None or loss.shortfalls()]


def _rate(part: Part) -> float:
    return part.figures.get("Gbit/s", 0)


def expectations(snapshot: Snapshot, accepted: Snapshot) -> dict[str, Accepted]:
    """Return what each node should have. A node that is like none of the accepted ones is left out."""
    parts = {node: parts_of(facts) for node, facts in accepted.facts.items()}
    by_name = {_short(facts.hostname): node for node, facts in accepted.facts.items()}
    kinds = list({repr(own): own for own in parts.values()}.values())
    found = {}
    for node, facts in snapshot.facts.items():
        itself = node if node in parts else by_name.get(_short(facts.hostname))
        if itself is not None:
            found[node] = Accepted(parts[itself], accepted.taken)
        elif (alike := _of_its_kind(facts, kinds)) is not None:
            found[node] = Accepted(alike, accepted.taken, own=False)
    return found


def _short(hostname: str) -> str:
    return hostname.partition(".")[0]


def _models(parts: list[Part]) -> set[str | None]:
    return {part.model for part in parts if part.kind == "GPU"}


def _of_its_kind(facts: Facts, kinds: list[list[Part]]) -> list[Part] | None:
    """Return the nearest of the nodes with the same GPUs. A node that shows none may have lost them all."""
    present = parts_of(facts)
    if models := _models(present):
        kinds = [kind for kind in kinds if _models(kind) == models]
    return min(kinds, key=lambda kind: len(losses(kind, present)), default=None)
