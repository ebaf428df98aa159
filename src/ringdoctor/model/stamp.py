"""When a report was measured, by which version and with which command."""

import re
import shlex
import time
from collections.abc import Iterator, Sequence

from msgspec import Struct

from ringdoctor.model.release import VERSION
from ringdoctor.model.secrets import HIDDEN, without_secrets

_FREE_TEXT = ("--setup", "--via", "--runtime-env", "--srun-args", "--salloc-args")
"""Their values are commands and settings of other programs, in which anything can be a password."""
_FLAG = re.compile(r"--[a-z][a-z-]*")
_HARMLESS = re.compile(r"\d+(\.\d+)?[KMGT]?|auto|nccl|torch|none|text|json|markdown|html|line|prometheus")
_LONGEST = 2000
_arguments: list[str] = []


class Stamp(Struct, frozen=True):
    """Says when a report was measured, by which version and with which command."""

    taken: str
    version: str
    command: str = ""
    """Empty after a call of the library."""


def remember_command(arguments: Sequence[str]) -> None:
    """Keep the command line of this process for the stamps that it makes."""
    _arguments[:] = arguments


def stamp_now() -> Stamp:
    command = shlex.join(["ringdoctor", *_masked(_arguments)]) if _arguments else ""
    as_text = command.encode(errors="replace").decode()[:_LONGEST]
    return Stamp(time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime()), VERSION, without_secrets(as_text))


def _masked(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the words without the values of variables, free text, and the arguments of a job."""
    words = iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if word == "--":
            yield from (word, HIDDEN)
            return
        if flag == "--env" or flag in _FREE_TEXT:
            value = value if equals else next(words, "")
            yield from (flag, f"{value.partition('=')[0]}={HIDDEN}" if flag == "--env" else HIDDEN)
        else:
            yield word


def flags_only(command: str) -> str:
    """Return a command without any value that could name a host or a path, for `--redact`."""
    words = command.split()
    kept = words[:2]
    for word in (part for whole in words[2:] for part in whole.split("=", 1)):
        shown = word if _FLAG.fullmatch(word) or _HARMLESS.fullmatch(word) else HIDDEN
        if shown != HIDDEN or kept[-1] != HIDDEN:
            kept.append(shown)
    return " ".join(kept)
