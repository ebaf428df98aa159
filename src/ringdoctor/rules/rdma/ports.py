"""Ports that the job needs and that are down, missing or out of its reach."""

from collections.abc import Iterator
from typing import NamedTuple

from ringdoctor.analysis.fabric import Fabric
from ringdoctor.causes import advice
from ringdoctor.model.exclusion import is_minority
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import group, listing
from ringdoctor.model.rdma import ETHERNET, INFINIBAND, Port
from ringdoctor.nccl.rdma import transport
from ringdoctor.nccl.rdma.rails import View
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma import fixes
from ringdoctor.rules.rdma.fixes import rows, setting
from ringdoctor.rules.rdma.rail_faults import caveat

_CABLED = ("INIT", "ARMED")


def _states(ports: list[Port]) -> str:
    states = {p.label: f"{p.state}" + (f" ({p.physical})" if p.physical else "") for p in ports}
    alike = group(states, states.__getitem__)
    return "; ".join(f"{listing(own)} {'are' if own[1:] else 'is'} {state}" for state, own in alike.items())


@rule
def all_down(context: RuleContext) -> Iterator[Result]:
    """Report nodes on which no RDMA port that the job may use is active."""
    fabric = context.enabled
    idle = {node: ports for node, view in fabric.views.items() if not view.used and (ports := view.idle)}
    if not idle:
        return
    ports = [port for own in idle.values() for port in own]
    finding = Finding(
        id="rdma.port-down",
        severity="warning",
        nodes=list(idle),
        summary="No RDMA port that the job may use is active.",
        evidence=rows(idle, lambda node: _states(idle[node])),
        fix=advice.rdma.ports_down(ports, list(idle)),
    )
    if filtered := [node for node in idle if "NCCL_IB_HCA" in fabric.views[node].env]:
        finding.variables = ["NCCL_IB_HCA"]
        finding.evidence += rows(filtered, lambda node: setting(context.facts[node], "NCCL_IB_HCA"))
    finding = fixes.on_tcp(context, finding, "rdma-idle", *(["rdma-ports"] if filtered else []))
    # Many Ethernet cards can do RoCE. Where none is cabled anywhere, nobody meant to use it.
    unmeant = fabric.model is None and all(port.link_layer == ETHERNET for port in ports)
    if unmeant and finding.severity == "warning" and not filtered:
        finding.severity = "note"
    yield finding


def _forgone(view: View) -> list[Port]:
    """The idle ports that are no spares: cabled ones that NCCL would take, or a whole dark fabric."""
    idle = view.idle
    cabled = [port for port in idle if port.state in _CABLED]
    wanted = view.roles_among([*view.listed, *cabled]).likely if cabled else []
    dark = [port for port in idle if port.link_layer == INFINIBAND]
    if len(dark) > 2 * len(view.used) and all(port.link_layer == ETHERNET for port in view.listed):
        return dark
    return [port for port in cabled if port in wanted]


@rule
def down_everywhere(context: RuleContext) -> Iterator[Result]:
    """Report ports that NCCL would take and that are down on every node.

    No peer shows that these ports are missed, because NCCL does without them on every node.
    """
    fabric = context.enabled
    usual = {port.label for port in fabric.model.used} if fabric.model else set()
    forgone = {
        node: ports
        for node, view in fabric.views.items()
        if view.verbs and not all(port.active for port in view.rdma.ports)
        if (ports := [port for port in _forgone(view) if port.label not in usual])
    }
    if len(forgone) < len(fabric.ports) or not forgone:
        return
    view = fabric.views[next(iter(forgone))]
    rate = f", at {view.rate:,g} Gbit/s per node" if view.rate else ""
    yield Finding(
        id="rdma.port-down",
        severity="warning" if len(context.snapshot.nodes) > 1 else "note",
        nodes=list(forgone),
        summary="Ports that NCCL would take are not active on any node. "
        f"It will make do with {listing(port.device for port in view.used)}{rate}.{caveat(fabric)}",
        evidence=rows(forgone, lambda node: _states(forgone[node])),
        fix=advice.rdma.ports_down([port for own in forgone.values() for port in own], list(forgone))
        + f"\n{advice.rdma.UNWANTED_PORTS}",
    )


class _Lack(NamedTuple):
    """What became of the ports that a node's peers use."""

    working: list[Port]
    down: list[Port]
    filtered: list[str]
    closed: list[str]
    missing: list[str]
    stand_ins: list[Port]


def _lack(fabric: Fabric, view: View, needed: list[str]) -> _Lack:
    rails = [port for rail, port in fabric.ports[view.node].items() if rail not in fabric.extra_rails]
    stand_ins = [port for port in rails if port.label in fabric.passed_over]
    working = [port for port in rails if port.label not in fabric.passed_over]
    own = {port.label: port for port in view.rdma.ports}
    if any(port.label not in needed for port in working):  # its names differ, so they say nothing
        return _Lack(working, view.idle, [], [], [] if view.idle else ["an adapter"], stand_ins)
    down = [port for port in view.idle if port.label in needed]
    known = {port.label for port in [*view.listed, *down]}
    rest = [own[label] for label in needed if label in own and label not in known]
    wanted = transport.hca_filter(view.facts, view.env)
    filtered = [port.label for port in rest if not wanted.admits(port.device, port.number)]
    closed = [port.label for port in rest if port.label not in filtered]
    return _Lack(working, down, filtered, closed, [label for label in needed if label not in own], stand_ins)


def _shortfall(view: View, lack: _Lack, needed: int) -> str:
    parts = [
        f"{len(lack.working)} of {needed} ports work",
        _states(lack.down),
        lack.missing and f"{listing(lack.missing)} {'are' if lack.missing[1:] else 'is'} missing",
        lack.filtered and f"{setting(view.facts, 'NCCL_IB_HCA')} leaves out {listing(lack.filtered)}",
        lack.closed and f"the job cannot open {listing(lack.closed)}",
        lack.stand_ins and f"NCCL takes {listing(port.label for port in lack.stand_ins)} instead",
    ]
    return "\t".join(part for part in parts if part)


def _remedies(lacks: dict[str, _Lack]) -> Iterator[str]:
    if nodes := [node for node, lack in lacks.items() if lack.down]:
        yield advice.rdma.ports_down([port for lack in lacks.values() for port in lack.down], nodes)
    if nodes := [node for node, lack in lacks.items() if lack.filtered]:
        yield advice.rdma.same_filter(nodes)
    if nodes := [node for node, lack in lacks.items() if lack.closed]:
        yield advice.rdma.every_device_file(nodes)
    if nodes := [node for node, lack in lacks.items() if lack.missing]:
        yield advice.rdma.missing_adapters(nodes)


@rule
def fewer_than_peers(context: RuleContext) -> Iterator[Result]:
    """Report nodes that lack RDMA ports which their peers use."""
    fabric, model = context.enabled, context.enabled.model
    if model is None or not fabric.short:
        return
    needed = [port.label for port in model.used]
    lacks = {node: _lack(fabric, fabric.views[node], needed) for node in fabric.short}
    uneven = any(fault.kind == "uneven" for fault in fabric.faults)
    fatal = uneven and bool(context.fabric.fast)
    remedies = list(_remedies(lacks))
    gets_slow_way = any(change.cost for change in context.plan.changes.values())  # which says so itself
    if uneven and is_minority(lacks, fabric.views) and not gets_slow_way:
        remedies.append(advice.rdma.leave_out(lacks))
    finding = Finding(
        id="rdma.port-down",
        severity="error" if fatal else "warning",
        nodes=fabric.short,
        summary="These nodes lack RDMA ports that their peers use. "
        + (
            "NCCL will pair ports that cannot reach each other, and the job will hang or fail."
            if fatal
            else "Every collective runs at the pace of its slowest node."
        )
        + caveat(fabric),
        evidence=rows(lacks, lambda node: _shortfall(fabric.views[node], lacks[node], len(needed))),
        fix="\n".join(remedies),
        variables=["NCCL_IB_HCA"] if any(lack.filtered for lack in lacks.values()) else [],
    )
    yield fixes.with_fix(context, finding, "rdma-layer", "rdma-ports") if uneven else finding
