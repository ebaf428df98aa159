"""What a running rank's lines are, as far as `run` must know: whose they are, and what kind of echo."""

import re

from ringdoctor.messages.classify import messages_in
from ringdoctor.messages.kinds import TIMED_OUT, Kind

_LIBRARY_LOG = re.compile(rb"\[[IWE]\d{0,4} [\d:. ]*\w+\.[ch]pp:\d+\]|NCCL (INFO|WARN)|^\[[^]]*\] \s*$")
_LAUNCHER_SUMMARIES = (
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError",
    "subprocess.CalledProcess",
)
_SHARED_ECHOES = frozenset({*TIMED_OUT, Kind.GLOO_CLOSED, Kind.GLOO_CONNECT, Kind.GLOO_MESH})


def is_library_log(line: bytes) -> bool:
    """Say whether torch or NCCL wrote a line, which they also do while they wait."""
    return _LIBRARY_LOG.search(line) is not None


def may_be_library_log(start: bytes) -> bool:
    """Say the same of a line's start. Until its prefix is whole, one that opens a bracket may be theirs."""
    undecided = start.startswith(b"[") and (b"] " not in start or start.startswith(b"[rank"))
    return undecided or is_library_log(start)


def is_launcher_summary(error: str) -> bool:
    """Say whether an exception is only a launcher's word that one of its ranks has failed."""
    return error.startswith(_LAUNCHER_SUMMARIES)


def reaches_every_waiting_rank(error: str) -> bool:
    """Say whether all ranks in a collective get this echo. After other NCCL errors, its peers just hang."""
    return any(message.kind in _SHARED_ECHOES for message in messages_in([], error))
