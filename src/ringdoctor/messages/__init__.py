"""The messages that mean something, as tables from a kind of event to patterns.

Patterns ignore case, are searched anywhere in a line, and have no alternative outside a group. Every
repetition is bounded, so that time stays linear. A pattern is compiled and tried only on lines that hold
its plain phrases, the longest of which is its anchor.
"""

import re
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache

from ringdoctor.messages import nccl, progress, system, torch
from ringdoctor.messages.kinds import Kind

FACTS = frozenset({*nccl.FACTS, *progress.MESSAGES})
"""Kinds that describe the job and are no sign of trouble."""
LAST_RESORT = frozenset(
    {
        Kind.NCCL_WARNING,
        Kind.EXCEPTION,
        Kind.QUOTED_EXCEPTION,
        Kind.NCCL_ERROR,
        Kind.STORE_ERROR,
        Kind.CUDA_ERROR,
    }
)
"""Kinds that a line has only when it names no more exact trouble."""

_WARNINGS_ONLY = frozenset(
    {
        Kind.PEER_CLOSED,
        Kind.BOOTSTRAP_GARBLED,
        Kind.VERBS_FAILED,
        Kind.PLUGIN_ERROR,
        Kind.ADDRESS_TAKEN,
        Kind.SHM,
        Kind.GPU_MEMORY,
    }
    | {Kind.CUDA_ERROR, Kind.NCCL_ERROR, Kind.DRIVER, Kind.ORDINAL, Kind.NO_KERNEL}
)
"""NCCL prints these at INFO level where it expects the failure and has another way."""
_GLUED_ERROR = re.compile(r"Error\b|\[rank|WARN ")

_TOKEN = re.compile(r"((?:[^\\\[(){|?*+.^$\d]|\\[^\w\\])+)|(\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{\d*,?\d*\}|.)")
_NO_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_POINTER = re.compile(rb"0x[0a-f]{6,16}\b")
_WORDS = bytes(code if 97 <= code <= 122 else 32 for code in range(256))


class Message:
    def __init__(self, kind: Kind, source: str, order: int) -> None:
        self.kind, self.source, self.order = kind, source, order
        self.phrases = [phrase.lower() for phrase in _phrases(source) if phrase]
        self.anchor = max(self.phrases, key=len)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.source, re.IGNORECASE | re.ASCII)


def _phrases(source: str) -> list[str]:
    """The runs of plain text, without digits, that every match must hold."""
    phrases, depth = [""], 0
    for plain, token in _TOKEN.findall(source):
        if token == "|" and not depth:
            raise ValueError(f"an alternative outside a group: {source}")
        depth += (token == "(") - (token == ")")
        if plain and not depth:
            phrases[-1] += plain.replace("\\", "")
        elif phrases[-1]:
            phrases[-1] = phrases[-1][: -1 if token[:1] in ("?", "*", "+", "{") else None]
            phrases.append("")
    return phrases


@cache
def every() -> list[Message]:
    tables = (nccl.FACTS, nccl.TROUBLE, torch.MESSAGES, system.MESSAGES, progress.MESSAGES)
    pairs = [(kind, source) for table in tables for kind, sources in table.items() for source in sources]
    return [Message(kind, source, order) for order, (kind, source) in enumerate(pairs)]


@cache
def _index() -> dict[bytes, list[Message]]:
    """Messages by a whole word of their anchor. Those without one are under the empty word."""
    index: dict[bytes, list[Message]] = {b"": []}
    for message in every():
        inner = message.anchor.encode().translate(_WORDS).split(b" ")[1:-1]
        index.setdefault(max(inner, key=len, default=b""), []).append(message)
    return index


def candidates(text: str) -> list[Message]:
    line = text.encode(errors="replace").lower().translate(_NO_DIGITS)
    return _candidates(_POINTER.sub(b"0x0", line))


@lru_cache(maxsize=1024)
def _candidates(line: bytes) -> list[Message]:
    index, text = _index(), line.decode()
    words = index.keys() & line.translate(_WORDS).split()
    anchored = [message for word in (b"", *words) for message in index[word] if message.anchor in text]
    found = [message for message in anchored if all(phrase in text for phrase in message.phrases)]
    return sorted(found, key=lambda message: message.order)


def recognise(text: str) -> Iterator[tuple[Kind, re.Match[str]]]:
    """Each kind that a line holds, by the first of its patterns that matches."""
    found: dict[Kind, re.Match[str]] = {}
    for message in candidates(text):
        if message.kind not in found and (match := message.pattern.search(text)):
            found[message.kind] = match
    if text.startswith("NCCL INFO ") and not _GLUED_ERROR.search(text):
        found = {kind: match for kind, match in found.items() if kind not in _WARNINGS_ONLY}
    if Kind.HARMLESS in found:
        found = {kind: match for kind, match in found.items() if kind in FACTS or kind == Kind.HARMLESS}
    if not found.keys() <= FACTS or text.startswith("wandb:"):  # wandb sums up after a crash too
        found.pop(Kind.PROGRESS, None)
    if found.keys() & {Kind.NCCL_ERROR, Kind.STORE_ERROR}:
        found.pop(Kind.EXCEPTION, None)
    if found.keys() & {Kind.NCCL_ERROR, Kind.STORE_ERROR, Kind.EXCEPTION}:
        found.pop(Kind.QUOTED_EXCEPTION, None)
    exact = not found.keys() <= LAST_RESORT | FACTS
    return ((kind, match) for kind, match in found.items() if not (exact and kind in LAST_RESORT))
