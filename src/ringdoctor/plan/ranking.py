"""Which of a node's addresses is the best one to use."""

from collections import Counter
from collections.abc import Iterable

from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.addresses import Subnet, is_link_local, is_loopback, needs_scope, subnet
from ringdoctor.model.facts import Interface
from ringdoctor.model.names import listing
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl.sockets.interfaces import Endpoint


class Ranking:
    """Orders a node's addresses: reachable first, then physical, then fast, then on the commonest subnet."""

    def __init__(self, snapshot: Snapshot, reach: Reach) -> None:
        self._networks = snapshot.networks
        self._reach = reach
        self._popularity = Counter(
            self._subnet(node, entry.address)
            for node, network in self._networks.items()
            for entry in network.addresses
            if reach.works(node, entry.address)
        )

    def best(
        self, node: str, endpoints: Iterable[Endpoint], preferred: Endpoint | None = None
    ) -> Endpoint | None:
        """Return the best of the endpoints that were probed. One that fails wins only when all do."""

        def order(endpoint: Endpoint) -> tuple[object, ...]:
            interface = self.interface(node, endpoint)
            return (
                self._reach.cost(node, [endpoint.address]),
                is_loopback(endpoint.address) or is_link_local(endpoint.address),
                not interface.physical or interface.usb,
                -(interface.speed or 0),
                -self._popularity[self._subnet(node, endpoint.address)],
                endpoint != preferred,
                not self._networks[node].has_default_route(interface.name),
                interface.index,
            )

        offered = [
            each
            for each in endpoints
            if self._reach.probes(node, each.address) and not self._reach.is_internal(node, each.address)
            if each == preferred or not needs_scope(each.address)
        ]
        return min(offered, key=order, default=None)

    def interface(self, node: str, endpoint: Endpoint) -> Interface:
        return self._networks[node].interface(endpoint.interface) or Interface(endpoint.interface, 0)

    def reason(self, chosen: dict[str, Endpoint]) -> str:
        """Say in a sentence why these interfaces were chosen."""
        names = listing(self._describe(node, endpoint) for node, endpoint in chosen.items())
        if not all(self._reach.works(node, endpoint.address) for node, endpoint in chosen.items()):
            return f"No interface reached every peer, and {names} came closest."
        rivals = any(
            entry.name != endpoint.interface and self._reach.works(node, entry.address)
            for node, endpoint in chosen.items()
            for entry in self._networks[node].addresses
        )
        if rivals:
            rule = "Of the interfaces that every peer reached, physical before virtual, the fastest"
            return f"{rule}: {names}."
        return f"Every peer reached {names}, and no other interface."

    def _describe(self, node: str, endpoint: Endpoint) -> str:
        interface = self.interface(node, endpoint)
        known = interface.physical and interface.speed
        return interface.name + (f" ({(interface.speed or 0) / 1000:g} Gbit/s)" if known else "")

    def _subnet(self, node: str, address: str) -> Subnet | None:
        entry = self._networks[node].owner(address)
        return subnet(address, entry.prefix) if entry else None
