"""The variables that NCCL sees on a node: the environment, then its configuration files (`misc/param.cc`)."""

from collections.abc import Mapping

from ringdoctor.model.facts import ConfigFile, Facts
from ringdoctor.nccl.version import Version, parse

Changes = Mapping[str, str | None]


def version_on(facts: Facts) -> Version:
    """Return the node's NCCL version, or the likeliest one where it could not be read."""
    software = facts.software
    if software.nccl is None and software.cuda and parse(software.torch) < (2, 11, 0):
        return 2, 27, 5  # NCCL is linked into this torch, and none before 2.11 came with a newer one
    return parse(software.nccl)


def config_files(facts: Facts) -> list[ConfigFile]:
    """The files that this node's NCCL reads, the strongest first."""
    version = version_on(facts)
    if version >= (2, 23, 4) and facts.env.get("NCCL_CONF_FILE"):
        personal = "named"
    else:
        personal = "home" if version > (2, 29, 7) else "account"
    return [facts.config_files[role] for role in (personal, "system") if role in facts.config_files]


def process(facts: Facts, changes: Changes | None = None) -> dict[str, str]:
    """The job's environment with `changes` applied. It is all that Gloo and torch see."""
    return {name: value for name, value in {**facts.env, **(changes or {})}.items() if value is not None}


def effective(facts: Facts, changes: Changes | None = None) -> dict[str, str]:
    """What NCCL sees. Unsetting a variable uncovers any value that a file has for it."""
    values = process(facts, changes)
    for file in config_files(facts):
        # A Windows line end stays in the value before 2.30.3.
        end = "\r" if version_on(facts) >= (2, 30, 3) else ""
        values = {**{name: value.removesuffix(end) for name, value in file.variables.items()}, **values}
    return values


def origin(facts: Facts, name: str) -> str | None:
    """The file that a variable's value comes from. None for the environment, and for no value."""
    if name in facts.env:
        return None
    return next((file.path for file in config_files(facts) if name in file.variables), None)
