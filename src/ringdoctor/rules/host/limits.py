"""Limits of a node that a job runs into."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import count
from ringdoctor.nccl import devices
from ringdoctor.rules.context import Result, RuleContext, rule

_SMALL_SHM, _NO_SHM = 128 << 20, 1 << 20


@rule
def shared_memory(context: RuleContext) -> Iterator[Result]:
    """Report nodes whose /dev/shm is nearly full or cannot be written to."""
    short = {
        node: facts.shm
        for node, facts in context.facts.items()
        if facts.shm
        and (not facts.shm.writable or (facts.shm.free is not None and facts.shm.free < _SMALL_SHM))
    }
    if not short:
        return
    useless = [node for node, shm in short.items() if not shm.writable or (shm.free or 0) < _NO_SHM]
    fatal = any(devices.visible(context.facts[node]) for node in useless)
    yield Finding(
        id="host.shm",
        severity="error" if fatal else "warning",
        nodes=list(short),
        summary="/dev/shm has little or no room. NCCL and torch's data loaders pass data through it, and "
        'fail with a bus error or an "unhandled system error" when it fills.',
        evidence=[
            Evidence(
                f"{(shm.free or 0) >> 20} MiB free of {(shm.size or 0) >> 20} MiB"
                if shm.writable
                else "not writable",
                node,
            )
            for node, shm in short.items()
        ],
        fix=context.advise(short, lambda node: advice.fix("host.shm", context.platform(node))),
    )


@rule
def open_files(context: RuleContext) -> Iterator[Result]:
    """Report limits on open files that are too low for the number of ranks."""
    ranks = sum(devices.ranks_on(context.snapshot, node) for node in context.facts)
    wanted = 256 + 2 * ranks
    low = {
        node: limit
        for node, facts in context.facts.items()
        if (limit := facts.open_files) and limit.soft is not None and limit.soft < wanted
    }
    if not low:
        return
    host = context.snapshot.rendezvous.host if context.snapshot.rendezvous else None
    fatal = host in low and (low[host].soft or 0) < ranks
    ceiling = min(limit.hard or 1 << 30 for limit in low.values())
    yield Finding(
        id="host.open-files",
        severity="error" if fatal else "warning",
        nodes=list(low),
        summary=f"A job of {count(ranks, 'rank')} can need about {wanted:,} open files in one process. "
        'With fewer it fails with "Too many open files".',
        evidence=[
            Evidence(f"soft limit {n.soft}\thard limit {n.hard or 'none'}", node) for node, n in low.items()
        ],
        fix=advice.host.open_files(wanted, ceiling),
    )
