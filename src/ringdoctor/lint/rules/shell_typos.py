"""Commands that the shell takes otherwise than they look."""

from collections.abc import Iterator

from ringdoctor.lint.observations import (
    CutCommand,
    SpaceBeforeEquals,
    WordAfterExport,
)
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.nccl.variables import catalogue
from ringdoctor.rules.env.problem import Problem


@rule(Subject.FORMAT)
def space_before_equals(file: LaunchFile) -> Iterator[Remark]:
    """Report `NAME = value`, which sets nothing."""
    for typo in file.facts.observed(SpaceBeforeEquals):
        if typo.name.s in catalogue():
            summary = f"A space stands before the =, so the shell does not set {typo.name.s}."
            fix = "Remove the spaces around the =."
            yield Remark(Problem("env.bad-value", "warning", summary, fix), typo.name.start)


@rule(Subject.FORMAT)
def space_in_value(file: LaunchFile) -> Iterator[Remark]:
    """Report `export NAME= value` and `export NAME=one, two`, whose value ends at the space."""
    for name, value, word in file.facts.observed(WordAfterExport):
        unfinished = not value.s or value.s.endswith(",")
        may_be_a_variable = word.s in catalogue() or not word.literal or "=" in word.s
        if name.s in catalogue() and unfinished and not may_be_a_variable:
            summary = f"The value of {name.s} ends at the space, so it lacks {word.s[:40]}."
            yield Remark(Problem("env.bad-value", "warning", summary, "Remove the space."), name.start)


@rule(Subject.FORMAT)
def broken_continuation(file: LaunchFile) -> Iterator[Remark]:
    """Report a launch command that a space or a comment after a backslash cuts off from its options."""
    for cut in file.facts.observed(CutCommand):
        summary = (
            "A space or a comment follows a backslash, so the command ends here and loses what is below."
        )
        fix = "End the line with the backslash, and go on at once."
        yield Remark(Problem("launch.syntax", "warning", summary, fix), cut.at)
