"""Files that their own interpreter would not read as they are meant."""

import shlex
from collections.abc import Iterator

from ringdoctor.lint.observations import (
    LateDirectives,
)
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.rules.env.problem import Problem


@rule(Subject.FORMAT)
def unparsed(file: LaunchFile) -> Iterator[Remark]:
    """Note the first place that did not parse, after which mistakes may have been missed."""
    if failure := file.facts.parse_failure:
        summary = (
            f"This could not be parsed as {failure.language}, "
            "so the file was checked only as far as possible."
        )
        fix = "If the file is a template or is valid as it stands, nothing needs to change."
        yield Remark(Problem("launch.syntax", "note", summary, fix), failure.at)


@rule(Subject.FORMAT)
def line_endings(file: LaunchFile) -> Iterator[Remark]:
    """Report a shell script whose lines end in CRLF."""
    if file.format == "shell" and (at := file.source.first_carriage_return) is not None:
        summary = "The lines end in CRLF. sbatch refuses that, and a shell keeps the CR in every value."
        fix = f"Save it with LF line endings:\n  sed -i 's/\\r$//' -- {shlex.quote(file.source.name)}"
        yield Remark(Problem("launch.line-endings", "warning", summary, fix), at)


@rule(Subject.FORMAT)
def late_directives(file: LaunchFile) -> Iterator[Remark]:
    """Note `#SBATCH` lines that sbatch ignores because they follow a command."""
    for directives in file.facts.observed(LateDirectives):
        summary = "sbatch stops reading directives at the first command, so it ignores these."
        fix = "Move them to the top, below the #! line."
        yield Remark(Problem("launch.shape", "note", summary, fix), directives.at)
