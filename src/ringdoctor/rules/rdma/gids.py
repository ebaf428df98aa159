"""RoCE ports whose GID in use is empty, or leads nowhere."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.names import listing
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma.fixes import rows, set_on, setting
from ringdoctor.rules.rdma.rail_faults import Trouble, trouble

_STEERING = ("NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE")


def _addressless(found: Trouble) -> list[str]:
    """The ports that have no IP address, where their peers do."""
    names = []
    for fault in found.faults:
        ports = {node: port for node, (port, _) in found.members(fault).items()}
        bare = [
            f"{next(iter(port.netdevs), port.label)} on {node}"
            for node, port in ports.items()
            if port.gids is not None and all(gid.family == "link-local" for gid in port.gids)
        ]
        names += bare if len(bare) < len(ports) else []
    return names


@rule
def gids(context: RuleContext) -> Iterator[Result]:
    """Report RoCE ports whose GID in use does not reach their peers."""
    found = trouble(context, "gid")
    if found is None:
        return
    members = found.members()

    def describe(node: str) -> str:
        port, end = members[node]
        gid = port.gid(end.gid)
        held = f"{gid.address} (RoCE v{gid.version or '?'})" if gid else "empty"
        others = listing(f"{other.index}: {other.address}" for other in port.gids or () if other is not gid)
        chosen = setting(context.facts[node], *_STEERING)
        return f"{port.label}\tGID {end.gid} is {held}\t{chosen or 'by default'}\tothers: {others or 'none'}"

    forced = any("NCCL_IB_GID_INDEX" in context.enabled.views[node].env for node in members)
    who = "NCCL_IB_GID_INDEX forces" if forced else "NCCL will take"
    summary = f"{who} a RoCE GID with which these ports cannot reach their peers."
    bare = _addressless(found)
    fix = advice.rdma.gid_address(bare) if bare or not found.mended else ""
    finding = found.finding("rdma.gid", summary, rows(members, describe), fix)
    finding.variables = set_on(context, members, *_STEERING)
    yield finding
