"""The exceptions in the last lines of one process's stderr."""

import re
from collections.abc import Sequence

from ringdoctor.logs.read.scan import Scanner
from ringdoctor.messages.kinds import COMMUNICATION
from ringdoctor.model.job import ErrorChain, RaisedError
from ringdoctor.model.secrets import without_secrets
from ringdoctor.model.text import printable

_PREFIX = re.compile(r"\[rank(\d+)\]: ?")
_GROUP_MARGIN = "  | "
_START = re.compile(r"(?: *\+ Exception Group )?Traceback \(most recent call last\):")
_CHAINED = ("During handling of the above", "The above exception was the direct")
_IGNORED = "Exception ignored"
_FRAME = re.compile(r' +File "(.*)", line (\d+)')
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(:|$)")


def is_about_communication(lines: list[str]) -> bool:
    """Say whether these lines show a closed connection, a timeout or another failure to communicate."""
    if not lines:
        return False
    scanner = Scanner()
    scanner.read("stderr", [("\n".join(lines) + "\n").encode(errors="replace")])
    return scanner.log.has(*COMMUNICATION)


def read_errors(lines: Sequence[tuple[float, str]]) -> list[ErrorChain]:
    """Return the exceptions in these timed lines, grouped where one was raised while handling another.

    Under a launcher several ranks may print theirs at once, so each rank's lines are read apart.
    """
    by_rank: dict[int | None, list[tuple[float, str]]] = {}
    for moment, raw in lines:
        text, rank = _without_prefix(printable(raw))
        by_rank.setdefault(rank, []).append((moment, text))
    chains = [chain for number, own in by_rank.items() for chain in _errors_of(number, own)]
    return sorted(chains, key=lambda chain: chain[-1].moment)


def _errors_of(rank: int | None, lines: list[tuple[float, str]]) -> list[ErrorChain]:
    chains: list[ErrorChain] = []
    in_traceback = from_the_top = False
    where = introduction = ""
    for position, (moment, text) in enumerate(lines):
        if frame := _FRAME.match(text):
            in_traceback, outermost = True, not where
            if outermost:
                from_the_top = text.endswith(("<module>", "_run_module_as_main"))
            if outermost or "-packages/" not in frame[1]:
                where = f"{frame[1]}:{frame[2]}"
        elif _START.match(text):
            in_traceback, where = True, ""
        elif text.startswith((*_CHAINED, _IGNORED)):
            introduction = text
        elif in_traceback and _EXCEPTION.match(text):
            continued = [line for _, line in lines[position + 1 : position + 3] if "NCCL" in line]
            error = RaisedError(
                text=without_secrets(text),
                moment=moment,
                where=where,
                rank=rank,
                echo=is_about_communication([text, *continued]),
                from_the_top=from_the_top,
                lines_after=len(lines) - position - 1,
            )
            if introduction.startswith(_CHAINED) and chains:
                chains[-1].append(error)
            elif not introduction.startswith(_IGNORED):
                chains.append([error])
            in_traceback, where, introduction = False, "", ""
    return chains


def _without_prefix(line: str) -> tuple[str, int | None]:
    """Split off the rank that torch writes before a line."""
    prefix = _PREFIX.match(line)
    if prefix is None:
        return line.removeprefix(_GROUP_MARGIN), None
    return line[prefix.end() :].removeprefix(_GROUP_MARGIN), int(prefix[1])
