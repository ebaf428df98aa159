"""Lines of nccl.conf, which NCCL reads more literally than people expect."""

from collections.abc import Iterator

from ringdoctor.lint.observations import (
    ConfFile,
    ConfLine,
)
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.text.source import Edit
from ringdoctor.nccl.variables import catalogue
from ringdoctor.rules.env.problem import Problem


@rule(Subject.FORMAT)
def misread_lines(file: LaunchFile) -> Iterator[Remark]:
    """Report lines that do not set what they seem to, and lines that an earlier one overrules."""
    for conf in file.facts.observed(ConfFile):
        already_set = set()
        for line in conf.lines:
            name = line.name.s
            if name not in catalogue():
                continue
            if remark := _misread(line):
                yield remark
            elif name in already_set:
                summary = f"{name} is already set above, and in nccl.conf the first line wins."
                yield Remark(
                    Problem("env.bad-value", "note", summary, "Keep one of the lines."), line.name.start
                )
            else:
                already_set.add(name)


def _misread(line: ConfLine) -> Remark | None:
    name, written = line.name.s, line.written.s
    variable = catalogue()[name]
    if variable.owner in ("torch", "gloo", "cuda"):
        summary = f"Only NCCL reads nccl.conf, too late for {name}, which is not one of its variables."
        return Remark(
            Problem("env.not-forwarded", "warning", summary, "Export it in the job."), line.name.start
        )
    # NCCL reads an integer up to the first character that is no digit, so only a quote spoils one.
    extras_matter = variable.kind != "int" or written.strip()[:1] in "\"'"
    if line.padded_name:
        summary = f"NCCL takes everything before the = as the name, so this line does not set {name}."
    elif written != line.value.s and extras_matter:
        summary = f"NCCL keeps the quotes, spaces or comment as part of the value of {name}."
    else:
        return None
    clean = f"{name}={line.value.s}"
    edits = () if "#" in written else (Edit(line.line.start, line.line.s, clean),)
    return Remark(
        Problem("env.bad-value", "warning", summary, f"Write:\n  {clean}"), line.name.start, edits=edits
    )
