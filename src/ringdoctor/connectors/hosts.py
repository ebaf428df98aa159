"""Host lists: ranges such as `node[01-04]`, and host files in plain, MPI and DeepSpeed form."""

import contextlib
import ipaddress
import math
import os
import re
from collections.abc import Iterable, Sequence

from ringdoctor.model.errors import InputError
from ringdoctor.model.text import read_text
from ringdoctor.options.launchers import MOST_HOSTS

LARGEST_FILE = 4 << 20
_NAME = re.compile(r"\w[\w.@:%/+-]{0,299}")
_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\]|[\[\]])+")
_ENTRY = re.compile(r"(?:[^,;\[\]]|\[[^\[\]]*\]|[\[\]])+")
_RANGE = re.compile(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*")
_OPTION = re.compile(
    r"(?<![^\s,;])(?:(?:slots|max[-_]slots|cpus?|count|port)\s*=\s*[^\s,;]+"
    r"|(?:ifhn|binding|user(?:name)?)\s*=\s*\S+)",
    re.I,
)
# Spreadsheets and pandas write a count of slots as 8.0, and a missing one as NaN or n/a.
_COUNT = re.compile(r"[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?|nan|inf|n/a", re.I)
_SLOTS = re.compile(r"(?<![^\s,;])slots\s*=\s*([0-9]{1,9})(?:\.0*)?(?![^\s,;\x1a])", re.I)
_COUNTED = re.compile(r"([^:]+|\[[^\[\]]+\]):\d+(?:\.0+)?(?::\S+)?")


def expand(text: str) -> list[str]:
    """`node[01-02],gpu7` as a list, in the order given and without repeats."""
    return _unique(name for item in _ITEM.findall(text) for name in _expand_one(item))


def read_file(path: str | os.PathLike[str]) -> list[str]:
    return list(read_slots(path))


def read_slots(path: str | os.PathLike[str]) -> dict[str, int | None]:
    """Return the file's hosts in order, each with its `slots=` if it has any."""
    text = read_text(path, "host file", LARGEST_FILE)
    hosts: dict[str, int | None] = {}
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        try:
            for host, slots in _slots_on(line).items():
                hosts[host] = slots or hosts.get(host)
            _require_few(len(hosts))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    if not hosts:
        raise InputError(f"the host file {path} names no hosts")
    return hosts


def _slots_on(line: str) -> dict[str, int | None]:
    """Return a line's hosts. Each `slots=` counts for those between it and the one before."""
    found: dict[str, int | None] = dict.fromkeys(_hosts_on(line))
    pieces = _SLOTS.split(line.partition("#")[0])
    for before, slots in zip(pieces[::2], pieces[1::2], strict=False):
        found.update(dict.fromkeys(_hosts_on(before.lstrip(" \t,;")), int(slots) or None))
    return found


def _hosts_on(line: str) -> list[str]:
    """Hosts with commas between them, each followed by MPI's or DeepSpeed's options, or a count of slots."""
    text = _OPTION.sub("", re.sub("[\ufeff\u200b\x1a]", "", line).partition("#")[0])
    if (rest_of_row := re.match(r"\s*[,;](.*)", text)) and _COUNT.fullmatch(rest_of_row[1].strip()):
        raise InputError(f"the count {rest_of_row[1].strip()[:60]!r} has no host before it")
    hosts: list[str] = []
    for entry in _ENTRY.findall(text):
        words = [word.strip("\"'") for word in _ITEM.findall(entry)]
        is_count = hosts and _COUNT.fullmatch("".join(words)) and not hosts[-1].isdecimal()
        if is_count or not words:  # a count in a column of its own
            continue
        first, *rest = words
        if rest and not (len(rest) == 1 and _COUNT.fullmatch(rest[0])):
            raise InputError(
                f"{rest[0][:60]!r} follows the host {first[:60]!r}. Write one host per line, "
                "optionally with slots=N, and start a comment with #."
            )
        counted = _COUNTED.fullmatch(first)
        hosts += expand(counted[1] if counted and not _is_address(first) else first)
        _require_few(len(hosts))
    return hosts


def _expand_one(item: str) -> list[str]:
    if item.startswith("[") and _is_address(item[1:-1]):
        return [item[1:-1]]
    size = math.prod(_range_size(item, inside) for inside in re.findall(r"\[([^\[\]]*)\]", item))
    _require_few(size)
    sample = re.sub(r"\[[^\[\]]*\]", "0", item)
    if not _NAME.fullmatch(sample):
        raise InputError(f"{item[:80]!r} is not a host name, or a range like node[01-04]")
    if sample == item:
        return [item]
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # slow to import

    try:
        return list(NodeSet(re.sub(r"\s", "", item), resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise InputError(f"{item[:80]!r} is not a valid host range: {error}") from None


def _range_size(item: str, inside: str) -> int:
    size = 0
    for part in inside.split(","):
        match = _RANGE.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise InputError(f"{part[:40]!r} in {item[:80]!r} is not a number, or a rising range like 01-04")
        size += int(match[2] or match[1]) - int(match[1]) + 1
    return size


def _unique(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        found[name] = None
        _require_few(len(found))
    return list(found)


def _require_few(count: int) -> None:
    if count > MOST_HOSTS:
        raise InputError(f"that is more than {MOST_HOSTS:,} hosts, the limit for one check")


def _is_address(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(text).version == 6
    return False


def named(given: str | Sequence[str] | None) -> list[str]:
    """Return the hosts of an option that takes text or a list."""
    return expand(given if isinstance(given, str) else ",".join(given or ()))
