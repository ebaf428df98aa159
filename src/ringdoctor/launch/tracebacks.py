"""A rank's own error, from the end of its stderr."""

import re
import signal
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ringdoctor.launch.ranks import JobRank
from ringdoctor.logs.read.scan import Scanner
from ringdoctor.logs.rules import exits
from ringdoctor.model.text import printable

_PREFIX = re.compile(r"\[rank(\d+)\]: ?")
_START = re.compile(r"(?: *\+ Exception Group )?Traceback \(most recent call last\):")
_CHAINED = ("During handling of the above", "The above exception was the direct")
_FRAME = re.compile(r' +File "(.*)", line (\d+)')
_RECENT_SECONDS = 60
_MOST_LINES_AFTER = 30
_SUMMARIES = ("torch.distributed.elastic.multiprocessing.errors.ChildFailedError", "subprocess.CalledProcess")


class Error(NamedTuple):
    text: str
    moment: float
    where: str
    """The innermost frame outside the installed libraries."""
    rank: int | None
    """As torch wrote it before the line."""
    echo: bool
    """It is a failure to communicate, which another rank may have caused."""
    from_the_top: bool
    """The traceback starts at a module's own code, as that of an uncaught exception does."""


class Suspect(NamedTuple):
    moment: float
    rank: JobRank
    error: Error | None
    echo: bool


def suspects_among(ranks: Iterable[JobRank]) -> Iterator[Suspect]:
    for rank in ranks:
        if error := fatal_error(rank):
            yield Suspect(error.moment, rank, error, error.echo)
        elif rank.status and not rank.told_to_stop:
            recent = [text for moment, text in rank.last_words if moment > rank.ended - 300]
            hard = rank.status in (-signal.SIGKILL, -signal.SIGSEGV, -signal.SIGBUS)
            yield Suspect(rank.ended, rank, None, not hard and is_about_communication(recent))


def is_about_communication(lines: list[str]) -> bool:
    scanner = Scanner()
    scanner.read("stderr", [("\n".join(lines) + "\n").encode(errors="replace")])
    return scanner.log.has(*exits.COMMUNICATION)


def fatal_error(rank: JobRank) -> Error | None:
    """The exception that ended the rank, or after which it has said nothing more. Not one it outlived."""
    lines = list(rank.last_words)
    chains = [chain for chain in _chains(lines) if not chain[-1][0].text.startswith(_SUMMARIES)]
    if not chains:
        return None
    # Under --exec several ranks share the stream, and the first error of their own counts.
    chain = (
        chains[-1] if rank.number is not None else next((c for c in chains if not c[0][0].echo), chains[-1])
    )
    last, position = chain[-1]
    went_on = rank.last_stdout > last.moment + 1 or len(lines) - position > _MOST_LINES_AFTER
    if rank.status and not rank.told_to_stop:
        late = rank.ended - last.moment > _RECENT_SECONDS
        outlived = late and (went_on or rank.status != 1) if rank.status > 0 else late or went_on
        said_more = rank.last_stdout > last.moment or len(lines) - position > 2
        killed = rank.exit_status == 128 + signal.SIGKILL
        outlived = outlived or (said_more and killed) or (went_on and not last.from_the_top)
    else:
        outlived = went_on or not last.from_the_top
    if outlived or rank.status == 0 or (rank.told_to_stop and last.text.startswith("KeyboardInterrupt")):
        return None
    first = chain[0][0]
    shown = first if first.echo else next(error for error, _ in reversed(chain) if not error.echo)
    return shown._replace(moment=first.moment)


def _chains(lines: list[tuple[float, str]]) -> list[list[tuple[Error, int]]]:
    """Exceptions with their positions, grouped where one was raised while handling another."""
    chains: list[list[tuple[Error, int]]] = []
    inside, where, link, top = False, "", "", False
    for position, (moment, raw) in enumerate(lines):
        prefix = _PREFIX.match(raw := printable(raw))
        text = (raw[prefix.end() :] if prefix else raw).removeprefix("  | ")  # an exception group's margin
        if frame := _FRAME.match(text):
            inside, top = True, top if where else text.endswith(("<module>", "_run_module_as_main"))
            if not where or "-packages/" not in frame[1]:
                where = f"{frame[1]}:{frame[2]}"
        elif _START.match(text):
            inside, where = True, ""
        elif text.startswith((*_CHAINED, "Exception ignored")):
            link = text
        elif inside and re.match(r"[A-Za-z_][\w.<>]*(:|$)", text):
            message = [text, *(line for _, line in lines[position + 1 : position + 3] if "NCCL" in line)]
            number = int(prefix[1]) if prefix else None
            entry = Error(text, moment, where, number, is_about_communication(message), top), position
            if link.startswith(_CHAINED) and chains:
                chains[-1].append(entry)
            elif not link.startswith("Exception ignored"):
                chains.append([entry])
            inside, where, link = False, "", ""
    return chains
