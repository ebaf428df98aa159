"""The grammar that NCCL_SOCKET_IFNAME and NCCL_IB_HCA share (`parseStringList` and `matchIfList`)."""

import re
from functools import lru_cache
from typing import NamedTuple

KNOWS_FIELDS = (2, 30, 7)
"""From this release an entry is `name:port:rail:plane`, and an empty port means any."""


class Entry(NamedTuple):
    """One name in a filter, with its port if it was written as `name:port`."""

    name: str
    port: int | None = None


class Filter(NamedTuple):
    """A parsed filter: an optional `^`, an optional `=`, then names whose order means nothing."""

    exclude: bool
    exact: bool
    entries: tuple[Entry, ...]

    def admits(self, name: str, port: int | None = None) -> bool:
        listed = not self.entries or any(
            (name == entry.name if self.exact else name.startswith(entry.name))
            and (port is None or entry.port in (None, port))
            for entry in self.entries
        )
        return listed != self.exclude


@lru_cache(maxsize=256)
def parse(value: str, *, most: int = 16, knows_exact: bool = True, knows_fields: bool = True) -> Filter:
    """Parse a filter as NCCL does.

    NCCL stops reading after `most` entries. Before 2.5.6, `=` was part of the first name: pass
    `knows_exact=False` for that. Before `KNOWS_FIELDS`, an empty port is port 0.
    """
    exclude = value.startswith("^")
    value = value.removeprefix("^")
    exact = knows_exact and value.startswith("=")
    entries = []
    names = value.removeprefix("=") if exact else value
    for item in names.split(","):
        name, colon, suffix = item.partition(":")
        has_port = suffix.partition(":")[0] if knows_fields else colon
        if name:
            entries.append(Entry(name, _port(suffix) if has_port else None))
    return Filter(exclude, exact, tuple(entries[:most]))


def _port(text: str) -> int | None:
    """Read the number after a colon as `atoi` does. -1 means any port, and gives None."""
    digits = re.match(r"\s*[-+]?\d{1,9}", text)
    port = int(digits[0]) if digits else 0
    return None if port == -1 else port


def integer(value: str | None, default: int) -> int:
    """An integer variable as NCCL reads it: `strtoll` with base 0, so `true` is 0."""
    if not value:
        return default
    match = re.match(r"\s*([-+]?)(0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9]\d{0,18})", value)
    if not match:
        return 0
    sign, digits = match.groups()
    if digits.lower().startswith("0x"):
        return int(sign + digits, 16)
    return int(sign + digits, 8 if digits.startswith("0") else 10)
