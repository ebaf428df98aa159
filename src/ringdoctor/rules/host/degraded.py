"""Nodes that have less than `check --expect` says."""

from collections.abc import Iterator

from ringdoctor.analysis.losses import Loss, losses
from ringdoctor.causes import advice
from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Claim, Evidence, Finding
from ringdoctor.model.inventory import Accepted, Part, parts_of
from ringdoctor.model.names import fold, listing
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.gpu.missing import missing_on

_READ_AS = {"RDMA port": "rdma", "interface": "network"}
"""The names in `Facts.unread`. GPUs are not among them: a driver that does not answer has lost them."""


def _state(facts: Facts, part: Part) -> str:
    """Return what became of a port or an interface that no longer works."""
    if part.kind == "RDMA port":
        port = next((one for one in (facts.rdma.ports if facts.rdma else []) if one.label == part.name), None)
        return f"is {port.state}" if port else "is gone"
    interface = facts.network.interface(part.name) if facts.network else None
    if interface is None:
        return "is gone"
    if not interface.up:
        return "is down"
    return "has no address" if interface.running else "has no link"


def _describe(facts: Facts, accepted: Accepted, lost: list[Loss]) -> Iterator[str]:
    if gone := [loss.expected.name for loss in lost if loss.found is None and loss.expected.kind == "GPU"]:
        expected = sum(part.kind == "GPU" for part in accepted.parts)
        why = f"they cannot be read: {facts.unread['gpus']}" if "gpus" in facts.unread else None
        yield f"{expected - len(gone)} of {expected} GPUs\t{why or f'without {listing(gone)}'}"
    for loss in lost:
        if loss.found:
            less = (f"{now:g} of {before:g} {unit}" for unit, now, before in loss.shortfalls())
            yield f"{loss.found.kind} {loss.found.name}\thas {listing(less)}"
        elif loss.expected.kind != "GPU":
            yield f"{loss.expected.kind} {loss.expected.name}\t{_state(facts, loss.expected)}"


@rule
def degraded(context: RuleContext) -> Iterator[Result]:
    """Report nodes that have lost GPUs, NVLinks, ports, links, speed or lanes since they were accepted."""
    expected = {node: own for node, own in (context.snapshot.expected or {}).items() if node in context.facts}
    if not expected:
        return
    without_gpus, evidence = missing_on(context.snapshot), []
    for node, accepted in expected.items():
        facts = context.facts[node]
        readable = [part for part in accepted.parts if _READ_AS.get(part.kind) not in facts.unread]
        lost = losses(readable, parts_of(facts))
        if node in without_gpus:  # `gpu.missing` says why
            lost = [loss for loss in lost if loss.found or loss.expected.kind != "GPU"]
        evidence += [Evidence(text, node) for text in _describe(facts, accepted, lost)]
    if nodes := list(dict.fromkeys(row.node for row in evidence if row.node)):
        yield Finding(
            id="node.degraded",
            severity="error",
            nodes=nodes,
            summary="Hardware that worked when the cluster was accepted is now missing, down or slower.",
            evidence=evidence,
            fix=advice.host.degraded(nodes),
        )
    taken = next(iter(expected.values())).taken
    others = [node for node, accepted in expected.items() if not accepted.own]
    stand_in = f" For {fold(others)}, another node of the kind stood in." if others else ""
    yield f"Compared with the hardware that was accepted at {taken or 'an unknown time'}.{stand_in}"


def claim(snapshot: Snapshot) -> Claim:
    """Return whether every node was compared in full."""
    expected, what = snapshot.expected or {}, "the accepted hardware"
    if unlike := [node for node in snapshot.alive if node not in expected]:
        return Claim(what, f"No accepted node has the GPUs of {fold(unlike)}, so nothing was compared.")
    unread = [node for node, facts in snapshot.alive.items() if facts.unread.keys() & _READ_AS.values()]
    return Claim(what, f"Not all hardware of {fold(unread)} could be read." if unread else None)
