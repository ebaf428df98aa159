"""Keeps a job's progress bars to one line at the bottom of a terminal."""

import re
import time

from ringdoctor.model.text import printable, printable_output

_LABEL = re.compile(rb"\[[^\]]*\] |")
_BACK_UP = re.compile(rb"(?:\x1b\[A)+\n")
"""tqdm ends a nested bar by moving up to the outer one."""
_TURN_SECONDS = 5.0
"""How long a bar may stand still before another rank's takes its place."""

Source = tuple[bytes, bool]
"""A line's label, and whether it came from stderr."""


class ProgressBar:
    """Holds the one bar that is shown. Whole lines scroll above it."""

    def __init__(self) -> None:
        self._text, self._moved = b"", 0.0
        self._source: Source | None = None
        self._nested: set[Source] = set()
        self._drawn = 0
        """How many columns it covers on the screen."""

    def take(self, lines: bytes, *, from_stderr: bool) -> bytes:
        """Return the labelled lines that stay on the screen. Those to be overwritten become the bar."""
        may_hold_bars = self._source or self._nested or b"\r" in lines or b"\x1b[A" in lines
        if not may_hold_bars:
            return printable_output(lines)
        staying = []
        for line in lines.splitlines(keepends=True):
            label = _LABEL.findall(line)[0]
            source = label, from_stderr
            if line.endswith(b"\r") or _BACK_UP.search(line):
                self._move(source, line)
            elif source not in self._nested or line[len(label) :].strip():
                staying.append(line)
                self._nested.discard(source)
                if source == self._source:
                    self.drop()
        return printable_output(b"".join(staying))

    def _move(self, source: Source, line: bytes) -> None:
        if b"\x1b[A" in line:  # its next empty lines only lead down to it again
            self._nested.add(source)
        now = time.monotonic()
        if self._source in (None, source) or now > self._moved + _TURN_SECONDS:
            self._source, self._text, self._moved = source, line, now

    def drop(self) -> None:
        self._source, self._text = None, b""

    def around(self, data: bytes, columns: int) -> bytes:
        """Return bytes that wipe the bar, write `data`, and draw the bar below it, cut so as not to wrap."""
        wipe = b"\r" + b" " * min(self._drawn, columns - 1) + b"\r" if self._drawn else b""
        self._drawn = 0
        if not self._text:
            return wipe + data
        from rich.cells import cell_len, set_cell_size  # few jobs on a terminal need it

        text = printable(self._text.decode(errors="replace")).expandtabs()
        shown = set_cell_size(text.rstrip(), columns - 1).rstrip()
        self._drawn = cell_len(shown)
        return wipe + data + shown.encode()
