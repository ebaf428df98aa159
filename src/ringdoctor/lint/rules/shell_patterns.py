"""Shell that parses and does something else than it seems to, as far as its text alone shows."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ringdoctor.lint.facts import Views
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.text.templates import is_template
from ringdoctor.model.findings import Severity
from ringdoctor.rules.env.problem import Problem


class _Mistake(NamedTuple):
    pattern: str
    """Its last group marks the place."""
    summary: str
    fix: str
    severity: Severity = "warning"
    in_quotes: bool = False
    """It is a mistake inside double quotes too."""


_TEST = r"(?:^[ \t]*|&& |\|\| )(?:(?:if|elif|while) +)?"
_OPERAND = r"[\w$\"{}.-]{1,80}"
_ASSIGNS = r"^[ \t]*(?:export +)?\w+="
_MISTAKES = (
    _Mistake(
        r"[\w\"'}] +(\\)\n[ \t]*(?:else|fi|done)[ \t]*$",
        "This backslash makes the keyword below one more argument of the command.",
        "Remove the backslash.",
    ),
    _Mistake(
        r"^[ \t]*--\w[^\n;&|]{0,200}[\w\"'}] +(\\)\n(?:echo|cd|export|sleep|python3?|torchrun) [^\n\\]+$",
        "This backslash makes the command below more arguments of this one.",
        "Remove the backslash, unless this command is to start that one.",
        "note",
    ),
    _Mistake(
        r" (\\ +)--\w",
        "A backslash within a line makes the space after it a part of the next word.",
        "Remove the backslash, or end the line there.",
    ),
    _Mistake(
        r"\$\{\w+(\uff1a)",
        "This is a full-width colon, so the shell stops with: bad substitution.",
        "Type a plain colon.",
        in_quotes=True,
    ),
    _Mistake(
        r"(?<![\\$])(\$\{)(?:\$\w| +\w+ *\}|\w+ +\}|\})",
        "The shell cannot expand this, and stops with: bad substitution.",
        "Write ${NAME}, with nothing else between the braces.",
        in_quotes=True,
    ),
    _Mistake(
        r"=\d+(\uff0c|\u3001)\d",
        "This is a full-width comma, which separates nothing.",
        "Type a plain comma.",
    ),
    _Mistake(
        rf"{_ASSIGNS}[\w./-]+(#) +[\w/]",
        "Without a space before it, # starts no comment, so the words after it are run as a command.",
        "Put a space before the #.",
    ),
    _Mistake(
        r"(?<!\\)(\$\()(?: *\$\{?\w+\}? +[-+*/] +[$\d][\w{}$ */+-]{0,80}\)|[A-Z_]{2,80} ?[*+] ?\$?\w+\))",
        "$( ) runs its first word as a command, and computes nothing.",
        "Write $(( )).",
        in_quotes=True,
    ),
    _Mistake(
        rf"{_ASSIGNS}\$\{{?\w+\}}?( +[-+*/] +|\*)(?:\$\{{?\w+\}}?|\d+)[ \t]*$",
        "The shell computes nothing outside $(( )).",
        "Write NAME=$(( ... )).",
        "note",
    ),
    _Mistake(
        r"=\$\(\([\w$ {}*/+-]{0,80}?(?<![\w}])(\d+\.\d+)[\w$ {}*/+-]{0,80}\)\)",
        "bash computes with whole numbers only, and stops at this one.",
        "Multiply and divide by whole numbers, or use awk.",
    ),
    _Mistake(
        r"^[ \t]*(?:export +)?(\$)\{?[A-Za-z_]\w*\}?=(?!\S*\$)",
        "With a $ before it, the name is expanded and not set.",
        "Remove the $, unless the variable holds the name of another.",
        "note",
    ),
    _Mistake(
        r"(?<!\\\n)^(?:export +)?(?!NCCL_|GLOO_)[A-Z_]+(==)[\w$\"]\S*$",
        "The second = becomes the start of the value.",
        "Write one =.",
        "note",
    ),
    _Mistake(
        rf"{_TEST}(\[\[?)[$\"][^\n\]]{{0,80}} (?:[=!]=?|-[a-z]{{2}}) ",
        "Without a space after it, [ is no test, so the condition is never true.",
        "Put a space after the [.",
    ),
    _Mistake(
        rf"{_TEST}\[ +{_OPERAND} +(?:[=!]=?|-[a-z]{{2}}) +{_OPERAND}(\])(?:;|[ \t]*$| +&&)",
        "Without a space before it, ] does not close the test, so the condition is never true.",
        "Put a space before the ].",
    ),
    _Mistake(
        rf"{_TEST}\[\[? +{_OPERAND}([=!]?=){_OPERAND} +\]",
        "Without spaces this compares nothing, so the condition is always true.",
        "Put a space on both sides of the operator.",
    ),
    _Mistake(
        rf"{_TEST}\[ +{_OPERAND} +([<>]) +{_OPERAND} +\]",
        "Between [ and ], this redirects to a file and compares nothing.",
        "Write -gt or -lt.",
    ),
    _Mistake(
        rf"{_TEST}\[ +{_OPERAND} [^\n\]\[(]{{0,80}}(&&|\|\|) [^\n\]\[)]{{1,80}} \]",
        "This ends the test before its ], so the test fails.",
        "Write [ ... ] && [ ... ], or use [[ ]].",
    ),
    _Mistake(
        r"(?<!\\\n)^(?:export +)?[A-Za-z_]\w*(-)[\w-]*=\S*$",
        "A variable's name cannot have a hyphen, so this sets nothing.",
        "Write an underscore.",
        "note",
    ),
    _Mistake(
        r"^[ \t]*\w+=\((?:\"[^\"\n]*\"|'[^'\n]*'|[\w.-]+)(,) +[^\n]*\)",
        "Spaces separate an array's words, so the comma is a part of this one.",
        "Remove the commas.",
        "note",
    ),
    _Mistake(
        r" (2>1|2&>1)(?!\S)",
        "This writes to a file named 1.",
        "Write 2>&1.",
    ),
    _Mistake(
        r"^[ \t]*(exprot|epxort|exoprt|expot|exort|eport|xport|exportt|Export|EXPORT) +\w+=",
        "The shell has no such command, so the variable is not set.",
        "Write export.",
    ),
    _Mistake(
        r"^[ \t]*[A-Za-z_]\w*=[^\s\"'$()`]{0,80}\$\{\w+\}(\})[^\s{}]*$",
        "This brace closes nothing, and becomes a part of the value.",
        "Remove it.",
        "note",
    ),
    _Mistake(
        r"^(?![^\n]*\beval\b)[^\n]*?(?<![\w$\\{])(\{\$)[A-Za-z_]\w*\}",
        "With the $ inside them, the braces become a part of the value.",
        "Write ${NAME}, unless the braces are meant.",
        "note",
    ),
    _Mistake(
        r"(?<![\\$])(\$)1\d\b",
        "This is $1 and then a digit.",
        "Put the number in braces, as in ${10}.",
        "note",
        in_quotes=True,
    ),
    _Mistake(
        r"\A(!#? ?/(?:usr/)?bin/)",
        "This is no #! line, so the shell takes it for a command.",
        "Start the script with #!",
    ),
)
_BACKSLASH_BEFORE_END = re.compile(r"(\\)\n(\w+)$", re.MULTILINE)
_ONLY_IN_BASH = re.compile(r"(?m)^[ \t]*(?:\w+=\(|(?:if +)?\[\[ |source |function \w|set -\w*o pipefail)")


def shell_code(file: LaunchFile) -> Views | None:
    """Return the code of a script for a Bourne shell, unless it is a template."""
    content = file.source.content
    is_other_shell = re.match(r"#!.*\b(?:t?csh|zsh|fish|make)\b", content)
    is_makefile = re.search(r"(?i)makefile|justfile|\.mk$", file.source.name)
    if file.format != "shell" or is_other_shell or is_makefile or is_template(file.source.name):
        return None
    return file.facts.code


@rule(Subject.FORMAT)
def misleading_shell(file: LaunchFile) -> Iterator[Remark]:
    """Report a comment, a sum, a test, a keyword or an expansion that the shell takes otherwise."""
    if not (code := shell_code(file)):
        return
    for pattern, summary, fix, severity, in_quotes in _MISTAKES:
        for match in re.finditer(pattern, code.expanded if in_quotes else code.bare, re.MULTILINE):
            yield Remark(Problem("launch.syntax", severity, summary, fix), match.start(len(match.groups())))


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
def bash_under_sh(file: LaunchFile) -> Iterator[Remark]:
    """Note bash's own syntax in a script that asks for sh."""
    code = shell_code(file) if re.match(r"#! ?\S*(?:/|env )sh\b", file.source.content) else None
    if code and (match := _ONLY_IN_BASH.search(code.bare)):
        summary = "The script asks for sh and uses bash's syntax, which fails on Debian and Ubuntu."
        yield Remark(
            Problem("launch.syntax", "note", summary, "Start it with #!/bin/bash"), 0, (match.end(),)
        )


@rule(Subject.FORMAT)
def quoted_argument(file: LaunchFile) -> Iterator[Remark]:
    """Note `NAME='$1'`, which holds these two characters."""
    if not (code := shell_code(file)):
        return
    for match in re.finditer(r"(?m)^\w+='\$\d'", file.source.content):
        if code.bare[match.start()] == match[0][0]:
            summary = "The shell expands nothing inside single quotes."
            yield Remark(Problem("launch.syntax", "note", summary, "Use double quotes."), match.start())
