"""`#SBATCH` lines that sbatch ignores or refuses."""

import re
from collections.abc import Iterator

from ringdoctor.lint.invocations import Given, Invocation
from ringdoctor.lint.observations import Directives, LateDirectives
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.text.templates import is_placeholder
from ringdoctor.model.findings import Severity
from ringdoctor.rules.env.problem import Problem

_RESOURCES = r"nodes|gres|gpus.*|ntasks(?:-per-node)?"
_LIMITS = r"time|mem.*|cpus.*|partition|account|qos|constraint|exclusive|array"
_MOST_STRAYS = 20
_MISSPELT = r"#(?:SBTACH|SABTCH|SBACTH|SBATHC|SBATH|SBACH|SBTCH|SATCH|BSATCH|sbatch|Sbatch) +(--?[\w-]+)"
_INDENTED = r"[ \t]+#SBATCH +(--?[\w-]+)"


@rule(Subject.FORMAT)
def late_directives(file: LaunchFile) -> Iterator[Remark]:
    """Report `#SBATCH` lines that sbatch ignores because they follow a command."""
    for at, options in file.facts.observed(LateDirectives):
        severity: Severity = "note"
        if any(re.fullmatch(_RESOURCES, option) for option in options):
            severity = "error"
        elif any(re.fullmatch(_LIMITS, option) for option in options):
            severity = "warning"
        summary = "sbatch stops reading directives at the first command, so it ignores these."
        yield Remark(
            Problem("launch.shape", severity, summary, "Move them to the top, below the #! line."), at
        )


@rule(Subject.FORMAT)
def unrecognised_directives(file: LaunchFile) -> Iterator[Remark]:
    """Report a directive that is indented or misspelt among others, which makes it a comment."""
    for lines, _ in file.facts.observed(Directives):
        live = " ".join(line.s for line in lines if line.s.startswith("#SBATCH"))
        for line in lines:
            match = re.match(_MISSPELT, line.s) or re.match(_INDENTED, line.s)
            shows_usage = re.match(r"#sbatch .*(?:\.(?:sh|slurm|sbatch)\b|\$0)", line.s)
            if match and match[1] not in live and not shows_usage:
                summary = "sbatch takes this line for a comment, so the option is ignored."
                fix = "Start the line with #SBATCH, in its first column."
                yield Remark(Problem("launch.option", "warning", summary, fix), line.strip().start)


@rule(Subject.FORMAT)
def stray_words(file: LaunchFile) -> Iterator[Remark]:
    """Report a word in a directive that is neither an option nor its value."""
    for lines, strays in file.facts.observed(Directives):
        for word in strays[:_MOST_STRAYS]:
            line = next(line.s for line in lines if word.start in line.at)
            if (
                word.s.isascii()
                and not is_placeholder(line.partition(" #")[0])
                and not re.search(r"[\[\]{}<>]", line.partition(" #")[0])
            ):
                summary = "This word is no option, so sbatch refuses the script: Invalid directive found."
                fix = "Write --option=value, without spaces. A comment starts with #."
                is_for_sed = re.fullmatch(r"#SBATCH +[A-Z]+(?:_[A-Z]+)+\s*", line)
                yield Remark(
                    Problem("launch.option", "note" if is_for_sed else "error", summary, fix), word.start
                )


@rule(Subject.FORMAT)
def directive_values(file: LaunchFile) -> Iterator[Remark]:
    """Report a variable in a directive, which sbatch does not expand."""
    content = file.source.content
    for command in file.facts.observed(Invocation):
        for option in command.options if file.is_directive(command) else ():
            if option.value and (problem := _value_problem(option, option.value.literal or "", content)):
                yield Remark(problem, option.value.start)


def _value_problem(option: Given, value: str, content: str) -> Problem | None:
    variable = re.search(r"\$\{?(\w+)(:?-)?", value)
    if variable and re.fullmatch(f"{_RESOURCES}|{_LIMITS}", option.name):
        # Without a sign that the shell is meant to fill it in, the file may be a template for envsubst.
        for_the_shell = variable[2] or variable[1].isdigit() or re.search(rf"\b{variable[1]}=", content)
        summary = f"sbatch expands no variables in directives, so {option.written} gets this very text."
        fix = "Write the value out, or give the option on sbatch's command line."
        return Problem("launch.option", "error" if for_the_shell else "note", summary, fix)
    if option.name in ("output", "error", "chdir") and (variable or value.startswith("~")):
        summary = (
            f"sbatch expands neither variables nor ~ in directives, so {option.written} gets this very text."
        )
        return Problem(
            "launch.option", "note", summary, "Write the path out. %u is the user, and %j the job."
        )
    return None


@rule(Subject.FORMAT)
def variable_for_pbs(file: LaunchFile) -> Iterator[Remark]:
    """Note a shell variable in a `#PBS` line, which qsub does not expand."""
    for match in re.finditer(
        r"(?m)^#PBS +-[loeNqA] +[^\s#$]{0,200}(\$)\{?\w", file.source.content.partition("<<")[0]
    ):
        summary = "PBS Pro expands no variables in directives, so the option gets this very text."
        fix = "Write the value out, or give the option on qsub's command line."
        yield Remark(Problem("launch.option", "note", summary, fix), match.start(1))


@rule(Subject.FORMAT)
def misread_by_qsub(file: LaunchFile) -> Iterator[Remark]:
    """Note a `#PBS` line that stands below a command, or whose resource has no value."""
    content = file.source.content if file.format == "shell" else ""
    for match in re.finditer(r"(?m)^#PBS +-l *[\w.]+=[\w:=.]*(,)\w+[ \t]*$", content):
        summary = "A comma starts the next resource, so qsub takes the word after it for one."
        yield Remark(
            Problem("launch.option", "note", summary, "Join the values with a colon."), match.start(1)
        )
    for match in re.finditer(r"(?m)^#PBS +-l *select=\d+(,)n[cg]pus=", content):
        summary = (
            "After a comma, qsub takes this for a request of the whole job, which it refuses beside select."
        )
        yield Remark(
            Problem("launch.option", "note", summary, "Join the values with a colon."), match.start(1)
        )
    command = re.search(r"(?m)^[ \t]*[a-z]", content) if "<<" not in content else None
    late = re.compile(r"(?m)^#PBS +-[lq]").search(content, command.end()) if command else None
    if late and not re.search("[\"']", file.names.code[: late.start()]):
        summary = "qsub stops reading directives at the first command, so it ignores these."
        yield Remark(Problem("launch.shape", "note", summary, "Move them to the top."), late.start())


@rule(Subject.FORMAT)
def wrong_separator(file: LaunchFile) -> Iterator[Remark]:
    """Report `--gres:gpu:4` and `-N=2` in a directive."""
    for command in file.facts.observed(Invocation):
        for option in command.options if command.tool == "sbatch" else ():
            if re.match(r"--[a-z-]+:(?:\w|$)|-[NnctG]=\d|-[eop]=\w", option.word.s):
                summary = "sbatch takes an = after a long option, and a space after a short one."
                yield Remark(
                    Problem("launch.option", "warning", summary, "Write it like --nodes=2 or -N 2."),
                    option.word.start,
                )


@rule(Subject.FORMAT)
def only_comments(file: LaunchFile) -> Iterator[Remark]:
    """Note a script whose directives all have a space after the #."""
    content = file.source.content if file.format == "shell" and not file.facts.allocations else ""
    if match := re.search(r"(?m)^# SBATCH +-", content):
        summary = "With a space after the #, sbatch takes all of these lines for comments."
        yield Remark(Problem("launch.option", "note", summary, "Write #SBATCH."), match.start())
