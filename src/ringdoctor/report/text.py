"""The report for a terminal."""

import shutil
import textwrap

from click import style

from ringdoctor.model.findings import Finding, Report, Table
from ringdoctor.model.names import fold
from ringdoctor.report import grid, phrases
from ringdoctor.report.phrases import one_line

COLOURS = {
    "error": "red",
    "warning": "yellow",
    "note": "cyan",
    "faulty": "red",
    "unknown": "yellow",
    "healthy": "green",
}


def render(report: Report) -> str:
    verdict = style(report.verdict, fg=COLOURS[report.verdict], bold=True)
    ending = "\n".join(filter(None, [phrases.stamp(report), f"{verdict}: {phrases.headline(report)}"]))
    return "\n\n".join(filter(None, [without_verdict(report), ending]))


def without_verdict(report: Report) -> str:
    """Return the report's text up to its last line, the verdict."""
    blocks = [finding_lines(finding, report) for finding in report.findings]
    for matrix in grid.worth_showing(report):
        lines = grid.lines(matrix, lambda cell: style(cell, fg="red", bold=True))
        blocks.append([style(matrix.title, bold=True), *(f"  {line}" for line in lines)])
    blocks += [_table(table) for table in report.tables]
    if report.details:
        blocks.append([line for detail in report.details for line in wrap(detail, "", "  ")])
    if report.not_checked:
        skipped = [wrap(f"{item.what}: {item.why}", "  ", "    ") for item in report.not_checked]
        blocks.append([style("Not checked", bold=True), *(line for lines in skipped for line in lines)])
    if report.settings:
        blocks.append(_table(Table("Settings", [], phrases.settings_rows(report))))
    return "\n\n".join("\n".join(block) for block in blocks)


def finding_lines(finding: Finding, report: Report) -> list[str]:
    severity = style(finding.severity, fg=COLOURS[finding.severity], bold=True)
    lines = [f"{severity}  {style(finding.id, bold=True)}  {one_line(fold(finding.nodes))}".rstrip()]
    lines += wrap(finding.summary, "  ", "  ")
    lines += [f"    {line}" for line in phrases.evidence_lines(finding)]
    if finding.fix:
        lines.append("  " + style(phrases.fix_label(finding, report), fg="green"))
        for paste, part in phrases.fix_parts(finding.fix):
            for line in part:
                lines += [f"      {style(line, bold=True)}"] if paste else wrap(line, "    ", "    ")
    return lines


def _table(table: Table) -> list[str]:
    rows = [[one_line(cell) for cell in row] for row in [table.columns, *table.rows] if row]
    return [style(one_line(table.title), bold=True), *(f"  {line}" for line in phrases.aligned(rows))]


def wrap(text: str, first: str, rest: str) -> list[str]:
    """Return the text as lines that fit the terminal, the first and the others with these indents."""
    width = min(100, max(40, shutil.get_terminal_size((100, 24)).columns))
    return textwrap.wrap(
        one_line(text),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
