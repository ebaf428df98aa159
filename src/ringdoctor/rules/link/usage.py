"""Which interfaces a job depends on, and how to run without a node."""

import re
from collections.abc import Iterable

from ringdoctor.causes import advice
from ringdoctor.model.facts import Interface, Network
from ringdoctor.nccl.rdma.rails import View
from ringdoctor.nccl.sockets.interfaces import Endpoint
from ringdoctor.nccl.sockets.selection import Selection
from ringdoctor.rules.context import RuleContext

NOMINAL_DRIVERS = (
    *("virtio_net", "hv_netvsc", "mana", "vmxnet3", "vif", "e1000"),
    *("ena", "gve", "ixgbevf", "iavf"),
)
"""Of virtual machines, whose hosts limit them to less than these report."""


def interfaces_of(network: Network, endpoints: Iterable[Endpoint]) -> list[Interface]:
    return named(network, (endpoint.interface for endpoint in endpoints))


def named(network: Network, names: Iterable[str]) -> list[Interface]:
    """Return the interfaces of these names that the node has, each once."""
    found = filter(None, map(network.interface, names))
    return list({interface.name: interface for interface in found}.values())


def depended_on(network: Network, selection: Selection, view: View | None) -> list[Interface]:
    """Return NCCL's socket interfaces and those of its RDMA ports, with the members of any bond."""
    names = [endpoint.interface for endpoint in selection.in_use]
    names += [name for port in (view.used if view else []) for name in port.netdevs]
    names += [member for interface in named(network, names) for member in interface.members]
    return named(network, names)


def selections(context: RuleContext) -> dict[str, Selection]:
    """Return what NCCL uses on each node once the plan's settings are applied."""
    return {node: context.select(node, context.settings.get(node)) for node in context.networks}


def exclusion(context: RuleContext, nodes: list[str]) -> str:
    """Return how to keep a job off these nodes, in the launcher's terms."""
    hosts = [_scheduler_name(node, context.snapshot.facts[node].hostname) for node in nodes]
    return advice.launcher.leave_out(context.snapshot.launcher, nodes, hosts)


def _scheduler_name(node: str, hostname: str) -> str:
    """Return the name by which SLURM knows a node that the user gave as a login or an address."""
    return hostname.partition(".")[0] if re.search(r"[@:]|^[\d.]+$", node) else node
