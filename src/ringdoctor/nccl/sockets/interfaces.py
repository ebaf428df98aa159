"""Which interfaces NCCL and Gloo take. Neither looks at routes or tests anything.

NCCL: `ncclFindInterfaces` in `misc/socket.cc`, and `bootstrapNetInit`. Gloo: `transport/tcp/device.cc`.
"""

import contextlib
import ipaddress
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ringdoctor.model.addresses import is_ipv6, is_loopback, on_subnet
from ringdoctor.model.facts import Facts, Network
from ringdoctor.model.findings import Settings
from ringdoctor.nccl import filters
from ringdoctor.nccl.environment import process, version_on
from ringdoctor.nccl.version import Version

MOST_INTERFACES = 16
_CHECKS_CARRIER: Version = (2, 28, 3)


class Endpoint(NamedTuple):
    """An interface, and the address on it that a library listens on."""

    interface: str
    address: str


def name_filter(env: Mapping[str, str], variable: str = "NCCL_SOCKET_IFNAME") -> str | None:
    """Return an interface variable's value. NCCL and Gloo both take one character for no value."""
    value = env.get(variable, "")
    return value if len(value) > 1 else None


def bootstrap(facts: Facts, env: Mapping[str, str]) -> Endpoint | None:
    """The interface for start-up traffic, which RDMA jobs need too."""
    found = _near_root(facts, env) if "NCCL_COMM_ID" in env else sockets(facts, env)
    return found[0] if found else None


def sockets(facts: Facts, env: Mapping[str, str]) -> list[Endpoint]:
    """The devices of NET/Socket, in NCCL's order."""
    return next(filter(None, _searches(facts, env)), [])


def _searches(facts: Facts, env: Mapping[str, str]) -> Iterator[list[Endpoint]]:
    version, family = version_on(facts), env.get("NCCL_SOCKET_FAMILY")
    if facts.network is None:
        return
    if value := name_filter(env):
        yield _matching(facts.network, value, family, version)
        return
    yield _matching(facts.network, "ib", family, version)
    yield _near_root(facts, env)
    last_resorts = ["docker", "lo"]
    if version >= _CHECKS_CARRIER:
        last_resorts.append("virbr")
    for value in ("^" + ",".join(last_resorts), *last_resorts):
        yield _matching(facts.network, value, family, version)


def _matching(network: Network, value: str, family: str | None, version: Version) -> list[Endpoint]:
    wanted = filters.parse(value, knows_exact=version >= (2, 5, 6))
    stopped = {item.name for item in network.interfaces if not item.running and version >= _CHECKS_CARRIER}
    found: dict[str, Endpoint] = {}
    for entry in network.addresses:
        other_family = family == ("AF_INET" if is_ipv6(entry.address) else "AF_INET6")
        if other_family or entry.address == "::1" or entry.interface in stopped:
            continue
        if wanted.admits(entry.name):
            found.setdefault(entry.name, Endpoint(entry.name, entry.address))
    return list(found.values())[:MOST_INTERFACES]


def root_address(facts: Facts, env: Mapping[str, str]) -> str | None:
    """The address in NCCL_COMM_ID."""
    value = env.get("NCCL_COMM_ID", "")
    host = value[1:].partition("]")[0] if value.startswith("[") else value.partition(":")[0]
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address((facts.resolved.get(host) or [host])[0])) if host else None
    return None


def _near_root(facts: Facts, env: Mapping[str, str]) -> list[Endpoint]:
    """The first interface on the subnet of NCCL_COMM_ID."""
    root = root_address(facts, env)
    for entry in facts.network.addresses if facts.network else []:
        if root and on_subnet(root, entry):
            return [Endpoint(entry.name, entry.address)]
    return []


class Gloo(NamedTuple):
    """The endpoints that Gloo will listen on, and what went wrong in choosing them."""

    endpoints: list[Endpoint]
    missing: list[str]
    """Names in GLOO_SOCKET_IFNAME that have no address here. Any one of them is fatal."""
    fell_back: bool = False
    """The host name leads to no address of this node, so Gloo takes loopback."""


def gloo(facts: Facts, env: Mapping[str, str]) -> Gloo:
    addresses = facts.network.addresses if facts.network else []
    if value := name_filter(env, "GLOO_SOCKET_IFNAME"):
        first = {entry.name: Endpoint(entry.name, entry.address) for entry in reversed(addresses)}
        names = value.removesuffix(",").split(",")
        return Gloo([first[name] for name in names if name in first], [n for n in names if n not in first])
    own = facts.resolved.get(facts.hostname)
    if own is None:
        return Gloo([], [])
    names_by_address = {entry.address: entry.name for entry in reversed(addresses)}
    for address in own:
        if address in names_by_address or is_loopback(address):
            return Gloo([Endpoint(names_by_address.get(address, "lo"), address)], [])
    return Gloo([Endpoint("lo", "127.0.0.1")], [], fell_back=True)


def gloo_addresses(nodes: Mapping[str, Facts], settings: Settings) -> dict[str, str]:
    """Each node's first address for Gloo, unless that is loopback. All must be of one family."""
    found = {n: gloo(f, process(f, settings.get(n))).endpoints for n, f in nodes.items() if f.network}
    return {node: own[0].address for node, own in found.items() if own and not is_loopback(own[0].address)}


def mixes_families(addresses: Mapping[str, str]) -> bool:
    return len(set(map(is_ipv6, addresses.values()))) > 1
