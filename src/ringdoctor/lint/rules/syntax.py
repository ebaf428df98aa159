"""Files that their own interpreter would not read as they are meant."""

import re
import shlex
from collections.abc import Iterator

from ringdoctor.lint.observations import (
    BashRefuses,
    InnerScriptRefused,
    NoInstruction,
    RepeatedKey,
    UnclosedDocument,
)
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.rules.shell_code import ASSIGNS, shell_code
from ringdoctor.lint.text.templates import asks_for_removal, has_fields, is_template
from ringdoctor.rules.env.problem import Problem


def _is_shell_for_python(file: LaunchFile) -> bool:
    return file.format == "python" and bool(file.facts.parse_failure) and file.source.name.endswith(".sh")


def _refusal(file: LaunchFile) -> BashRefuses | None:
    """Return bash's refusal of the file, if the file is meant for bash as it stands."""
    name, content = file.source.name.rpartition("/")[2], file.source.content
    shebang = re.match(r"\s*#!.*", content)
    for_bash = (
        re.search(r"\b(?:ba|da)?sh\b", shebang[0])
        if shebang
        else re.search(r"\.(?:(?:ba)?sh|slurm|sbatch)$", name)
    )
    if file.format != "shell" or not for_bash or is_template(name):
        return None
    refusal = next(iter(file.facts.observed(BashRefuses)), None)
    line = file.source.lines[file.source.place(refusal.at)[0] - 1] if refusal else ""
    return None if asks_for_removal(line) or re.search(r"%\(\w+\)[sd]", line) else refusal


@rule(Subject.FORMAT)
def refused_by_bash(file: LaunchFile) -> Iterator[Remark]:
    """Report a script that bash cannot parse."""
    if not (refusal := _refusal(file)):
        return
    if refusal.unclosed == "block":
        why, fix = "it ends inside an if, a loop or a function", "Add the missing fi, done or }."
    elif refusal.unclosed:
        why, fix = f"it lacks the {refusal.unclosed} that closes what opens on this line", "Close it."
    else:
        why, fix = "it stops at this line", "bash -n FILE names the word."
    yield Remark(Problem("launch.syntax", "error", f"bash cannot parse the script: {why}.", fix), refusal.at)


@rule(Subject.FORMAT)
def unparsed(file: LaunchFile) -> Iterator[Remark]:
    """Note the first place that did not parse, after which mistakes may have been missed."""
    if (failure := file.facts.parse_failure) and not _refusal(file) and not _is_shell_for_python(file):
        if shell_code(file) and file.facts.observed(UnclosedDocument):
            return
        summary = (
            f"This could not be parsed as {failure.language}, "
            "so the file was checked only as far as possible."
        )
        fix = "If the file is a template or is valid as it stands, nothing needs to change."
        yield Remark(Problem("launch.syntax", "note", summary, fix), failure.at)


@rule(Subject.FORMAT)
def placeholder_left(file: LaunchFile) -> Iterator[Remark]:
    """Note the first `NAME=<your value>`, at which the shell stops until someone fills it in."""
    code = shell_code(file) if not is_template(file.source.name) else None
    if code and (match := re.search(rf"(?m){ASSIGNS} ?(<)[A-Za-z][^<>\n]{{0,80}}>[ \t]*$", code.bare)):
        summary = "This placeholder is not filled in, and the shell stops at it."
        yield Remark(Problem("launch.syntax", "note", summary, "Write the value."), match.start(1))


@rule(Subject.FORMAT)
def line_endings(file: LaunchFile) -> Iterator[Remark]:
    """Report a shell script whose lines end in CRLF."""
    if file.format == "shell" and (at := file.source.first_carriage_return) is not None:
        summary = "The lines end in CRLF. sbatch refuses that, and a shell keeps the CR in every value."
        fix = f"Save it with LF line endings:\n  sed -i 's/\\r$//' -- {shlex.quote(file.source.name)}"
        yield Remark(Problem("launch.line-endings", "warning", summary, fix), at)


@rule(Subject.TEXT)
def wrong_interpreter(file: LaunchFile) -> Iterator[Remark]:
    """Report a shell script whose first line names Python."""
    if _is_shell_for_python(file):
        summary = "The first line has Python run this script, which is not Python."
        yield Remark(Problem("launch.syntax", "warning", summary, "Start it with #!/bin/bash"), 0)


@rule(Subject.FORMAT)
def first_line(file: LaunchFile) -> Iterator[Remark]:
    """Report a #! line that is misspelt or is not the first, and a batch script that has none."""
    content = file.source.content
    if file.format != "shell" or is_template(file.source.name):
        return
    is_batch = re.search(r"(?m)^#SBATCH", content)
    meant = re.search(r"(?m)^[ \t]*(?:#* ?!|#|!#?) ?/?(?:usr/)?(?:bin/)?(?:env[ /])?(?:ba)?sh\b", content)
    summary, fix = "This is no #! line that starts a shell.", "Start the script with #!/bin/bash"
    if re.match(r"#! ?/usr/bin/env +\w+ +-", content):
        summary = "Linux hands env the shell's name and its options as one word, which is no program."
        yield Remark(Problem("launch.syntax", "note", summary, "Give the options to set, below."), 0)
    elif re.match(
        r"(?:!#?|#\uff01|\uff03!) ?/(?:usr/)?bin/"
        r"|#! ?(?:bin/|usr/|/bash|/(?:usr/)?bin/(?:bash\w|ba[^s]h|bahs|bsah|bas\b|env/))",
        content,
    ):
        may_get_a_shell = content.startswith("#") and not is_batch  # as in: bash FILE
        yield Remark(Problem("launch.syntax", "note" if may_get_a_shell else "warning", summary, fix), 0)
    elif content.startswith("#!") or (meant and re.search(r"(?m)^[ \t]*[^#\s]", content[: meant.start()])):
        return
    elif is_batch and (meant or content.count("#SBATCH") > 3):  # fewer may be a part of a script
        summary = "sbatch runs only a script whose very first line is #! and the full path of a shell."
        problem = Problem("launch.syntax", "warning" if meant else "note", summary, fix)
        yield Remark(problem, meant.start() if meant else 0)
    elif meant and not meant.start() and not re.match(r"\s*#! ?/", meant[0]):
        yield Remark(Problem("launch.syntax", "note", summary, fix), meant.start())


@rule(Subject.FORMAT)
def inner_script_refused(file: LaunchFile) -> Iterator[Remark]:
    """Report a script for `bash -c`, or in a manifest, that bash cannot parse."""
    for (at,) in [] if file.facts.parse_failure else file.facts.observed(InnerScriptRefused):
        summary = (
            "bash cannot parse the script that stands here: a quote, a bracket or a keyword has no partner."
        )
        problem = Problem("launch.syntax", "note", summary, "Save it to a file, and run bash -n on that.")
        yield Remark(problem, at)


@rule(Subject.FORMAT)
def repeated_key(file: LaunchFile) -> Iterator[Remark]:
    """Note a key that a YAML mapping has twice, with different values."""
    for first, again in file.facts.observed(RepeatedKey) if file.is_whole else ():
        summary = "This key is given twice, so a parser refuses the file or keeps only the last."
        yield Remark(
            Problem("launch.syntax", "note", summary, "Keep one of the two."), again.start, (first.start,)
        )


@rule(Subject.FORMAT)
def no_instruction(file: LaunchFile) -> Iterator[Remark]:
    """Report the first line of a Dockerfile that Docker takes for an unknown instruction."""
    content = file.source.content
    is_plain = not (
        has_fields(content) or is_template(file.source.name) or re.search(r"(?im)^# ?escape=|^#if", content)
    )
    for (at,) in file.facts.observed(NoInstruction)[:1] if is_plain else ():
        if not re.search(r"(?m)^FROM ", content[:at]):
            return  # only its name says that it is a Dockerfile
        summary = "Docker takes this word for an instruction, and has none of that name."
        fix = "End the line above with a backslash, or start this one with RUN or ENV."
        yield Remark(Problem("launch.syntax", "note" if "<<" in content else "warning", summary, fix), at)
