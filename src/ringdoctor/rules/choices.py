"""What the user can do about a check's findings: repair a port, leave nodes out, or take the slow way."""

from ringdoctor.causes import advice
from ringdoctor.model.exclusion import is_minority, nodes_to_exclude
from ringdoctor.model.findings import Evidence, Finding, Report
from ringdoctor.model.names import fold, listing
from ringdoctor.plan.link_speed import idle_ports
from ringdoctor.rules.context import RuleContext


def offer_choices(report: Report, context: RuleContext) -> None:
    """Fill in `exclude`, put what keeps the job's speed first in each fix, and word it for the launcher."""
    report.findings = _without_echoes(report.findings)
    for change in context.plan.changes.values():
        costly = [finding for finding in report.findings if change.cost and change.cost in finding.cost]
        guilty = change.at_fault or list(dict.fromkeys(node for one in costly for node in one.nodes))
        if is_minority(guilty, context.facts):
            for finding in costly:
                _leave_out_first(context, finding, guilty)
    for finding in report.findings:
        if finding.id.startswith("socket.") and "NCCL_SOCKET_IFNAME" in finding.fixed_by:
            _idle_ports_first(context, finding)
        finding.fix = advice.launcher.in_its_terms(context.snapshot.launcher, finding.fix)
    report.exclude = nodes_to_exclude(report.findings, context.snapshot.nodes, probed=True)


def _without_echoes(findings: list[Finding]) -> list[Finding]:
    """Drop the failed paths of nodes that lack the named interface, where one costly setting cures both."""
    lacking = [(one.nodes, one.fixed_by) for one in findings if one.id == "socket.no-interface" and one.cost]
    return [
        one
        for one in findings
        if one.id != "socket.wrong-interface" or (one.nodes, one.fixed_by) not in lacking
    ]


def _leave_out_first(context: RuleContext, finding: Finding, guilty: list[str]) -> None:
    if not finding.exclude:
        finding.fix = advice.launcher.leave_out_or(context.snapshot.launcher, guilty, finding.fix)
    finding.exclude = sorted({*finding.exclude, *guilty})


def _idle_ports_first(context: RuleContext, finding: Finding) -> None:
    """Head the finding with the ports that have no link or no address, and with their repair."""
    idle = {
        node: port
        for node, port in idle_ports(context.snapshot, context.reach).items()
        if node in finding.nodes
    }
    if not idle:
        return
    states = {node: "has no address" if port.running else "has no link" for node, port in idle.items()}
    finding.evidence[:0] = [Evidence(f"{port.name}\t{states[node]}", node) for node, port in idle.items()]
    bare = {node: port.name for node, port in idle.items() if port.running}
    unplugged = {node: port.name for node, port in idle.items() if not port.running}
    repairs = [advice.socket.idle_port(ports, has_link=ports is bare) for ports in (bare, unplugged) if ports]
    finding.fix = "\n".join([*repairs, finding.fix])
    if not finding.summary.startswith(tuple(f"On {node}," for node in idle)):
        names = listing(port.name for port in idle.values())
        finding.summary = (
            f"On {fold(idle)}, {names} {' or '.join(sorted(set(states.values())))}. {finding.summary}"
        )
