"""Quotes and here-documents that end elsewhere than they are meant to, or keep too much from the shell."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

from ringdoctor.lint.observations import UnclosedDocument
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.rules.shell_code import ASSIGNS, shell_code
from ringdoctor.lint.text.names import MOST_NAMES
from ringdoctor.rules.env.problem import Problem

_BACKSLASH_BEFORE_END = re.compile(r"(\\)\n(\w+)$", re.MULTILINE)
_SINGLE_QUOTED = re.compile(rf"(?m){ASSIGNS}('[^'\n]{{0,400}}')[ \t]*$")
_A_COMMAND = re.compile(
    r"'(?:hostname|pwd|nproc|date \+|dirname |scontrol show|nvidia-smi |expr |wc -l|seq \d)"
)
_remark = partial(remark, "launch.syntax")


@rule(Subject.FORMAT)
def unended_document(file: LaunchFile) -> Iterator[Remark]:
    """Report a backslash before the line that closes a here-document whose lines the shell joins."""
    content = file.source.content if file.format == "shell" else ""
    ends = set(re.findall(r"<<-? *(\w+)", content))
    for match in _BACKSLASH_BEFORE_END.finditer(content):
        if match[2] in ends and content[match.start() - 1] != "\\":
            summary = "This backslash joins the next line to it, so the here-document does not end there."
            yield Remark(Problem("launch.syntax", "warning", summary, "Remove the backslash."), match.start())


@rule(Subject.FORMAT)
def padded_end_of_document(file: LaunchFile) -> Iterator[Remark]:
    """Report a here-document whose last line is indented or has a space after it."""
    content = file.source.content if shell_code(file) else ""
    for opener in islice(re.finditer(r"(?m)^[^#\n]{0,400}?(?<!<)<< ?[\"']?([A-Z]\w*)", content), MOST_NAMES):
        end = re.compile(rf"(?m)^[ \t]*{opener[1]}[ \t]*$").search(content, opener.end())
        if end and end[0] != opener[1]:
            summary = "With white space beside it, this word does not end the here-document."
            yield _remark("note", summary, "Leave it alone on its line, in the first column.", end.start())


@rule(Subject.FORMAT)
def unclosed_document(file: LaunchFile) -> Iterator[Remark]:
    """Report a here-document that nothing ends, and that takes in the command which starts the job."""
    for at, holds_a_script in file.facts.observed(UnclosedDocument) if shell_code(file) else ():
        summary = "No line ends this here-document, so the rest of the script is text and never runs."
        yield _remark(
            "note" if holds_a_script else "warning", summary, "End it with its word, alone on a line.", at
        )


@rule(Subject.FORMAT)
def needless_single_quotes(file: LaunchFile) -> Iterator[Remark]:
    """Note `NAME='$1'`, `NAME='$DIR/data'` and `NAME='hostname'`, which hold that very text."""
    code = shell_code(file)
    is_read_again = code and re.search(r"\b(?:eval|ssh|pdsh|envsubst|trap)\b| -l?c ", code.bare)
    for match in _SINGLE_QUOTED.finditer(file.source.content) if code else ():
        if not code or code.bare[match.start(1)] != "'":
            continue
        variable = re.search(r"\$\{?(\w+)|\$\(", match[1])
        is_own = variable and (variable[1] in (None, "HOME", "PWD") or variable[1] in file.names.assigned)
        is_in_a_path = re.fullmatch(r"'[\w./-]*/[\w.-]*\$\{\w+\}[\w./-]*'", match[1])
        if re.fullmatch(r"'\$\d'", match[1]) or ((is_own or is_in_a_path) and not is_read_again):
            yield _remark(
                "note",
                "The shell expands nothing inside single quotes.",
                "Use double quotes.",
                match.start(1),
            )
        elif _A_COMMAND.match(match[1]) and not is_read_again:
            yield _remark(
                "note", "These are quotes, so the command is not run.", "Write $( ).", match.start(1)
            )


@rule(Subject.FORMAT)
def runaway_string(file: LaunchFile) -> Iterator[Remark]:
    """Note a string that runs over lines and ends where another seems to start, as after two lost quotes."""
    code, content = shell_code(file), file.source.content
    for match in re.finditer(r"\"\.*\"|'\.*'", code.bare) if code and not file.facts.parse_failure else ():
        first_line, line_end, _ = content[match.start() : match.end()].partition("\n")
        if line_end and first_line.count("$(") > first_line.count(")"):
            return  # quotes nest inside $( ), so those below cannot be paired
        is_meant = first_line.rstrip().endswith(("\\", "{")) or len(first_line.strip()) == 1
        starts_another = re.fullmatch(
            r"[ =]\"[\w$/]", content[match.end() - 2 : match.end() + 1].replace("'", '"')
        )
        if (
            line_end
            and starts_another
            and not is_meant
            and not re.search(r"-l?c $", content[: match.start()][-6:])
        ):
            summary = "This quote is closed only further down, where another string seems to start."
            yield _remark("note", summary, "Close it on its line.", match.start(), match.end() - 1)
            return
