"""Standard streams that may be closed, full or without a reader. None of that interrupts a command."""

import errno
import io
import os
import sys
from typing import Any, TextIO


class _Outlet(io.FileIO):
    """Drops what it cannot write, and remembers why."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = self.failure or error
            return len(data)


def prepare() -> None:
    """Call it before any file is opened, which would take the number of a closed stream."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = _forgiving(1, sys.stdout), _forgiving(2, sys.stderr)


def lost_output() -> str | None:
    """Why stdout did not take everything. A reader that left, such as `head`, has had all that it wanted."""
    sys.stdout.flush()
    outlet = getattr(sys.stdout.buffer, "raw", None)
    if isinstance(outlet, _Outlet) and outlet.failure and outlet.failure.errno != errno.EPIPE:
        return outlet.failure.strerror
    return None


def _forgiving(descriptor: int, stream: TextIO | None) -> TextIO:
    buffer = io.BufferedWriter(_Outlet(descriptor, "w", closefd=False))
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(buffer, encoding, errors="backslashreplace", line_buffering=True)
