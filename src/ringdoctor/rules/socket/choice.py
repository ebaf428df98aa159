"""Interface filters that match nothing, and a note of what was chosen and probed."""

import re
from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding, NotChecked
from ringdoctor.model.names import count, fold, group, listing
from ringdoctor.nccl import environment
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.socket.evidence import variable_rows

_LITERAL = {
    r"[\"']": "quotes",
    r"[*?\[\]|]": "wildcards",
    r"\r": "a Windows line end",
    r"[ \t]": "spaces",
    r",[=^]|^=\^": "a marker that is not at the start",
}


def _available(context: RuleContext, nodes: list[str]) -> list[Evidence]:
    def names(node: str) -> str:
        network = context.networks[node]
        usable = {entry.interface for entry in network.addresses}
        return listing(
            (
                item.name
                + ("" if item.name in usable else " (no address)")
                + ("" if item.running else " (no link)")
                for item in sorted(network.interfaces, key=lambda item: item.name not in usable)
            ),
            8,
        )

    return [
        Evidence(f"{fold(where)} {'has' if len(where) == 1 else 'have'} {text}")
        for text, where in group(nodes, names).items()
    ]


@rule
def nccl_finds_none(context: RuleContext) -> Iterator[Result]:
    """Report nodes on which NCCL finds no interface to use."""
    nodes = [node for node in context.networks if context.select(node).bootstrap is None]
    if not nodes:
        return
    env = environment.effective(context.facts[nodes[0]])
    value = interfaces.name_filter(env)
    if "NCCL_COMM_ID" in env:
        summary = "No interface is on the subnet of NCCL_COMM_ID, which overrides NCCL_SOCKET_IFNAME."
    elif value:
        summary = "NCCL_SOCKET_IFNAME matches no usable interface, and NCCL has no fallback."
        if literal := [what for sign, what in _LITERAL.items() if re.search(sign, value)]:
            summary += f" It takes {listing(literal)} as part of a name."
    else:
        summary = "NCCL finds no interface with an address that it may use."
    settings = ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_COMM_ID")
    finding = Finding(
        id="socket.no-interface",
        severity="error",
        nodes=nodes,
        summary=f'{summary} The job will stop with "invalid usage" or a system error.',
        evidence=[
            *(row for name in settings for row in variable_rows(context, name, nodes)),
            *_available(context, nodes),
        ],
    )
    if all(context.select(node, context.settings.get(node)).bootstrap for node in nodes):
        yield context.with_fix(finding, "nccl-interface")
    else:
        finding.fix = advice.socket.no_address(nodes)
        yield finding


@rule
def gloo_finds_none(context: RuleContext) -> Iterator[Result]:
    """Report nodes on which GLOO_SOCKET_IFNAME names an interface without an address."""

    def missing(node: str, planned: bool = False) -> list[str]:
        facts = context.facts[node]
        return interfaces.gloo(
            facts, environment.process(facts, context.settings.get(node) if planned else None)
        ).missing

    nodes = [node for node in context.networks if missing(node)]
    if not nodes:
        return
    finding = Finding(
        id="socket.no-interface",
        severity="error",
        nodes=nodes,
        summary="GLOO_SOCKET_IFNAME names "
        f"{listing(repr(name) for node in nodes for name in missing(node))}, which "
        "has no address there. Gloo takes exact names only, and every Gloo group "
        'will stop with "Unable to find address".',
        evidence=[*variable_rows(context, "GLOO_SOCKET_IFNAME", nodes), *_available(context, nodes)],
    )
    if any(missing(node, planned=True) for node in nodes):
        finding.fix = advice.socket.no_interface("GLOO_SOCKET_IFNAME")
        yield finding
    else:
        yield context.with_fix(finding, "gloo-interface")


@rule
def coverage(context: RuleContext) -> Iterator[Result]:
    """Say how many pairs of nodes were probed, and which probes did not finish."""
    probes = [probe for probe in context.snapshot.probes if not probe.master and probe.source != probe.target]
    pairs = {
        frozenset((p.source, p.target))
        for p in probes
        if p.source in context.facts and p.target in context.facts
    }
    every = len(context.networks) * (len(context.networks) - 1) // 2
    if len(context.snapshot.nodes) == 1:
        yield NotChecked("the network between nodes", "there is only one. --hosts names more")
    elif pairs:
        extent = (
            f"all {count(every, 'pair')}"
            if len(pairs) == every
            else f"{len(pairs):,} of {count(every, 'pair')}"
        )
        yield (
            f"Probed {'the one pair' if every == 1 else extent} of nodes in both directions, with "
            "full-size packets."
        )
    untested = [probe for probe in context.snapshot.probes if probe.outcome == "untested"]
    if untested:
        what = f"{count(len(untested), 'path')} from {fold(probe.source for probe in untested)}"
        yield NotChecked(what, untested[0].detail or "the probe did not finish")


@rule
def choices(context: RuleContext) -> Iterator[Result]:
    """Say which interfaces NCCL's sockets use, where the plan leaves them as they are."""

    def used(node: str) -> str:
        return listing(endpoint.interface for endpoint in context.select(node).in_use)

    if len(context.networks) > 1 and "nccl-interface" not in context.plan.changes:
        groups = [
            f"{names} on {fold(nodes)}" for names, nodes in group(context.networks, used).items() if names
        ]
        if groups:
            yield f"NCCL's sockets use {'; '.join(groups[:6])}{'; ...' if len(groups) > 6 else ''}."
