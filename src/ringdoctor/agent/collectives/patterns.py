"""What each rank sends in a timed collective, and what it must then have received.

Values are small whole numbers as 32-bit floats, so every sum is exact in any order. They repeat with a prime
period, so that a block that lands in the wrong place is noticed.
"""

from __future__ import annotations

import functools
from array import array
from typing import Iterator, NamedTuple

PERIOD = 251
WIDTH = 4
_RANK_PERIOD = 509
_CHECKED = 4 << 20  # elements


class Span(NamedTuple):
    """Describes `length` values: element `start + i` is `scale * ((phase + i) % PERIOD) + base`."""

    start: int
    length: int
    phase: int
    scale: int
    base: int

    def part(self, offset: int, length: int) -> Span:
        return self._replace(start=self.start + offset, length=length, phase=self.phase + offset)

    def data(self) -> bytes:
        skip = self.phase % PERIOD
        repeated = _period(self.scale, self.base) * ((skip + self.length) // PERIOD + 1)
        return repeated[WIDTH * skip : WIDTH * (skip + self.length)]


@functools.lru_cache(maxsize=1024)
def _period(scale: int, base: int) -> bytes:
    return array("f", (scale * index + base for index in range(PERIOD))).tobytes()


def _base(rank: int) -> int:
    return rank % _RANK_PERIOD + 1


def sent(rank: int, length: int) -> Span:
    return Span(0, length, 0, 1, _base(rank))


def received(kind: str, rank: int, world: int, length: int) -> list[Span]:
    """`length` is the whole buffer's, in elements."""
    share, total = length // world, sum(map(_base, range(world)))
    if kind == "all-reduce":
        return [Span(0, length, 0, world, total)]
    if kind == "reduce-scatter":
        return [Span(0, share, rank * share, world, total)]
    if kind == "broadcast":
        return [sent(0, length)]
    phase = rank * share if kind == "all-to-all" else 0
    return [Span(peer * share, share, phase, 1, _base(peer)) for peer in range(world)]


def samples(spans: list[Span]) -> Iterator[Span]:
    """Everything up to 16 MiB. Beyond that, 16 MiB in windows that include both ends of every span."""
    allowance = _CHECKED // len(spans)
    windows = max(2, 64 // len(spans))
    for span in spans:
        if span.length <= allowance:
            yield span
            continue
        length = max(1, allowance // windows)
        for index in range(windows):
            yield span.part((span.length - length) * index // (windows - 1), length)
