"""Findings by their place in a file: for a terminal, and as annotations for GitHub Actions."""

import unicodedata
from collections import Counter

from click import style

from ringdoctor.model.findings import Evidence, Finding, Report
from ringdoctor.model.names import count
from ringdoctor.model.text import printable
from ringdoctor.report import phrases
from ringdoctor.report.phrases import one_line
from ringdoctor.report.text import COLOURS

_MOST_REPEATS = 3


def _in_file_order(report: Report) -> list[Finding]:
    def place(finding: Finding) -> tuple[str, int, int]:
        first = finding.evidence[0]
        return first.file or "", first.line or 0, first.column or 0

    return sorted(report.findings, key=place)


def _folded(report: Report) -> list[list[Finding]]:
    """Group the findings, each alone but for a note that is repeated word for word."""
    findings = _in_file_order(report)
    repeats = Counter((one.id, one.summary) for one in findings if one.severity == "note")
    groups: dict[object, list[Finding]] = {}
    for number, finding in enumerate(findings):
        folds = finding.severity == "note" and repeats[finding.id, finding.summary] > _MOST_REPEATS
        groups.setdefault((finding.id, finding.summary) if folds else number, []).append(finding)
    return list(groups.values())


def _others(findings: list[Finding]) -> list[str]:
    if not findings:
        return []
    files = count(len({finding.evidence[0].file for finding in findings}), "file")
    return [f"  The same in {len(findings)} more places, in {files}. --format json lists them."]


def text(report: Report) -> str:
    """Render the findings for a terminal, each under the lines that it points at."""
    blocks = ["\n".join([*_finding(first), *_others(others)]) for first, *others in _folded(report)]
    ending = [f"Not checked: {one_line(item.what)}: {one_line(item.why)}." for item in report.not_checked]
    verdict = style(report.verdict, fg=COLOURS[report.verdict], bold=True)
    ending.append(" ".join([f"{verdict}: {phrases.headline(report)}", *report.details]))
    return "\n\n".join([*blocks, "\n".join(ending)])


def _finding(finding: Finding) -> list[str]:
    first, colour = finding.evidence[0], COLOURS[finding.severity]
    place = style(f"{one_line(first.file or '')}:{first.line}:{first.column}:", bold=True)
    title = style(f"{finding.severity} {finding.id}", fg=colour, bold=True)
    lines = [f"{place} {title} {one_line(finding.summary)}"]
    width = max(len(str(evidence.line)) for evidence in finding.evidence) + 2
    for evidence in sorted(finding.evidence, key=lambda evidence: evidence.line or 0):
        lines.append(f"{evidence.line:>{width}} | {evidence.text}".rstrip())
        if evidence is first and not evidence.text.startswith("..."):
            lines.append(f"{'':>{width}} | {style(_pointer(evidence), fg=colour)}")
    label = style("fix:", fg="green")
    for paste, part in phrases.fix_parts(finding.fix):
        for line in part:
            lines.append(f"{'':>{width + 5}}{style(line, bold=True)}" if paste else f"  {label} {line}")
            label = "    "
    return lines


def _pointer(evidence: Evidence) -> str:
    start = (evidence.column or 1) - 1
    indent = sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in evidence.text[:start])
    rest = evidence.text[start + 1 :]
    word = next((at for at, letter in enumerate(rest) if not (letter.isalnum() or letter in "_.")), len(rest))
    return " " * indent + "^" * (word + 1)


def github(report: Report) -> str:
    """Render the findings as workflow commands, which GitHub Actions shows as annotations."""
    lines = []
    for finding in _in_file_order(report):
        first = finding.evidence[0]
        level = "notice" if finding.severity == "note" else finding.severity
        file = _escaped(first.file or "").replace(":", "%3A").replace(",", "%2C")
        message = _escaped(f"{finding.summary}\n{finding.fix}")
        lines.append(
            f"::{level} file={file},line={first.line},col={first.column},title={finding.id}::{message}"
        )
    lines += [
        f"::notice title=Not checked::{_escaped(f'{item.what}: {item.why}')}" for item in report.not_checked
    ]
    return "\n".join(lines)


def _escaped(message: str) -> str:
    return printable(message).replace("%", "%25").replace("\n", "%0A")
