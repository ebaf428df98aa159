"""The report for an issue tracker or a chat."""

import re

from ringdoctor.model.findings import Finding, Report, Table
from ringdoctor.model.names import fold
from ringdoctor.report import grid, phrases

_MARKUP = re.compile(r"[\\`*\[\]|~#!@$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[-+=]|:(?=//)")


def render(report: Report) -> str:
    blocks = [f"# ringdoctor: {report.verdict}"]
    for finding in report.findings:
        blocks += _finding(finding, report)
    for matrix in grid.worth_showing(report):
        blocks += [f"## {_escape(matrix.title)}", _fenced(grid.lines(matrix))]
    for table in report.tables:
        blocks += _table(table)
    if report.details:
        blocks += ["## Details", "\n".join(f"- {_escape(detail)}" for detail in report.details)]
    if report.not_checked:
        items = (f"- {_escape(item.what)}: {_escape(item.why)}" for item in report.not_checked)
        blocks += ["## Not checked", "\n".join(items)]
    if report.settings:
        blocks += _table(Table("Settings", ["nodes", "variable", "value"], phrases.settings_rows(report)))
    if report.measured:
        blocks.append(_escape(phrases.stamp(report)))
    blocks.append(f"**{report.verdict}**: {_escape(phrases.headline(report))}")
    return "\n\n".join(blocks)


def _finding(finding: Finding, report: Report) -> list[str]:
    where = f" on {_escape(fold(finding.nodes))}" if finding.nodes else ""
    blocks = [f"## {finding.severity}: `{finding.id}`{where}", _escape(finding.summary)]
    if finding.evidence:
        blocks.append(_fenced(phrases.evidence_lines(finding)))
    if finding.fix:
        blocks.append(f"**{phrases.fix_label(finding, report)}**")
        for paste, lines in phrases.fix_parts(finding.fix):
            blocks += [_fenced(lines)] if paste else [_escape(line) for line in lines if line]
    return blocks


def _table(table: Table) -> list[str]:
    rows = [[_escape(cell) for cell in row] for row in [table.columns, *table.rows]]
    rows.insert(1, ["---"] * len(table.columns))
    return [f"## {_escape(table.title)}", "\n".join(f"| {' | '.join(row)} |" for row in rows)]


def _fenced(lines: list[str]) -> str:
    body = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}\n{body}\n{fence}"


def _escape(text: str) -> str:
    plain = _MARKUP.sub(r"\\\g<0>", phrases.one_line(text))
    return plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
