"""InfiniBand ports whose partition keys do not let them talk."""

from collections.abc import Iterator
from itertools import islice

from ringdoctor.causes import advice
from ringdoctor.model.findings import NotChecked
from ringdoctor.model.names import count, fold
from ringdoctor.model.rdma import ETHERNET, Port
from ringdoctor.nccl.rdma import addressing
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma.fixes import rows, set_on, setting
from ringdoctor.rules.rdma.rail_faults import Trouble, trouble

_MOST_IN_A_NOTE = 16
_STEERING = ("NCCL_IB_PKEY", "NCCL_IB_PKEY_VALUE")


def _table(port: Port) -> str:
    slots = (
        f"{index}:{'?' if key is None else format(key, '#06x')}" for index, key in (port.pkeys or {}).items()
    )
    return " ".join(slots) or "empty"


def _note_to_the_administrator(found: Trouble) -> str:
    ports = []
    for fault in found.faults:
        members = found.members(fault)
        ports += [(node, port) for node, (port, _) in islice(members.items(), len(fault.nodes) + 1)]
    lines = [
        f"{node} {port.label}, port GUID {port.guid or 'unknown'}, pkeys (index:key) {_table(port)}"
        for node, port in ports[:_MOST_IN_A_NOTE]
    ]
    if len(ports) > _MOST_IN_A_NOTE:
        lines.append(
            f"and {count(len(ports) - _MOST_IN_A_NOTE, 'more port')} on "
            f"{fold(n for n, _ in ports[_MOST_IN_A_NOTE:])}"
        )
    return advice.rdma.shared_partition(lines)


@rule
def partitions(context: RuleContext) -> Iterator[Result]:
    """Report InfiniBand ports that cannot talk in the partition that NCCL uses."""
    found = trouble(context, "pkey")
    if found is None:
        return
    members = found.members()
    keys = {node: addressing.pkey_at(port, end.pkey) for node, (port, end) in members.items()}

    def describe(node: str) -> str:
        (port, end), key = members[node], keys[node]
        role = "full" if (key or 0) & addressing.FULL_MEMBER else "limited"
        held = f"{key:#06x}, a {role} member of {addressing.partition(key):#06x}" if key else "nothing"
        network = context.facts[node].network
        links = [link for name in port.netdevs if network and (link := network.interface(name))]
        ipoib = "".join(f"\t{link.name} MTU {link.mtu}" for link in links[:1])
        chosen = setting(context.facts[node], *_STEERING)
        return f"{port.label}\tindex {end.pkey} holds {held}\ttable {_table(port)}{ipoib}\t{chosen}".rstrip()

    known = [key for key in keys.values() if key is not None]
    if any(port.link_layer == ETHERNET for port, _ in members.values()):
        summary = "NCCL is told to use a partition on RoCE ports, which have none but the default."
    elif not all(known):
        summary = "NCCL will use an empty slot of the partition table. NCCL_IB_PKEY is an index, not a key."
    elif len(set(map(addressing.partition, known))) > 1:
        summary = "The ports are in different InfiniBand partitions at the index that NCCL uses."
    elif found.faults[0].kind == "pkey":
        summary = "These ports are limited members of their partition, and two limited members cannot talk."
    else:
        summary = "The partition that NCCL uses carries no traffic between these ports, and another one does."
    fix = "" if found.mended else _note_to_the_administrator(found)
    finding = found.finding("rdma.pkey", summary, rows(members, describe), fix)
    finding.variables = set_on(context, members, *_STEERING)
    yield finding


@rule
def unread_keys(context: RuleContext) -> Iterator[Result]:
    """Note the nodes whose partition key in use could not be read."""
    nodes = [
        node
        for members in context.enabled.rails.values()
        for node, (port, end) in members.items()
        if end.gid is None and len(members) > 1 and addressing.pkey_at(port, end.pkey) is None
    ]
    if nodes:
        yield NotChecked(f"the partition keys on {fold(nodes)}", "sysfs does not show the one in use")
