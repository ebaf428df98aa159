"""How an option is declared, and how given values are validated against the declarations."""

import functools
import math
import numbers
import re
import sys
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from ringdoctor.model.errors import InputError

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
else:
    from typing_extensions import Unpack as Unpack

Group = TypeVar("Group", bound=Mapping[str, object])
Check = Callable[[str, Any], None]
"""Takes an option's spelling and a value of its type, and raises InputError if the value cannot be used."""

_TYPE_NAMES = {
    "bool": "True or False",
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "PathLike": "a path",
    "Mapping": "a mapping",
    "Sequence": "a list of strings",
    "Iterable": "a list of strings",
    "timedelta": "a timedelta",
}


class Option(NamedTuple):
    """Describes an option, beside its type in `Annotated`."""

    help: str
    metavar: str | None = None
    default: Any = None
    """Stands in for a missing value and for None. The help shows it. A switch defaults to False."""
    check: Check | None = None
    prepare: Callable[[Any], Any] | None = None
    """Brings a given value into its usual form, before its type is checked."""
    flag: bool = True
    """Whether the command line has it too."""
    aliases: tuple[str, ...] = ()
    repeatable: bool = False
    parse: Callable[[Any], Any] | None = None
    """Turns the flag's text, or all texts of a repeatable flag, into the value."""
    bare: str | None = None
    """The value of the flag where none follows it."""
    selects: bool = True
    """For a launcher's option: whether giving it asks for that launcher."""


class Declared(NamedTuple):
    """Holds one option's name, the types that it takes, and its description."""

    name: str
    kinds: tuple[Any, ...]
    takes_none: bool
    option: Option

    @property
    def spelling(self) -> str:
        """The flag, or the keyword where there is no flag."""
        return flag_of(self.name) if self.option.flag else self.name

    @property
    def is_switch(self) -> bool:
        return self.kinds == (bool,)

    @property
    def default(self) -> Any:
        return bool(self.option.default) if self.is_switch and not self.takes_none else self.option.default

    @property
    def choices(self) -> tuple[str, ...]:
        return tuple(one for kind in self.kinds if get_origin(kind) is Literal for one in get_args(kind))

    @property
    def help(self) -> str:
        sentences = [self.option.help]
        if self.option.repeatable:
            sentences.append("Repeatable.")
        if self.default:
            shown = f"{self.default:g}" if isinstance(self.default, float) else self.default
            sentences.append(f"Default: {shown}.")
        return " ".join(sentences)

    @property
    def expected(self) -> str:
        """The values that it takes, in words."""
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        names = ((get_origin(kind) or kind).__name__ for kind in self.kinds)
        return " or ".join(_TYPE_NAMES.get(name, name) for name in names)

    def validated(self, value: Any) -> Any:
        """Return the value in its usual form, or raise InputError."""
        if value is None:
            return self.default
        if self.option.prepare:
            value = self.option.prepare(value)
        if not any(_is_of(kind, value) for kind in self.kinds):
            # Any other value may hold a password.
            shown = repr(value) if self.choices or self.is_switch else f"of type {type(value).__name__}"
            raise InputError(f"{self.name} must be {self.expected}, not {shown}")
        if self.option.check:
            self.option.check(self.spelling, value)
        return bool(value) if self.is_switch else value


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@functools.cache
def declarations(group: type) -> Mapping[str, Declared]:
    """Return the options of a group by name, those of its bases first."""
    found = {}
    for name, hint in get_type_hints(group, include_extras=True).items():
        kind, option = get_args(hint)
        kinds = get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)
        real = tuple(one for one in kinds if one is not types.NoneType)
        found[name] = Declared(name, real, types.NoneType in kinds, option)
    return found


def validate(group: type[Group], given: Mapping[str, object]) -> Group:
    """Return every option of the group, with defaults for those not given. Raises InputError."""
    declared = declarations(group)
    for name in given:
        if name not in declared:
            raise _unknown(name, declared)
    return cast(Group, {name: one.validated(given.get(name)) for name, one in declared.items()})


def part(group: type[Group], given: Mapping[str, object]) -> Group:
    """Validate the group's share of the given options, and pass over the rest."""
    return validate(group, {name: given[name] for name in declarations(group) if name in given})


def changed(group: type, options: Mapping[str, object]) -> list[Declared]:
    """Return the group's options that have another value than their default."""
    return [one for name, one in declarations(group).items() if options.get(name) not in (None, one.default)]


def between(least: float, most: float, unit: str = "") -> Check:
    """Return a check that a number lies in this range, ends included."""

    def check(spelling: str, value: float) -> None:
        if not least <= value <= most:
            given = str(value).removesuffix(".0")
            raise InputError(f"{spelling} must be from {least} to {most} {unit}".rstrip() + f", not {given}")

    return check


def above_zero(spelling: str, value: float) -> None:
    if not value > 0:
        raise InputError(f"{spelling} must be above 0, not {value}")


def not_negative(spelling: str, value: float) -> None:
    if not (math.isfinite(value) and value >= 0):
        raise InputError(f"{spelling} must be 0 or more, not {value}")


def require_pattern(spelling: str, pattern: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"{spelling} {pattern!r} is not a regular expression: {error}") from None


def _is_of(kind: Any, value: object) -> bool:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return value in get_args(kind)
    if kind is bool:
        return isinstance(value, int) and value in (0, 1)
    if kind in (int, float):
        number = numbers.Integral if kind is int else numbers.Real
        return isinstance(value, number) and not isinstance(value, bool)
    if not isinstance(value, origin):
        return False
    holds_strings = issubclass(origin, Iterable) and get_args(kind) == (str,)
    if holds_strings and isinstance(value, Collection):
        return all(isinstance(one, str) for one in value)
    return True


def _unknown(name: str, known: Iterable[str]) -> InputError:
    import difflib  # only a mistake needs it

    message = f"there is no option called {name!r} here."
    if near := difflib.get_close_matches(name, list(known), 1, cutoff=0.75):
        message += f" Did you mean {near[0]}?"
    return InputError(message)
