"""Addresses of NCCL or Gloo that peers cannot use: a wrong one, routes, NAT, a firewall, MTU."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, get_args

from ringdoctor.analysis.reachability import Fault
from ringdoctor.causes import advice
from ringdoctor.model.addresses import is_ipv6, is_loopback
from ringdoctor.model.findings import Evidence, Finding, Severity
from ringdoctor.model.names import fold, group, listing
from ringdoctor.model.snapshot import Probe
from ringdoctor.nccl import environment
from ringdoctor.nccl.environment import Changes
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.nccl.sockets.interfaces import Endpoint
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.socket import repairs
from ringdoctor.rules.socket.evidence import cut_off, failure_rows, name_of, nature, variable_rows


class _User(NamedTuple):
    """A library that opens sockets."""

    name: str
    variable: str
    topic: str
    endpoints: Callable[[RuleContext, str, Changes], list[Endpoint]]


def _gloo_endpoints(context: RuleContext, node: str, changes: Changes) -> list[Endpoint]:
    env = environment.process(context.facts[node], changes)
    found = interfaces.gloo(context.facts[node], env).endpoints
    # A host name that leads to loopback is the rendezvous rules' to report.
    named = interfaces.name_filter(env, "GLOO_SOCKET_IFNAME")
    return [endpoint for endpoint in found if named or not is_loopback(endpoint.address)]


_NCCL = _User(
    "NCCL", "NCCL_SOCKET_IFNAME", "nccl-interface", lambda context, *args: context.select(*args).in_use
)
_GLOO = _User("Gloo", "GLOO_SOCKET_IFNAME", "gloo-interface", _gloo_endpoints)


def _failures(context: RuleContext, user: _User, fault: Fault, *, planned: bool) -> list[Probe]:
    return [
        probe
        for node in context.networks
        for endpoint in user.endpoints(context, node, context.settings.get(node, {}) if planned else {})
        for probe in context.reach.failures(node, endpoint.address)
        if context.reach.fault(probe) == fault
    ]


@rule
def broken_paths(context: RuleContext) -> Iterator[Result]:
    """Report the addresses that NCCL or Gloo would use and that failed a probe, by kind of failure."""
    builders: dict[Fault, Callable[[RuleContext, _User, list[Probe], bool], Finding]] = {
        "wrong": _wrong_interface,
        "no-route": _no_route,
        "nat": _behind_nat,
        "blocked": _blocked,
        "mtu": _black_hole,
    }
    for fault, build in builders.items():
        by_nccl: set[int] = set()
        findings: list[Finding] = []
        for user in (_NCCL, _GLOO):
            remaining = _failures(context, user, fault, planned=True)
            configured = _failures(context, user, fault, planned=False)
            if apart := _left_behind(context, configured, remaining):
                finding = build(context, user, list(apart.values()), True)
                finding.severity = _severity(context, user, finding)
                yield context.with_fix(finding, user.topic)
            failed = {id(probe): probe for probe in [*configured, *remaining] if id(probe) not in apart}
            if not failed:
                continue
            if failed.keys() <= by_nccl:  # one broken address, which both libraries would use
                if findings[0].fixed_by and not remaining:
                    findings[0] = context.with_fix(findings[0], user.topic)
                continue
            finding = build(context, user, list(failed.values()), not remaining)
            if findings and remaining and not findings[0].fixed_by and finding.nodes == findings[0].nodes:
                continue  # those nodes are cut off for both
            finding.severity = _severity(context, user, finding)
            findings.append(finding if remaining else context.with_fix(finding, user.topic))
            by_nccl = set(failed)
        yield from findings


def _left_behind(context: RuleContext, configured: list[Probe], remaining: list[Probe]) -> dict[int, Probe]:
    """Failures on internal addresses that the plan avoids, where others remain: a fault of their own."""
    if not remaining:
        return {}
    ends = {(p.target, p.address) for p in configured} - {(p.target, p.address) for p in remaining}
    internal = {end for end in ends if context.reach.is_internal(*end)}
    return {id(probe): probe for probe in configured if (probe.target, probe.address) in internal}


def _severity(context: RuleContext, user: _User, finding: Finding) -> Severity:
    """Many GPU jobs never make a Gloo group. One that sets Gloo's variable does."""
    optional = user is _GLOO and not any(_GLOO.variable in facts.env for facts in context.facts.values())
    return "warning" if optional else finding.severity


def _consequence(user: _User, when: str = "while it starts") -> str:
    return "Any Gloo group will hang or fail." if user is _GLOO else f"The job will hang {when}."


def _wrong_interface(context: RuleContext, user: _User, failed: list[Probe], cured: bool) -> Finding:
    nodes = context.reach.culprits(failed)
    guilty = set(nodes)
    example = next((probe for probe in failed if probe.target in guilty), failed[0])
    name = name_of(context.networks[example.target], example.address)
    first = user.endpoints(context, example.target, {})[:1]
    at_start = not first or first[0].address == example.address
    choice = f"{name} ({example.address})"
    if example.target in guilty:
        culprit, verb = example.target, "use" if at_start else "also use"
        summary = f"On {culprit}, {user.name} will {verb} {choice}, {nature(context, example)}"
    else:
        culprit = example.source
        summary = f"{user.name} will use {choice} on {example.target}, which {culprit} cannot reach"
    why = None if cured or summary.endswith("no link") else cut_off(context, culprit)
    return Finding(
        id="socket.wrong-interface",
        severity="error",
        nodes=nodes,
        summary=(f"{summary}, because {why}. " if why else f"{summary}. ")
        + _consequence(user, "while it starts" if at_start else "in its first collective"),
        evidence=[*failure_rows(context, failed, nodes), *variable_rows(context, user.variable, nodes)],
        fix="" if cured else repairs.for_dead_ends(context, failed, nodes),
    )


def _no_route(context: RuleContext, user: _User, failed: list[Probe], cured: bool) -> Finding:
    routes = list(dict.fromkeys(filter(None, map(context.reach.missing_route, failed))))
    lacking = {route.node for route in routes}
    nodes = [node for node in context.networks if node in lacking]
    first = next(route for route in routes if route.node == nodes[0])
    peers = fold(dict.fromkeys(route.peer for route in routes if route.node == first.node))
    summary = f"{first.node} has no route to {peers} through {first.interface}, which {user.name} will use"
    if any(probe.way_back and probe.way_back.filtered for probe in failed if probe.target == first.node):
        summary += ", so rp_filter drops what arrives there"
    return Finding(
        id="socket.no-route",
        severity="error",
        nodes=nodes,
        summary=f"{summary}. {_consequence(user)}",
        evidence=failure_rows(context, failed, nodes),
        fix=advice.socket.beside_settings(repairs.for_routes(context, routes), cured=cured),
    )


def _behind_nat(context: RuleContext, user: _User, failed: list[Probe], cured: bool) -> Finding:
    hidden = {probe.target for probe in failed}
    nodes = [node for node in context.networks if node in hidden]
    public = listing(filter(None, map(context.reach.translated, failed)))
    return Finding(
        id="socket.nat",
        severity="error",
        nodes=nodes,
        summary=f"NAT hides {fold(nodes)}: connections from there arrive as {public}, and "
        f"{fold(dict.fromkeys(probe.source for probe in failed))} cannot connect back to the addresses that "
        f"{user.name} announces. {_consequence(user)}",
        evidence=failure_rows(context, failed, nodes),
        fix=advice.socket.beside_settings(advice.socket.behind_nat(nodes), cured=cured),
    )


def _blocked(context: RuleContext, user: _User, failed: list[Probe], cured: bool) -> Finding:
    nodes = context.reach.culprits(failed)
    low, high = context.networks[nodes[0]].port_range or (32768, 60999)
    chains = repairs.filtered_chains(failed, nodes)
    direction = " or ".join("to" if chain == "INPUT" else "from" for chain in chains)
    return Finding(
        id="socket.blocked",
        severity="error",
        nodes=nodes,
        summary=f"A firewall stops TCP connections {direction} {fold(nodes)}, on ports from the range "
        f"{low}-{high} that {user.name} uses between ranks. {_consequence(user)}",
        evidence=failure_rows(context, failed, nodes),
        fix=advice.socket.beside_settings(
            repairs.for_firewall(context, failed, nodes, (low, high)), cured=cured
        ),
    )


def _black_hole(context: RuleContext, user: _User, failed: list[Probe], cured: bool) -> Finding:
    nodes = context.reach.culprits(failed)
    lost = max(probe.packet or 0 for probe in failed)
    recovers = all(context.networks[probe.source].mtu_probing for probe in failed)
    slowly = "TCP's own probing recovers, after every connection has stalled for seconds."
    return Finding(
        id="socket.mtu",
        severity="warning" if recovers else "error",
        nodes=nodes,
        summary=f"Connections open, but full-size packets of {lost} bytes vanish on the way to or from "
        f"{fold(nodes)}. {slowly if recovers else _consequence(user, 'in its first large collective')}",
        evidence=failure_rows(context, failed, nodes),
        fix=advice.socket.beside_settings(repairs.for_black_hole(context, failed, nodes, lost), cured=cured),
    )


@rule
def gloo_mixes_families(context: RuleContext) -> Iterator[Result]:
    """Report nodes on which Gloo would take an address of another IP family than its peers'."""
    configured, planned = (interfaces.gloo_addresses(context.facts, each) for each in ({}, context.settings))
    cured = not interfaces.mixes_families(planned)
    addresses = configured if cured else planned
    if not interfaces.mixes_families(addresses):
        return
    families = group(addresses, lambda node: is_ipv6(addresses[node]))
    moved = [
        node for node, address in addresses.items() if is_ipv6(address) != is_ipv6(planned.get(node, address))
    ]
    nodes = moved or list(families.values())[1]
    finding = Finding(
        id="socket.wrong-interface",
        severity="error",
        nodes=nodes,
        summary=f"Gloo will take an IPv6 address on {fold(families[True])} and an IPv4 address on "
        f"{fold(families[False])}, and it cannot mix them. Any Gloo group will fail.",
        evidence=[
            *(Evidence(f"{name_of(context.networks[n], addresses[n])}\t{addresses[n]}", n) for n in nodes),
            *variable_rows(context, _GLOO.variable, nodes),
        ],
        fix="" if cured else advice.socket.ONE_FAMILY,
    )
    finding.severity = _severity(context, _GLOO, finding)
    yield context.with_fix(finding, _GLOO.topic) if cured else finding


@rule
def unreachable_spares(context: RuleContext) -> Iterator[Result]:
    """Note interfaces that NCCL lists, does not prefer, and peers cannot reach."""
    if "nccl-interface" in context.plan.changes:
        return
    failed = [
        p
        for node in context.networks
        for e in context.select(node).spares
        for p in context.reach.failures(node, e.address)
    ]
    if not failed or any(_failures(context, _NCCL, fault, planned=False) for fault in get_args(Fault)):
        return
    nodes = list(dict.fromkeys(probe.target for probe in failed))
    names = listing(name_of(context.networks[probe.target], probe.address) for probe in failed)
    proven = context.attempt and context.attempt.backend == "nccl" and context.attempt.passed
    yield Finding(
        id="socket.wrong-interface",
        severity="note",
        nodes=nodes,
        summary=f"NCCL also lists {names}, which peers cannot reach. "
        + (
            "It went unused in a real all-reduce."
            if proven
            else "It prefers the faster interface, so this should not matter."
        ),
        evidence=failure_rows(context, failed, nodes),
    )
