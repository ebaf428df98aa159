"""The master that ranks look for."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.addresses import is_loopback, with_port
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.master import stray_ports
from ringdoctor.model.names import fold, group, listing
from ringdoctor.model.snapshot import Probe, Rendezvous
from ringdoctor.nccl import environment
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rendezvous import c10d
from ringdoctor.rules.socket.evidence import outcome, variable_rows


def _given(context: RuleContext) -> Rendezvous | None:
    given = context.snapshot.rendezvous
    return given if given and given.host in context.networks else None


def _resolved(context: RuleContext, given: Rendezvous) -> dict[str, list[str] | None]:
    """What the master's name leads to on each node that was given one."""
    known = (
        node
        for node in given.addrs
        if node in context.networks and "resolved" not in context.facts[node].unread
    )
    return {node: context.facts[node].resolved.get(given.addrs[node]) for node in known}


def _with_new_master(context: RuleContext, finding: Finding, otherwise: str) -> Finding:
    master = context.plan.master
    if master and "master" in context.plan.changes:
        finding.fix = f"{advice.rendezvous.torchrun_flags(master.addr, master.port)} {finding.fix}".strip()
        if "MASTER_ADDR" in context.settings.get(master.node, {}):
            finding.fix = f"{finding.fix}\n{c10d.flags(context)}".strip()
        return context.with_fix(finding, "master")
    finding.fix = f"{otherwise} {finding.fix}".strip()
    return finding


def _looks_at_itself(context: RuleContext, given: Rendezvous) -> list[str]:
    host = context.facts[given.host]
    return [
        node
        for node, addresses in _resolved(context, given).items()
        if addresses and all(map(is_loopback, addresses))
        if node != given.host and not context.facts[node].shares_network_with(host)
    ]


@rule
def master_unresolvable(context: RuleContext) -> Iterator[Result]:
    """Report nodes on which the master's name does not resolve."""
    given = _given(context)
    failing = {node: found for node, found in _resolved(context, given).items() if not found} if given else {}
    if not given or not failing:
        return
    in_pods = context.snapshot.launcher == "kubernetes" or context.facts[given.host].container == "kubernetes"
    finding = Finding(
        id="rendezvous.unresolvable",
        severity="error",
        nodes=list(failing),
        summary=f"The master's name, {listing(repr(given.addrs[node]) for node in failing)}, does not "
        "resolve on "
        f"{fold(failing)}. Ranks there will wait for it until they time out.",
        evidence=[
            Evidence("no such name" if found == [] else "the resolver did not answer", n)
            for n, found in failing.items()
        ],
        fix=advice.rendezvous.pod_name(context.snapshot.service_names.get(given.host)) if in_pods else "",
    )
    yield _with_new_master(context, finding, advice.rendezvous.master_address(given.host))


@rule
def master_on_loopback(context: RuleContext) -> Iterator[Result]:
    """Report nodes on which the master's address leads to themselves."""
    given = _given(context)
    nodes = _looks_at_itself(context, given) if given else []
    if not given or not nodes:
        return
    resolved = _resolved(context, given)
    finding = Finding(
        id="rendezvous.loopback",
        severity="error",
        nodes=nodes,
        summary=f"The master address {given.addrs[nodes[0]]!r} is loopback on {fold(nodes)}. Ranks "
        "there will look "
        f"for the master on their own node, and never find the one on {given.host}.",
        evidence=[
            Evidence(f"looks for the master at {listing(resolved[node] or [])}", node) for node in nodes
        ],
    )
    yield _with_new_master(context, finding, advice.rendezvous.master_address(given.host))


@rule
def master_port_taken(context: RuleContext) -> Iterator[Result]:
    """Report a master port on which rank 0 cannot listen."""
    given = _given(context)
    if not given or not given.problem or given.by_check:
        return
    taken = given.problem == "in-use"
    finding = Finding(
        id="rendezvous.port-in-use",
        severity="error",
        nodes=[given.host],
        summary=f"Rank 0 cannot listen on port {given.port} of {given.host}: "
        + (
            "another process holds it, perhaps an earlier run of this job."
            if taken
            else "it is reserved for root."
        ),
        evidence=[
            Evidence(
                f"bind to port {given.port}: {'address in use' if taken else 'permission denied'}", given.host
            )
        ],
        fix=advice.rendezvous.port_owner(given.port or 0, given.host) if taken else "",
    )
    yield _with_new_master(context, finding, advice.rendezvous.OTHER_PORT)


@rule
def master_port_being_checked(context: RuleContext) -> Iterator[Result]:
    """Note a master port that another check holds for the moment."""
    given = _given(context)
    if not given or not given.by_check:
        return
    finding = Finding(
        id="rendezvous.port-in-use",
        severity="note",
        nodes=[given.host],
        summary=f"Another ringdoctor check is testing port {given.port} of {given.host}, so this one tested "
        "another port. The port is free again when that check ends.",
        evidence=[Evidence(f"port {given.port} is marked as a check's", given.host)],
    )
    yield _with_new_master(context, finding, advice.rendezvous.AFTER_THE_CHECK)


def _cut_off(context: RuleContext, given: Rendezvous) -> list[Probe]:
    """One failed probe for each node that no address of the master's name lets through."""
    # Where the port is taken, those that stood in for it test only the address, and either will do.
    ports = (given.bound_port, given.free_port) if given.problem else (given.port,)
    resolved, astray = _resolved(context, given), set(_looks_at_itself(context, given))
    tried: dict[str, list[Probe]] = {}
    for probe in context.snapshot.probes:
        named = probe.address in (resolved.get(probe.source) or []) or not given.addrs
        if probe.master and probe.port in ports and named and probe.source in context.networks:
            tried.setdefault(probe.source, []).append(probe)
    return [
        probes[0] for node, probes in tried.items() if node not in astray and all(p.failed for p in probes)
    ]


def _without_a_route(context: RuleContext, host: str, failed: list[Probe]) -> list[str]:
    """The nodes whose missing routes explain why these probes of the master failed."""
    lacking = {
        route.node
        for probe in failed
        for twin in context.reach.failures(host, probe.address)
        if twin.source == probe.source and context.reach.fault(twin) == "no-route"
        if (route := context.reach.missing_route(twin))
    }
    return [node for node in context.networks if node in lacking]


@rule
def master_unreachable(context: RuleContext) -> Iterator[Result]:
    """Report nodes that cannot connect to the master, and say whether its port or its address fails."""
    given = _given(context)
    failed = _cut_off(context, given) if given else []
    if not given or not failed:
        return
    broken = {
        (p.source, p.address)
        for p in context.snapshot.probes
        if p.failed and not p.master and p.outcome != "stalled"
    }
    if context.plan.master is None and all((probe.source, probe.address) in broken for probe in failed):
        return  # the nodes cannot talk at all, which a socket rule reports
    open_elsewhere = {
        (p.source, p.address) for p in context.snapshot.probes if p.target == given.host and p.outcome == "ok"
    }
    port_only = all((probe.source, probe.address) in open_elsewhere for probe in failed)
    address, sources = failed[0].address, [probe.source for probe in failed]
    owners = context.reach.owners(address)
    nodes = [given.host] if set(sources) >= set(context.networks) - {given.host} else sources
    if port_only:
        reason = f"The address works, so a firewall filters port {given.port}."
    elif not owners:
        reason = f"None of these nodes has the address {address}."
        nodes = [] if set(sources) == set(context.networks) else sources
    elif given.host not in owners:
        reason = f"There it leads to {fold(owners)}, and on other nodes to {given.host}."
        nodes = sources
    elif lacking := _without_a_route(context, given.host, failed):
        reason = f"A route between them is missing on {fold(lacking)}."
        nodes = lacking
    else:
        reason = f"They cannot reach {given.host} at that address."
    by_outcome = group(sources, {p.source: f"{p.address}: {outcome(context, p)}" for p in failed}.__getitem__)
    finding = Finding(
        id="rendezvous.unreachable",
        severity="error",
        nodes=nodes,
        summary=f"{fold(sources)} cannot connect to the master at "
        f"{with_port(given.addrs.get(sources[0], address), given.port or 0)}. {reason} torchrun will "
        "wait for 15 minutes.",
        evidence=[Evidence(f"from {fold(nodes)} to {what}") for what, nodes in by_outcome.items()],
    )
    yield _with_new_master(context, finding, advice.rendezvous.open_port(given.port, given.host))


@rule
def master_port_astray(context: RuleContext) -> Iterator[Result]:
    """Report nodes whose MASTER_PORT is not the master's."""
    given, ports = _given(context), stray_ports(context.snapshot)
    if not given or not ports:
        return
    finding = Finding(
        id="rendezvous.unreachable",
        severity="error",
        nodes=list(ports),
        summary=f"MASTER_PORT on {fold(ports)} is not "
        + (f"{given.port}, where the master listens." if given.port else "a port number.")
        + " Ranks there will never find the master.",
        evidence=[Evidence(f"MASTER_PORT is {text!r}", node) for node, text in ports.items()],
    )
    yield _with_new_master(context, finding, advice.rendezvous.SAME_PORT)


@rule
def nccl_root_astray(context: RuleContext) -> Iterator[Result]:
    """Report an NCCL_COMM_ID whose address no node has.

    NCCL_COMM_ID fixes the address of NCCL's own rendezvous, and rank 0 must listen on it.
    """

    def astray(node: str) -> bool:
        facts = context.facts[node]
        root = interfaces.root_address(facts, environment.effective(facts, context.settings.get(node)))
        return root is not None and not is_loopback(root) and not context.reach.owners(root)

    nodes = [node for node in context.networks if astray(node)]
    if nodes and len(context.networks) == len(context.snapshot.nodes) > 1:
        yield Finding(
            id="rendezvous.unreachable",
            severity="error",
            nodes=nodes,
            summary="NCCL_COMM_ID names an address that none of these nodes has. NCCL cannot start.",
            evidence=variable_rows(context, "NCCL_COMM_ID", nodes),
            fix=advice.rendezvous.NO_COMM_ID,
        )
