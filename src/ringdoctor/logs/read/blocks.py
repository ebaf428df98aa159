"""Cuts a block of a log into lines and their shapes, and no more of it than is asked for."""

from collections.abc import Sequence
from itertools import accumulate, count

from ringdoctor.logs.read.sources import shorten

LONGEST_QUOTE = 400
TAIL = 100
"""Lines at a block's end in which the program's own last words are sought."""

_NOT_OF_THE_SHAPE = b"0123456789abcdef :[]/-<>.,NCLIFO"
"""Without their signs, lists of numbers have one shape. Without `NCCL INFO`, shapes are quick to hash."""
_REDRAWN = b"\x01"


def split(block: bytes, before: int) -> tuple[bytes, list[bytes], Sequence[int]]:
    """Return the block with one kind of line end, its lines' shapes, and their numbers and the next line's.

    A line that a carriage return redraws keeps its number.
    """
    redrawn = False
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n")
        if redrawn := b"\r" in block:
            block = block.replace(_REDRAWN, b"").replace(b"\r", _REDRAWN + b"\n")
    shapes = block.translate(None, _NOT_OF_THE_SHAPE).split(b"\n")
    shapes.pop()
    if not redrawn:
        return block, shapes, range(before + 1, before + len(shapes) + 2)
    ends = (not shape.endswith(_REDRAWN) for shape in shapes)
    return block, shapes, list(accumulate(ends, initial=before + 1))


def last_places(shapes: list[bytes], wanted: set[bytes]) -> dict[bytes, int]:
    """Return where each wanted shape stands last. In a log that repeats itself, the end has them all."""
    start = max(0, len(shapes) - TAIL)
    places = dict(zip(shapes[start:], count(start), strict=False))
    if not wanted <= places.keys():
        places = dict(zip(shapes, count(), strict=False))
    return {key: places[key] for key in wanted}


def lines_from(block: bytes, size: int, first: int) -> list[bytes]:
    """Return the block's lines by index. Those before `first` are not cut out, and are not valid."""
    return [b""] * (first - 1) + block.rsplit(b"\n", size - max(first, 0) + 1)


def decoded(raw: bytes) -> str:
    """Return a line as text, without its middle if it is too long."""
    return shorten(raw).decode(errors="replace")
