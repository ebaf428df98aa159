"""Nodes that did not answer, that could not be read whole, or that differ from the rest."""

import re
from collections.abc import Callable, Iterator

from ringdoctor.causes import advice
from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Evidence, Finding, NotChecked, Severity, Table
from ringdoctor.model.names import count, fold, group, listing
from ringdoctor.nccl import devices
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.gpu.missing import missing_on
from ringdoctor.rules.host.setup import lost_in_setup

_ADVICE = {
    r"Permission denied(?: \(|, please)|[Pp]assword|passphrase": advice.host.NO_PROMPTS,
    r"Host key verification|IDENTIFICATION HAS CHANGED": advice.host.HOST_KEY,
    r"Could not resolve": advice.host.SPELLING,
    r"--python|needs Python|exec: |no Python frame": advice.host.NAME_PYTHON,
    r"without starting the agent": advice.host.PASS_STDIN,
    r"no answer within|stopped answering": advice.host.RAISE_TIMEOUT,
}
_PARTS = {
    "network": "interfaces and routes",
    "resolved": "name resolution",
    "config_files": "NCCL's configuration files",
    "software": "torch and libnccl",
    "gpus": "the GPUs",
    "rdma": "the RDMA adapters",
    "plugins": "NCCL's network plugins",
    "topology": "NCCL's topology file",
    "shm": "/dev/shm",
}


@rule
def unreachable(context: RuleContext) -> Iterator[Result]:
    """Report the nodes on which the agent did not start, or stopped answering."""
    snapshot = context.snapshot
    silent = [node for node in snapshot.nodes if node in snapshot.lost]
    if silent:
        yield NotChecked(f"everything on {fold(silent)}", "no answer")
    in_setup = lost_in_setup(snapshot)
    lost = {node: snapshot.lost[node] for node in silent if node not in in_setup}
    if not lost:
        return
    steps = [text for sign, text in _ADVICE.items() if any(re.search(sign, why) for why in lost.values())]
    yield Finding(
        id="node.unreachable",
        severity="error",
        nodes=list(lost),
        summary=f"ringdoctor could not run on {len(lost)} of {count(len(context.snapshot.nodes), 'node')}. "
        "A launch would fail there too." + (" The others were checked." if context.facts else ""),
        evidence=[Evidence(why, node) for node, why in lost.items()],
        fix=" ".join(steps) or advice.host.lost_nodes(lost),
    )


@rule
def unread(context: RuleContext) -> Iterator[Result]:
    """List the facts that could not be read, so that they do not pass for empty ones."""
    gaps: dict[tuple[str, str], list[str]] = {}
    for node, facts in context.facts.items():
        for part, why in facts.unread.items():
            gaps.setdefault((_PARTS.get(part, part.replace("_", " ")), why), []).append(node)
        if facts.software.nccl_error:
            gaps.setdefault((f"{facts.software.nccl_path}", facts.software.nccl_error), []).append(node)
    for (what, why), nodes in gaps.items():
        yield NotChecked(f"{what} on {fold(nodes)}", why)


def _gpus(facts: Facts) -> str:
    gpus = devices.visible(facts)
    return f"{len(gpus)} x {listing(gpu.name or 'GPU' for gpu in gpus)}" if gpus else "none"


def _firmware(facts: Facts) -> str:
    adapters = facts.rdma.adapters.values() if facts.rdma else ()
    return listing(sorted({adapter.firmware for adapter in adapters if adapter.firmware}))


def _release(version: str | None, parts: int) -> str:
    return ".".join((version or "none").split(".")[:parts])


# What to show, and the part of it that must agree for a job to run.
_COMPARED: dict[str, tuple[Callable[[Facts], str | None], Callable[[Facts], object]]] = {
    "torch": (lambda facts: facts.software.torch, lambda facts: _release(facts.software.torch, 2)),
    "CUDA": (lambda facts: facts.software.cuda, lambda facts: _release(facts.software.cuda, 1)),
    "driver": (lambda facts: facts.gpus.driver if facts.gpus else None, lambda facts: None),
    "GPUs": (_gpus, lambda facts: len(devices.visible(facts))),
    "adapter firmware": (_firmware, lambda facts: None),
    "Python": (lambda facts: _release(facts.python, 2), lambda facts: None),
}


def _differences(context: RuleContext) -> Iterator[tuple[Severity, str, dict[str, list[str]]]]:
    without_gpus = missing_on(context.snapshot)
    for what, (shown, essential) in _COMPARED.items():
        # An unread part, a driver that does not start and a failed --setup are reported as that.
        part = "gpus" if what in ("driver", "GPUs") else "software"
        known = {
            node: facts
            for node, facts in context.facts.items()
            if part not in facts.unread
            and not facts.setup_failures
            and not (part == "gpus" and node in without_gpus)
            and (what != "adapter firmware" or shown(facts))
            and not (part == "gpus" and facts.gpus and facts.gpus.fault == "version-mismatch")
        }
        groups = group(known, {node: shown(facts) or "none" for node, facts in known.items()}.__getitem__)
        if len(groups) > 1:
            # Ranks that a scheduler spread unevenly have uneven shares of the GPUs by design.
            by_design = what == "GPUs" and context.snapshot.request.placed
            serious = len(set(map(essential, known.values()))) > 1 and not by_design
            yield "warning" if serious else "note", what, groups


@rule
def differs(context: RuleContext) -> Iterator[Result]:
    """Report nodes whose software, GPUs or firmware differ from the others'."""
    differences = list(_differences(context))
    for severity in ("warning", "note"):
        own = {what: groups for level, what, groups in differences if level == severity}
        if not own:
            continue
        odd = {node for groups in own.values() for nodes in list(groups.values())[1:] for node in nodes}
        serious = severity == "warning"
        yield Finding(
            id="node.differs",
            severity="warning" if serious else "note",
            nodes=[node for node in context.facts if node in odd],
            summary=f"The nodes differ in {listing(own)}. "
            + ("Ranks that differ like this often hang or crash." if serious else "That rarely matters."),
            evidence=[
                Evidence(f"{fold(nodes)}\t{what}\t{value}")
                for what, groups in own.items()
                for value, nodes in groups.items()
            ],
            fix=advice.host.SAME_ENVIRONMENT if serious else "",
        )


@rule
def versions(context: RuleContext) -> Iterator[Result]:
    """Give the table of each node's versions, GPUs and container."""

    def row(node: str) -> tuple[str, ...]:
        facts = context.facts[node]
        software, driver = facts.software, facts.gpus.driver if facts.gpus else None
        cells = (
            facts.python,
            software.torch,
            software.cuda,
            software.nccl,
            driver,
            _gpus(facts),
            facts.container,
        )
        return tuple(cell or "-" for cell in cells)

    if context.facts:
        columns = ["nodes", "Python", "torch", "CUDA", "NCCL", "driver", "GPUs", "container"]
        yield Table(
            "Versions", columns, [[fold(nodes), *cells] for cells, nodes in group(context.facts, row).items()]
        )
