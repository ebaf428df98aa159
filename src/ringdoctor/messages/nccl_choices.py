"""What NCCL's own log says that it chose."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from ringdoctor.messages.kinds import Kind
from ringdoctor.messages.table import Message, every

_CHOICES = (Kind.VERSION, Kind.BOOTSTRAP, Kind.SOCKETS, Kind.NETWORK, Kind.CHANNEL)
_LISTED = re.compile(r"\[\d{1,3}\]([^\s<]{1,160})")
_ADAPTER = re.compile(r"\[(\d{1,3})\]=?\{?(?:\[\d{1,3}\] )?([\w.+-]{1,60}):\d{1,3}/(IB|RoCE)")
_LABELLED = re.compile(r"(.+):(\d+\.\d+\.\d+\.\d+)|([^:]+):([^%]+)(?:%.*)?")


@dataclass
class Choices:
    """The release, the interfaces and the network that NCCL logged, and its warnings."""

    version: str | None = None
    bootstrap: tuple[str, str] | None = None
    """Interface and address."""
    sockets: list[tuple[str, str]] = field(default_factory=list)
    network: str | None = None
    devices_used: set[int] = field(default_factory=set)
    """Indexes into the network's device list, from the channels that were set up."""
    gdr: bool | None = None
    warnings: list[str] = field(default_factory=list)


def endpoint(text: str) -> tuple[str, str]:
    """Split `eth0:10.0.0.1` or `ib0:fe80::1%ib0` into interface and address."""
    match = _LABELLED.fullmatch(text)
    return (match[1] or match[3], match[2] or match[4]) if match else (text, "")


def listed_endpoints(text: str) -> list[tuple[str, str]]:
    """Return each interface and address in a list such as `[0]eth0:10.0.0.1<0> [1]eth1:10.1.0.1<0>`."""
    return [endpoint(item) for item in _LISTED.findall(text)]


def listed_adapters(text: str) -> dict[int, tuple[str, str]]:
    """Return each name and link layer, by NCCL's index, in a list such as `[0]mlx5_0:1/IB`."""
    return {int(index): (name, link) for index, name, link in _ADAPTER.findall(text)}


def read_choices(lines: Iterable[str]) -> Choices:
    """Return the choices in the lines of one node's ranks."""
    found = Choices()
    for line in _without_repeats(lines):
        if " NCCL WARN " in line:
            found.warnings.append(line.partition(" NCCL WARN ")[2].strip())
            continue
        lowered = line.lower()
        for message in _rows():
            if message.anchor in lowered and (match := message.pattern.search(line)):
                _note(found, message.kind, match)
                break
    return found


@cache
def _rows() -> list[Message]:
    return [message for message in every() if message.kind in _CHOICES]


def _note(found: Choices, kind: Kind, match: re.Match[str]) -> None:
    if kind == Kind.CHANNEL:
        found.devices_used.add(int(match["device"]))
        found.gdr = found.gdr or "GDRDMA" in match["flags"]
    elif kind == Kind.BOOTSTRAP:
        found.bootstrap = found.bootstrap or endpoint(match["endpoint"])
    elif kind == Kind.SOCKETS:
        found.sockets = listed_endpoints(match["list"])
    elif kind == Kind.NETWORK:
        found.network = match["name"]
    else:
        found.version = match["version"]


def _without_repeats(lines: Iterable[str]) -> Iterator[str]:
    """Yield each INFO message once, since thousands of ranks say the same. Warnings all stay."""
    seen = set()
    for line in lines:
        _, is_info, message = line.partition(" NCCL INFO ")
        if not is_info or message not in seen:
            seen.add(message)
            yield line
