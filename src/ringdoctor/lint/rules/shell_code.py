"""The shell in a launch file, and mistakes that a pattern finds in it."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from ringdoctor.lint.facts import Views
from ringdoctor.lint.rules.base import LaunchFile, Remark
from ringdoctor.lint.text.templates import has_blanks, is_template
from ringdoctor.model.findings import Severity
from ringdoctor.rules.env.problem import Problem

ASSIGNS = r"^[ \t]*(?:export +)?\w+="
"""The start of a line that sets a variable."""


class Mistake(NamedTuple):
    """Describes a mistake that the text of a script alone shows."""

    pattern: str
    """The last of its groups that matches marks the place."""
    summary: str
    fix: str
    severity: Severity = "warning"
    in_quotes: bool = False
    """It is a mistake inside double quotes too."""
    sign: str = ""
    """Text that every match holds. In a script without it, the pattern is not even compiled."""


def _is_for_bash(file: LaunchFile) -> bool:
    is_other_shell = re.match(r"#!.*\b(?:t?csh|zsh|fish|make)\b", file.source.content)
    is_makefile = re.search(r"(?i)makefile|justfile|\.mk$", file.source.name)
    is_filled_in = is_template(file.source.name) and has_blanks(file.source.name, file.source.content)
    return not (is_other_shell or is_makefile or is_filled_in)


def shell_code(file: LaunchFile) -> Views | None:
    """Return the code of a script for a Bourne shell, unless it is a template."""
    return file.facts.code if file.format == "shell" and _is_for_bash(file) else None


def all_shell_code(file: LaunchFile) -> list[Views]:
    """Return the code of the script and of the scripts inside it, or those of a manifest or Dockerfile."""
    if file.format not in ("shell", "yaml", "dockerfile") or not _is_for_bash(file):
        return []
    return [*filter(None, [shell_code(file)]), *file.facts.inner_code]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern once. The cache of `re` is too small for all of lint's."""
    return re.compile(pattern, re.MULTILINE)


def find(mistakes: Iterable[Mistake], file: LaunchFile, cause: str = "launch.syntax") -> Iterator[Remark]:
    """Yield a remark for each place at which the file's shell has one of the mistakes."""
    scripts = all_shell_code(file)
    for pattern, summary, fix, severity, in_quotes, sign in mistakes:
        for code in (code for code in scripts if sign in code.expanded):
            text = code.expanded if in_quotes else code.bare
            for match in _compiled(pattern).finditer(text):
                place = match.start(match.lastindex or 0)
                if not (in_quotes and _is_a_message(match, place, code)):
                    yield Remark(Problem(cause, severity, summary, fix), code.text.at[place])


def _is_a_message(match: re.Match[str], place: int, code: Views) -> bool:
    """Tell whether the match is quoted text that is only printed, and in which the shell expands nothing."""
    start = max(code.bare.rfind("\n", max(place - 400, 0), place) + 1, place - 400)
    is_quoted = code.bare[place : place + 1] != code.expanded[place : place + 1]
    is_printed = re.match(
        r"[ \t]*(?:echo|printf) [^\n|>]*(?:>&2[ \t]*)?(?:\n|$)", code.bare[start : place + 400]
    )
    before = code.expanded[start:place]
    return bool(is_quoted and is_printed) and "$" not in match[0] and not re.search(r"\$\(|`", before)
