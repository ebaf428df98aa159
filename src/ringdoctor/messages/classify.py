"""Names the cause in a few lines, such as those that a failed rank left."""

import re
from collections.abc import Iterable

from ringdoctor.messages.kinds import Kind
from ringdoctor.messages.matching import matches
from ringdoctor.messages.table import ECHO, NO_CAUSE, Message

_HEADER = re.compile(r"\S{1,128}:\d{1,8}:\d{1,8} \[-?\d{1,3}\] ")
_TYPED = re.compile(r"[\w.]{1,100}(?:Error|Exception)\b")
_PRECEDENCE = (
    "gpu.hardware",
    "gpu.driver-mismatch",
    "gpu.duplicate",
    "gpu.missing",
    "gpu.invalid-ordinal",
    "gpu.out-of-memory",
    "host.",
    "gpu.",
    "nccl.",
    "rendezvous.",
    "env.",
    "launch.",
    "socket.no-interface",
    "rdma.",
    "plugin.",
    "",
)
"""A fault of the machine also breaks what runs on it, so it explains the messages about the network."""
_ALSO_AFTER_A_DEATH = frozenset(
    {
        Kind.COMPLETION,
        Kind.CONNECT_FAILED,
        Kind.GLOO_CONNECT,
        Kind.GLOO_MESH,
        Kind.ID_NEVER_CAME,
        Kind.PEER_MEMORY,
        Kind.RANKS_AWAITED,
        Kind.RANKS_LATE,
        Kind.RANKS_MISSING,
        Kind.RENDEZVOUS_LOST,
        Kind.STORE_RETRY,
        Kind.STORE_UNREACHABLE,
        Kind.SUGGESTED,
    }
)
"""A peer that died causes these too, so their cause holds only where no rank failed by itself."""


def messages_in(lines: Iterable[str], error: str | None = None) -> list[Message]:
    """Return the messages in a rank's lines, and in the exception that ended it.

    The lines may have NCCL's header, but no prefix from a launcher. An `error` without a type is read as a
    RuntimeError.
    """
    texts = list(lines)
    if error:
        texts += (error if _TYPED.match(error) else f"RuntimeError: {error}").splitlines()
    return [message for text in texts for message, _ in matches(without_header(text))]


def without_header(line: str) -> str:
    """Return a line without the host, process and GPU that NCCL puts before its own."""
    header = _HEADER.search(line, 0, 256)
    return (line[header.end() :] if header else line).strip()


def cause_of(messages: Iterable[Message]) -> str | None:
    """Return the id of the cause to fix first among those that the messages state, or None."""
    said = list(messages)
    kinds = {message.kind for message in said}
    overruled = set()
    if kinds & {Kind.NVLS, Kind.P2P}:
        # These transports pass device numbers of their own, and torch repeats the error without its source.
        overruled.add(Kind.ORDINAL)
    if Kind.PLUGIN_START in kinds:
        # A plugin that cannot start leaves the job to the next network.
        overruled.add(Kind.PLUGIN_ERROR)
    stated = [message for message in said if message.cause not in NO_CAUSE and message.kind not in overruled]
    return min((message.cause for message in stated), key=_precedence, default=None)


def case_of(cause: str, messages: Iterable[Message]) -> str:
    """Return the name of the advice that the first message with this cause asks for, or an empty string."""
    return next((message.advice for message in messages if message.cause == cause), "")


def may_be_echo(messages: list[Message]) -> bool:
    """Return whether another rank's failure would explain these messages of one rank."""
    own = [message for message in messages if message.kind not in _ALSO_AFTER_A_DEATH]
    lost_contact = len(own) < len(messages) or any(message.cause == ECHO for message in own)
    return lost_contact and cause_of(own) is None


def _precedence(cause: str) -> int:
    return next(place for place, start in enumerate(_PRECEDENCE) if cause.startswith(start))
