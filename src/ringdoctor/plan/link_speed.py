"""What it costs to move NCCL's sockets to a slower network, and which nodes make that necessary."""

from statistics import median_low

from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.addresses import needs_scope
from ringdoctor.model.facts import Interface, Network
from ringdoctor.model.names import listing
from ringdoctor.model.plan import Plan
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.model.units import share_of_speed
from ringdoctor.nccl.sockets.selection import Selector

_NOMINAL_SPEED = 10_000
"""What the kernel reports for veth, tap and the bridges over them."""
_LEAST_LOSS = 1.5


def _speed(link: Interface | None) -> int:
    """Return the link's Mbit/s, or 0 where that is unknown or only nominal."""
    if link is None or link.usb or link.is_local_bridge:
        return 0
    is_nominal = not link.physical and link.speed == _NOMINAL_SPEED
    return 0 if is_nominal else link.speed or 0


def _in_service(network: Network) -> list[Interface]:
    addressed = {entry.interface for entry in network.addresses if not needs_scope(entry.address)}
    return [link for link in network.interfaces if link.running and link.name in addressed]


def idle_ports(snapshot: Snapshot, reach: Reach) -> dict[str, Interface]:
    """Return each node's port without a link or an address, for lack of which it misses its peers."""
    networks, idle = snapshot.networks, {}
    missed: dict[str, set[str]] = {}
    for node, network in networks.items():
        for entry in network.addresses:
            link = network.interface(entry.interface)
            if (
                link
                and link.running
                and not link.is_local_bridge
                and not reach.is_internal(node, entry.address)
            ):
                for probe in reach.failures(node, entry.address):
                    missed.setdefault(probe.source, set()).add(link.name)
    for node, names in missed.items():
        names -= {"lo", *(link.name for link in _in_service(networks[node]))}
        if ports := [link for link in networks[node].interfaces if link.name in names]:
            idle[node] = max(ports, key=_speed)
    return {node: idle[node] for node in networks if node in idle}


def add_cost(snapshot: Snapshot, reach: Reach, select: Selector, plan: Plan) -> None:
    """Give the plan's choice of interfaces its cost, if it takes the job's data off a faster network."""
    change, networks, settings = plan.changes.get("nccl-interface"), snapshot.networks, plan.settings
    if change is None or len(networks) < 2:
        return
    carriers = [
        network.interface(endpoint.interface)
        for node, network in networks.items()
        for endpoint in select(node, settings.get(node)).carriers
    ]
    slow = min((link for link in carriers if link and _speed(link)), key=_speed, default=None)
    if slow is None:
        return
    idle = idle_ports(snapshot, reach)
    best = {node: max(map(_speed, _in_service(network)), default=0) for node, network in networks.items()}
    fast = median_low([speed for node, speed in best.items() if node not in idle] or [0])
    if fast < _LEAST_LOSS * _speed(slow):
        return
    links = {
        node: [link for link in _in_service(own) if _speed(link) >= fast] for node, own in networks.items()
    }
    failed = [
        probe
        for node, network in networks.items()
        for entry in network.addresses
        if any(link.name == entry.interface for link in links[node])
        for probe in reach.failures(node, entry.address)
    ]
    if not failed:  # the slow node has nothing faster, and its peers keep what they had
        return
    guilty = {node for node in networks if not links[node]}
    guilty.update(reach.culprits(probe for probe in failed if probe.source not in guilty))
    names = listing(link.name for own in links.values() for link in own)
    change.cost = (
        f"The job then runs on {slow.name} at {_speed(slow) / 1000:g} Gbit/s in place of {names} at "
        f"{fast / 1000:g} Gbit/s: {share_of_speed(fast, _speed(slow))}."
    )
    change.reason = f"{change.reason} {change.cost}"
    change.at_fault = [node for node in networks if node in guilty]
