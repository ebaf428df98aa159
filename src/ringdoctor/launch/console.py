"""Where a job's lines and ringdoctor's own remarks go."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from ringdoctor.launch.outlet import Outlet
from ringdoctor.model.findings import Report
from ringdoctor.model.text import printable, printable_output
from ringdoctor.report.text import without_verdict


class Console:
    """Prints a job's lines, ringdoctor's remarks and its findings, each on the right stream."""

    def __init__(
        self,
        *,
        stdout_is_taken: bool = False,
        quiet: bool = False,
        prepare: Callable[[Report], Report] = lambda report: report,
    ) -> None:
        """With `stdout_is_taken` everything goes to stderr. `quiet` leaves out the job's own lines."""
        self._stdout_is_taken, self._quiet, self._prepare = stdout_is_taken, quiet, prepare
        self._outlet: Outlet | None = None

    @contextlib.contextmanager
    def in_background(self) -> Iterator[None]:
        """Write from a thread during the block, so that no call waits for a slow reader, such as a pager."""
        outlet = self._outlet = Outlet(_write)
        try:
            yield
        finally:
            self._outlet = None
            outlet.close()
        if outlet.skipped:
            self.say(f"{outlet.skipped:,} bytes were skipped for a slow reader. See output.log")

    def _put(self, stream: Any, data: bytes) -> None:
        if self._outlet:
            self._outlet.put(stream, data)
        else:
            _write(stream, data)

    def lines(self, data: bytes, *, from_stderr: bool) -> None:
        if not self._quiet:
            stream = sys.stderr if from_stderr or self._stdout_is_taken else sys.stdout
            self._put(stream, printable_output(data))

    def say(self, text: str) -> None:
        self._put(sys.stderr, f"ringdoctor: {printable(text)}\n".encode())

    def show(self, report: Report) -> None:
        """Print findings while the job goes on, without the verdict of a whole report."""
        text = without_verdict(self._prepare(report))
        plain = os.environ.get("NO_COLOR") or not sys.stderr.isatty()
        self._put(sys.stderr, f"{click.unstyle(text) if plain else text}\n\n".encode(errors="replace"))


def _write(stream: Any, data: bytes) -> None:
    """Write and flush. A reader that has gone, such as `head` or a closed terminal, does not end the job."""
    try:
        if hasattr(stream, "buffer"):
            stream.buffer.write(data if stream.isatty() else _without_returns(data))
        else:
            stream.write(data.decode(errors="replace"))
        stream.flush()
    except (OSError, ValueError):
        with contextlib.suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def _without_returns(data: bytes) -> bytes:
    return data.replace(b"\r", b"\n")
