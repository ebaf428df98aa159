"""Loads the table of messages from the `.tsv` files beside this module.

Patterns ignore case, are searched anywhere in a line, and have no alternative outside a group. Every
repetition is bounded, so that time stays linear. Of the rows of one kind the first that matches counts, so a
row for one error number stands before the row for all others.
"""

import os
import re
from dataclasses import dataclass, field
from functools import cache, cached_property

from ringdoctor.messages.fragments import FRAGMENTS
from ringdoctor.messages.kinds import Kind

ECHO = "echo"
"""A rank says this after another rank failed or fell behind."""
HARMLESS = "harmless"
"""This looks alarming, and is common in jobs that work."""
FACT = "fact"
"""This describes the job, and reports no failure."""
UNKNOWN = "unknown"
"""Something failed, and the line alone does not say why."""
NO_CAUSE = frozenset({ECHO, HARMLESS, FACT, UNKNOWN})

_FILES = ("nccl.tsv", "torch.tsv", "system.tsv", "progress.tsv")
_FRAGMENT = re.compile(r"\$\{(\w+)\}")
_TOKEN = re.compile(r"((?:[^\\\[(){|?*+.^$\d]|\\[^\w\\])+)|(\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{\d*,?\d*\}|.)")


@dataclass(eq=False)
class Message:
    """One row of the table: a wording, and what it means."""

    order: int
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
    phrases: list[str] = field(init=False)
    """The plain text that every match holds, in lower case. Other lines never meet the pattern."""
    anchor: str = field(init=False)
    """The longest phrase."""

    def __post_init__(self) -> None:
        self.phrases = [phrase.lower() for phrase in _phrases(self.expression) if phrase]
        self.anchor = max(self.phrases, key=len)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.expression, re.IGNORECASE | re.ASCII)


@cache
def every() -> list[Message]:
    """Return the whole table, in order."""
    messages: list[Message] = []
    for name in _FILES:
        # Importing pathlib would slow the start of `explain`.
        with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
            _heading, *rows = file.read().splitlines()
        for row in rows:
            kind, cause, pattern, source, versions, example = row.split("\t")
            pattern = _FRAGMENT.sub(lambda named: FRAGMENTS[named[1]], pattern)
            messages.append(Message(len(messages), Kind(kind), cause, pattern, source, versions, example))
    return messages


def _phrases(expression: str) -> list[str]:
    """Return the runs of plain text, without digits, that stand outside every group."""
    phrases, depth = [""], 0
    for plain, token in _TOKEN.findall(expression):
        if depth and token not in ("(", ")"):
            continue
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        elif token == "|":
            raise ValueError(f"an alternative outside a group: {expression}")
        if plain:
            phrases[-1] += plain.replace("\\", "")
        elif phrases[-1]:
            if token.startswith(("?", "*", "+", "{")):  # it repeats the last character, or leaves it out
                phrases[-1] = phrases[-1][:-1]
            phrases.append("")
    return phrases
