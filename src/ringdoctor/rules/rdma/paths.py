"""Ports that are up and do not reach each other, and how much of the fabric was written to."""

from collections.abc import Iterator

from ringdoctor.analysis.fabric import Fault
from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding, NotChecked
from ringdoctor.model.names import count, fold, listing
from ringdoctor.model.rdma import ETHERNET, End, Port, Write
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma.fixes import rows
from ringdoctor.rules.rdma.rail_faults import Trouble, between, caveat, failed_writes, trouble


@rule
def link_layers(context: RuleContext) -> Iterator[Result]:
    """Report rails on which NCCL would pair InfiniBand ports with Ethernet ports."""
    if found := trouble(context, "layers"):
        members = found.members()
        summary = "NCCL will pair InfiniBand ports with Ethernet ports."
        evidence = rows(members, lambda node: f"{members[node][0].label}\t{members[node][0].link_layer}")
        fix = "" if "rdma-layer" in context.plan.changes else advice.rdma.ONE_KIND
        yield found.finding("rdma.mixed", summary, evidence, fix)


def _way(failed: list[Write]) -> tuple[str, int | None]:
    """Return how the writes of a rail fail, with the MTU if only large ones do."""
    outcomes = {write.outcome for write in failed}
    if outcomes == {"large-lost"}:
        return "large-lost", failed[0].mtu
    if "corrupt" in outcomes:
        return "corrupt", None
    return ("unusable" if outcomes == {"unusable"} else "lost"), None


def _way_out(failed: list[Write], port: Port) -> tuple[str, str]:
    """What the failure looks like, and what to do about it."""
    way, _ = _way(failed)
    if way == "large-lost":
        passes = min((write.passes for write in failed if write.passes), default=None)
        summary = f"Small RDMA writes arrive, and packets of the path MTU, {failed[0].mtu} bytes, are lost."
        summary += f" With {passes} bytes they arrive." if passes else ""
        return summary, advice.rdma.path_mtu(port, passes)
    if way == "corrupt":
        return ("RDMA writes complete, and the data is wrong.", advice.rdma.CORRUPT)
    if way == "unusable":
        return ("A queue pair cannot be set up on these ports.", advice.rdma.unusable_adapter())
    summary = "The ports are active, and RDMA writes between them do not arrive."
    if port.link_layer != ETHERNET:
        return (summary, advice.rdma.NO_PATH)
    if {write.outcome for write in failed} == {"rejected"}:
        return (summary, advice.rdma.NO_ROUTE)
    return summary, advice.rdma.ROCE_FILTERED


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
    """Report active ports between which RDMA writes fail, in one finding for each way of failing.

    Rails that fail in different ways need different repairs.
    """
    found = trouble(context, "writes")
    if found is None:
        return
    ways: dict[tuple[str, int | None], list[Fault]] = {}
    for fault in found.faults:
        ways.setdefault(_way(found._replace(faults=[fault]).failed), []).append(fault)
    for faults in ways.values():
        yield _unreachable(found._replace(faults=faults))


@rule
def unreachable_and_unused(context: RuleContext) -> Iterator[Result]:
    """Note the active ports that the job leaves unused, and between which RDMA writes fail."""
    fabric = context.enabled
    if failed := [write for own in fabric.unused_failures.values() for write in own]:
        involved = {end.node for write in failed for end in (write.one, write.other)}
        yield Finding(
            id="rdma.unreachable",
            severity="note",
            nodes=[node for node in context.facts if node in involved],
            summary="RDMA writes fail between ports that this job leaves unused. A job on other GPUs may "
            f"take them.{caveat(fabric)}",
            evidence=failed_writes(failed),
            fix=advice.rdma.UNWANTED_PORTS,
        )


@rule
def coverage(context: RuleContext) -> Iterator[Result]:
    """Say how many RDMA connections were written over, and which were not."""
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
