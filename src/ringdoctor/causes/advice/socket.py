"""Advice on TCP between nodes: interfaces, firewalls and packet sizes."""

import shlex
from collections.abc import Collection, Mapping, Sequence

from ringdoctor.causes.advice.platform import Platform
from ringdoctor.model.addresses import is_ipv6
from ringdoctor.model.names import fold, group, listing

_PEER_SIDE = {"INPUT": "-s", "OUTPUT": "-d"}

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
