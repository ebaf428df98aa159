"""Reads `ringdoctor.toml` or `[tool.ringdoctor]`, and validates it as the options that it stands for."""

import grp
import os
import pwd
import stat
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict, get_type_hints

from ringdoctor.model.errors import InputError
from ringdoctor.model.text import decode
from ringdoctor.options.declare import Option, declarations, validate
from ringdoctor.options.files import LintOptions
from ringdoctor.options.job import BatchOptions, RunOptions
from ringdoctor.options.precedence import laid_over
from ringdoctor.options.report import OutputOptions

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LARGEST_FILE = 1 << 20
_OF_ONE_CALL = ("fix", "search", "jobid")
_PATHS = ("hostfile", "tuned", "run_dir", "runtime_env")


class Config(NamedTuple):
    """Holds the options of a file, with those of the chosen cluster laid over the common ones."""

    path: Path
    cluster: str | None
    options: dict[str, Any]


class _Clusters(TypedDict, total=False):
    cluster: Annotated[str | None, Option("The cluster to use without --cluster.")]
    clusters: Annotated[Mapping[str, Any] | None, Option("Options by the name of a cluster.")]


def _joined(*groups: type) -> Any:
    """Return a group with the flags of all these. Of two with one name, the later counts."""
    hints = {
        name: hint
        for group in groups
        for name, hint in get_type_hints(group, include_extras=True).items()
        if declarations(group)[name].option.flag and name not in _OF_ONE_CALL
    }
    return TypedDict("FileOptions", hints, total=False)  # type: ignore[operator]


_OfCluster = _joined(BatchOptions, LintOptions, OutputOptions, RunOptions)
_OfFile = _joined(_OfCluster, _Clusters)


def load(path: Path, cluster: str | None) -> Config | None:
    """Return the file's options, or None for a pyproject.toml without ours. Every cluster is validated."""
    table = _read(path)
    if table is None:
        return None
    common = _validated(_OfFile, table, path, str(path))
    usual = common.pop("cluster", None)
    clusters = {
        name: _validated(_OfCluster, own, path, f"{path}, cluster {name}")
        for name, own in common.pop("clusters", {}).items()
    }
    chosen = usual if cluster is None else cluster
    if chosen is None:
        return Config(path, None, common)
    if chosen not in clusters:
        raise InputError(f"{path} has no cluster {chosen!r}. It has: {', '.join(clusters) or 'none'}.")
    return Config(path, chosen, laid_over(common, clusters[chosen]))


def _read(path: Path) -> Any:
    try:
        # Without blocking, since anyone may have left a pipe under this name.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise InputError(f"{path} is not a plain file")
            _require_own(path, status)
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST_FILE:
        raise InputError(
            f"{path} is larger than {LARGEST_FILE >> 20} MiB, the limit for a configuration file"
        )
    try:
        table = tomllib.loads(decode(data).replace("\r\n", "\n").replace("\r", "\n"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if isinstance(table.get("tool"), dict) or path.name == "pyproject.toml":
        tools = table.get("tool")
        return tools.get("ringdoctor") if isinstance(tools, dict) else None
    return table


def _require_own(path: Path, status: os.stat_result) -> None:
    """Refuse a file that another user could have written: its `setup` and `via` run as this one."""
    way_out = "Its commands would run as you. Add --no-config to go on without it"
    if not {status.st_uid, path.lstat().st_uid} <= {os.geteuid(), 0}:
        raise InputError(f"{path} belongs to another user. {way_out}, or use a copy of your own.")
    is_open_to_group = status.st_mode & stat.S_IWGRP and not _is_private_group(path, status.st_gid)
    if status.st_mode & stat.S_IWOTH or is_open_to_group:
        raise InputError(f"other users can write {path}. {way_out}, or close it with chmod go-w.")


def _is_private_group(path: Path, number: int) -> bool:
    """Whether the group is the user's alone, as on systems whose usual umask is 002."""
    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid())
        has_access_list = any("acl" in name for name in os.listxattr(path))
    except (KeyError, OSError):
        return False
    is_own = number != 0 and number == user.pw_gid and group.gr_name == user.pw_name
    return is_own and set(group.gr_mem) <= {user.pw_name} and not has_access_list


def _validated(group: Any, table: object, path: Path, where: str) -> dict[str, Any]:
    """Return the options that the table gives, and no defaults."""
    if not isinstance(table, dict):
        raise InputError(f"{where}: this must be a table of options")
    given = {key.replace("-", "_"): value for key, value in table.items()}
    if len(given) < len(table):
        raise InputError(f"{where}: an option is there twice, once with - and once with _")
    if isinstance(given.get("env"), dict):
        given["env"] = {name: _as_text(value) for name, value in given["env"].items()}
    if "time" in given:
        given["time"] = _as_text(given["time"])
    try:
        valid = validate(group, given)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    for name in _PATHS:
        if isinstance(valid[name], str) and not valid[name].startswith("{"):
            valid[name] = os.path.join(path.parent, os.path.expanduser(valid[name]))
    return {name: valid[name] for name in given}


def _as_text(value: object) -> object:
    return str(value) if type(value) is int else value
