"""Keeps the lines that show how a file ended: its last ones, and the latest at an error's level."""

import re
from collections import deque
from collections.abc import Iterable, Sequence

from ringdoctor.logs.events import Event, Log
from ringdoctor.logs.read.blocks import LONGEST_QUOTE, decoded, last_places, lines_from
from ringdoctor.logs.read.prefixes import unwrap
from ringdoctor.messages.details import says
from ringdoctor.messages.kinds import Kind

NumberedLine = tuple[int, bytes]

_KEPT = 200
"""Lines at a file's end that are kept as they stand, and wordings of grave lines above those."""
_MAY_BE_GRAVE = re.compile(
    rb"rror|RROR|CRITICAL|FATAL|ritical|atal|Exception|SIG|[EF]\d|\[[EF] |Traceback|frame #"
)
"""A quick test before the detail `grave`, which is too slow for every wording of a log."""


class Ending:
    """The end of one file, as far as it has been read."""

    def __init__(self) -> None:
        self._recent: deque[tuple[bytes, Sequence[int]]] = deque(maxlen=2)
        """The last blocks with their lines' numbers. Only a file's very last are cut into lines."""
        self._grave: dict[bytes, NumberedLine] = {}

    def add(self, block: bytes, shapes: list[bytes], numbers: Sequence[int], grave: set[bytes]) -> None:
        """Take the next block, in which the lines of the shapes `grave` have an error's level."""
        self._recent.append((block, numbers))
        if grave:
            places = sorted(last_places(shapes, grave).values())[-_KEPT:]
            lines = lines_from(block, len(shapes), places[0])
            self._grave |= {shapes[at]: (numbers[at], lines[at][:LONGEST_QUOTE]) for at in places}
            self._grave = dict(sorted(self._grave.items(), key=lambda item: item[1])[-_KEPT:])

    def last_lines(self) -> list[NumberedLine]:
        """Return the file's last lines."""
        ending: list[NumberedLine] = []
        for block, numbers in reversed(self._recent):
            size = len(numbers) - 1
            tail = slice(max(0, size - _KEPT + len(ending)), size)
            if len(ending) < _KEPT:
                ending[:0] = zip(numbers[tail], lines_from(block, size, tail.start)[tail], strict=True)
        return ending

    def grave_above(self, number: int) -> list[NumberedLine]:
        """Return the last grave line of each wording, where it stands above this line."""
        return [line for line in self._grave.values() if line[0] < number]


def is_grave(raw: bytes) -> bool:
    """Return whether a line has an error's level or is a piece of a traceback, whatever it says."""
    start = raw[:LONGEST_QUOTE]
    if not _MAY_BE_GRAVE.search(start) or b" NCCL INFO " in start:
        return False
    return any(says(text, "grave") for text in unwrap(decoded(start)))


def ending_of(log: Log, file: str) -> list[Event]:
    """Return a file's last lines with their prefixes, which may hold a level such as ERROR."""
    return _as_printed(file, log.endings.get(file, ()))


def grave_above_ending(log: Log, file: str) -> list[Event]:
    """Return the latest lines at an error's level that stand too far up for `ending_of`."""
    return _as_printed(file, log.grave.get(file, ()))


def _as_printed(file: str, lines: Iterable[NumberedLine]) -> list[Event]:
    return [
        Event(Kind.OUTPUT, {}, text.strip(), file, number)
        for number, raw in lines
        for text in unwrap(decoded(raw))
        if text.strip()
    ]
