"""Loads the table of messages from the `.tsv` files beside this module.

Patterns ignore case, are searched anywhere in a line, and have no alternative outside a group. Every
repetition is bounded, so that time stays linear. Of the rows of one kind the first that matches counts, so a
row for one error number stands before the row for all others.
"""

import os
import re
from functools import cache, cached_property

from msgspec import Struct

from ringdoctor.messages.fragments import FRAGMENTS
from ringdoctor.messages.kinds import Kind
from ringdoctor.messages.phrases import phrases_of

ECHO = "echo"
"""A rank says this after another rank failed or fell behind."""
HARMLESS = "harmless"
"""This looks alarming, and is common in jobs that work."""
FACT = "fact"
"""This describes the job, and reports no failure."""
UNKNOWN = "unknown"
"""Something failed, and the line alone does not say why."""
NO_CAUSE = frozenset({ECHO, HARMLESS, FACT, UNKNOWN})

_FILES = ("libraries.tsv", "nccl_warnings.tsv", "nccl.tsv", "torch.tsv", "system.tsv", "progress.tsv")
_FRAGMENT = re.compile(r"\$\{(\w+)\}")


class Message(Struct, eq=False, dict=True):
    """One row of the table: a wording, and what it means."""

    order: int
    phrases: list[str]
    """The plain text that every match holds, in lower case. Other lines never meet the pattern."""
    anchor: str
    """The longest phrase."""
    kind: Kind
    cause: str
    """The id of the cause that the line shows when nothing else is known, or one of `NO_CAUSE`."""
    expression: str
    """The pattern's text, with its fragments filled in."""
    source: str
    """The program that prints it. For NCCL, also the file in the last release that has it."""
    versions: str
    """The releases in which its fixed words were found. Empty where that is not known."""
    example: str
    """A line that it matches, without the host and process that NCCL puts first."""
    meaning: str = ""
    """A sentence for the report. Rows that a rule of their own reads have none."""
    advice: str = ""
    """A name in `causes/advice/cases.py`, where the cause's general advice does not fit."""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.expression, re.IGNORECASE | re.ASCII)


@cache
def every() -> list[Message]:
    """Return the whole table, in order."""
    rows = [row for name in _FILES for row in rows_of(name)]
    patterns = _FRAGMENT.sub(lambda named: FRAGMENTS[named[1]], "\n".join(row[2] for row in rows)).split("\n")
    kinds = {kind.value: kind for kind in Kind}
    return [
        Message(order, phrases, max(phrases, key=len), kinds[row[0]], row[1], patterns[order], *row[3:])
        for order, (row, phrases) in enumerate(zip(rows, phrases_of(patterns), strict=True))
    ]


def rows_of(name: str) -> list[list[str]]:
    """Return the cells of a table beside this module, without its heading."""
    # Importing pathlib would slow the start of `explain`.
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return [row.split("\t") for row in file.read().splitlines()[1:]]
