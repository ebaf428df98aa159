"""Separate identities for nodes that NCCL would take for one."""

from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.findings import Settings
from ringdoctor.model.plan import Change, Plan
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import devices


def change(snapshot: Snapshot, reach: Reach, plan: Plan) -> Change | None:
    """Unset or set NCCL_HOSTID, so that NCCL tells the nodes apart."""
    clashes = devices.mistaken_for_one(snapshot)
    facts = snapshot.facts
    # One machine that was listed twice is not cured by giving it two names.
    if not clashes or devices.listed_twice(snapshot, clashes):
        return None
    nodes = [node for group in clashes for node in group]
    unset: Settings = {node: {"NCCL_HOSTID": None} for node in nodes}
    if len({devices.host_identity(facts[node], unset[node]) for node in nodes}) == len(nodes):
        return Change(unset, "Without NCCL_HOSTID, NCCL tells the nodes apart by name and boot id.")
    return Change(
        {node: {"NCCL_HOSTID": node} for node in nodes}, "NCCL_HOSTID gives each node its own identity."
    )
