"""Ports that are up and do not reach each other, and how much of the fabric was written to."""

from collections.abc import Iterator

from ringdoctor.analysis.fabric import Fault
from ringdoctor.model.findings import Evidence, Finding, NotChecked
from ringdoctor.model.names import count, fold, listing
from ringdoctor.model.rdma import ETHERNET, End, Port, Write
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma.fixes import rows
from ringdoctor.rules.rdma.rail_faults import Trouble, between, trouble


@rule
def link_layers(context: RuleContext) -> Iterator[Result]:
    if found := trouble(context, "layers"):
        members = found.members()
        summary = "NCCL will pair InfiniBand ports with Ethernet ports."
        evidence = rows(members, lambda node: f"{members[node][0].label}\t{members[node][0].link_layer}")
        fix = "" if "rdma-layer" in context.plan.changes else "To keep RDMA, use nodes of one kind."
        yield found.finding("rdma.mixed", summary, evidence, fix)


def _way_out(failed: list[Write], port: Port) -> tuple[str, str]:
    """What the failure looks like, and what to do about it."""
    outcomes = {write.outcome for write in failed}
    if outcomes == {"large-lost"}:
        passes = min((write.passes for write in failed if write.passes), default=None)
        summary = f"Small RDMA writes arrive, and packets of the path MTU, {failed[0].mtu} bytes, are lost."
        summary += f" With {passes} bytes they arrive." if passes else ""
        fix = "The administrator must raise the MTU of the switches between these nodes"
        if port.link_layer == ETHERNET and port.netdevs and passes:
            return (
                summary,
                f"{fix}, or lower each node's:\n"
                f"  ip link set {port.netdevs[0]} mtu {max(1500, passes + 128)}",
            )
        return summary, f"{fix}."
    if "corrupt" in outcomes:
        return (
            "RDMA writes complete, and the data is wrong.",
            "Have the adapters and the IOMMU's settings examined.",
        )
    if outcomes == {"unusable"}:
        return (
            "A queue pair cannot be set up on these ports.",
            "The administrator should read `dmesg` on these nodes.",
        )
    summary = "The ports are active, and RDMA writes between them do not arrive."
    if port.link_layer != ETHERNET:
        return (
            summary,
            "Ask the fabric's administrator whether these ports are on one subnet, with routes between them.",
        )
    if outcomes == {"rejected"}:
        return (
            summary,
            "RoCE follows IP routes, and these addresses have none, or no answer to ARP. "
            "The administrator must add them.",
        )
    return summary, (
        "RoCE v2 travels on UDP port 4791. The administrator must let it through every firewall, security "
        "group and switch between the nodes, and check rp_filter where a node has several adapters."
    )


def _describe(port: Port, end: End) -> str:
    gid = port.gid(end.gid)
    known = [port.guid and f"port GUID {port.guid}", port.lid and f"LID {port.lid}"]
    address = gid.address if gid else ", ".join(name for name in known if name)
    errors = listing(f"{name} {value:,}" for name, value in port.errors.items())
    return "\t".join(filter(None, [port.label, address, errors]))


def _unreachable(found: Trouble) -> Finding:
    members, fabric = found.members(), found.fabric
    summary, fix = _way_out(found.failed, next(iter(members.values()))[0])
    ends = {end for fault in found.faults for _, end in fabric.rails[fault.rail].values()}
    crossings = [
        write
        for write in fabric.writes.get(None, [])
        if write.outcome == "ok" and {write.one, write.other} <= ends
    ]
    evidence = rows(found.faults[0].nodes, lambda node: _describe(*members[node]))
    for write in crossings[:2]:
        alike = write.one.port == write.other.port
        guess = "the GPUs may sit on different rails" if alike else "are cables swapped?"
        evidence.append(Evidence(f"{between(write)} do reach each other: {guess}"))
    return found.finding("rdma.unreachable", summary, evidence, fix)


@rule
def unreachable(context: RuleContext) -> Iterator[Result]:
    """Rails that fail in different ways need different repairs."""
    found = trouble(context, "writes")
    if found is None:
        return
    ways: dict[str, list[Fault]] = {}
    for fault in found.faults:
        port, _ = next(iter(found.members(fault).values()))
        summary, _ = _way_out(found._replace(faults=[fault]).failed, port)
        ways.setdefault(summary.partition(".")[0], []).append(fault)  # the rest gives figures
    for faults in ways.values():
        yield _unreachable(found._replace(faults=faults))


@rule
def coverage(context: RuleContext) -> Iterator[Result]:
    fabric = context.planned
    if len(context.facts) < 2 or not fabric.rails:
        return
    writes = [write for rail, own in fabric.writes.items() if rail is not None for write in own]
    if good := [write for write in writes if write.outcome == "ok"]:
        apart = " The rails are separate networks, which is normal." if fabric.isolated else ""
        yield (
            f"RDMA writes were checked in both directions on {count(len(good), 'connection')} over "
            f"{count(len(fabric.rails), 'rail')}.{apart}"
        )
    tried = {end.node for w in context.snapshot.writes if w.outcome != "untested" for end in (w.one, w.other)}
    untested = [write for write in writes if write.outcome == "untested"]
    if untested:
        nodes = fold(write.at or write.one.node for write in untested)
        yield NotChecked(f"RDMA writes on {nodes}", untested[0].detail or "the probe did not finish")
    elif left := [node for node in fabric.ports if fabric.views[node].verbs and node not in tried]:
        copied = fabric.views[left[0]].rdma.copied
        why = (
            "/sys/class/infiniband is a copy, with no device behind it"
            if copied
            else "no two nodes could open matching ports"
        )
        yield NotChecked(f"RDMA writes on {fold(left)}", why)
