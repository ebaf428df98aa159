"""Keys and values that accelerate refuses in its configuration, or SkyPilot in a task."""

import re
from collections.abc import Iterator
from functools import partial

from ringdoctor.launchers.options import table
from ringdoctor.lint.observations import ConfigKeys
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.text.names import MOST_NAMES, is_near
from ringdoctor.lint.text.templates import has_fields, is_placeholder
from ringdoctor.model.names import listing

_remark = partial(remark, "launch.option")


def _keys(name: str, section: str) -> list[str]:
    if section == "fsdp_config.":  # they become options of accelerate launch, with or without their prefix
        options = [one.name for one in table("accelerate").options.values() if one.name.startswith("fsdp_")]
        return [*options, *(option.removeprefix("fsdp_") for option in options)]
    keys = (key.removeprefix(section) for key in table(name).options if key.startswith(section))
    return [key for key in keys if not {".", "="} & set(key)]


@rule(Subject.OPTIONS)
def unknown_key(file: LaunchFile) -> Iterator[Remark]:
    """Report a key that is a slip away from a real one, and note any other that accelerate refuses."""
    for name, entries in () if has_fields(file.source.content) else file.facts.observed(ConfigKeys):
        tool = "SkyPilot" if name == "skypilot" else "accelerate"
        for section, key, _ in entries[:MOST_NAMES]:
            if not key.literal or key.s in (known := _keys(name, section)):
                continue
            if meant := next((real for real in known if is_near(key.s, real)), None):
                effect = "ignores it" if "fsdp" in section else "refuses the file"
                summary = f"{tool} has no such key, so it {effect}."
                is_sure = name != "skypilot" or section  # other tools have tasks of the same shape
                yield _remark("warning" if is_sure else "note", summary, f"Did you mean {meant}?", key)
            elif tool == "accelerate" and not section and file.is_whole:
                summary = (
                    f"accelerate up to {table(name).releases[-1]} has no such key, and refuses the file."
                )
                yield _remark("note", summary, "Remove it, or move it into its section.", key)


@rule(Subject.OPTIONS)
def unknown_value(file: LaunchFile) -> Iterator[Remark]:
    """Report a word that is none of its key's choices."""
    for name, entries in () if has_fields(file.source.content) else file.facts.observed(ConfigKeys):
        for section, key, value in entries[:MOST_NAMES]:
            start = f"{section}{key.s}="
            choices = [row.removeprefix(start) for row in table(name).options if row.startswith(start)]
            is_a_word = value.s.isidentifier() and value.s.lower() not in ("null", "none", "false")
            is_refused = choices and value.s.upper() not in map(str.upper, choices)
            if is_refused and is_a_word and not is_placeholder(value.s):
                near = [one for one in choices if one.startswith(value.s.upper()) or is_near(value.s, one)]
                fix = f"Did you mean {near[0]}?" if near else f"It takes {listing(choices)}."
                yield _remark("warning", "accelerate knows no such value for this key.", fix, value)


@rule(Subject.OPTIONS)
def no_without_quotes(file: LaunchFile) -> Iterator[Remark]:
    """Report `mixed_precision: no`, which YAML reads as false where accelerate needs a word."""
    is_accelerates = any(name == "accelerate-config" for name, _ in file.facts.observed(ConfigKeys))
    pattern = r"(?m)^ *(?:mixed_precision|dynamo_backend): +(no|No|NO) *(?:#.*)?$"
    for match in re.finditer(pattern, file.source.content) if is_accelerates else ():
        summary = "YAML reads this as false, at which accelerate launch stops unless an option replaces it."
        yield _remark("warning", summary, f"Write '{match[1]}'.", match.start(1))
