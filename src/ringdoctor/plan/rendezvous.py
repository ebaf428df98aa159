"""A master address and port that every node has reached, as close as possible to what the user gave."""

from collections import Counter

from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.addresses import is_loopback, needs_scope, with_port
from ringdoctor.model.findings import Master, Settings
from ringdoctor.model.master import stray_ports
from ringdoctor.model.plan import Change, Plan
from ringdoctor.model.snapshot import Rendezvous, Snapshot
from ringdoctor.nccl.sockets.interfaces import Endpoint
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.plan.ranking import Ranking


def choose(snapshot: Snapshot, reach: Reach, select: Selector, plan: Plan) -> Master | None:
    """Return a master that every node reached, preferring the user's address and port."""
    given, nodes = snapshot.rendezvous, snapshot.networks
    if given is None or given.host not in nodes:
        return None
    reached = {
        (probe.source, probe.address, probe.port)
        for probe in snapshot.probes
        if probe.target == given.host and probe.outcome == "ok"
    }

    def works(port: int, addresses: dict[str, list[str]]) -> bool:
        return all(
            any((node, address, port) in reached for address in each) for node, each in addresses.items()
        )

    candidates = []
    if given.addrs:
        resolved = {
            node: snapshot.facts[node].resolved.get(given.addrs.get(node, "")) or [] for node in nodes
        }
        candidates.append((_common_addr(given), resolved))
    if own := best_address(snapshot, reach, select, plan, given.host):
        candidates.append((own, {node: [own] for node in nodes if node != given.host}))
    for addr, addresses in candidates:
        for port in filter(None, (given.bound_port, given.free_port)):
            if works(port, addresses):
                return Master(given.host, addr, port)
    return None


def best_address(snapshot: Snapshot, reach: Reach, select: Selector, plan: Plan, host: str) -> str | None:
    """The host's address that its peers should use: one that they reached, and NCCL's own among equals."""
    nodes = snapshot.networks
    if len(nodes) == 1:
        return "127.0.0.1"
    usable = [
        Endpoint(entry.name, entry.address)
        for entry in nodes[host].addresses
        if reach.works(host, entry.address) and not needs_scope(entry.address)
    ]
    bootstrap = select(host, plan.settings.get(host)).bootstrap
    if bootstrap in usable and not is_loopback(bootstrap.address):
        return bootstrap.address
    best = Ranking(snapshot, reach).best(host, usable)
    return best.address if best else None


def change(snapshot: Snapshot, plan: Plan) -> Change | None:
    """Set MASTER_ADDR and MASTER_PORT, where the plan's master differs from the user's."""
    given, master = snapshot.rendezvous, plan.master
    if given is None or master is None:
        return None
    values: dict[str, str | None] = {}
    if given.addrs and master.addr != _common_addr(given):
        values["MASTER_ADDR"] = master.addr
    if (given.port and master.port != given.port) or stray_ports(snapshot):
        values["MASTER_PORT"] = str(master.port)
    settings: Settings = {node: dict(values) for node in snapshot.networks}
    reason = f"Every node reached {with_port(master.addr, master.port)} on {master.node}."
    return Change(settings, reason) if values else None


def _common_addr(given: Rendezvous) -> str:
    """Return the master address that most nodes have. The master's own may be `localhost`."""
    others = [addr for node, addr in given.addrs.items() if node != given.host]
    return Counter(others or given.addrs.values()).most_common(1)[0][0]
