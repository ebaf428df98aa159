"""A limit on locked memory that is too low for RDMA."""

from collections.abc import Iterator

from ringdoctor.analysis.fabric import memlock_of
from ringdoctor.causes import advice
from ringdoctor.model.findings import Finding
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma import fixes
from ringdoctor.rules.rdma.fixes import rows

_AMPLE_MEMLOCK = 1 << 30


@rule
def memlock(context: RuleContext) -> Iterator[Result]:
    """Report nodes that may lock too little memory for RDMA."""
    fabric = context.enabled
    starved = {node for fault in fabric.faults if fault.kind == "memlock" for node in fault.nodes}
    limits = {node: memlock_of(view) for node, view in fabric.views.items() if view.used}
    low = [
        node
        for node, limit in limits.items()
        if node in starved or (limit is not None and limit < _AMPLE_MEMLOCK)
    ]
    if not low:
        return
    refusals = {write.at: write.detail for write in fabric.failures if write.outcome == "memlock"}

    def describe(node: str) -> str:
        limit = limits[node]
        shown = "unlimited" if limit is None else f"{limit >> 10:,} KiB"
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
