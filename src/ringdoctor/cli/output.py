"""The options that every report takes, and the way results and progress reach the user."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click

from ringdoctor.cli.config import config_options
from ringdoctor.cli.flags import Callback, flags
from ringdoctor.model.findings import Report, ignoring
from ringdoctor.model.stamp import stamp_now
from ringdoctor.model.text import printable
from ringdoctor.options.declare import validate
from ringdoctor.options.report import OutputOptions
from ringdoctor.report import FORMATS, render

if TYPE_CHECKING:
    from ringdoctor.model.snapshot import Snapshot


@dataclass(frozen=True)
class Output:
    """Prints reports as the user asked to see them."""

    format: str = "text"
    ignore: tuple[str, ...] = ()
    strict: bool = False
    redact: bool = False

    def prepare(self, report: Report) -> Report:
        """The report as the user asked to see it."""
        report = ignoring(report, self.ignore)
        if self.redact:
            from ringdoctor.report.redact import Redactor

            report = Redactor(report.nodes, report.places.values())(report)
        return report

    def show(self, report: Report) -> int:
        """Print the report, and return the command's exit status."""
        report = self.prepare(report)
        echo(render(report, self.format))
        return report.exit_status(strict=self.strict)

    def show_reading(self, report: Report) -> int:
        """Print a report on files. Only the formats that get passed on say when they were read."""
        if self.format in ("markdown", "html") and report.measured is None:
            report.measured = stamp_now()
        return self.show(report)

    def conclude(self, snapshot: "Snapshot", save: str | os.PathLike[str] | None) -> int:
        """Print a snapshot's report, and save it. One redaction serves both, so their stand-ins agree."""
        from ringdoctor.model import storage
        from ringdoctor.rules.diagnose import diagnose

        if self.redact:
            from ringdoctor.report.redact import Redactor

            places = snapshot.bench.places if snapshot.bench else {}
            snapshot = Redactor(snapshot.names(), places.values())(snapshot)
        try:
            return replace(self, redact=False).show(diagnose(snapshot))
        finally:
            if save is not None:
                storage.save(snapshot, save)


def report_options(formats: Sequence[str] = FORMATS) -> Callable[[Callback], Callback]:
    """Adds --format, --ignore, --strict and --redact, which the command gets as `output`, and --config."""

    def decorate(function: Callback) -> Callback:
        @click.option(
            "--format",
            type=click.Choice(formats),
            default=formats[0],
            help=f"What to print. Default: {formats[0]}.",
        )
        @flags(OutputOptions, "shown")
        @config_options
        @functools.wraps(function)
        def wrapper(*, format: str, shown: OutputOptions, **rest: Any) -> Any:
            shown = validate(OutputOptions, shown)
            output = Output(format, tuple(shown["ignore"]), shown["strict"], shown["redact"])
            return function(output=output, **rest)

        return wrapper

    return decorate


def echo(text: str, *, err: bool = False) -> None:
    """Print, with styles only on a terminal that wants them."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    click.echo(text, err=err, color=False if plain else None)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A function that shows the current step on stderr, where that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    from rich.console import Console  # slow to import
    from rich.text import Text

    with Console(stderr=True).status("Starting") as status:
        yield lambda step: status.update(Text(printable(step)))
