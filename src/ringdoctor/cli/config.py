"""Finds the configuration file, and gives a command its options where no flag was typed."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from ringdoctor.model.errors import InputError
from ringdoctor.model.text import decode, printable

if TYPE_CHECKING:
    from ringdoctor.options.config_file import Config

_TABLE = re.compile(r"^[\s\[\"']{0,9}tool\W{1,9}ringdoctor\b", re.MULTILINE)
_SEARCHED_BYTES = 1 << 20
_CHOICE, _FILE = "ringdoctor.choice", "ringdoctor.file"


def config_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags that choose a file and a cluster. Only a command that has them reads a file."""

    def remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
        context.meta.setdefault(_CHOICE, {})[parameter.name] = value

    shared: dict[str, Any] = {"expose_value": False, "callback": remember}
    for flag in (
        click.option("--no-config", is_flag=True, help="Read no configuration file.", **shared),
        click.option(
            "--config",
            metavar="FILE",
            type=click.Path(readable=False),
            help="Defaults for options. Default: the nearest ringdoctor.toml or pyproject.toml.",
            **shared,
        ),
        click.option("--cluster", "cluster_name", metavar="NAME", help="A cluster of that file.", **shared),
    ):
        function = flag(function)
    return function


def used() -> "Config | None":
    """Return the file that this command uses. The first call reads it, and says so."""
    meta = click.get_current_context().meta
    if _FILE not in meta:
        config = meta[_FILE] = _load(**meta[_CHOICE]) if _CHOICE in meta else None
        if config:
            cluster = f", cluster {config.cluster}" if config.cluster else ""
            click.echo(printable(f"ringdoctor: using {config.path}{cluster}"), err=True)
    found: Config | None = meta[_FILE]
    return found


def with_defaults(given: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """Return the given options, and the file's for those of `names` that they leave open."""
    config = used()
    if config is None:
        return given
    from ringdoctor.options.precedence import laid_over

    options = laid_over(_fit_for_here(config.options), given)
    return {name: value for name, value in options.items() if name in names or name in given}


def _fit_for_here(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Leave out what asks for other nodes, where a launcher or SLURM has given this process its own."""
    from ringdoctor.connectors.peers.launchers import started_as_peer
    from ringdoctor.connectors.target import current_slurm_job
    from ringdoctor.options.declare import declarations
    from ringdoctor.options.launchers import StartupOptions, TargetOptions
    from ringdoctor.options.precedence import ALLOCATION

    unfit: set[str] = set()
    if click.get_current_context().info_name == "sbatch":
        return options
    if started_as_peer(os.environ):
        unfit = declarations(TargetOptions).keys() - {*declarations(StartupOptions), "peers", "store"}
    elif current_slurm_job():
        unfit = ALLOCATION
    return {name: value for name, value in options.items() if name not in unfit}


def _load(*, no_config: bool, config: str | None, cluster_name: str | None) -> "Config | None":
    if no_config:
        if config is not None or cluster_name is not None:
            raise InputError("--no-config goes with neither --config nor --cluster")
        return None
    path, found = _nearest() if config is None else config, None
    if path is not None:
        from pathlib import Path  # both are slow to import

        from ringdoctor.options.config_file import load

        found = load(Path(path).absolute(), cluster_name)
    if found is None and config is not None:
        raise InputError(f"{config} has no [tool.ringdoctor]")
    if found is None and cluster_name is not None:
        raise InputError(
            "--cluster needs a ringdoctor.toml, or [tool.ringdoctor] in pyproject.toml, here or above"
        )
    return found


def _nearest() -> str | None:
    """Look in this folder and those above it, as far as the top of a repository."""
    try:
        folder = os.getcwd()
    except OSError:
        return None
    while True:
        own, shared = os.path.join(folder, "ringdoctor.toml"), os.path.join(folder, "pyproject.toml")
        if os.path.lexists(own):
            return own
        if _has_our_table(shared):
            return shared
        if os.path.exists(os.path.join(folder, ".git")) or folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)


def _has_our_table(path: str) -> bool:
    """Tell without a parser, so that other people's pyproject.toml costs no time and causes no error."""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return bool(_TABLE.search(decode(file.read(_SEARCHED_BYTES))))
    return False
