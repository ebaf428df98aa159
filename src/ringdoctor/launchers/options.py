"""Each launcher's options and the releases that have them. `scripts/refresh-launchers` writes the tables."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).with_name("tables")
_TAKES_NO_PREFIX = ("accelerate", "mpirun")
_TAKES_EITHER_SEPARATOR = ("accelerate", "vllm")


class Option(NamedTuple):
    """Describes one spelling of an option."""

    spelling: str
    name: str
    """What it shares with its synonyms."""
    arity: str
    """How many values follow: 0, 1, 2, `*` for any number, or `?` for one that must be attached."""
    first: str
    last: str
    """The oldest and the newest of the releases read that have it."""


class Table:
    """Holds one launcher's options, and finds those that a word may mean."""

    def __init__(self, tool: str) -> None:
        head, *rows = (_FOLDER / f"{tool}.tsv").read_text(encoding="utf-8").splitlines()
        self.tool, self.releases = tool, head.split("\t")
        options = (Option(*row.split("\t")) for row in rows)
        self.options = {self._key(option.spelling): option for option in options}

    def _key(self, word: str) -> str:
        if self.tool == "mpirun":
            return word.lstrip("-")
        if self.tool in ("vllm", "lightning"):  # a dot leads into a structured value
            word = ".".join(word.rstrip("+").split(".")[: 1 + (self.tool == "lightning")])
        return word.replace("_", "-") if self.tool in _TAKES_EITHER_SEPARATOR else word

    def meanings(self, word: str) -> list[Option]:
        """Return the options that the word spells or abbreviates: none if unknown, several if ambiguous.

        An abbreviation that is unique in any release counts as that release's option.
        """
        key = self._key(word)
        if key in self.options:
            return [self.options[key]]
        if self.tool in _TAKES_NO_PREFIX or not word.startswith("--"):
            return []
        longer = [option for spelling, option in self.options.items() if spelling.startswith(key)]
        for release in reversed(self.releases):
            present = {option.name: option for option in longer if self._has(release, option)}
            if len(present) == 1:
                return list(present.values())
        return list({option.name: option for option in longer}.values())

    def is_removed(self, option: Option) -> bool:
        """Tell whether the newest release refuses this spelling, even as an abbreviation."""
        key, newest = self._key(option.spelling), self.releases[-1]
        if option.last == newest or self.tool in _TAKES_NO_PREFIX:
            return option.last != newest
        return not any(s.startswith(key) and other.last == newest for s, other in self.options.items())

    def _has(self, release: str, option: Option) -> bool:
        position = self.releases.index
        return position(option.first) <= position(release) <= position(option.last)


@cache
def table(tool: str) -> Table:
    """Return a launcher's table, which is read when it is first asked for."""
    return Table(tool)
