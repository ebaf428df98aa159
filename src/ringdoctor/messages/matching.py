"""Finds the messages in one line."""

import re
from functools import cache, lru_cache

from ringdoctor.messages.kinds import DESCRIPTIVE, LAST_RESORT, Kind
from ringdoctor.messages.table import Message, every

Found = tuple[Message, re.Match[str]]

_WARNINGS_ONLY = frozenset(
    {
        Kind.ADDRESS_TAKEN,
        Kind.BOOTSTRAP_GARBLED,
        Kind.CUDA_ERROR,
        Kind.DRIVER,
        Kind.GPU_MEMORY,
        Kind.NCCL_ERROR,
        Kind.NCCL_WARNING,
        Kind.NO_KERNEL,
        Kind.ORDINAL,
        Kind.PEER_CLOSED,
        Kind.PLUGIN_ERROR,
        Kind.SHM,
        Kind.STATED,
        Kind.SUGGESTED,
        Kind.VERBS_FAILED,
    }
)
"""NCCL prints these at INFO level where it expects the failure and has another way."""
_WITHOUT_RULE = frozenset({Kind.STATED, Kind.SUGGESTED})
"""These give way to a kind that has a rule, since a rule sees the rest of the log."""
_GLUED_ERROR = re.compile(r"Error\b|\[rank|WARN ")

_NO_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_POINTER = re.compile(rb"0x[0-9a-f]{6,16}\b")
_LETTERS_ONLY = bytes(code if ord("a") <= code <= ord("z") else ord(" ") for code in range(256))


def matches(text: str) -> list[Found]:
    """Return the messages in a line that has lost its prefixes: one of each kind, with its match."""
    found: dict[Kind, Found] = {}
    for message in candidates(text):
        if message.kind not in found and (match := message.pattern.search(text)):
            found[message.kind] = message, match
    if Kind.PLUGIN_ERROR in found and any(message.meaning for message, _ in found.values()):
        del found[Kind.PLUGIN_ERROR]  # it takes any warning of a plugin, and the other row knows this one
    kept = _meant(set(found), text)
    return [pair for kind, pair in found.items() if kind in kept]


def recognise(text: str) -> list[tuple[Kind, re.Match[str]]]:
    """Return each kind that a line holds, with the match that has its values."""
    return [(message.kind, match) for message, match in matches(text)]


def _meant(kinds: set[Kind], text: str) -> set[Kind]:
    """Drop the kinds that the line's level, or a more exact kind in it, overrules."""
    if text.startswith("NCCL INFO ") and not _GLUED_ERROR.search(text):
        kinds -= _WARNINGS_ONLY
    if Kind.HARMLESS in kinds:
        return (kinds & DESCRIPTIVE | {Kind.HARMLESS}) - {Kind.PROGRESS}
    is_summary = text.startswith("wandb:")  # wandb sums up after a crash too
    if not kinds <= DESCRIPTIVE or is_summary or Kind.NOT_BEGUN in kinds:
        kinds.discard(Kind.PROGRESS)
    if kinds - LAST_RESORT - DESCRIPTIVE - _WITHOUT_RULE:
        kinds -= _WITHOUT_RULE
    if Kind.NCCL_ERROR in kinds or Kind.STORE_ERROR in kinds:
        kinds -= {Kind.EXCEPTION, Kind.QUOTED_EXCEPTION}
    elif Kind.EXCEPTION in kinds:
        kinds.discard(Kind.QUOTED_EXCEPTION)
    names_exact_trouble = bool(kinds - LAST_RESORT - DESCRIPTIVE)
    return kinds - LAST_RESORT if names_exact_trouble else kinds


def candidates(text: str) -> list[Message]:
    """Return the messages whose phrases a line holds, in the table's order. No pattern is tried."""
    line = text.encode(errors="replace").lower().translate(_NO_DIGITS)
    return _candidates(_POINTER.sub(b"0x0", line))


@lru_cache(maxsize=1024)
def _candidates(line: bytes) -> list[Message]:
    index, text = _index(), line.decode()
    words = index.keys() & line.translate(_LETTERS_ONLY).split()
    anchored = [message for word in (b"", *words) for message in index[word] if message.anchor in text]
    found = [message for message in anchored if all(phrase in text for phrase in message.phrases)]
    return sorted(found, key=lambda message: message.order)


@cache
def _index() -> dict[bytes, list[Message]]:
    """Return the messages by a whole word of their phrases. Those without one are under the empty word."""
    index: dict[bytes, list[Message]] = {b"": []}
    for message in every():
        inner = message.anchor.encode().translate(_LETTERS_ONLY).split(b" ")[1:-1]
        if not any(inner) and len(message.phrases) > 1:
            phrases = (phrase.encode().translate(_LETTERS_ONLY) for phrase in message.phrases)
            inner = [word for phrase in phrases for word in phrase.split(b" ")[1:-1]]
        index.setdefault(max(inner, key=len, default=b""), []).append(message)
    return index
