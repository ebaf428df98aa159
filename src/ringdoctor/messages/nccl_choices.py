"""What NCCL's own log says that it chose."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

_VERSION = re.compile(r"[NR]CCL version:? (\d+\.\d+\.\d+)")
_BOOTSTRAP = re.compile(r"Bootstrap ?: Using (?:\[0\])?(\S+)<\d+>")
_SOCKETS = re.compile(r"NET/Socket ?: Using (.*)")
_DEVICE = re.compile(r"\[\d+\](\S+)<\d+>")
_NETWORK = re.compile(r"Using network (.+)")
_CHANNEL = re.compile(r"\[(?:send|receive)\] via NET/([^/]+)/(\d+)(\S*)")
_LABELLED = re.compile(r"(.+):(\d+\.\d+\.\d+\.\d+)|([^:]+):([^%]+)(?:%.*)?")


@dataclass
class Choices:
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
    """`eth0:10.0.0.1` or `ib0:fe80::1%ib0` as interface and address."""
    match = _LABELLED.fullmatch(text)
    return (match[1] or match[3], match[2] or match[4]) if match else (text, "")


def _without_repeats(lines: Iterable[str]) -> Iterator[str]:
    """Thousands of ranks say the same behind their own prefixes. Warnings all stay."""
    seen = set()
    for line in lines:
        _, is_info, message = line.partition(" NCCL INFO ")
        if not is_info or message not in seen:
            seen.add(message)
            yield line


def read_choices(lines: Iterable[str]) -> Choices:
    """Reads the lines of one node's ranks."""
    found = Choices()
    for line in _without_repeats(lines):
        if " NCCL WARN " in line:
            found.warnings.append(line.partition(" NCCL WARN ")[2].strip())
        elif match := _CHANNEL.search(line):
            found.devices_used.add(int(match[2]))
            found.gdr = found.gdr or "GDRDMA" in match[3]
        elif match := _BOOTSTRAP.search(line):
            found.bootstrap = endpoint(match[1])
        elif match := _SOCKETS.search(line):
            found.sockets = [endpoint(device) for device in _DEVICE.findall(match[1])]
        elif match := _NETWORK.search(line):
            found.network = match[1].strip()
        elif match := _VERSION.search(line):
            found.version = match[1]
    return found
