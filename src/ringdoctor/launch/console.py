"""Where a job's lines and ringdoctor's own remarks go."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from ringdoctor.launch.outlet import Outlet
from ringdoctor.launch.plans import Place
from ringdoctor.launch.progress_bar import ProgressBar
from ringdoctor.model.findings import Report
from ringdoctor.model.text import printable, printable_output
from ringdoctor.options.job import rank_ranges
from ringdoctor.report.text import without_verdict

_USUAL_COLUMNS = 80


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
        self._bar = ProgressBar()
        self._ranks: list[range] = []
        self._labels: tuple[bytes, ...] = ()
        """The starts of the chosen ranks' lines."""

    @property
    def shows_some_ranks(self) -> bool:
        return bool(self._ranks)

    def show_only(self, ranks: str | int | None) -> None:
        """Leave out the lines of all ranks but these, once `note_places` has said where they run."""
        self._ranks = [] if ranks is None else rank_ranges(ranks)

    def note_places(self, places: Sequence[Place]) -> None:
        """Find the chosen ranks. Where a node's ranks share a stream, all of it is shown."""
        labels = []
        for place in places:
            for rank in place.ranks:
                if any(rank in chosen for chosen in self._ranks):
                    labels += [f"[{place.node}] ".encode(), f"[{place.node} rank{rank}] ".encode()]
        self._labels = tuple(dict.fromkeys(labels))
        if self._ranks and not labels:
            self.say(
                f"--show-ranks names none of the job's ranks, 0 to {places[-1].ranks[-1]}. See output.log"
            )

    @contextlib.contextmanager
    def in_background(self) -> Iterator[None]:
        """Write from a thread during the block, so that no call waits for a slow reader, such as a pager."""
        outlet = self._outlet = Outlet(_write)
        try:
            yield
        finally:
            self.end_bar()
            self._outlet = None
            outlet.close()
        if outlet.skipped:
            self.say(f"{outlet.skipped:,} bytes were skipped for a slow reader. See output.log")

    def _put(self, stream: Any, data: bytes) -> None:
        if columns := _columns(stream):
            data = self._bar.around(data, columns)
        if not data:
            return
        if self._outlet:
            self._outlet.put(stream, data)
        else:
            _write(stream, data)

    def lines(self, data: bytes, *, from_stderr: bool, bar: bytes = b"") -> None:
        """Show whole labelled lines. On a terminal, also show `bar`, the unfinished one that follows them."""
        stream = sys.stderr if from_stderr or self._stdout_is_taken else sys.stdout
        is_terminal = bool(_columns(stream))
        if is_terminal:
            data += bar
        if self._ranks:
            data = b"".join(line for line in data.splitlines(True) if line.startswith(self._labels))
        if self._quiet or not data:
            return
        if is_terminal:
            self._put(stream, self._bar.take(data, from_stderr=from_stderr))
        else:
            self._put(stream, printable_output(data))

    def end_bar(self) -> None:
        """Wipe the progress bar, if one is shown."""
        self._bar.drop()
        for stream in (sys.stderr, sys.stdout):
            self._put(stream, b"")

    def say(self, text: str) -> None:
        self._put(sys.stderr, f"ringdoctor: {printable(text)}\n".encode())

    def show(self, report: Report) -> None:
        """Print findings while the job goes on, without the verdict of a whole report."""
        text = without_verdict(self._prepare(report))
        plain = os.environ.get("NO_COLOR") or not sys.stderr.isatty()
        self._put(sys.stderr, f"{click.unstyle(text) if plain else text}\n\n".encode(errors="replace"))


def _columns(stream: Any) -> int:
    """Return the width of the terminal that the stream is, or 0 if it is none."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or _USUAL_COLUMNS
    except (OSError, ValueError, AttributeError):
        return 0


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
