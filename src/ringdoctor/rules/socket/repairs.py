"""Which repair a broken path needs, and the real values that its advice takes."""

import ipaddress
from collections.abc import Iterator

from ringdoctor.analysis.reachability import MissingRoute
from ringdoctor.causes import advice
from ringdoctor.model.addresses import is_ipv6, is_loopback, needs_scope, on_subnet, subnet
from ringdoctor.model.facts import Address
from ringdoctor.model.snapshot import Probe
from ringdoctor.rules.context import RuleContext
from ringdoctor.rules.socket.evidence import NO_ADDRESS, cut_off, name_of


def for_dead_ends(context: RuleContext, failed: list[Probe], nodes: list[str]) -> str:
    """Advice for each trouble that the probes pin on a node, and general advice for the rest."""
    guilty = set(nodes)
    found: dict[str, str] = {}
    for node in nodes:
        if why := cut_off(context, node):
            found[node] = advice.socket.cut_off(why, has_link=why == NO_ADDRESS)
    for probe in failed:
        for node, repair in _troubles(context, probe):
            if node in guilty:
                found.setdefault(node, repair)
    return advice.socket.dead_ends(nodes, found)


def _troubles(context: RuleContext, probe: Probe) -> Iterator[tuple[str, str]]:
    reach, via = context.reach, probe.via or ""
    if is_loopback(probe.address) or reach.is_internal(probe.target, probe.address):
        return  # nothing is wrong with it, except that there is no better one
    if repair := _stray_first_address(context, probe):
        yield probe.target, repair
    elif reach.is_shadowed(probe):
        yield probe.source, advice.socket.shadowed(via, probe.target, probe.address)
    elif twin := reach.twin_of_dead_link(probe):
        yield probe.source, advice.socket.dead_twin(via, twin)
    elif probe.outcome == "no-route":
        yield probe.source, advice.socket.no_route(probe.address)
    if len(owners := reach.owners(probe.address)) > 1:
        in_container = bool(context.facts[probe.target].container)
        yield (
            probe.target,
            advice.socket.shared_address(probe.address, len(owners), in_container=in_container),
        )


def _stray_first_address(context: RuleContext, probe: Probe) -> str | None:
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
    return advice.socket.stray_address(first, later[0].address)


def for_routes(context: RuleContext, missing: list[MissingRoute]) -> str:
    """Return the advice on missing routes, with each peer's subnet and a gateway that the node knows."""
    wanted: dict[advice.socket.WantedRoute, dict[str, None]] = {}
    for route in missing:
        network, theirs = context.networks[route.node], context.networks[route.peer].owner(route.address)
        own = [entry for entry in network.addresses if entry.interface == route.interface]
        gateways = (
            each.gateway
            for each in network.routes
            if each.interface == route.interface and each.gateway
            if is_ipv6(each.gateway) == is_ipv6(route.address)
        )
        if theirs is None or any(on_subnet(route.address, entry) for entry in own):
            destination = route.address
        else:
            destination = str(subnet(theirs.address, theirs.prefix))
        is_neighbour = any(
            probe.address == entry.address and probe.from_address == route.address and not probe.gateway
            for entry in own
            for probe in context.reach.failures(route.node, entry.address)
        )
        gateway = None if is_neighbour else next(gateways, "GATEWAY")
        key = advice.socket.WantedRoute(destination, gateway, route.interface, route.address)
        same = next((known for known in wanted if known[:3] == key[:3]), key)
        wanted.setdefault(same, {})[route.node] = None
    return advice.socket.add_routes(wanted)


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
    """Return the advice on a firewall, with the ports, directions and subnets that it filters."""
    given, guilty, chains = context.snapshot.rendezvous, set(nodes), filtered_chains(failed, nodes)
    shut = given and any(
        (p.source in guilty and "OUTPUT" in chains) or (p.target in guilty and "INPUT" in chains)
        for p in context.snapshot.probes
        if p.master and p.failed and p.port == given.port and p.target in context.reach.owners(p.address)
    )
    return advice.socket.firewall(
        context.platform(nodes[0]),
        nodes,
        port_range=port_range,
        master_port=given.port if given and shut else None,
        subnets=_subnets(context, failed),
        chains=chains,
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
    """Return the advice on lost packets, with the size that passes and each node's interface."""
    passes = min((probe.passes for probe in failed if probe.passes), default=None)
    guilty = set(nodes)
    names = {p.source: p.via for p in failed if p.source in guilty and p.via}
    names |= {p.target: name_of(context.networks[p.target], p.address) for p in failed if p.target in guilty}
    return advice.socket.black_hole(nodes, lost, passes, names)
