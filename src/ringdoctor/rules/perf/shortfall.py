"""Bandwidth against what the links should give."""

from collections.abc import Iterator

from ringdoctor.model.bench import Bench, Sweep
from ringdoctor.model.findings import Evidence, Finding, NotChecked, Severity
from ringdoctor.model.names import count, fold, listing
from ringdoctor.model.units import rate_text, size_text
from ringdoctor.rules.context import Result
from ringdoctor.rules.perf.expect import Expectation, Expectations
from ringdoctor.rules.perf.localise import Insides, Localisation

ENOUGH = 0.7
"""Of the expectation. Healthy published runs reach 85% and more on RDMA."""
USUAL_ON_SOCKETS = 3e9
"""Published runs of NCCL over TCP reach 3 to 6 GB/s on links of 100 Gbit/s and more."""
_CAUSES = ("rdma.", "plugin.", "gpu.p2p", "gpu.nvls", "gpu.hardware", "env.costly", "perf.slow-", "link.")
_FLAT, _LONG_SECONDS = 1.15, 0.25


def judge(
    bench: Bench, found: Localisation, insides: Insides, expected: Expectations, findings: list[Finding]
) -> Iterator[Result]:
    """Report bandwidth that is well below the expectation, with any finding that explains it."""
    causes = [f for f in findings if f.id.startswith(_CAUSES) and not f.fixed_by]
    yield from _within(bench, insides, expected, [f for f in causes if f.id.startswith(("gpu.", "env."))])
    if len(bench.ranks) < 2:
        return
    if expected.unknown:
        names = listing(item.name for node in expected.unknown for item in expected.interfaces(node))
        link = names if expected.over_tcp and names else "the link"
        yield NotChecked(
            "bandwidth against the hardware",
            f"the speed of {link} on {fold(expected.unknown)} is unknown or only nominal, as on a virtual "
            "interface or a bond. Nodes were compared with each other only",
        )
    if bench.backend == "tcp":
        yield from _links(bench, found, expected, [f for f in causes if f.id.startswith(("perf.", "link."))])
    else:
        yield from _across(bench, expected, causes)


def _finding(
    summary: str, evidence: list[Evidence], causes: list[Finding], fix: str, severity: Severity = "warning"
) -> Finding:
    notes = [f.id for f in causes if f.severity == "note" and f.fix]
    causes = [f for f in causes if f.severity != "note"]  # healthy machines have notes too
    if causes:
        names = listing(f"{f.id}{f' on {fold(f.nodes)}' if f.nodes else ''}" for f in causes)
        summary, fix = f"{summary} The likely cause is {names}.", "Repair that first, and measure again."
    elif notes:
        summary += f" See also {listing(notes)}."
    nodes = list(dict.fromkeys(node for cause in causes for node in cause.nodes))
    return Finding(
        id="perf.below-expected", severity=severity, nodes=nodes, summary=summary, evidence=evidence, fix=fix
    )


def _share(rate: float, goal: Expectation, backend: str = "nccl") -> str:
    return f"{rate_text(rate, backend)}, {rate / goal.rate:.0%} of the {rate_text(goal.rate, backend)}"


def _still_rising(sweep: Sweep) -> bool:
    """Whether bandwidth still grew at the largest size, so that latency may have set the best rate."""
    last = sweep.timings[-1]
    smaller = [sweep.busbw(timing) for timing in sweep.timings if 3 * timing.size <= last.size]
    return last.seconds < _LONG_SECONDS and (not smaller or sweep.busbw(last) > _FLAT * max(smaller))


def _too_small(sweep: Sweep, where: str) -> NotChecked:
    why = f"it was still rising at {size_text(sweep.timings[-1].size)}. Raise --max-size"
    return NotChecked(f"{sweep.kind} {where} against the hardware", why)


def _links(
    bench: Bench, found: Localisation, expected: Expectations, causes: list[Finding]
) -> Iterator[Result]:
    """Compare the typical TCP rate with the link speed."""
    goal = expected.network
    if goal is None or not found.typical:
        return
    yield f"Expected of TCP: {goal.arithmetic}."
    if found.typical >= ENOUGH * goal.rate:
        return
    if 2 * sum(transfer.host_bound for transfer in bench.transfers) > len(bench.transfers):
        why = f"the nodes' CPUs held TCP to {rate_text(found.typical, 'tcp')}, so the links may be faster"
        yield NotChecked("bandwidth against the hardware", why)
        return
    yield _finding(
        f"A typical node carries {_share(found.typical, goal, 'tcp')} that its link should give.",
        [Evidence(f"expected\t{goal.arithmetic}")],
        [],
        "Look for other traffic, a rate limit on the instance or the switch port, and lost packets.",
        "warning" if found.typical < ENOUGH * USUAL_ON_SOCKETS and not causes else "note",
    )


def _across(bench: Bench, expected: Expectations, causes: list[Finding]) -> Iterator[Result]:
    """Compare the collectives over all nodes with the network's rate."""
    sweeps = {sweep.kind: sweep for sweep in bench.whole if sweep.timings and not sweep.error}
    if not (judged := [sweeps[kind] for kind in sweeps if kind != "all-to-all"][:1]):
        return
    sweep = judged[0]
    if sweep.kind == "all-reduce" and (why := expected.why_all_reduce_may_exceed(sweep.nodes)):
        yield f"All-reduce can exceed the network's rate here, because {why}. All-gather shows the network."
        if "all-gather" in sweeps:
            judged.append(sweeps["all-gather"])
    idle = expected.unused_rdma
    fell_back = [cause for cause in causes if cause.id.startswith(("rdma.", "plugin."))]
    if idle and fell_back and sweep.peak < ENOUGH * idle.rate:
        summary = (
            f"Over TCP, {sweep.kind} reaches {_share(sweep.peak, idle)} that the RDMA ports should give."
        )
        yield _finding(summary, [Evidence(f"expected\t{idle.arithmetic}")], fell_back, "")
        return
    goals = [(each, goal) for each in judged if (goal := expected.across(each.kind))]
    if goals:
        yield f"Expected across nodes: {goals[0][1].arithmetic}."
    for each, goal in goals:
        if each.peak < ENOUGH * goal.rate:
            yield (
                _too_small(each, "across nodes")
                if _still_rising(each)
                else _short(each, goal, expected, causes)
            )
            return


def _short(sweep: Sweep, goal: Expectation, expected: Expectations, causes: list[Finding]) -> Finding:
    best = max(sweep.timings, key=sweep.busbw)
    summary = (
        f"{sweep.kind.capitalize()} over {count(len(sweep.nodes), 'node')} reaches "
        f"{_share(sweep.peak, goal)} that the links should give."
    )
    usual = expected.over_tcp and sweep.peak >= ENOUGH * USUAL_ON_SOCKETS
    if expected.over_tcp:
        if usual:
            summary += " That is usual for NCCL over TCP, where the CPUs set the pace."
        fix = "More socket threads often help. Measure them:\n  ringdoctor bench --tune --save tuned.json"
    elif expected.over_nvlink:
        fix = "Have the rack's NVLink switches looked at, and see that nothing turns NVLS off."
    else:
        shared = ["other jobs' traffic", "oversubscribed uplinks", "congestion control on RoCE"]
        if expected.can_use_gpudirect(sweep.nodes[0]):
            shared.append("GPUDirect")
        fix = (
            f"No node stands out, so look at what they share: {listing(shared)}. --all-pairs finds single "
            "links, and --tune tries settings."
        )
    evidence = [
        Evidence(f"measured\t{rate_text(sweep.peak)} busbw at {size_text(best.size)} on {sweep.ranks} ranks"),
        Evidence(f"expected\t{goal.arithmetic}"),
    ]
    return _finding(summary, evidence, causes, fix, "note" if usual else "warning")


def _within(
    bench: Bench, insides: Insides, expected: Expectations, causes: list[Finding]
) -> Iterator[Result]:
    """Compare each node's own all-reduce with its NVLinks."""
    if not insides.best or bench.options.ops[0] != "all-reduce":
        return
    goals = {node: goal for node in insides.best if (goal := expected.within(node))}
    if not goals:
        why = "only whole NVLink boards have a known rate. Nodes were compared with each other only"
        yield NotChecked("bandwidth within a node against the hardware", why)
        return
    yield f"Expected within a node: {max(goals.values()).arithmetic}."
    accused = {*insides.slow, *insides.failing}
    short = [n for n, goal in goals.items() if insides.best[n] < ENOUGH * goal.rate and n not in accused]
    if not short:
        return
    node = min(short, key=insides.best.__getitem__)
    if _still_rising(sweep := insides.sweeps[node][-1]):
        yield _too_small(sweep, "within a node")
        return
    finding = _finding(
        f"In {fold(short)}, all-reduce reaches {_share(sweep.peak, goals[node])} that NVLink should give.",
        [Evidence(f"expected\t{goals[node].arithmetic}")],
        causes,
        "Check that `nvidia-smi topo -m` shows NVLink between all GPUs, and that nothing turns P2P off.",
    )
    finding.nodes = short
    yield finding
