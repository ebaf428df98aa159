"""Advice on TCP between nodes: interfaces, firewalls and packet sizes."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ringdoctor.causes.advice.platform import Platform
from ringdoctor.model.addresses import is_ipv6
from ringdoctor.model.names import fold, group, listing

if TYPE_CHECKING:  # `explain` starts sooner without the model of a cluster
    from ringdoctor.model.facts import Address

_MOST_CASES = 6
_PEER_SIDE = {"INPUT": "-s", "OUTPUT": "-d"}
_IN_CONTAINERS = "A container needs the host's network, or one that spans the nodes."

ONE_FAMILY = "Give every node an address of one family, and its own name that address."
HOROVOD_INTERFACE = "Pass horovodrun --network-interface."


def no_interface(variable: str = "NCCL_SOCKET_IFNAME") -> str:
    """Return what to do about a variable that selects no interface."""
    return (
        "Name an interface that `ip -brief address` shows with an address where the job runs, or remove the "
        f"setting:\n  unset {variable}"
    )


def no_address(nodes: Collection[str]) -> str:
    """Return what to do about nodes on which no choice of interface works."""
    return f"Remove the setting, or give {fold(nodes)} an address that the other nodes can reach."


def name_interface(variable: str = "NCCL_SOCKET_IFNAME", value: str = "INTERFACE") -> str:
    """Return how to steer a library to an interface. `value` is a word of a command."""
    return f"Name the interface that leads to the other nodes, on each node:\n  export {variable}={value}"


OPEN_MPI_INTERFACE = name_interface("OMPI_MCA_btl_tcp_if_include")


def cut_off(why: str, *, has_link: bool) -> str:
    """Return the repair of a node whose interface has no link, or a link and no address."""
    part = "DHCP and the network's settings" if has_link else "the cable and the switch port"
    return f"{why}. Check {part}."


def idle_port(ports: Mapping[str, str], *, has_link: bool) -> str:
    """Return the repair of each node's port that its peers use, and that has no address or no link."""
    where = f"{listing(ports.values())} on {fold(ports)}"
    if has_link:
        return f"Give {where} an address on its peers' subnet, and no setting is needed."
    return f"Check the cable and the switch port of {where}. With a link there, no setting is needed."


def shadowed(interface: str, peer: str, address: str) -> str:
    """Return the repair of a local subnet that covers a peer's address."""
    return f"the subnet of {interface} hides {peer}'s address {address}. Give {interface} another subnet."


def dead_twin(dead: str, twin: str) -> str:
    """Return the repair of two interfaces on one subnet, of which the route takes the dead one."""
    return (
        f"{dead} and {twin} are on one subnet, and the route takes {dead}, where nobody answers. "
        f"Wire {dead}, or run:\n  ip address flush dev {shlex.quote(dead)}"
    )


def no_route(address: str) -> str:
    """Return the repair of a missing route."""
    return f"there is no route to {address}. Add one, or correct the netmask."


class WantedRoute(NamedTuple):
    """Describes a route to add, and one peer's address that it leads to."""

    destination: str
    gateway: str | None
    interface: str
    example: str


def add_routes(wanted: Mapping[WantedRoute, Collection[str]] | None = None) -> str:
    """Return the repair of missing or asymmetric routes, given the nodes that lack each."""
    text = "The administrator must route each peer through the interface on which its packets arrive"
    if not wanted:
        return f"{text}."
    lines = [f"{text}:"]
    for route, nodes in list(wanted.items())[:_MOST_CASES]:
        via = f" via {shlex.quote(route.gateway)}" if route.gateway else ""
        lines.append(
            f"  ip route replace {route.destination}{via} dev {shlex.quote(route.interface)}"
            f"  # on {fold(nodes)}"
        )
    if len(wanted) > _MOST_CASES:
        lines.append(f"  # ... and {len(wanted) - _MOST_CASES} more")
    if any(route.gateway == "GATEWAY" for route in wanted):
        lines.append("GATEWAY is the router on that interface's subnet.")
    lines.append(f"To see the present route:\n  ip route get {shlex.quote(next(iter(wanted)).example)}")
    return "\n".join(lines)


def behind_nat(nodes: Collection[str] = ()) -> str:
    """Return what to do about nodes whose addresses are rewritten on the way to their peers."""
    return (
        f"Run the job on one side of the NAT, or the administrator must give {fold(nodes) or 'the nodes'} "
        "addresses that the others can route to, directly or through a tunnel such as WireGuard. Forwarding "
        f"the master port is not enough. {_IN_CONTAINERS}"
    )


def shared_address(address: str, owners: int, *, in_container: bool) -> str:
    """Return the repair of an address that several nodes have."""
    text = f"{address} is the address of {owners} nodes. Give each its own."
    return f"{text} {_IN_CONTAINERS}" if in_container else text


def stray_address(stray: Address, wanted: str) -> str:
    """Return the repair of an interface whose first address is not the one that its peers reach."""
    return (
        f"{stray.name} has {wanted} on its peers' subnet, but NCCL takes an interface's first "
        "address. Move that one to another interface, or remove it:\n"
        f"  ip address del {stray.address}/{stray.prefix} dev {shlex.quote(stray.interface)}"
    )


def dead_ends(nodes: Collection[str], repairs: Mapping[str, str]) -> str:
    """Return the administrator's list: each node's repair, and general advice for those without one."""
    lines = ["No setting can help. The administrator must act:"]
    for repair, where in list(group(repairs, repairs.__getitem__).items())[:_MOST_CASES]:
        lines.append(f"On {fold(where)}, {repair}")
    if rest := [node for node in nodes if node not in repairs]:
        lines.append(
            f"On {fold(rest)}, no interface reached every peer. Check the cable, the VLAN and the routes. "
            + _IN_CONTAINERS
        )
    return "\n".join(lines)


def beside_settings(repair: str, *, cured: bool) -> str:
    """Return a repair of the network, as the alternative to a setting that cures it or as the only way."""
    return ("To keep the present interface instead: " if cured else "No setting can help. ") + repair


def firewall(
    platform: Platform,
    nodes: Collection[str] = (),
    *,
    port_range: tuple[int, int] | None = None,
    master_port: int | None = None,
    subnets: Sequence[str] = (),
    chains: Sequence[str] = ("INPUT",),
) -> str:
    """Return which ports to open, with iptables rules where the ports and the peers' subnets are known."""
    ports = ["{}:{}".format(*port_range)] if port_range else []
    if master_port:
        ports.append(str(master_port))
    named = (
        f"ports {listing(ports).replace(':', '-')}"
        if ports
        else "ports in all of net.ipv4.ip_local_port_range"
    )
    if platform.launcher == "kubernetes":
        return f"A NetworkPolicy must allow TCP {named} between the job's pods."
    administrator = f"The administrator of {fold(nodes)}" if nodes else "The administrator"
    text = (
        f"{administrator} must allow TCP between the nodes on {named}, in whatever filters them: firewalld, "
        "ufw, nftables or the cloud's security group."
    )
    rules = [
        f"  {program} -I {chain} -p tcp {_PEER_SIDE[chain]} {','.join(own)} --dport {port} -j ACCEPT"
        for program, own in group(subnets, lambda each: "ip6tables" if is_ipv6(each) else "iptables").items()
        for chain in chains
        for port in ports
    ]
    if not rules:
        return f"{text} The master port is not enough."
    return "\n".join([f"{text} With plain iptables:", *rules])


def black_hole(
    nodes: Collection[str] = (),
    lost: int | None = None,
    passes: int | None = None,
    interfaces: Mapping[str, str] | None = None,
) -> str:
    """Return what to do where packets of `lost` bytes vanish and those of `passes` arrive.

    `interfaces` gives each node's interface on that path.
    """
    packets = f"packets of {lost} bytes" if lost else "full-size packets"
    text = (
        f"The administrator must let {packets} through the switch ports or tunnel of "
        f"{fold(nodes) or 'the nodes'}"
    )
    if not passes or not interfaces:
        return f"{text}."
    commands = [
        f"  ip link set dev {shlex.quote(name.partition(':')[0])} mtu {passes}  # on {fold(where)}"
        for name, where in group(interfaces, interfaces.__getitem__).items()
    ]
    return "\n".join([f"{text}, or lower the MTU there:", *commands])
