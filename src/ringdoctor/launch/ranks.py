"""One process of a job as the controller knows it: its lines, its last words and its end."""

import re
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from ringdoctor.model.job import shell_status

LONGEST_LINE = 64 << 20
"""A longer line is shown in pieces. The rank's own file has it whole."""
_LAST_LINES = 300
_LIBRARY_LOG = re.compile(rb"\[[IWE]\d{0,4} [\d:. ]*\w+\.[ch]pp:\d+\]|NCCL (INFO|WARN)|^\[[^]]*\] \s*$")


@dataclass(eq=False)
class JobRank:
    """Collects one process's output into lines, and keeps the end of its stderr and its exit."""

    node: str
    number: int | None
    """None for torchrun itself, and for an `--exec` command that starts several ranks."""
    label: str
    folder: Path
    pid: int | None = None
    status: int | None = None
    """Negative for a signal."""
    ended: float = 0.0
    told_to_stop: bool = False
    last_stdout: float = 0.0
    last_words: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=_LAST_LINES))
    """The end of its stderr, with the time of each line on the controller's clock."""
    _partial: dict[bool, bytearray] = field(default_factory=lambda: {False: bytearray(), True: bytearray()})

    @property
    def running(self) -> bool:
        return self.pid is not None and self.status is None

    @property
    def exit_status(self) -> int:
        return shell_status(self.status)

    def file(self, from_stderr: bool) -> Path:
        return self.folder / f"{self.label}.{'err' if from_stderr else 'out'}"

    def shows_life(self, lines: bytes, from_stderr: bool) -> bool:
        """Say whether the program itself wrote. torch and NCCL also log while they wait, and on a dump."""
        if not lines:
            partial = bytes(self._partial[from_stderr][:200])
            # Until its prefix is whole, a line that opens a bracket may still turn out to be a library's.
            undecided = partial.startswith(b"[") and (b"] " not in partial or partial.startswith(b"[rank"))
            return bool(partial) and not undecided and not _LIBRARY_LOG.search(partial)
        return not all(map(_LIBRARY_LOG.search, lines.splitlines()))

    def feed(self, data: bytes, from_stderr: bool, moment: float) -> bytes:
        """Return the lines that `data` completes, each behind the node and the rank.

        No data ends the last line. A carriage return ends a line too, so that a progress bar moves.
        """
        partial = self._partial[from_stderr]
        if partial and (not data or len(partial) > LONGEST_LINE):
            data += b"\n"
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        whole = b""
        if end:
            whole = bytes(partial) + data[:end]
            partial.clear()
        partial += data[end:]
        if not from_stderr and data:
            self.last_stdout = moment
        if not whole:
            return b""
        if b"\r" in whole:
            lines = [line for line in whole.replace(b"\r\n", b"\n").splitlines(True) if line != b"\r"]
        else:
            lines = whole.splitlines(True)
        if from_stderr:
            texts = (line[:2000].decode(errors="replace").rstrip() for line in lines[-_LAST_LINES:])
            self.last_words.extend((moment, text) for text in texts)
        speaker = self.node if self.number is None else f"{self.node} {self.label}"
        prefix = f"[{speaker}] ".encode()
        return prefix.join([b"", *lines])
