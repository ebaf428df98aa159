"""Conditions of a shell script that do not test what they seem to."""

import re
from collections.abc import Iterator

from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.rules.shell_code import Mistake, all_shell_code, find
from ringdoctor.rules.env.problem import Problem

_TEST = r"(?:^[ \t]*|&& ?|\|\| ?|; )(?:(?:if|elif|while) +)?"
_OPERAND = r"[\w$\"{}.-]{1,80}"
_FIXED = r"[\w\"'.-]{1,80}"
_SIMPLE_TEST = re.compile(rf"(?m){_TEST}(\[|test) ([^\n;&|()`\\]{{1,200}}?) *(?:;|&&|\|\||$)")
_BINARY = r"[=!]?=|-eq|-ne|-[gl][te]|-[no]t|-ef"
_MISTAKES = (
    Mistake(
        rf"{_TEST}(\[\[?)[$\"][^\n\]]{{0,80}} (?:[=!]=?|-[a-z]{{2}}) ",
        "Without a space after it, [ is no test, so the condition is never true.",
        "Put a space after the [.",
        sign="[",
    ),
    Mistake(
        rf"{_TEST}(?:! )?\[ +[^\n\]\[;&|\\]{{0,200}}[^\s\]\[;&|\\](\])(?= *(?:;|$|&&|\|\|))",
        "Without a space before it, ] does not close the test, so the condition is never true.",
        "Put a space before the ].",
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[\[? +{_OPERAND}([=!]?=){_OPERAND} +\]",
        "Without spaces this compares nothing, so the condition is always true.",
        "Put a space on both sides of the operator.",
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[ +{_OPERAND} +([<>]) +{_OPERAND} +\]",
        "Between [ and ], this redirects to a file and compares nothing.",
        "Write -gt or -lt.",
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[ +{_OPERAND} [^\n\]\[(]{{0,80}}(&&|\|\|) [^\n\]\[)]{{1,80}} \]",
        "This ends the test before its ], so the test fails.",
        "Write [ ... ] && [ ... ], or use [[ ]].",
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[\[? +\"[^\"\n ]{{1,80}}[^\"\n =!]([=!]=)[^\"\n ]{{1,80}}\" +\]",
        "Inside one pair of quotes this compares nothing, so the condition is always true.",
        "Quote each side by itself, with spaces around the operator.",
        in_quotes=True,
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[\[? +{_OPERAND}(?= [=!]?=[^\s=~]|[=!]=? )( ?[=!]?=)=? ?{_OPERAND} +\]",
        "A space is missing beside the operator, so the test fails.",
        "Put a space on both sides of the operator.",
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[ +(-n) +\$\{{?\w+\}}? +\]",
        "Without quotes an empty value leaves only -n, so the condition is always true.",
        "Put the variable in double quotes.",
        "note",
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[ +-z +(\$)\{{?\w*(?i:ARGS|OPTS|OPTIONS|FLAGS)\}}? +\]",
        "Without quotes a value of several words makes this test fail with an error.",
        "Put the variable in double quotes.",
        "note",
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[\[? +(-[nz]) +\"?[A-Za-z_]+\"? +\]",
        "Without a $ this tests the name and not its value.",
        "Put a $ before the name.",
        in_quotes=True,
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[\[? +\"?(?!__|(?i:on|off|y|n|yes|no|true|false)\b)([A-Za-z_]\w*)\"? +([=!]?=) +"
        r"\"?(?!\1\b)[\w./-]+\"? +\]",
        "Without a $ this compares two fixed words.",
        "Put a $ before the variable's name.",
        in_quotes=True,
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[ +{_OPERAND} +(-eq|-ne|-[gl][te]) +\"?(?:[A-Za-z]\w*|\d*\.\d+)\"? +\]"
        rf"|{_TEST}\[\[ +{_OPERAND} +(-eq|-ne) +\"[A-Za-z]\w*\" +\]",
        "This operator compares only whole numbers, so the test fails.",
        "Compare words with = or !=.",
        in_quotes=True,
    ),
    Mistake(
        rf"{_TEST}\[ +{_OPERAND} +(=~|[=!]?=(?= +[\w\".-]{{0,80}}\*))",
        "Only [[ ]] matches a pattern.",
        "Write [[ ... ]].",
        sign="[",
    ),
    Mistake(
        rf"{_TEST}\[\[ +{_OPERAND} +[=!]?= +(\")(?:\*[\w./-]+\*?|[\w./-]+\*)\"",
        "Inside quotes, * is no pattern.",
        "Leave the * outside the quotes.",
        "note",
        in_quotes=True,
        sign="[[",
    ),
    Mistake(
        r" =~ +(\")(?:\^[^\"\n]{0,80}|[^\"\n$]{0,80}(?:\.[*+]|\[0-9\])[^\"\n]{0,80})\" +\]\]",
        "Inside quotes, this is plain text and no pattern.",
        "Remove the quotes.",
        "note",
        in_quotes=True,
        sign="=~",
    ),
    Mistake(
        r"^[ \t]*(?:if|elif) +\"?\$\{?\w+\}?\"? +([=!]?=|-eq|-ne|-[gl][te]) ",
        "Without brackets the value is run as a command.",
        "Write if [ ... ].",
    ),
    Mistake(
        rf"\[ +({_OPERAND}) +(?:!=|-ne) +{_FIXED} +(?:\]\]? +)?(\|\||-o)"
        rf" +(?:\[\[? +)?\1 +(?:!=|-ne) +{_FIXED} ",
        "A value always differs from one of two others, so the condition is always true.",
        "Write &&.",
        in_quotes=True,
        sign="[",
    ),
)


@rule(Subject.FORMAT)
def misleading_condition(file: LaunchFile) -> Iterator[Remark]:
    """Report a test that fails, or has the same result, whatever the values are."""
    return find(_MISTAKES, file)


@rule(Subject.FORMAT)
def malformed_test(file: LaunchFile) -> Iterator[Remark]:
    """Report `[ ]` or `test` with an operator that it lacks, or with words that make up no comparison."""
    for code in all_shell_code(file):
        for match in _SIMPLE_TEST.finditer(code.bare):
            joined = re.sub(r"\$\{[^{}]*\}", "$A", match[2])
            words = [word for word in joined.split() if not re.fullmatch(r"!|2>\S*", word)]
            closes = words[-1:] == ["]"] or match[1] == "test"
            words = words[:-1] if match[1] == "[" else words
            if any(re.fullmatch(r"-[ao]|\\?[()]|.*[@*].*", word) for word in words):
                continue
            is_unary = len(words) == 2 and re.fullmatch(r"-[a-zA-Z]", words[0])
            is_binary = len(words) == 3 and re.fullmatch(_BINARY, words[1])
            has_operator = any(re.fullmatch(r"-[a-z]+|[=!<>]+|\$", word) for word in words)
            if has_operator and len(words) > 1 and not (closes and (is_unary or is_binary)):
                summary = "These words make up no test, so the condition fails with an error."
                problem = Problem(
                    "launch.syntax", "note", summary, 'Write it like [ "$A" -gt 1 ] or [ ! -f FILE ].'
                )
                yield Remark(problem, code.text.at[match.start(1)])
