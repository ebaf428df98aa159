"""The settings that make a job work, and why each was chosen."""

from msgspec import Struct

from ringdoctor.model.findings import Master, Settings
from ringdoctor.model.names import fold, group
from ringdoctor.model.text import shell_word


class Change(Struct):
    """The settings that cure one fault, and the reason for choosing them."""

    settings: Settings
    reason: str
    """A sentence on what was chosen and why."""
    cost: str = ""
    """A sentence on the speed that it gives up, if any. `reason` says it too."""
    at_fault: list[str] = []
    """The nodes that make it necessary, where the plan knows them better than the findings."""

    @property
    def variables(self) -> list[str]:
        return sorted({name for values in self.settings.values() for name in values})


class Plan(Struct):
    """All the changes that a job needs, and the master that it should use."""

    changes: dict[str, Change] = {}
    """By topic, such as `nccl-interface`. A rule looks its cure up by that name."""
    master: Master | None = None
    failed_with: Settings | None = None
    """In a fallback: the settings with which a collective failed."""

    @property
    def settings(self) -> Settings:
        merged: Settings = {}
        for change in self.changes.values():
            for node, values in change.settings.items():
                merged.setdefault(node, {}).update(values)
        return merged


def assignment(name: str, value: str | None) -> str:
    """One setting as a shell command. A leading `=` is quoted, because zsh would expand it."""
    if value is None:
        return f"unset {name}"
    quoted = shell_word(value)
    return f"export {name}=" + (f"'{value}'" if quoted.startswith("=") else quoted)


def commands(settings: Settings, nodes: list[str]) -> list[str]:
    """Shell lines that apply settings, with a comment that says where unless they are for all `nodes`."""
    lines = []
    for values, where in group(settings, lambda node: tuple(sorted(settings[node].items()))).items():
        comment = "" if set(where) >= set(nodes) else f"  # on {fold(where)}"
        lines += [assignment(name, value) + comment for name, value in values]
    return lines
