"""What real collectives showed about the transports: one that failed until a part was given up, or TCP."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.messages import Kind
from ringdoctor.messages.classify import messages_in, without_header
from ringdoctor.messages.nccl_choices import read_choices
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.snapshot import Attempt
from ringdoctor.nccl.rdma import plugins
from ringdoctor.nccl.rdma.transport import SOCKET
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.gpu.health import detours
from ringdoctor.rules.job.collective import at_fault, evidence_of, stated_cause
from ringdoctor.rules.rdma import fixes

_GIVEN_UP = {
    "no-nvls": ("gpu.nvls", "NVLink SHARP"),
    "no-gdr": ("rdma.gdr-off", "GPUDirect RDMA"),
    "no-p2p": ("gpu.p2p", "peer access between GPUs"),
}
"""For each of the plan's steps down, the cause that it proves and the part that it gives up."""
_ABOUT_THE_FABRIC = frozenset(
    {
        Kind.ADAPTER_CLOSED,
        Kind.ADAPTERS,
        Kind.NCCL_WARNING,
        Kind.NO_ADAPTER,
        Kind.NO_PLUGIN,
        Kind.NO_PROVIDER,
        Kind.NO_VERBS,
        Kind.PLUGIN_ERROR,
        Kind.PLUGIN_START,
        Kind.PLUGIN_UNUSABLE,
        Kind.PROVIDER,
        Kind.VERBS_FAILED,
    }
)


def _network(attempt: Attempt) -> str | None:
    return read_choices(line for rank in attempt.ranks for line in rank.log).network


def _fabric_failure(context: RuleContext, failed: Attempt) -> tuple[str, str] | None:
    """Return the cause and the part given up, where the plan has left a fabric that failed for TCP."""
    network = _network(failed)
    if network is None or network == SOCKET or fixes.FALLBACK not in context.plan.changes:
        return None
    stated = stated_cause(failed) or ""
    if stated.startswith("rdma."):
        return stated, "RDMA"
    if plugins.uses_verbs(network):
        return "rdma.unreachable", "RDMA"
    return "plugin.failed", f"the {network} plugin"


def _repair(context: RuleContext, failed: Attempt, cause: str, node: str) -> str:
    """Return how to get the part back. The plan already has the setting that runs without it."""
    if cause == "gpu.p2p":
        return advice.gpu.DIRECT_PCI
    if cause == "plugin.failed":
        libfabric = plugins.is_libfabric(_network(failed) or "")
        return advice.plugin.reported_error(context.platform(node), libfabric=libfabric)
    return advice.fix(cause, context.platform(node))


@rule
def given_up(context: RuleContext) -> Iterator[Result]:
    """Report the part of the transport with which a collective failed, and without which it passed."""
    failed = next((attempt for attempt in context.snapshot.attempts if not attempt.passed), None)
    if failed is None or context.attempt is None or not context.attempt.passed:
        return
    topic = next((topic for topic in _GIVEN_UP if topic in context.plan.changes), None)
    known = _GIVEN_UP[topic] if topic else _fabric_failure(context, failed)
    if known is None:
        return
    cause, part = known
    culprits = at_fault(failed)
    nodes = list(dict.fromkeys(rank.node for rank in culprits))
    finding = Finding(
        id=cause,
        severity="error",
        nodes=nodes,
        summary=f"A real all-reduce {'hung' if failed.hung else 'failed'} with {part}, and passed without.",
        evidence=[
            *evidence_of(failed, culprits),
            *fixes.rows(nodes, lambda node: detours(context.snapshot.facts[node])),
        ],
        fix=_repair(context, failed, cause, nodes[0]),
    )
    yield context.with_fix(finding, topic) if topic else fixes.with_fix(context, finding)


def _fabric_lines(attempt: Attempt, node: str) -> list[str]:
    """Return what NCCL said on a node while it looked for a fabric, each message once."""
    lines = (line for rank in attempt.ranks if rank.node == node for line in rank.log)
    said = [
        without_header(line).rpartition("NCCL WARN ")[2].removeprefix("NCCL INFO ")
        for line in lines
        if any(message.kind in _ABOUT_THE_FABRIC for message in messages_in([line]))
    ]
    return list(dict.fromkeys(said))


@rule
def fell_back_unforeseen(context: RuleContext) -> Iterator[Result]:
    """Report nodes on which NCCL chose TCP, although their facts promised a faster network."""
    if context.attempt is None or len(context.facts) < 2:
        return
    views = context.planned.views
    expected = {node: view.network for node, view in views.items() if view.network not in (SOCKET, None)}
    logs = {node: context.select.logged(node, context.settings.get(node)) for node in expected}
    nodes = [node for node, log in logs.items() if log and log.network == SOCKET]
    if not nodes:
        return
    network = expected[nodes[0]] or ""
    yield Finding(
        id="rdma.no-device" if plugins.uses_verbs(network) else "plugin.failed",
        severity=fixes.severity(context, stops=False),
        nodes=nodes,
        summary=f"Everything that {network} needs seems to be there, and NCCL's log shows that it fell back "
        f"to TCP.",
        evidence=[
            *(Evidence(text[:300], nodes[0]) for text in _fabric_lines(context.attempt, nodes[0])[:6]),
            *fixes.rows(
                nodes, lambda node: fixes.setting(context.facts[node], "NCCL_IB_DISABLE", "NCCL_IB_HCA")
            ),
        ],
        fix="NCCL's own lines above say what it missed.",
        variables=fixes.set_on(context, nodes, "NCCL_IB_DISABLE", "NCCL_IB_HCA"),
    )
