"""Numbers and booleans where a variable's value must be a string."""

import re
from collections.abc import Iterator

from ringdoctor.lint.observations import (
    PythonNumber,
    UnquotedYamlValue,
)
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.text.source import Edit
from ringdoctor.rules.env.problem import Problem

_NOT_A_STRING = re.compile(r"[-+]?\d+(?:\.\d+)?|(?i:true|false|yes|no|on|off)")


@rule(Subject.FORMAT)
def unquoted_in_yaml(file: LaunchFile) -> Iterator[Remark]:
    """Report a value that Kubernetes or Ray refuses, because YAML reads it as a number or a boolean."""
    for consumer, name, value, anchored in file.facts.observed(UnquotedYamlValue):
        if _NOT_A_STRING.fullmatch(value.s):
            summary = f"{consumer} refuses the value of {name.s}, because without quotes it is not a string."
            problem = Problem("env.bad-value", "warning", summary, f'Write "{value.s}".')
            # Through an anchor, the same text may also be a number that must stay one.
            edits = () if anchored else (Edit(value.start, value.s, f'"{value.s}"'),)
            yield Remark(problem, name.start, (value.start,), edits)


@rule(Subject.FORMAT)
def number_in_python(file: LaunchFile) -> Iterator[Remark]:
    """Report a number in `os.environ` or in Ray's `env_vars`, which raises a TypeError."""
    for name, written, number, shared in file.facts.observed(PythonNumber):
        summary = f"The value of {name.s} must be a string, so this raises a TypeError."
        quoted = f'"{int(number) if isinstance(number, bool) else number}"'
        edits = () if shared else (Edit(written.start, written.s, quoted),)
        yield Remark(Problem("env.bad-value", "error", summary, f"Write {quoted}."), name.start, edits=edits)
