"""Which rendezvous the job was given, and which node would have to host it."""

from collections import Counter
from typing import NamedTuple

from ringdoctor.agent.facts.operations import RESOLVE, Resolve
from ringdoctor.agent.probes.operations import Listening
from ringdoctor.analysis import c10d
from ringdoctor.model.addresses import is_loopback
from ringdoctor.model.snapshot import Rendezvous, Snapshot
from ringdoctor.survey.session import Session

TORCHRUN_PORT = 29500
_RESOLVER_SECONDS = 10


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


def resolve_first_rank(session: Session, snapshot: Snapshot) -> dict[str, list[str]]:
    """Have every node resolve the name that c10d's rank 0 advertises.

    Returns that node with those of its own addresses that the name leads to, which need probing.
    """
    first = c10d.first_rank(snapshot)
    if first is None or snapshot.launcher in ("ray", "peers"):
        return {}
    (leader, name), networks = first, snapshot.networks
    facts = {node: snapshot.facts[node] for node in networks}
    unasked = [
        node for node, own in facts.items() if name not in own.resolved and not c10d.addresses_of(own, name)
    ]
    args = dict.fromkeys(unasked, Resolve(names=[name]))
    for node, found in session.ask(RESOLVE, args, snapshot.request.timeout + _RESOLVER_SECONDS).items():
        facts[node].resolved = {**facts[node].resolved, **found}
    addresses = dict.fromkeys(a for own in facts.values() for a in c10d.addresses_of(own, name) or [])
    return {leader: [a for a in addresses if networks[leader].owner(a) and not is_loopback(a)]}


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
