"""A node's interfaces and routes, and what names resolve to there."""

from __future__ import annotations

import functools
import os
import socket
from itertools import islice
from typing import Any, Iterable

from ..runtime import files
from ..runtime.core import Agent
from ..runtime.threads import gather
from . import counters, netlink

MOST_ROUTES = 256
RESOLVER_SECONDS = 6  # long enough for glibc to give up on one name server and try the next
_REVERSE_SECONDS = 2


def read() -> dict[str, Any]:
    interfaces = netlink.links()
    names = {interface["index"]: interface["name"] for interface in interfaces}
    for interface in interfaces:
        folder = f"/sys/class/net/{interface['name']}"
        if files.number(f"{folder}/ifindex") == interface["index"]:  # else /sys shows another namespace
            interface.update(hardware(folder), **_link_state(folder))
    ports = (files.word("/proc/sys/net/ipv4/ip_local_port_range") or "").split()
    return {
        "interfaces": interfaces,
        "addresses": netlink.addresses(names),
        "routes": list(islice(netlink.routes(names), MOST_ROUTES)),
        "port_range": [int(port) for port in ports] or None,
        "mtu_probing": bool(files.number("/proc/sys/net/ipv4/tcp_mtu_probing")),
    }


def hardware(folder: str) -> dict[str, Any]:
    speed = files.number(f"{folder}/speed")
    devices, driver = _devices(folder), f"{folder}/device/driver"
    return {
        "speed": speed if speed and 0 < speed < 0xFFFFFFFF else None,
        "physical": bool(devices),
        "usb": any("/usb" in device for device in devices),
        **({"driver": os.path.basename(os.path.realpath(driver))} if os.path.exists(driver) else {}),
    }


def _link_state(folder: str) -> dict[str, Any]:
    return {
        "carrier_changes": counters.carrier_changes(folder),
        "lanes": files.number(f"{folder}/device/current_link_width"),
        "members": _bond_members(folder),
    }


def _bond_members(folder: str, depth: int = 0) -> list[str]:
    """The members of a bond, or of the bond under a VLAN or bridge."""
    members = files.word(f"{folder}/bonding/slaves")
    if members is not None:
        return members.split()
    lower = [name for name in files.names(folder) if name.startswith("lower_") and depth < 4]
    return [member for name in lower for member in _bond_members(f"{folder}/{name}", depth + 1)]


def _devices(folder: str, depth: int = 0) -> list[str]:
    """The hardware under an interface. A bond, VLAN or bridge has that of its members."""
    if os.path.exists(f"{folder}/device"):
        return [os.path.realpath(f"{folder}/device")]
    try:
        members = [name for name in os.listdir(folder) if name.startswith("lower_") and depth < 4]
    except OSError:
        return []
    return [device for member in members for device in _devices(f"{folder}/{member}", depth + 1)]


def tcp_counter(name: str) -> int:
    """One of the kernel's extended TCP counters, or 0 where it has none."""
    lines = (files.read("/proc/net/netstat") or "").splitlines()
    rows = [line.split() for line in lines if line.startswith("TcpExt")]
    return int(dict(zip(*rows)).get(name, 0)) if len(rows) == 2 else 0


def resolve(names: Iterable[str]) -> dict[str, list[str] | None]:
    """Each name's addresses in the resolver's order: empty when it has none, None when no answer came."""
    answers = gather({name: functools.partial(_addresses_of, name) for name in names}, RESOLVER_SECONDS)
    return {name: None if isinstance(answer, Exception) else answer for name, answer in answers.items()}


def resolve_more(agent: Agent, names: list[str]) -> dict[str, list[str] | None]:
    """Resolve names that became known only after the facts were read."""
    return resolve(names)


def full_name() -> str:
    """The name that torchrun advertises, or nothing if the reverse look-up is slow."""
    name = gather({"name": socket.getfqdn}, _REVERSE_SECONDS)["name"]
    return "" if isinstance(name, Exception) else str(name)


def _addresses_of(name: str) -> list[str]:
    try:
        entries = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    except (socket.gaierror, ValueError):
        return []
    return list(dict.fromkeys(str(entry[4][0]).partition("%")[0] for entry in entries))
