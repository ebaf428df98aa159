"""The best network that works on every node: the fabric as it is, then repaired, then TCP."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ringdoctor.analysis import fallback_cost
from ringdoctor.analysis.fabric import Fabric, matters
from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.findings import Settings
from ringdoctor.model.names import listing
from ringdoctor.model.plan import Change, Plan
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import environment
from ringdoctor.nccl.rdma import transport
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.plan import reenable_rdma
from ringdoctor.plan.ranking import Ranking
from ringdoctor.plan.repairs import REPAIRS, unfiltered

FALLBACK = "rdma-fallback"


@dataclass
class Search:
    """The outcome of a search for RDMA settings: the best fabric so far, and the changes that give it."""

    enabled: Fabric
    """Without the settings that keep NCCL from it. Faults are reported as they show here."""
    best: Fabric
    changes: dict[str, Change] = field(default_factory=dict)
    untried: list[tuple[Fabric, Fabric]] = field(default_factory=list)
    """Fabrics on which writes failed, each with a variant that may cure it and is yet to be measured."""

    @property
    def works(self) -> bool:
        return not self.best.split and not self.best.faults


def search(snapshot: Snapshot) -> Search:
    """Undo the settings that turn RDMA off, then try each kind of repair while faults remain."""
    enabled, undone = reenable_rdma.enable(Fabric(snapshot))
    found = Search(enabled, enabled, undone)
    if change := unfiltered(enabled):
        found.changes["rdma-idle"], found.best = change, enabled.changed(change.settings)
    for topic, variants in REPAIRS.items():
        if any(fault.kind != "memlock" for fault in found.best.faults):
            _try(found, topic, variants(found.best))
    return found


def _try(found: Search, topic: str, variants: Iterable[Change]) -> None:
    """Adopts the first of the variants that leave the fewest faults."""
    current, tried = found.best, []
    witnesses = dict.fromkeys(node for pair in current.witnesses for node in pair)
    for change in variants:
        if not change.settings or change.settings in tried:
            continue
        tried.append(change.settings)
        if witnesses:
            sample = current.changed(change.settings, only=witnesses)
            if len(sample.faults) >= len(found.best.faults):
                continue
            if not _proven(current, sample):
                found.untried.append((current, sample))
                continue
        variant = current.changed(change.settings)
        if len(variant.faults) < len(found.best.faults):
            found.changes[topic], found.best = change, variant
        if not found.best.faults:
            return


def _proven(failed: Fabric, variant: Fabric) -> bool:
    """Whether a write passed under the variant between two nodes whose write had failed."""
    pairs = set(map(frozenset, failed.witnesses))
    return any(
        write.outcome == "ok" and frozenset((write.one.node, write.other.node)) in pairs
        for rail, writes in variant.writes.items()
        if rail is not None
        for write in writes
    )


def changes(snapshot: Snapshot, *, give_up: bool = False) -> dict[str, Change]:
    """Return the changes that make RDMA work, else a fallback to TCP.

    `give_up` asks for TCP even though the probes found nothing wrong.
    """
    if not matters(snapshot):
        return {}
    found = search(snapshot)
    if len(snapshot.nodes) == 1:
        return {topic: change for topic, change in found.changes.items() if topic == "net-demand"}
    if found.works and not give_up:
        return found.changes
    views = Fabric(snapshot).views
    already_on_tcp = all(view.network == transport.SOCKET and not view.fast for view in views.values())
    if snapshot.request.require_rdma or already_on_tcp:
        return {}
    # Plugins take no notice of NCCL_IB_DISABLE, and with NCCL_NET it is an error.
    plain = all(
        v.network in (transport.IB, transport.SOCKET) and "NCCL_NET" not in v.env for v in views.values()
    )
    values: dict[str, str | None] = {"NCCL_IB_DISABLE": "1"} if plain else {"NCCL_NET": transport.SOCKET}
    return {FALLBACK: Change({node: dict(values) for node in snapshot.alive}, "")}


def unrepaired(snapshot: Snapshot) -> dict[str, Change] | None:
    """Return the changes under which NCCL should try the fabric as it is, or None if it would not use one.

    There are none where the job is set up for RDMA. Otherwise they undo what keeps NCCL from it.
    """
    if len(snapshot.alive) < 2 or not matters(snapshot):
        return None
    configured = Fabric(snapshot)
    if len(configured.fast) == len(configured.views):
        return {} if configured.fast else None
    enabled, undone = reenable_rdma.enable(configured)
    return undone if enabled.fast else None


def finish_fallback(snapshot: Snapshot, reach: Reach, select: Selector, plan: Plan) -> None:
    """Move TCP to the fastest interface that works, and say what the step down costs."""
    if FALLBACK not in plan.changes:
        if "net-demand" in plan.changes and _leaves_fabric_unused(snapshot, plan):
            demand = plan.changes["net-demand"]
            demand.cost = _cost_of_tcp(snapshot, select, plan)
            demand.reason = f"{demand.reason} {demand.cost}"
        return
    if names := _faster_interfaces(snapshot, reach, select, plan.settings):
        union = set(names.values())
        networks = snapshot.networks
        shared = all(
            entry.interface == name or entry.interface not in union
            for node, name in names.items()
            for entry in networks[node].addresses
        )
        values = dict.fromkeys(names, ",".join(sorted(union))) if shared else names
        earlier = _earlier(plan)
        plan.changes["nccl-interface"] = Change(
            {
                node: {**earlier.get(node, {}), "NCCL_SOCKET_IFNAME": f"={value}"}
                for node, value in values.items()
            },
            f"For TCP, chose {listing(names.values())}: the fastest that every peer reached.",
        )
    price = fallback_cost.of_tcp(snapshot, select, plan.settings)
    plan.changes[FALLBACK].reason = f"Until it is repaired, this runs the job over TCP. {price}".strip()
    plan.changes[FALLBACK].cost = _cost_of_tcp(snapshot, select, plan)


def _cost_of_tcp(snapshot: Snapshot, select: Selector, plan: Plan) -> str:
    return f"The job then runs over TCP. {fallback_cost.of_tcp(snapshot, select, plan.settings)}".strip()


def _leaves_fabric_unused(snapshot: Snapshot, plan: Plan) -> bool:
    views = Fabric(snapshot).changed(plan.settings).views.values()
    return len(views) > 1 and any(not view.fast and (view.used or view.rdma.slingshot) for view in views)


def _faster_interfaces(
    snapshot: Snapshot, reach: Reach, select: Selector, settings: Settings
) -> dict[str, str]:
    """Return each node's fastest working interface, or nothing if the slowest node would not gain."""
    ranking, names, before, after = Ranking(snapshot, reach), {}, [], []
    for node, network in snapshot.networks.items():
        facts = snapshot.facts[node]
        env = environment.effective(facts, settings[node])
        each = (
            endpoint
            for name in dict.fromkeys(entry.interface for entry in network.addresses)
            for endpoint in interfaces.sockets(facts, {**env, "NCCL_SOCKET_IFNAME": f"={name}"})
        )
        best = ranking.best(node, (endpoint for endpoint in each if reach.works(node, endpoint.address)))
        if best is None:
            return {}
        names[node] = best.interface
        before.append(fallback_cost.speed(facts, select(node, settings[node]).carriers) or 0)
        after.append(fallback_cost.speed(facts, [best]) or 0)
    return names if names and min(after) > min(before) else {}


def _earlier(plan: Plan) -> Settings:
    return plan.changes["nccl-interface"].settings if "nccl-interface" in plan.changes else {}
