"""Files of assignments: `.env`, and `nccl.conf`, which NCCL reads more literally than people expect."""

import re

from ringdoctor.lint.facts import Context, Facts
from ringdoctor.lint.observations import ConfFile, ConfLine
from ringdoctor.lint.text.placed import Text

_LINE = re.compile(r"(?P<lead>\s*(?:export\s+)?)(?P<name>\w+)(?P<gap>\s*)=(?P<value>.*)")
_QUOTED = re.compile(r"\s*([\"'])(.*?)\1\s*(?:#.*)?")


def _unquoted(value: Text) -> Text:
    if quoted := _QUOTED.fullmatch(value.s):
        return value.group(quoted, 2)
    return value[: len(re.split(r"[ \t]#", value.s)[0])].strip()


def read(text: Text, facts: Facts, context: Context) -> None:
    """Record the assignments of a `.env` file."""
    for line in text.lines():
        match = _LINE.fullmatch(line.s)
        if match and (
            setting := facts.assign(line.group(match, "name"), _unquoted(line.group(match, "value")))
        ):
            setting.for_others = True


def read_conf(text: Text, facts: Facts, context: Context) -> None:
    """Read nccl.conf, keeping each line as it is written too, because NCCL takes it literally."""
    lines = []
    for line in text.lines():
        if match := _LINE.fullmatch(line.s):
            name, written = line.group(match, "name"), line.group(match, "value")
            value = _unquoted(written)
            facts.assign(name, value)
            lines.append(
                ConfLine(line, name, written, value, padded_name=bool(match["lead"] or match["gap"]))
            )
    facts.observations.append(ConfFile(lines))
