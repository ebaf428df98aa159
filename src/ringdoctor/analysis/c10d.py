"""What stops torchrun's c10d rendezvous, which goes by host names where the static one is told.

From `torch.distributed.elastic.rendezvous`: `_matches_machine_hostname` decides who starts the store. Each
node then advertises `socket.getfqdn()`, the first in sorted order becomes rank 0, and all connect to that
name.
"""

import ipaddress
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.addresses import is_loopback
from ringdoctor.model.facts import Facts
from ringdoctor.model.snapshot import Snapshot

Kind = Literal["own-name-unknown", "no-host", "unresolvable", "loopback", "unreachable"]


class Obstacle(NamedTuple):
    """One reason why the rendezvous fails: on `node`, `name` leads to `addresses`."""

    kind: Kind
    node: str
    name: str
    addresses: list[str]


def advertised(facts: Facts) -> str | None:
    """Return the name or address that a node gives its peers, if that is known."""
    return facts.env.get("PET_LOCAL_ADDR") or facts.fqdn


def first_rank(snapshot: Snapshot) -> tuple[str, str] | None:
    """Return the node that becomes rank 0, and what it advertises. None if any node's name is unknown."""
    names = {node: advertised(snapshot.facts[node]) or "" for node in snapshot.networks}
    if len(names) < 2 or not all(names.values()):
        return None
    return min(names.items(), key=lambda item: item[1])


def addresses_of(facts: Facts, name: str) -> list[str] | None:
    """Return what a name or an address leads to on a node. None where that is not known."""
    try:
        return [str(ipaddress.ip_address(name))]
    except ValueError:
        return facts.resolved.get(name)


def hosting_obstacles(snapshot: Snapshot, host: str, endpoint: str) -> Iterator[Obstacle]:
    """Yield what keeps the nodes from agreeing that `host` starts the store at `endpoint`."""
    for node in snapshot.networks:
        facts = snapshot.facts[node]
        own = facts.resolved.get(facts.hostname)
        is_told = "is_host" in facts.env.get("PET_RDZV_CONF", "")
        if is_told or own is None or endpoint == facts.hostname:
            continue
        if not own:  # torch does not catch the resolver's error
            yield Obstacle("own-name-unknown", node, facts.hostname, own)
        elif node == host and (wanted := addresses_of(facts, endpoint)) and set(own).isdisjoint(wanted):
            yield Obstacle("no-host", node, facts.hostname, own)


def advertising_obstacles(snapshot: Snapshot, reach: Reach) -> Iterator[Obstacle]:
    """Yield the nodes on which the name that rank 0 advertises does not lead to it."""
    first = first_rank(snapshot)
    if first is None:
        return
    leader, name = first
    networks = snapshot.networks
    # Where none of its addresses works, the name is not what is wrong.
    has_a_way = any(reach.works(leader, entry.address) for entry in networks[leader].addresses)
    for node in networks:
        facts = snapshot.facts[node]
        found = addresses_of(facts, name)
        if found is None:
            continue
        if not found:
            yield Obstacle("unresolvable", node, name, found)
        elif all(map(is_loopback, found)):
            if node != leader and not facts.shares_network_with(snapshot.facts[leader]):
                yield Obstacle("loopback", node, name, found)
        elif has_a_way and not any(_leads(reach, node, leader, address) for address in found):
            yield Obstacle("unreachable", node, name, found)


def _leads(reach: Reach, node: str, leader: str, address: str) -> bool:
    failed = (p for p in reach.failures(leader, address) if p.source == node and p.outcome != "stalled")
    return leader in reach.owners(address) and not any(failed)
