"""Text copied from a terminal, which breaks every long line at its own width."""

from itertools import pairwise

from ringdoctor import messages
from ringdoctor.logs.read.prefixes import peel, unwrap
from ringdoctor.logs.read.sources import LONGEST_LINE

_WIDTHS = range(80, 400)
_MOST_TRIED = 200


def rejoin(block: bytes) -> bytes:
    """Joins the widest lines to the next where that completes a message. Every line keeps its number.

    The widest lines of any other log are whole, and joining them completes nothing.
    """
    lines = block.decode(errors="surrogateescape").replace("\r\n", "\n").split("\n")
    width = max(map(len, lines))
    if width not in _WIDTHS:
        return block
    full = [len(line) == width and _may_go_on(line, after) for line, after in pairwise(lines)] + [False]
    starts = [at for at in range(len(full)) if full[at] and not (at and full[at - 1])]
    for start in starts[:_MOST_TRIED]:
        end = full.index(False, start) + 1
        pieces = lines[start:end]
        whole = "".join(pieces)
        if len(whole) < LONGEST_LINE and _told(whole).difference(*map(_told, pieces)):
            lines[start:end] = [whole] + [""] * (len(pieces) - 1)
    return "\n".join(lines).encode(errors="surrogateescape")


def _may_go_on(line: str, after: str) -> bool:
    """Return whether `after` may continue the line: not after padding, nor with a prefix of its own."""
    return (
        bool(after)
        and not line.endswith("  ")
        and peel(unwrap(after)[0])[0].text.startswith(after.strip()[:8])
    )


def _told(text: str) -> set[tuple[str, str]]:
    """Return the exact kinds of trouble in a line, and the names of the values that come with each."""
    return {
        (kind, name)
        for printed in unwrap(text)
        for line in peel(printed)
        for kind, match in messages.recognise(line.text)
        if kind not in messages.DESCRIPTIVE and kind not in messages.LAST_RESORT
        for name, value in {"": kind, **match.groupdict()}.items()
        if value
    }
