"""Findings on the nodes and links that are slower than their peers, or that fail."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ringdoctor.causes import advice
from ringdoctor.model.bench import Bench, Transfer
from ringdoctor.model.findings import Evidence, Finding, NotChecked, Severity
from ringdoctor.model.names import count, fold, listing
from ringdoctor.model.units import rate_text
from ringdoctor.rules.context import Result, RuleContext
from ringdoctor.rules.link.usage import exclusion
from ringdoctor.rules.perf.groups import Pairs
from ringdoctor.rules.perf.localise import Insides, Link, Localisation
from ringdoctor.rules.perf.rails import RailRates, by_rail

_MOST_ROWS = 4
_WHERE_TO_LOOK = "look at the cables, the link speed and error counters, and the adapter's PCIe link"


def judge(context: RuleContext, bench: Bench, insides: Insides, sick: list[Finding]) -> Iterator[Result]:
    """Report the slow or failing nodes and links, and the suspicions that could not be settled.

    `sick` are the findings on links. Where one explains a slow node, it gets that node's rates as evidence.
    """
    found = Localisation(bench)
    for node, side in found.slow_nodes():
        cause = next((finding for finding in sick if node in finding.nodes), None)
        if cause and found.best[node, side]:
            rate, typical = (
                rate_text(each, bench.backend) for each in (found.best[node, side], found.typical)
            )
            cause.evidence.append(Evidence(f"{side} at {rate}, where its peers reach {typical}", node))
    # A sick node that fails with every partner is still reported here, as an error.
    rates = found.node_rates()
    explained = {node for finding in sick for node in finding.nodes if rates.get(node)}
    bench = replace(
        bench, transfers=[t for t in bench.transfers if explained.isdisjoint((t.source, t.target))]
    )
    found = Localisation(bench)
    rails = list(by_rail(bench))
    yield from _nodes(context, bench, found, insides, rails)
    yield from _links(bench, found)
    yield from _rails(context, bench, rails)
    yield from _failures(context, bench, found, insides)
    yield from _doubts(found, [node for node in bench.ranks if node in context.snapshot.lost])


def _rows(bench: Bench, transfers: Iterable[Transfer]) -> Iterator[Evidence]:
    arrow = "->" if bench.backend == "tcp" else "<->"
    for transfer in transfers:
        result = transfer.error or rate_text(transfer.rate, bench.backend)
        when = f"round {transfer.round}" + (", the repeat" if transfer.stage == "again" else "")
        yield Evidence(f"{transfer.source} {arrow} {transfer.target}\t{when}\t{result}")


def _nodes(
    context: RuleContext, bench: Bench, found: Localisation, insides: Insides, rails: list[RailRates]
) -> Iterator[Finding]:
    """Report the nodes that are slow or fail with every partner, on one rail, or among their own GPUs."""
    on_rails = [(rail.found, node, side) for rail in rails for node, side in rail.found.slow_nodes()]
    slow = {*(node for node, _ in found.slow_nodes()), *insides.slow, *insides.failing}
    slow |= {node for _, node, _ in on_rails}
    nodes = [node for node in bench.ranks if node in slow]
    if not nodes:
        return
    claims: list[str] = []
    evidence: list[Evidence] = []
    failing = bool(insides.failing)
    for node, side in sorted(found.slow_nodes(), key=found.best.__getitem__):
        rate, typical = found.best[node, side], rate_text(found.typical, bench.backend)
        failing |= not rate
        if rate:
            claims.append(
                f"{node} {side} at {rate_text(rate, bench.backend)} where its peers reach {typical}"
            )
        else:
            claims.append(f"whatever {node} {side} fails, with every partner")
        evidence += _rows(bench, found.sides[node, side][-_MOST_ROWS:])
    for rail, node, side in on_rails:
        transfers = rail.sides[node, side]
        rate, typical = rail.best[node, side], rate_text(rail.typical, "tcp")
        where = _interface(context, transfers[-1], node)
        claims.append(f"{node} {side} at {rate_text(rate, 'tcp')} on {where} where its peers reach {typical}")
        evidence += [Evidence(f"{row.text} on {where}") for row in _rows(bench, transfers[-_MOST_ROWS:])]
    for node in insides.slow:
        rate, typical = insides.best[node], rate_text(insides.typical[node])
        claims.append(f"among its own GPUs {node} reaches {rate_text(rate)} where its peers reach {typical}")
        evidence += [Evidence(f"{s.kind} within it\t{rate_text(s.peak)}", node) for s in insides.sweeps[node]]
    for node in insides.failing:
        claims.append(f"collectives fail among the GPUs of {node}")
        evidence += [Evidence(f"{s.kind} within it {s.error}", node) for s in insides.errors[node]]
    others = f"; {len(claims) - 2} more like that" if len(claims) > 2 else ""
    on_the_network = found.slow_nodes() or on_rails
    look = _WHERE_TO_LOOK if on_the_network else "look at `nvidia-smi nvlink --status` and the kernel's log"
    effect = (
        "A job there will hang or crash." if failing else "A collective runs at its slowest member's pace."
    )
    yield Finding(
        id="perf.slow-node",
        severity="error" if failing else "warning",
        nodes=nodes,
        summary=f"Measured more than once, {'; '.join(claims[:2])}{others}. {effect}",
        evidence=evidence,
        fix=f"{exclusion(context, nodes)}\nTo repair {fold(nodes)}, {look}.",
    )


def _interface(context: RuleContext, transfer: Transfer, node: str) -> str:
    """Return the node's end of a transfer that has one rail."""
    rail, network = transfer.rails[0], context.snapshot.facts[transfer.target].network
    if node == transfer.source:
        return rail.via or f"the way to {rail.address}"
    entry = network.owner(rail.address) if network else None
    return entry.interface if entry else rail.address


def _rails(context: RuleContext, bench: Bench, rails: list[RailRates]) -> Iterator[Finding]:
    """Report rails that are slow on all nodes, or on one of only two."""
    best = max((rail.found.typical for rail in rails), default=0)
    for rail in rails:
        links = list(rail.found.links) if rail.slow_everywhere else []
        if len(bench.ranks) == 2 and not Localisation(bench).slow_links():
            links = links or rail.found.slow_links()
        if not (transfers := [transfer for link in links for transfer in rail.found.links[link]]):
            continue
        names = listing(_interface(context, transfer, transfer.target) for transfer in transfers)
        rate = rate_text(max(transfer.rate for transfer in transfers), "tcp")
        yield Finding(
            id="perf.slow-link",
            severity="warning",
            nodes=list(bench.ranks) if len(bench.ranks) == 2 else [],
            summary=f"The rail on {names} carries {rate}, where another carries {rate_text(best, 'tcp')}. "
            "NCCL gives each rail an equal share, so all wait for this one.",
            evidence=list(_rows(bench, transfers)),
            fix="Have its switch and cables checked. Until then, leave it out of NCCL_SOCKET_IFNAME.",
        )


def _links(bench: Bench, found: Localisation) -> Iterator[Finding]:
    """Report the paths that are slow or fail between nodes that are fast with others."""
    links, known = found.slow_links(), Pairs(found)
    if not links:
        if known.evenly_slow and not found.suspects and 2 * len(known.slow) >= len(known.rates):
            yield Finding(
                id="perf.slow-link",
                severity="note",
                summary=f"{len(known.slow):,} of {len(known.rates):,} pairs are well under the "
                f"{rate_text(known.typical, bench.backend)} of the others, as across shared uplinks.",
                fix=advice.link.ONE_SWITCH,
            )
        return
    rates = {link: max(transfer.rate for transfer in found.links[link]) for link in links}
    ends = {node for link in links for node in link}
    (source, target), worst = min(rates.items(), key=lambda item: item[1])
    path = f"from {source} to {target}" if found.directed else f"between {source} and {target}"
    claim = f"carries {rate_text(worst, bench.backend)}" if worst else "fails"
    rest = "the other direction carries" if len(bench.ranks) == 2 else "others carry"
    summary = f"The path {path} {claim}, where {rest} {rate_text(found.typical_link, bench.backend)}."
    pairs = len({frozenset(link) for link in links})
    # That many are no broken cables: they are the pairs that cross between switches.
    many = pairs >= 4 and len(found.suspect_links) >= len(found.links) / 4
    across_uplinks = bool(worst) and (many or known.evenly_slow)
    severity: Severity = "warning" if worst else "error"
    if across_uplinks:
        summary += (
            f" {len(found.suspect_links)} of {len(found.links)} paths are slow, as across shared uplinks."
        )
        fix = advice.link.ONE_SWITCH
    elif len(bench.ranks) == 2:
        fix = f"A third node would tell which end is at fault. On both, {_WHERE_TO_LOOK}."
    else:
        if pairs > 1:
            summary += f" {count(len(links), 'path')} are slow."
        summary += " The nodes at the ends are fast with other partners."
        fix = (
            "Have the switches and cables between them checked. Until then, use "
            "only one end of each in a job."
        )
    yield Finding(
        id="perf.slow-link",
        severity="note" if across_uplinks else severity,
        nodes=[] if across_uplinks else [node for node in bench.ranks if node in ends],
        summary=summary,
        evidence=list(_rows(bench, (transfer for link in links for transfer in found.links[link]))),
        fix=fix,
    )


def _failures(context: RuleContext, bench: Bench, found: Localisation, insides: Insides) -> Iterator[Finding]:
    """Report failed transfers that no node or link explains, unless the check's collective failed too."""
    if context.attempt and not context.attempt.passed:
        return
    failed = [
        s for s in bench.sweeps if s.error and len(s.nodes) > 1 and context.facts.keys() >= set(s.nodes)
    ]
    if insides.all_fail:
        summary = "A collective fails among the GPUs of every node."
        evidence = [Evidence(f"{own[-1].kind} {own[-1].error}", node) for node, own in insides.errors.items()]
    elif bench.transfers and all(transfer.error for transfer in bench.transfers):
        summary = "Every transfer between two nodes failed, although small probes pass."
        evidence = list(_rows(bench, bench.transfers))
    elif failed and not any(t.error for link in found.slow_links() for t in found.links[link]):
        summary = f"Over all nodes, {listing(sweep.kind for sweep in failed)} failed. The pairs work."
        evidence = [Evidence(f"{s.kind} on {count(s.ranks, 'rank')} {s.error}") for s in failed]
    else:
        return
    yield Finding(
        id="job.collective-failed",
        severity="error",
        summary=summary,
        evidence=evidence,
        fix="Try it without the job's NCCL variables, and with a lower --max-size. --all-pairs tries every "
        "path. If it was only slow, raise --timeout.",
    )


def _doubts(found: Localisation, lost: list[str]) -> Iterator[Result]:
    """Report what looked slow and was not confirmed, and the nodes that were lost meanwhile."""
    if lost:
        yield f"The connection to {fold(lost)} passed the check, and was lost while bandwidth was measured."
    if ahead := found.ahead():
        yield (
            f"{fold(ahead)} reached over twice the typical rate. Unless the hardware differs, "
            "all the other nodes are slow."
        )
    settled = {*lost, *(node for node, _ in found.slow_nodes())}
    open_nodes = [node for node, _ in found.suspects if node not in settled]
    open_links: list[Link] = sorted(set(found.suspect_links) - set(found.slow_links()))
    why = (
        "the slowness was not confirmed: the CPUs were the limit, or other pairs slowed down at the same time"
    )
    if open_nodes:
        yield NotChecked(f"the bandwidth of {fold(open_nodes)}", why)
    repeated = [link for link in open_links if any(t.stage == "again" for t in found.links[link])]
    if repeated:
        yield NotChecked(f"the bandwidth between {listing(' and '.join(link) for link in repeated)}", why)
    if left := len(open_links) - len(repeated):
        yield NotChecked(
            f"{count(left, 'more path')} that looked slow", "there were too many to measure again"
        )
    again = {
        n for own in found.links.values() for t in own if t.stage == "again" for n in (t.source, t.target)
    }
    if again and not (found.suspects or found.suspect_links):
        yield f"Transfers among {fold(sorted(again))} were slow once, and normal when measured again."
