"""Interface settings for NCCL, where the ones that it would take do not work."""

from collections.abc import Iterator

from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.findings import Settings
from ringdoctor.model.plan import Change, Plan
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl.environment import Changes
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.nccl.sockets.interfaces import Endpoint
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.plan.ranking import Ranking

Cost = tuple[int, ...]
"""Nodes with no interface at all, then the parts of `Reach.cost`."""


class _NcclPlanner:
    def __init__(self, snapshot: Snapshot, reach: Reach, select: Selector, earlier: Settings) -> None:
        self.snapshot, self.reach, self.earlier = snapshot, reach, earlier
        self.nodes = snapshot.networks
        self.select = select

    def in_use(self, node: str, changes: Changes) -> list[Endpoint]:
        selection = self.select(node, {**self.earlier.get(node, {}), **changes})
        return selection.in_use if selection.bootstrap else []

    def cost(self, settings: Settings) -> Cost:
        costs = []
        for node in self.nodes:
            used = self.in_use(node, settings.get(node, {}))
            costs.append((int(not used), *self.reach.cost(node, (endpoint.address for endpoint in used))))
        return tuple(map(sum, zip(*costs, strict=True)))

    def bases(self) -> Iterator[dict[str, str | None]]:
        """Yield the other settings to try beside NCCL_SOCKET_IFNAME, the fewest first."""
        rooted = any("NCCL_COMM_ID" in self.snapshot.facts[node].env for node in self.nodes)
        roots: list[dict[str, str | None]] = [{}, {"NCCL_COMM_ID": None}] if rooted else [{}]
        for root in roots:
            yield root
            yield {**root, "NCCL_SOCKET_FAMILY": "AF_INET"}
            yield {**root, "NCCL_SOCKET_FAMILY": "AF_INET6"}

    def choose(self, base: Changes, ranking: Ranking) -> dict[str, Endpoint]:
        """Pick each node's best interface under the `base` settings."""
        chosen = {}
        for node, network in self.nodes.items():
            names = dict.fromkeys(entry.interface for entry in network.addresses)
            each = (self.in_use(node, {**base, "NCCL_SOCKET_IFNAME": f"={name}"}) for name in names)
            current = self.in_use(node, {})
            best = ranking.best(
                node, (used[0] for used in each if len(used) == 1), current[0] if current else None
            )
            if best:
                chosen[node] = best
        return self._on_one_network(base, chosen)

    def _on_one_network(self, base: Changes, chosen: dict[str, Endpoint]) -> dict[str, Endpoint]:
        """Where one of the chosen names works on every node, all take it, and the job is on one network."""
        names = dict.fromkeys(endpoint.interface for endpoint in chosen.values())
        if not 1 < len(names) <= interfaces.MOST_INTERFACES:
            return chosen
        for name in names:
            used = {
                node: self.in_use(node, {**base, "NCCL_SOCKET_IFNAME": f"={name}"}) for node in self.nodes
            }
            if all(len(own) == 1 and self.reach.works(node, own[0].address) for node, own in used.items()):
                return {node: own[0] for node, own in used.items()}
        return chosen

    def settings(self, base: Changes, chosen: dict[str, Endpoint]) -> Settings:
        """Express the choice as one value for all nodes where that works, else as one for each."""
        names = ",".join(dict.fromkeys(endpoint.interface for endpoint in chosen.values()))
        shared = {**base, "NCCL_SOCKET_IFNAME": f"={names}"}
        if len(chosen) == len(self.nodes):  # or the others would be sent to addresses that nobody probed
            if base and all(self.in_use(node, base) == [endpoint] for node, endpoint in chosen.items()):
                return {node: dict(base) for node in self.nodes}
            if all(self._serves(node, shared, endpoint) for node, endpoint in chosen.items()):
                return {node: dict(shared) for node in self.nodes}
        return {
            node: {**base, "NCCL_SOCKET_IFNAME": f"={endpoint.interface}"}
            for node, endpoint in chosen.items()
            if self.in_use(node, {}) != [endpoint]
        }

    def _serves(self, node: str, changes: Changes, chosen: Endpoint) -> bool:
        selection = self.select.predicted(node, {**self.earlier.get(node, {}), **changes})
        others = {*selection.in_use, *selection.spares} - {chosen}
        return chosen in selection.in_use and all(self.reach.works(node, other.address) for other in others)


def nccl_change(snapshot: Snapshot, reach: Reach, plan: Plan, select: Selector) -> Change | None:
    """Move NCCL to working interfaces. None if its own choice works, or nothing is better."""
    planner = _NcclPlanner(snapshot, reach, select, plan.settings)
    best, lowest = None, planner.cost({})
    if not any(lowest):
        return None
    ranking = Ranking(snapshot, reach)
    for base in planner.bases():
        chosen = planner.choose(base, ranking)
        settings = planner.settings(base, chosen) if chosen else {}
        if (cost := planner.cost(settings)) < lowest:
            best, lowest = Change(settings, ranking.reason(chosen)), cost
        if not any(lowest):
            break
    return best
