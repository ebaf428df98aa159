"""Memory that RDMA cannot pin: under a limit that is too low, or without any."""

from collections.abc import Iterator

from ringdoctor.analysis.fabric import memlock_of
from ringdoctor.causes import advice
from ringdoctor.model.findings import Finding
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma import fixes
from ringdoctor.rules.rdma.fixes import rows

_AMPLE_MEMLOCK = 1 << 30


def _starved(context: RuleContext) -> set[str]:
    return {node for fault in context.enabled.faults if fault.kind == "memlock" for node in fault.nodes}


def _refusals(context: RuleContext) -> dict[str | None, str | None]:
    return {write.at: write.detail for write in context.enabled.failures if write.outcome == "memlock"}


@rule
def refused_without_limit(context: RuleContext) -> Iterator[Result]:
    """Report nodes that could not pin memory for RDMA, although they may lock any amount."""
    starved, refusals = _starved(context), _refusals(context)
    nodes = [node for node, facts in context.facts.items() if node in starved and facts.pins_without_limit]
    if nodes:
        finding = Finding(
            id="host.kernel-pinning",
            severity=fixes.severity(context, stops=any(node in context.fabric.fast for node in nodes)),
            nodes=nodes,
            summary="The kernel refuses to pin memory for RDMA, although locked memory is unlimited. "
            'On RDMA, NCCL will fail with "Cannot allocate memory".',
            evidence=rows(nodes, lambda node: refusals.get(node) or ""),
            fix=advice.fix("host.kernel-pinning"),
        )
        yield fixes.with_fix(context, finding)


@rule
def memlock(context: RuleContext) -> Iterator[Result]:
    """Report nodes that may lock too little memory for RDMA."""
    fabric = context.enabled
    starved = {node for node in _starved(context) if not context.facts[node].pins_without_limit}
    limits = {node: memlock_of(view) for node, view in fabric.views.items() if view.used}
    low = [
        node
        for node, limit in limits.items()
        if node in starved or (limit is not None and limit < _AMPLE_MEMLOCK)
    ]
    if not low:
        return
    refusals = _refusals(context)

    def describe(node: str) -> str:
        limit = limits[node]
        shown = "unknown" if limit is None else f"{limit >> 10:,} KiB"
        return f"ulimit -l is {shown}\t{refusals.get(node) or ''}".rstrip()

    def fix(node: str) -> str:
        limit = context.facts[node].memlock
        return advice.rdma.memlock(context.platform(node), raisable=limit is not None and limit.hard is None)

    fatal = bool(starved.intersection(context.fabric.fast))
    finding = Finding(
        id="rdma.memlock",
        severity=fixes.severity(context, stops=True)
        if starved and (fatal or context.snapshot.request.require_rdma)
        else "warning",
        nodes=[node for node in low if node in starved] if fatal else low,
        summary="RDMA pins memory, and the job may lock too little of it. "
        + ("NCCL will fail" if fatal else "As a job on RDMA opens more connections, NCCL can fail")
        + ' with "Cannot allocate memory".',
        evidence=rows(low, describe),
        fix=context.advise(low, fix),
    )
    if len(context.snapshot.nodes) == 1:
        finding.severity = "note"
    yield fixes.with_fix(context, finding)
