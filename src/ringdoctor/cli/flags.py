"""Flags made from the declarations in `options`."""

import functools
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import click

from ringdoctor.causes import catalogue
from ringdoctor.cli.config import with_defaults
from ringdoctor.options.declare import Declared, declarations

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Callback = Callable[..., Any]

_NUMBERS: dict[tuple[Any, ...], type] = {(int,): int, (float,): float}
_PATHS = {"FILE", "FILE|JSON", "FOLDER", "LOG", "PATH", "SNAPSHOT"}


def flags(
    group: type, into: str, *, only: Collection[str] | None = None, without: type | None = None
) -> Callable[[Callback], Callback]:
    """Add a group's flags to a command, which gets those that were given as a dict in the argument `into`.

    `only` names the options to take. `without` is a group whose flags the command has from elsewhere.
    """
    elsewhere = declarations(without) if without else {}
    chosen = [
        one
        for name, one in declarations(group).items()
        if one.option.flag and name not in elsewhere and (only is None or name in only)
    ]

    def decorate(function: Callback) -> Callback:
        @functools.wraps(function)
        def wrapper(**values: Any) -> Any:
            given = values.pop(into, {})
            for one in chosen:
                value = values.pop(one.name)
                if value is None or value is False or value == ():
                    continue
                given[one.name] = one.option.parse(value) if one.option.parse else value
            given = with_defaults(given, {one.name for one in chosen})
            return function(**values, **{into: given})

        decorated: Callback = wrapper
        for one in reversed(chosen):
            decorated = click.option(one.spelling, *one.option.aliases, one.name, **_details(one))(decorated)
        return decorated

    return decorate


def complete_path(context: click.Context, parameter: click.Parameter, begun: str) -> list["CompletionItem"]:
    """Have the shell complete a path."""
    return click.Path().shell_complete(context, parameter, begun)


def complete_cause(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
    """Return the ids of causes that start with what was typed."""
    return [name for name in catalogue.ids() if name.startswith(begun)]


def _details(one: Declared) -> dict[str, Any]:
    if one.is_switch:
        return {"help": one.help, "is_flag": True}
    option = one.option
    details: dict[str, Any] = {"help": one.help, "metavar": option.metavar, "multiple": option.repeatable}
    if one.choices:
        details["type"] = click.Choice(one.choices)
    elif not option.parse:
        details["type"] = _NUMBERS.get(one.kinds, str)
    if option.bare:
        details |= {"is_flag": False, "flag_value": option.bare}
    if option.metavar in _PATHS:
        details["shell_complete"] = complete_path
    if one.name == "ignore":
        details["shell_complete"] = complete_cause
    return details
