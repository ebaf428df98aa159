"""Other ports, partitions and GIDs to try when the rails do not work as they are. The best come first."""

from collections.abc import Callable, Hashable, Iterator
from itertools import islice

from ringdoctor.analysis.fabric import Fabric
from ringdoctor.model.addresses import subnet
from ringdoctor.model.findings import Settings
from ringdoctor.model.names import listing
from ringdoctor.model.plan import Change
from ringdoctor.model.rdma import ETHERNET, INFINIBAND, Gid, Port
from ringdoctor.model.units import share_of_speed
from ringdoctor.nccl.rdma import addressing, transport
from ringdoctor.nccl.rdma.rails import View
from ringdoctor.plan.reenable_rdma import Values, hca_value, undo

Ports = dict[str, list[Port]]
"""By node."""

_MOST_PER_KIND = 5
_MEANWHILE = "Until it is repaired, this keeps NCCL to {}"


def _only(fabric: Fabric, wanted: Ports, reason: str, cost: str = "") -> Iterator[Change]:
    """Yield the NCCL_IB_HCA that keeps each node to these ports, as one value for all where possible."""
    if not wanted or not all(wanted.values()):
        return
    wanted = {node: [p for p in fabric.views[node].rdma.ports if p in own] for node, own in wanted.items()}
    values = {node: hca_value(fabric.views[node], ports) for node, ports in wanted.items()}
    union = "=" + ",".join(dict.fromkeys(name for value in values.values() for name in value[1:].split(",")))
    if len(set(values.values())) > 1 and all(
        transport.listed(fabric.views[node].facts, {"NCCL_IB_HCA": union}) == ports
        for node, ports in wanted.items()
    ):
        values = dict.fromkeys(values, union)
    yield Change({node: {"NCCL_IB_HCA": value} for node, value in values.items()}, reason, cost)


def _rate(fabric: Fabric, wanted: Ports) -> float:
    """Gbit/s of the slowest node, were it kept to these ports."""
    views = ((fabric.views[node], ports) for node, ports in wanted.items())
    used = (view.roles_among(ports).rings for view, ports in views)
    return min((sum(port.rate or 0 for port in ports) for ports in used), default=0)


def _fastest_first(fabric: Fabric, choices: dict[str, Ports], sentence: str) -> Iterator[Change]:
    """Yield a change for each choice of ports, the fastest first.

    Its reason is `sentence`, with the choice's name in place of `{}` and any loss of bandwidth after it.
    """
    before = fabric.model.rate if fabric.model else 0
    rates = {what: _rate(fabric, wanted) for what, wanted in choices.items()}
    for what in sorted(choices, key=lambda what: -rates[what]):
        reason, cost = f"{sentence.format(what)}.", ""
        if 0 < rates[what] < before:
            loss = f"{rates[what]:,g} Gbit/s per node in place of {before:,g}"
            reason = f"{sentence.format(what)}: {loss}. That is {share_of_speed(before, rates[what])}."
            cost = f"The job then has {loss}: {share_of_speed(before, rates[what])}."
        yield from _only(fabric, choices[what], reason, cost)


def _live(fabric: Fabric) -> Ports:
    """Every port that is up, whatever NCCL_IB_HCA says."""
    return {node: transport.listed(fabric.views[node].facts, {}) for node in fabric.ports}


def _by_layer(live: Ports) -> dict[str, Ports]:
    return {
        f"the {name} ports": {node: [p for p in own if p.link_layer == layer] for node, own in live.items()}
        for layer, name in ((INFINIBAND, "InfiniBand"), (ETHERNET, "RoCE"))
    }


def unfiltered(fabric: Fabric) -> Change | None:
    """Undo NCCL_IB_HCA, where it leaves a node only ports that are down while others are up."""
    views = {node: view for node, view in fabric.views.items() if "NCCL_IB_HCA" in view.env}
    if not any(not view.used and transport.listed(view.facts, {}) for view in views.values()):
        return None
    settings = {node: undo(view.facts, "NCCL_IB_HCA", "") for node, view in views.items()}
    return Change(settings, "NCCL then takes the ports that are up.")


def link_layers(fabric: Fabric) -> Iterator[Change]:
    """Offer InfiniBand alone and RoCE alone, where a rail mixes the two."""
    if any(fault.kind == "layers" for fault in fabric.faults):
        sentence = "This keeps NCCL to {}, which every node has"
        yield from _fastest_first(fabric, _by_layer(_live(fabric)), sentence)


def _default_partition(fabric: Fabric) -> Iterator[Change]:
    """Offer to undo a choice of partition on RoCE."""
    settings: Settings = {}
    for node, view in fabric.views.items():
        for name, neutral in (("NCCL_IB_PKEY", "0"), ("NCCL_IB_PKEY_VALUE", "-1")):
            if name in view.env:
                settings.setdefault(node, {}).update(undo(view.facts, name, neutral))
    yield Change(settings, "RoCE has no partitions, and NCCL's default key is the only one.")


def partitions(fabric: Fabric) -> Iterator[Change]:
    """Offer the partitions that every node is in.

    NCCL_IB_PKEY is one index for all of a node's ports, and may differ from node to node.
    """
    first = fabric.rails.get(min(fault.rail for fault in fabric.faults), {})
    if any(port.link_layer == ETHERNET for port, _ in first.values()):
        yield from _default_partition(fabric)
        return
    places: dict[int, dict[str, int]] = {}
    for node, (port, _) in first.items():
        if fabric.views[node].version < addressing.READS_PKEY:
            return
        # A port may hold both memberships of one partition. The full one comes last, and stays.
        for key, index in sorted((key, -index) for index, key in (port.pkeys or {}).items() if key):
            places.setdefault(addressing.partition(key), {})[node] = -index

    def lets_all_talk(indexes: dict[str, int]) -> bool:
        keys = {node: addressing.pkey_at(first[node][0], index) or 0 for node, index in indexes.items()}
        return len(keys) == len(first) and not addressing.outsiders(keys)

    shared = {number: indexes for number, indexes in places.items() if lets_all_talk(indexes)}
    for number in sorted(shared, key=lambda number: sum(shared[number].values()))[:_MOST_PER_KIND]:
        settings: Settings = {}
        for node, index in shared[number].items():
            view = fabric.views[node]
            if first[node][1].pkey != index:
                settings[node] = {"NCCL_IB_PKEY": str(index)}
                if "NCCL_IB_PKEY_VALUE" in view.env:
                    settings[node] |= undo(view.facts, "NCCL_IB_PKEY_VALUE", "-1")
        reason = (
            f"Every node is in partition {number:#06x}, and NCCL_IB_PKEY is its place in that node's table."
        )
        yield Change(settings, reason)


_STEERING = {"NCCL_IB_GID_INDEX": "-1", "NCCL_IB_ADDR_RANGE": "", "NCCL_IB_ADDR_FAMILY": "AF_INET"}
_STEERING |= {"NCCL_IB_ROCE_VERSION_NUM": "2"}


def _unsteered(view: View) -> Values:
    """Undo the variables that steer NCCL's choice of GID."""
    values: Values = {}
    for name in (name for name in _STEERING if name in view.env):
        values |= undo(view.facts, name, _STEERING[name])
    return values


def _pinned(view: View, port: Port, index: int) -> Values:
    """Return the settings that select this GID index, without pinning one that NCCL would choose anyway."""
    if view.end(port).gid == index:
        return {}
    if addressing.gid_index(port, {}, view.version) == index:
        return _unsteered(view)
    return {"NCCL_IB_GID_INDEX": str(index)}


def _subnet(view: View, gid: Gid) -> Hashable:
    if gid.family == "link-local":
        return gid.version, gid.family
    entry = view.facts.network.owner(gid.address) if view.facts.network else None
    usual_prefix = 24 if gid.family == "IPv4" else 64
    prefix = entry.prefix if entry else usual_prefix
    try:
        return gid.version, subnet(gid.address, prefix)
    except ValueError:
        return gid.address


def _kinds(view: View, port: Port) -> Iterator[tuple[Hashable, Gid]]:
    """Yield each GID under the keys that its counterparts on other nodes may share.

    One key is its subnet. The other, for routed fabrics, is its position among the GIDs of its family and
    version.
    """
    seen: dict[Hashable, int] = {}
    for gid in port.gids or ():
        sort = gid.family, gid.version
        seen[sort] = seen.get(sort, 0) + 1
        yield _subnet(view, gid), gid
        yield (sort, seen[sort]), gid


def gids(fabric: Fabric) -> Iterator[Change]:
    """Offer other RoCE GIDs: NCCL's own choice, then IPv6, then each kind that all nodes have."""
    first = fabric.rails.get(min(fault.rail for fault in fabric.faults), {})
    if any(port.link_layer != ETHERNET for port, _ in first.values()):
        return
    views = {node: fabric.views[node] for node in first}
    if all(view.version >= addressing.CHOOSES_GID for view in views.values()):
        free = {node: values for node, view in views.items() if (values := _unsteered(view))}
        yield Change(free, "NCCL finds the right GID by itself.")
        if all(any(gid.family == "IPv6" for gid in port.gids or ()) for port, _ in first.values()):
            ipv6 = {node: {**free.get(node, {}), "NCCL_IB_ADDR_FAMILY": "AF_INET6"} for node in views}
            yield Change(ipv6, "NCCL then takes each port's IPv6 GID.")
    classes: dict[Hashable, dict[str, Gid]] = {}
    for node, (port, _) in first.items():
        for kind, gid in _kinds(views[node], port):
            classes.setdefault(kind, {}).setdefault(node, gid)
    shared = {
        tuple(gid.index for gid in own.values()): own
        for own in classes.values()
        # Link-local addresses cross no router, so only a write can show that they work.
        if len(own) == len(first) and (fabric.witnesses or next(iter(own.values())).family != "link-local")
    }

    def order(own: dict[str, Gid]) -> tuple[bool, bool, bool]:
        gid = next(iter(own.values()))
        return gid.family == "link-local", gid.version == 1, gid.family != "IPv4"

    for own in islice(sorted(shared.values(), key=order), _MOST_PER_KIND):
        pins = {node: _pinned(views[node], first[node][0], gid.index) for node, gid in own.items()}
        settings = {node: values for node, values in pins.items() if values}
        yield Change(
            settings, f"That selects each node's {next(iter(own.values())).family} GID that its peers reach."
        )


def _by_subnet(fabric: Fabric) -> Iterator[Change]:
    """Offer routing by subnet, where nodes are cabled to each other and not by rail."""
    settings: Settings = {node: {"NCCL_IB_SUBNET_AWARE_ROUTING": "1"} for node in fabric.views}
    is_roce = all(port.link_layer == ETHERNET for own in fabric.ports.values() for port in own.values())
    if is_roce and not fabric.by_subnet and fabric.changed(settings).by_subnet:
        yield Change(settings, "NCCL then takes, for each peer, the port that is on that peer's subnet.")


def _all_but_dead(fabric: Fabric) -> Iterator[Change]:
    """Offer to leave out only the ports on which writes fail, on every node so that the rails stay paired."""
    if any(fault.kind != "writes" for fault in fabric.faults):
        return
    rails = [fabric.rails[fault.rail] for fault in fabric.faults]
    rails += [fabric.unused_rails[rail] for rail in fabric.unused_failures]
    dead = {(node, port.label) for members in rails for node, (port, _) in members.items()}
    rest = {n: [p for p in fabric.views[n].listed if (n, p.label) not in dead] for n in fabric.ports}
    yield from _fastest_first(fabric, {"the ports that work": rest}, _MEANWHILE)


def other_ports(fabric: Fabric) -> Iterator[Change]:
    """Offer all ports but the dead ones, then the rails that work and the ports that NCCL passed over."""
    yield from _by_subnet(fabric)
    yield from _all_but_dead(fabric)
    bad, live = {fault.rail for fault in fabric.faults}, _live(fabric)
    uneven = {rail for rail, members in fabric.rails.items() if len(members) < len(fabric.ports)}
    common = set.intersection(*({port.label for port in own} for own in live.values()))
    usual = common - fabric.passed_over
    same = {node: [port for port in own if port.label in (usual or common)] for node, own in live.items()}

    def without(rails: set[int]) -> Ports:
        return {n: [p for rail, p in own.items() if rail not in rails] for n, own in fabric.ports.items()}

    choices = {
        "the rails that work": without(bad),
        "the rails that work on every node": without(bad | uneven),
        "the same ports on every node" if usual else "the spare ports that every node has": same,
        **(_by_layer(live) if any(fault.kind == "uneven" for fault in fabric.faults) else {}),
        "the other ports": {
            node: [port for port in live[node] if port not in own.values()]
            for node, own in fabric.ports.items()
        },
    }
    yield from _fastest_first(fabric, choices, _MEANWHILE)


def leaving_out(fabric: Fabric, labels: set[str]) -> Iterator[Change]:
    """Offer the ports that NCCL lists now, without these, unless that leaves a node with none."""
    rest = {node: [p for p in view.listed if p.label not in labels] for node, view in fabric.views.items()}
    choice = {listing(sorted(labels)): rest}
    yield from _fastest_first(fabric, choice, "Until it is repaired, this leaves out {}")


REPAIRS: dict[str, Callable[[Fabric], Iterator[Change]]] = {
    "rdma-layer": link_layers,
    "rdma-pkey": partitions,
    "rdma-gid": gids,
    "rdma-ports": other_ports,
}
