"""Lists what the importable ringdoctor offers: commands, flags, ids, JSON keys, functions and arguments.

`python -m tests.support.public_names > tests/data/names/VERSION.txt` records a release.
"""

import dataclasses
import inspect
import re
import subprocess
import sys
import typing
from importlib import import_module

import click
import msgspec

import ringdoctor
from ringdoctor.cli.app import app
from tests.support import cli

DOCUMENTED = {
    "ringdoctor": ringdoctor.__all__,
    "ringdoctor.airflow": ["distributed_task"],
    "ringdoctor.api.lint": ["lint"],
    "ringdoctor.lab": ["Host", "Lab", "LabError"],
}


def command_line():
    context = click.Context(app)
    for name in app.list_commands(context):
        yield f"command {name}"
        for option in app.get_command(context, name).params:
            if not isinstance(option, click.Option):
                continue
            for flag in [*option.opts, *option.secondary_opts]:
                yield f"flag {name} {flag}" if option.is_flag else f"option {name} {flag}"
                yield from (f"choice {name} {flag} {one}" for one in getattr(option.type, "choices", ()))


def causes():
    reference = cli.ringdoctor("rule", "--format", "markdown").stdout
    return [f"id {cause}" for cause in re.findall(r"^#+ `?([a-z]+\.[a-z0-9-]+)", reference, re.MULTILINE)]


def json_keys(kind, path):
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            yield f"json {path}.{field.encode_name}"
            yield from json_keys(field.type, f"{path}.{field.encode_name}")
    elif isinstance(kind, msgspec.inspect.UnionType):
        for one in kind.types:
            yield from json_keys(one, path)
    elif isinstance(kind, msgspec.inspect.ListType):
        yield from json_keys(kind.item_type, f"{path}[]")


def arguments(function, name):
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.kind is argument.VAR_POSITIONAL:
            yield f"argument {name} *"
        elif argument.kind is argument.VAR_KEYWORD:
            for group in typing.get_args(argument.annotation):  # the class in Unpack[...]
                yield from (f"argument {name} {keyword}" for keyword in group.__annotations__)
        else:
            yield f"argument {name} {argument.name}"
        if argument.kind is argument.POSITIONAL_OR_KEYWORD:
            yield f"position {name} {place} {argument.name}"


def python_names(thing, name):
    yield f"python {name}"
    if inspect.isfunction(thing):
        yield from arguments(thing, name)
    elif inspect.isclass(thing):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("ringdoctor")]
        members = {member for base in ours for member in vars(base) if not member.startswith("_")}
        if dataclasses.is_dataclass(thing):
            members |= {field.name for field in dataclasses.fields(thing)}
        for member in members:
            yield from python_names(getattr(thing, member, None), f"{name}.{member}")


def torch_config():
    """In a process of its own, because it imports Ray and torch. Ray's own fields change with its version."""
    script = "from ringdoctor.ray import TorchConfig; print(*TorchConfig.__annotations__)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    internal = {"caller_env"}
    return {f"argument ringdoctor.ray.TorchConfig {name}" for name in set(done.stdout.split()) - internal}


def public_names():
    faults = import_module("ringdoctor.lab.faults")
    own = [name for name, thing in vars(faults).items() if inspect.getmodule(thing) is faults]
    modules = {**DOCUMENTED, faults.__name__: [name for name in own if not name.startswith("_")]}
    names = {*command_line(), *causes(), *json_keys(msgspec.inspect.type_info(ringdoctor.Report), "report")}
    names |= torch_config()
    for module, members in modules.items():
        for member in members:
            names.update(python_names(getattr(import_module(module), member), f"{module}.{member}"))
    return names


if __name__ == "__main__":
    print("\n".join(sorted(public_names())))
