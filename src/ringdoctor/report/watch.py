"""Reports on a running job: a live table on a terminal, and one line for each change in a pipe."""

import shutil
import time
from typing import TextIO

import click

from ringdoctor.model.findings import Report
from ringdoctor.model.names import fold
from ringdoctor.report import phrases, text

_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


class Watch:
    """Shows each report that it is given, and keeps the time since the job's state last changed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._state: object = None
        self._since = 0.0

    def show(self, report: Report, moment: float) -> None:
        """Show the report of samples that ended at `moment`, in seconds since the epoch."""
        state = report.state, [(finding.id, finding.nodes) for finding in report.findings]
        changed = state != self._state
        if changed:
            self._state, self._since = state, moment
        if self._stream.isatty():
            self._draw(report, moment)
        elif changed:
            click.echo(f"{_clock(moment)}  {change_line(report)}", self._stream)

    def _draw(self, report: Report, moment: float) -> None:
        """Write over the last screen, which clearing it first would make flicker."""
        width, height = shutil.get_terminal_size()
        state = click.style(report.state or report.verdict, fg=text.COLOURS[report.verdict], bold=True)
        facts = ", ".join(phrases.job_facts(report))
        heading = f"{_clock(moment)}  {state} for {moment - self._since:.0f} s  {facts}  (Ctrl-C ends)"
        lines = [heading, "", *_table_lines(report, width), ""]
        for finding in report.findings:
            lines += text.finding_lines(finding, report)
        lines += [line for detail in report.details for line in text.wrap(detail, "", "")]
        shown = [_cut(line, width) for line in lines[: height - 1]]
        self._stream.write(_HOME + "".join(f"{line}{_CLEAR_LINE}\n" for line in shown) + _CLEAR_BELOW)
        self._stream.flush()


def change_line(report: Report) -> str:
    """Return a job's state and its cause on one line."""
    causes = [f"{finding.id} {fold(finding.nodes)}: {finding.summary}" for finding in report.findings]
    said = " ".join(causes or report.details or report.unproven)
    return f"{report.state or report.verdict}  {phrases.one_line(said)}"


def _table_lines(report: Report, width: int) -> list[str]:
    """Shorten the last column from its start, because a path ends with what matters."""
    rows = [list(map(phrases.one_line, row)) for one in report.tables for row in [one.columns, *one.rows]]
    lines = []
    for row, line in zip(rows, phrases.aligned(rows), strict=True):
        start, excess = len(line) - len(row[-1]), len(line) - width + 1
        lines.append(f"{line[:start]}...{line[start + excess + 3 :]}" if excess > 0 else line)
    return lines


def _cut(line: str, width: int) -> str:
    plain = click.unstyle(line)
    return line if len(plain) < width else plain[: width - 1]


def _clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))
