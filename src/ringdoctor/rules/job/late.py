"""Which ranks keep the others waiting. Dumps, RAS, watchdog messages and stacks are all judged here."""

from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

Group = TypeVar("Group")
Rank = TypeVar("Rank")


class Disagreement(Generic[Group]):
    """Ranks grouped by what they did, of which the largest group is taken to be right.

    Between groups of one size, the one with less `progress` is odd, and without that the one given first.
    """

    def __init__(
        self,
        groups: Iterable[Group],
        size: Callable[[Group], int],
        progress: Callable[[Group], int] = lambda group: 0,
    ) -> None:
        *others, usual = sorted(groups, key=lambda group: (size(group), progress(group)))
        self.usual = usual
        self.odd = others
        """The other groups, the most suspect first. Empty where all ranks agree."""
        self.has_majority = size(usual) > sum(map(size, others))


def behind(entered: Mapping[Rank, int], awaited: int) -> list[Rank]:
    """Return the ranks that have not reached the collective numbered `awaited`, given each one's latest."""
    return [rank for rank, latest in entered.items() if latest < awaited]
