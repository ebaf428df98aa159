"""One cause, once: findings that only repeat what another says."""

from ringdoctor.model.findings import Finding
from ringdoctor.nccl import environment, nvlink
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.rules.context import RuleContext


def _only_ipoib_fails(context: RuleContext) -> bool:
    """IP over InfiniBand lives in a partition too, so it fails for the same reason as RDMA."""
    failing = []
    for node in context.networks:
        facts = context.facts[node]
        gloo = interfaces.gloo(facts, environment.process(facts)).endpoints
        netdevs = {name for port in (facts.rdma.ports if facts.rdma else []) for name in port.netdevs}
        failing += [
            endpoint.interface in netdevs or endpoint.interface.startswith("ib")
            for endpoint in [*context.select(node).in_use, *gloo]
            if context.reach.failures(node, endpoint.address)
        ]
    return bool(failing) and all(failing)


def _spared_by_nvlink(context: RuleContext) -> bool:
    """Whether the job does without the network, which then only has to start."""
    snapshot = context.snapshot
    starts = all(view.network for view in context.fabric.views.values())
    has_failed = any(not attempt.passed for attempt in snapshot.attempts)
    may_do_without = starts and not has_failed and not snapshot.request.require_rdma
    return may_do_without and nvlink.carries_all(snapshot, context.settings)


def _without_second_refusal(context: RuleContext, findings: list[Finding]) -> list[Finding]:
    """Fold a collective's failure on a bad value into the finding on the variable that NCCL quotes."""
    bad_values = [finding for finding in findings if finding.id == "env.bad-value"]
    failure = next((finding for finding in bad_values if not finding.variables), None)
    if failure is None or context.attempt is None or context.attempt.passed:
        return findings
    warnings = " ".join(line for rank in context.attempt.ranks for line in rank.log if " WARN " in line)
    env = environment.effective(context.facts[failure.nodes[0]]) if failure.nodes[0] in context.facts else {}
    for finding in bad_values:
        if any(name in warnings or f'"{env.get(name)}"' in warnings for name in finding.variables):
            finding.severity = "error"
            finding.summary += f" {failure.summary}"
            finding.evidence += failure.evidence
            return [other for other in findings if other is not failure]
    return findings


def without_consequences(context: RuleContext, findings: list[Finding]) -> list[Finding]:
    """Return the findings without those on a variable or a path that an RDMA finding accounts for."""
    findings = _without_second_refusal(context, findings)
    causes = [finding for finding in findings if finding.id.startswith(("rdma.", "plugin."))]
    if not causes:
        return findings
    if _spared_by_nvlink(context):
        for cause in causes:
            cause.severity = "note"
            cause.summary = (
                f"NVLink carries this job's data. For a job that needs the network: {cause.summary}"
            )
    blamed = {name for finding in causes for name in finding.variables}
    kept = [f for f in findings if not (f.id.startswith("env.") and blamed.intersection(f.variables))]
    partition = next((f for f in causes if f.id == "rdma.pkey" and f.severity == "error"), None)
    if partition is None or not _only_ipoib_fails(context):
        return kept
    echoes = [f for f in kept if f.id in ("socket.wrong-interface", "socket.blocked") and f.fixed_by]
    if echoes:
        partition.summary += " IP over InfiniBand, which NCCL would start on, fails with it."
        partition.evidence += [row for echo in echoes for row in echo.evidence]
        for topic in ("nccl-interface", "gloo-interface"):
            change = context.plan.changes.get(topic)
            if change and not set(change.variables) <= set(partition.fixed_by):
                cured = context.with_fix(partition, topic)
                partition.fix, partition.fixed_by = cured.fix, cured.fixed_by
    return [finding for finding in kept if finding not in echoes]
