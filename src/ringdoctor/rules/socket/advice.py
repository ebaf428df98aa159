"""What an administrator must do about a broken path, where no setting can help."""

import ipaddress
import shlex
from collections.abc import Iterator

from ringdoctor.model.addresses import is_ipv6, is_loopback, needs_scope, on_subnet, subnet
from ringdoctor.model.facts import Address
from ringdoctor.model.names import fold, group, listing
from ringdoctor.model.snapshot import Probe
from ringdoctor.rules.context import RuleContext
from ringdoctor.rules.socket.evidence import NO_ADDRESS, cut_off, name_of

_MOST_CASES = 6
_PEER_SIDE = {"INPUT": "-s", "OUTPUT": "-d"}
_IN_CONTAINERS = "A container needs the host's network, or one that spans the nodes."
_Advice = tuple[str, str]
"""A sentence, and a command or nothing."""


def for_dead_ends(context: RuleContext, failed: list[Probe], nodes: list[str]) -> str:
    """Advice for each trouble that the probes pin on a node, and general advice for the rest."""
    guilty = set(nodes)
    found: dict[str, _Advice] = {}
    for node in nodes:
        if why := cut_off(context, node):
            part = "DHCP and the network's settings" if why == NO_ADDRESS else "the cable and the switch port"
            found[node] = f"{why}. Check {part}.", ""
    for probe in failed:
        for node, advice in _troubles(context, probe):
            if node in guilty:
                found.setdefault(node, advice)
    lines = ["No setting can help. The administrator must act:"]
    for (sentence, command), where in list(group(found, found.__getitem__).items())[:_MOST_CASES]:
        lines += [f"On {fold(where)}, {sentence}", *([f"  {command}"] if command else [])]
    if rest := [node for node in nodes if node not in found]:
        lines.append(
            f"On {fold(rest)}, no interface reached every peer. Check the cable, the VLAN and the routes. "
            + _IN_CONTAINERS
        )
    return "\n".join(lines)


def _troubles(context: RuleContext, probe: Probe) -> Iterator[tuple[str, _Advice]]:
    reach, via = context.reach, probe.via or ""
    if is_loopback(probe.address) or reach.is_internal(probe.target, probe.address):
        return  # nothing is wrong with it, except that there is no better one
    if advice := _stray_first_address(context, probe):
        yield probe.target, advice
    elif reach.is_shadowed(probe):
        sentence = f"the subnet of {via} hides {probe.target}'s address {probe.address}."
        yield probe.source, (f"{sentence} Give {via} another subnet.", "")
    elif twin := reach.twin_of_dead_link(probe):
        sentence = f"{via} and {twin} are on one subnet, and the route takes {via}, where nobody answers."
        yield probe.source, (f"{sentence} Wire {via}, or run:", f"ip address flush dev {shlex.quote(via)}")
    elif probe.outcome == "no-route":
        yield probe.source, (f"there is no route to {probe.address}. Add one, or correct the netmask.", "")
    if len(owners := reach.owners(probe.address)) > 1:
        sentence = f"{probe.address} is the address of {len(owners)} nodes. Give each its own."
        yield (
            probe.target,
            (sentence + f" {_IN_CONTAINERS}" * bool(context.facts[probe.target].container), ""),
        )


def _stray_first_address(context: RuleContext, probe: Probe) -> _Advice | None:
    """NCCL takes an interface's first address, and no variable selects a later one."""

    def near_sender(entry: Address) -> bool:
        return any(on_subnet(theirs.address, entry) for theirs in context.networks[probe.source].addresses)

    network = context.networks[probe.target]
    first = network.owner(probe.address)
    if first is None or needs_scope(first.address):
        return None
    later = [
        entry
        for entry in network.addresses[network.addresses.index(first) + 1 :]
        if entry.name == first.name and is_ipv6(entry.address) == is_ipv6(first.address)
        if not needs_scope(entry.address) and near_sender(entry)
    ]
    if not later or near_sender(first):
        return None
    return (
        f"{first.name} has {later[0].address} on its peers' subnet, but NCCL takes an interface's first "
        "address. Move that one to another interface, or remove it:",
        f"ip address del {first.address}/{first.prefix} dev {shlex.quote(first.interface)}",
    )


def filtered_chains(failed: list[Probe], nodes: list[str]) -> list[str]:
    """Whether the nodes' firewalls stop what they send, what they receive, or both."""
    guilty = set(nodes)
    denied = any(probe.outcome == "denied" and probe.source in guilty for probe in failed)
    if not denied and not all(
        p.source in guilty and p.target not in guilty and not p.arrived for p in failed
    ):
        return ["INPUT"]
    incoming = any(p.target in guilty and not p.arrived and p.outcome != "denied" for p in failed)
    return ["OUTPUT", "INPUT"] if incoming else ["OUTPUT"]


def for_firewall(
    context: RuleContext, failed: list[Probe], nodes: list[str], port_range: tuple[int, int]
) -> str:
    low, high = port_range
    if context.snapshot.launcher == "kubernetes":
        return f"A NetworkPolicy must allow TCP ports {low}-{high} between the job's pods."
    given, guilty, chains = context.snapshot.rendezvous, set(nodes), filtered_chains(failed, nodes)
    shut = given and any(
        (p.source in guilty and "OUTPUT" in chains) or (p.target in guilty and "INPUT" in chains)
        for p in context.snapshot.probes
        if p.master and p.failed and p.port == given.port and p.target in context.reach.owners(p.address)
    )
    ports = [f"{low}:{high}", *([str(given.port)] if given and shut else [])]
    subnets = _subnets(context, failed)
    rules = [
        f"  {program} -I {chain} -p tcp {_PEER_SIDE[chain]} {','.join(own)} --dport {port} -j ACCEPT"
        for program, own in group(subnets, lambda each: "ip6tables" if is_ipv6(each) else "iptables").items()
        for chain in chains
        for port in ports
    ]
    return (
        f"The administrator of {fold(nodes)} must allow TCP between the nodes on ports "
        f"{listing(ports).replace(':', '-')}, in whatever filters them: firewalld, ufw, nftables or "
        "the cloud's "
        "security group. With plain iptables:\n" + "\n".join(rules)
    )


def _subnets(context: RuleContext, failed: list[Probe]) -> list[str]:
    """The networks that all nodes talk from, and not only those that were sampled as peers."""
    blocked = {(probe.target, probe.address) for probe in failed}
    ends = blocked | {(probe.source, probe.from_address or "") for probe in failed}
    ends |= {
        (node, e.address)
        for node in context.networks
        for e in context.select(node, context.settings.get(node)).in_use[:1]
    }
    entries = filter(None, (context.networks[node].owner(address) for node, address in ends))
    found = {subnet(entry.address, entry.prefix) for entry in entries}
    families = {6 if is_ipv6(address) else 4 for _, address in blocked}
    wanted = (each for each in found if each.version in families and not each.is_loopback)
    return [str(each) for each in sorted(wanted, key=ipaddress.get_mixed_type_key)]


def for_black_hole(context: RuleContext, failed: list[Probe], nodes: list[str], lost: int) -> str:
    passes = min((probe.passes for probe in failed if probe.passes), default=None)
    remedy = (
        f"The administrator must let packets of {lost} bytes through the switch ports or tunnel "
        f"of {fold(nodes)}"
    )
    if not passes:
        return f"{remedy}."
    guilty = set(nodes)
    names = {p.source: p.via for p in failed if p.source in guilty and p.via}
    names |= {p.target: name_of(context.networks[p.target], p.address) for p in failed if p.target in guilty}
    commands = [
        f"  ip link set dev {shlex.quote(name.partition(':')[0])} mtu {passes}  # on {fold(where)}"
        for name, where in group(names, names.__getitem__).items()
    ]
    return "\n".join([f"{remedy}, or lower the MTU there:", *commands])
