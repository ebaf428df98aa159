"""Which rendezvous the job was given, and which node would have to host it."""

from collections import Counter
from typing import NamedTuple

from ringdoctor.agent.probes.operations import Listening
from ringdoctor.model.addresses import is_loopback
from ringdoctor.model.snapshot import Rendezvous, Snapshot

TORCHRUN_PORT = 29500


class Wish(NamedTuple):
    """Holds the rendezvous that the job asks for: its host, each node's MASTER_ADDR, and the port."""

    host: str
    addrs: dict[str, str]
    port: int | None

    def met_by(self, listener: Listening) -> Rendezvous:
        found = listener["master_port"], listener["problem"], listener["by_check"]
        return Rendezvous(self.host, listener["port"], self.addrs, self.port, *found)


def wish(snapshot: Snapshot) -> Wish:
    request, nodes = snapshot.request, list(snapshot.networks)

    def from_env(name: str) -> dict[str, str]:
        values = {node: snapshot.facts[node].env.get(name) for node in nodes if request.master_from_env}
        return {node: value for node, value in values.items() if value}

    addrs = dict.fromkeys(nodes, request.master_addr) if request.master_addr else from_env("MASTER_ADDR")
    host, each = _host(snapshot, addrs), from_env("MASTER_PORT")
    ports = [int(text) for text in [each.get(host, ""), *each.values()] if text.isdecimal() and len(text) < 6]
    port = request.master_port or next((port for port in ports if 0 < port < 65536), None)
    if addrs and _names_a_lost_node(snapshot, addrs):
        return Wish(nodes[0], {}, None)
    return Wish(host, addrs, port or (TORCHRUN_PORT if addrs else None))


def _names_a_lost_node(snapshot: Snapshot, addrs: dict[str, str]) -> bool:
    """That node is already a finding, and without it there is no rendezvous to test."""
    lost = {node.rpartition("@")[2] for node in snapshot.lost}
    return any(addr in lost or addr.partition(".")[0] in lost for addr in addrs.values())


def _host(snapshot: Snapshot, addrs: dict[str, str]) -> str:
    """The node that the name leads to, else the one that it names, else the first, as under torchrun."""
    networks = snapshot.networks
    votes = Counter(
        address
        for node, addr in addrs.items()
        for address in snapshot.facts[node].resolved.get(addr) or []
        if not is_loopback(address)
    )
    for address, _ in votes.most_common():
        for node, network in networks.items():
            if network.owner(address):
                return node
    names = set(addrs.values())
    return next((n for n in networks if {n, snapshot.facts[n].hostname} & names), next(iter(networks)))
