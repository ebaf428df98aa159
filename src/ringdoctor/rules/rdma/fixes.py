"""What the RDMA findings share: rows of evidence, their severity, and the settings that cure them."""

from collections.abc import Callable, Iterable

from ringdoctor.analysis import fallback_cost
from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Evidence, Finding, Severity
from ringdoctor.model.names import fold, group
from ringdoctor.nccl import environment
from ringdoctor.nccl.rdma.transport import SOCKET
from ringdoctor.rules.context import RuleContext

FALLBACK = "rdma-fallback"
_MOST_ROWS = 12


def rows(nodes: Iterable[str], text: Callable[[str], str]) -> list[Evidence]:
    """One row for all nodes of which the same can be said."""
    groups = list(group(nodes, text).items())
    shown = [
        Evidence(said, where[0]) if len(where) == 1 else Evidence(f"{fold(where)}\t{said}")
        for said, where in groups[:_MOST_ROWS]
        if said
    ]
    rest = [node for _, where in groups[_MOST_ROWS:] for node in where]
    return shown + ([Evidence(f"and {len(rest):,} more nodes")] if rest else [])


def setting(facts: Facts, *names: str) -> str:
    """Those of these variables that are set, each with the file that it comes from."""
    env, shown = environment.effective(facts), []
    for name in (name for name in names if name in env):
        file = environment.origin(facts, name)
        shown.append(f"{name}={env[name]}" + (f" (from {file})" if file else ""))
    return ", ".join(shown)


def set_on(context: RuleContext, nodes: Iterable[str], *names: str) -> list[str]:
    """Return those of these variables that are set on any of the nodes."""
    found = {name for node in nodes for name in environment.effective(context.facts[node])}
    return [name for name in names if name in found]


def severity(context: RuleContext, *, stops: bool) -> Severity:
    """Of something that keeps a job from RDMA. A job on one node sends nothing over the network."""
    if len(context.snapshot.nodes) == 1:
        return "note"
    return "error" if stops or context.snapshot.request.require_rdma else "warning"


def with_fix(context: RuleContext, finding: Finding, *topics: str) -> Finding:
    """With the plan's changes on these topics. An error also gets the step down to TCP, if there is one."""
    if finding.severity == "error" and FALLBACK in context.plan.changes:
        topics = (FALLBACK, "nccl-interface")
    for topic in reversed(topics):
        finding = context.with_fix(finding, topic)
    return finding


def on_tcp(context: RuleContext, finding: Finding, *topics: str) -> Finding:
    """Completes the finding of a cause that leaves its nodes on TCP: how bad that is, and the cure."""
    fabric = context.fabric
    views = [fabric.views[node] for node in finding.nodes]
    others_leave = any(view.network not in (SOCKET, None) for view in fabric.views.values())
    demanded = any(view.network is None for view in views)
    apart = fabric.split and any(view.network == SOCKET and (others_leave or not view.fast) for view in views)
    finding.severity = severity(context, stops=demanded or apart)
    if demanded:
        finding.severity = "error"
        finding.summary += " NCCL_NET forbids a fallback, so the job will stop as it starts."
        finding.evidence += rows(finding.nodes, lambda node: setting(context.facts[node], "NCCL_NET"))
        if "NCCL_NET" not in finding.variables:
            finding.variables.append("NCCL_NET")
        topics += () if context.snapshot.request.require_rdma else ("net-demand",)
    elif apart:
        finding.summary += " NCCL will use TCP there and RDMA elsewhere, so the job will fail to connect."
    elif len(context.snapshot.nodes) == 1:
        finding.summary += " A job on several nodes would fall back to TCP."
    else:
        price = fallback_cost.of_tcp(context.snapshot, context.select, context.settings)
        finding.summary += f" NCCL will use TCP, without a word. {price}".rstrip()
    return with_fix(context, finding, *topics)
