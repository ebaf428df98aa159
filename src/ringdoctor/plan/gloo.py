"""Interface settings for Gloo, where the address that it would take does not work."""

from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.addresses import is_ipv6, is_loopback, needs_scope
from ringdoctor.model.findings import Settings
from ringdoctor.model.plan import Change, Plan
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import environment
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.nccl.sockets.interfaces import Endpoint
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.plan.ranking import Ranking


class _Planner:
    def __init__(self, snapshot: Snapshot, reach: Reach, select: Selector, earlier: Settings) -> None:
        self.reach, self.select, self.earlier = reach, select, earlier
        self.nodes, self.facts = snapshot.networks, snapshot.alive

    def choice(self, node: str, name: str | None = None) -> interfaces.Gloo:
        facts = self.facts[node]
        changes = {"GLOO_SOCKET_IFNAME": name} if name else {}
        return interfaces.gloo(facts, environment.process(facts, changes))

    def cost(self, node: str, name: str | None = None) -> tuple[int, ...]:
        gloo = self.choice(node, name)
        return int(bool(gloo.missing)), *self.reach.cost(node, (each.address for each in gloo.endpoints))

    def best(self, node: str, ranking: Ranking, ipv6: bool | None = None) -> Endpoint | None:
        usable = [
            endpoint
            for entry in self.nodes[node].addresses
            for endpoint in self.choice(node, entry.name).endpoints
            if len(self.nodes) == 1 or not (is_loopback(endpoint.address) or needs_scope(endpoint.address))
            if ipv6 in (None, is_ipv6(endpoint.address))
        ]
        return ranking.best(node, usable, self.select(node, self.earlier.get(node)).bootstrap)

    def in_one_family(self, chosen: dict[str, Endpoint], ranking: Ranking) -> dict[str, Endpoint]:
        """Extend the choice to more nodes, where Gloo would otherwise mix IPv4 and IPv6."""
        addresses = interfaces.gloo_addresses(self.facts, {})
        addresses |= {node: endpoint.address for node, endpoint in chosen.items()}
        if not interfaces.mixes_families(addresses):
            return chosen
        for ipv6 in (False, True):
            odd = [node for node, address in addresses.items() if is_ipv6(address) != ipv6]
            moved = {node: best for node in odd if (best := self.best(node, ranking, ipv6))}
            if all(node in moved and self.reach.works(node, moved[node].address) for node in odd):
                return chosen | moved
        return chosen

    def settings(self, chosen: dict[str, Endpoint]) -> Settings:
        """Set GLOO_SOCKET_IFNAME on the chosen nodes, or on all where one name works everywhere.

        A list of names cannot serve, because Gloo needs every name in it to exist.
        """
        names = {node: endpoint.interface for node, endpoint in chosen.items()}
        name, *others = set(names.values())
        found = {node: own[0].address for node in self.nodes if (own := self.choice(node, name).endpoints)}
        works = all(node in found and self.reach.works(node, found[node]) for node in self.nodes)
        if works and not others and not interfaces.mixes_families(found):
            names = dict.fromkeys(self.nodes, name)
        return {node: {"GLOO_SOCKET_IFNAME": name} for node, name in names.items()}


def change(snapshot: Snapshot, reach: Reach, plan: Plan, select: Selector) -> Change | None:
    """Move Gloo to working interfaces, on the nodes where its own choice fails."""
    planner = _Planner(snapshot, reach, select, plan.settings)
    broken = {node: cost for node in planner.nodes if any(cost := planner.cost(node))}
    if not broken and not interfaces.mixes_families(interfaces.gloo_addresses(planner.facts, {})):
        return None
    ranking = Ranking(snapshot, reach)
    better = {
        node: best
        for node, cost in broken.items()
        if (best := planner.best(node, ranking)) and planner.cost(node, best.interface) < cost
    }
    chosen = planner.in_one_family(better, ranking)
    return Change(planner.settings(chosen), ranking.reason(chosen)) if chosen else None
