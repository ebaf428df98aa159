"""Arguments of a job's program that it gets otherwise than they are meant."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from ringdoctor.lint.facts import Launch
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.text.placed import Text

_OPTION = r"--[A-Za-z][\w.-]*"
_VALUE = r"(?:[\d.e-]{0,20}\d|True|False)"
_remark = partial(remark, "launch.option")


def programs(file: LaunchFile) -> list[Launch]:
    """Return the launches of Python, by itself or through a launcher."""
    return [launch for launch in file.facts.launches if launch.tool in ("python", *TOOLS)]


@rule(Subject.OPTIONS)
def malformed_argument(file: LaunchFile) -> Iterator[Remark]:
    """Report an option with a third hyphen, with a space beside its =, or glued to the value before it."""
    content = file.source.content
    for launch in programs(file) if file.format == "shell" else ():
        for word, following in pairwise([*launch.words, Text()]):
            is_option = re.fullmatch(_OPTION, word.s)
            written = content[word.start : word.start + 200] if word.s else ""
            if re.match(f"-{_OPTION}", word.s) and content[word.start - 1] not in "\"'":
                yield _remark("warning", "This option has three hyphens.", "Write two.", word)
            elif (is_option and following.s == "=") or re.match(
                rf"{_OPTION}= +(?![\w.]+=|\S+\.py\s)[\w$]", written
            ):
                summary = "A space stands beside the =, so the option does not get the value after it."
                yield _remark("warning", summary, "Remove the space.", word)
            elif is_option and re.fullmatch(rf"{_VALUE}{_OPTION}", following.s) and following.s in written:
                summary = "No space stands before the next option, so it is a part of this value."
                yield _remark("warning", summary, "Put a space between them.", following)
            elif re.search(rf"[^\s=-]{_OPTION}(?:=|$)", word.s) and not re.search(
                r"\s|--.*\w--\w.*\w--", word.s
            ):
                summary = "No space stands before the next option, so it is a part of this word."
                if not re.search(r"/[^/]*--|models--|-\d+--", word.s) or re.search(r"\.\w{2,5}--", word.s):
                    yield _remark("note", summary, "Put a space between them.", word[word.s.rindex("--") :])
            elif is_option and re.fullmatch(f"{_VALUE},", following.s):
                summary = "The comma is a part of this value."
                yield _remark("note", summary, "Remove it, unless the value is a list.", following)


@rule(Subject.OPTIONS)
def repeated_argument(file: LaunchFile) -> Iterator[Remark]:
    """Note a program's option that one command has twice, with different numbers."""
    for launch in programs(file) if file.format == "shell" else ():
        given: dict[str, Text] = {}
        for word, value in pairwise(launch.arguments):
            is_a_number = re.fullmatch(_OPTION, word.s) and re.fullmatch(_VALUE, value.s)
            if is_a_number and word.start > launch.at and given.setdefault(word.s, value).s != value.s:
                summary = f"{word.s[:60]} is given again with another value, and most parsers keep the last."
                yield _remark("note", summary, "Keep one of the two.", word, given[word.s].start)
