"""Files of assignments: `.env`, and `nccl.conf`, which NCCL reads more literally than people expect."""

import re

from ringdoctor.lint.facts import Context, Edit, Facts, Remark
from ringdoctor.lint.text.placed import Text
from ringdoctor.nccl.variables import catalogue
from ringdoctor.rules.env.problem import Problem

_LINE = re.compile(r"(?P<lead>\s*(?:export\s+)?)(?P<name>\w+)(?P<gap>\s*)=(?P<value>.*)")
_QUOTED = re.compile(r"\s*([\"'])(.*?)\1\s*(?:#.*)?")


def _unquoted(value: Text) -> Text:
    if quoted := _QUOTED.fullmatch(value.s):
        return value.group(quoted, 2)
    return value[: len(re.split(r"[ \t]#", value.s)[0])].strip()


def read(text: Text, facts: Facts, context: Context) -> None:
    for line in text.lines():
        match = _LINE.fullmatch(line.s)
        if match and (
            setting := facts.assign(line.group(match, "name"), _unquoted(line.group(match, "value")))
        ):
            setting.for_others = True


def read_conf(text: Text, facts: Facts, context: Context) -> None:
    seen = set()
    for line in text.lines():
        match = _LINE.fullmatch(line.s)
        if not match:
            continue
        name, written = line.group(match, "name"), line.group(match, "value")
        value = _unquoted(written)
        facts.assign(name, value)
        variable = catalogue().get(name.s)
        if variable is None:
            continue
        clean = f"{name.s}={value.s}"
        edits = (Edit(line.start, line.s, clean),) if "#" not in written.s else ()
        if variable.owner in ("torch", "gloo", "cuda"):
            summary = f"Only NCCL reads nccl.conf, too late for {name.s}, which is not one of its variables."
            problem, edits = Problem("env.not-forwarded", "warning", summary, "Export it in the job."), ()
        elif match["lead"] or match["gap"]:
            summary = f"NCCL takes everything before the = as the name, so this line does not set {name.s}."
            problem = Problem("env.bad-value", "warning", summary, f"Write:\n  {clean}")
        elif written.s != value.s and (variable.kind != "int" or written.s.strip()[:1] in "\"'"):
            summary = f"NCCL keeps the quotes, spaces or comment as part of the value of {name.s}."
            problem = Problem("env.bad-value", "warning", summary, f"Write:\n  {clean}")
        elif name.s in seen:
            summary = f"{name.s} is already set above, and in nccl.conf the first line wins."
            problem, edits = Problem("env.bad-value", "note", summary, "Keep one of the lines."), ()
        else:
            seen.add(name.s)
            continue
        facts.remarks.append(Remark(problem, name.start, edits=edits))
