"""One process of a job as the controller knows it: its lines, its last words and its end."""

import re
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from ringdoctor.messages.rank_output import is_library_log, may_be_library_log
from ringdoctor.model.job import shell_status

LONGEST_LINE = 64 << 20
"""A longer line is shown in pieces. The rank's own file has it whole."""
_LAST_LINES = 300
_LAST_SHARED_LINES = 2000
_SEARCHED_BYTES = 4096


@dataclass(eq=False)
class JobRank:
    """Collects one process's output into lines, and keeps the end of its stderr and its exit."""

    node: str
    number: int | None
    """None for torchrun itself, and for an `--exec` command that starts several ranks."""
    label: str
    folder: Path
    may_launch: bool = False
    """It is an `--exec` command, so several ranks may share its streams."""
    pid: int | None = None
    status: int | None = None
    """Negative for a signal."""
    ended: float = 0.0
    told_to_stop: bool = False
    last_stdout: float = 0.0
    last_words: deque[tuple[float, str]] = field(init=False)
    """The end of its stderr, with the time of each line on the controller's clock."""
    _partial: dict[bool, bytearray] = field(default_factory=lambda: {False: bytearray(), True: bytearray()})
    _overwrites: dict[bool, bool] = field(default_factory=lambda: {False: False, True: False})
    """By stream, whether the unfinished line follows a carriage return."""

    def __post_init__(self) -> None:
        self._kept_lines = _LAST_SHARED_LINES if self.may_launch else _LAST_LINES
        self.last_words = deque(maxlen=self._kept_lines)

    @property
    def running(self) -> bool:
        return self.pid is not None and self.status is None

    @property
    def exit_status(self) -> int:
        return shell_status(self.status)

    def file(self, from_stderr: bool) -> Path:
        return self.folder / f"{self.label}.{'err' if from_stderr else 'out'}"

    def shows_progress(self, lines: bytes, from_stderr: bool, wanted: re.Pattern[str] | None) -> bool:
        """Say whether the program itself wrote, or with `wanted` whether a whole line of it matches that."""
        if wanted:
            texts = (line[len(self._prefix) :][:_SEARCHED_BYTES] for line in lines.splitlines())
            return any(wanted.search(text.decode(errors="replace")) for text in texts)
        if not lines:
            partial = bytes(self._partial[from_stderr][:200])
            return bool(partial) and not may_be_library_log(partial)
        return not all(map(is_library_log, lines.splitlines()))

    @property
    def _prefix(self) -> bytes:
        speaker = self.node if self.number is None else f"{self.node} {self.label}"
        return f"[{speaker}] ".encode()

    def unfinished_bar(self, from_stderr: bool) -> bytes:
        """Return the labelled line in progress if it is a bar's, which only its next state would end."""
        partial = self._partial[from_stderr]
        text = bytes(partial[:_SEARCHED_BYTES]).strip(b"\r")
        is_bar = self._overwrites[from_stderr] or partial.endswith(b"\r")
        return self._prefix + text + b"\r" if text and is_bar else b""

    def feed(self, data: bytes, from_stderr: bool, moment: float) -> bytes:
        """Return the lines that `data` completes, each behind the node and the rank.

        No data ends the last line. A carriage return ends a line too, so that a progress bar moves.
        """
        partial = self._partial[from_stderr]
        if partial.endswith(b"\r") and data and not data.startswith(b"\n"):
            data = bytes(partial) + data  # it was held back in case a line feed followed
            partial.clear()
        if partial and (not data or len(partial) > LONGEST_LINE):
            data += b"\n"
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        whole = b""
        if end:
            whole = bytes(partial) + data[:end]
            partial.clear()
            self._overwrites[from_stderr] = whole.endswith(b"\r")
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
            texts = (line[:2000].decode(errors="replace").rstrip() for line in lines[-self._kept_lines :])
            self.last_words.extend((moment, text) for text in texts)
        return self._prefix.join([b"", *lines])
