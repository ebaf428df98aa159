"""The options that make torchrun's c10d rendezvous work, as the PET_ variables that torchrun reads."""

from ringdoctor.analysis import c10d
from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.plan import Plan
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.plan.rendezvous import best_address


def options(
    snapshot: Snapshot, reach: Reach, select: Selector, host: str, endpoint: str
) -> dict[str, dict[str, str]]:
    """Return each node's variables for a store on `host`, named as `endpoint` or by its address.

    Nodes that need none are left out.
    """
    nodes = snapshot.networks
    address = best_address(snapshot, reach, select, Plan(), host) if host in nodes else None
    if len(nodes) < 2 or address is None:
        return {}
    found: dict[str, dict[str, str]] = {}
    for name in (endpoint, address):
        for obstacle in c10d.hosting_obstacles(snapshot, host, name):
            found[obstacle.node] = {"PET_RDZV_CONF": f"is_host={int(obstacle.node == host)}"}
    if any(c10d.advertising_obstacles(snapshot, reach)):
        # The host becomes rank 0, unless another node's name sorts before its address.
        for node in nodes:
            may_lead = node == host or (c10d.advertised(snapshot.facts[node]) or "") <= address
            if may_lead and (own := best_address(snapshot, reach, select, Plan(), node)):
                found.setdefault(node, {})["PET_LOCAL_ADDR"] = own
    return {node: found[node] for node in nodes if node in found}
