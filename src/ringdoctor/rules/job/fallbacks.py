"""What real collectives showed about the transports: one that failed until a part was given up, or TCP."""

import re
from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.messages.nccl_choices import read_choices
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.snapshot import Attempt
from ringdoctor.nccl.rdma import plugins
from ringdoctor.nccl.rdma.transport import SOCKET
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.gpu.health import detours
from ringdoctor.rules.job.collective import at_fault, evidence_of
from ringdoctor.rules.rdma import fixes

_GIVEN_UP = {
    "no-nvls": ("gpu.nvls", "NVLink SHARP", advice.fix("gpu.nvls")),
    "no-gdr": ("rdma.gdr-off", "GPUDirect RDMA", advice.fix("rdma.gdr-off")),
    "no-p2p": ("gpu.p2p", "peer access between GPUs", advice.gpu.DIRECT_PCI),
}
_PINNING = re.compile(r"ibv_(reg_mr|create_cq|create_qp).*Cannot allocate memory")
_TELLING = re.compile(r"NET/(IB|OFI|Plugin)|libibverbs| WARN ")


def _fabric_failure(context: RuleContext, failed: Attempt) -> tuple[str, str, str] | None:
    lines = [line for rank in failed.ranks for line in rank.log]
    network = read_choices(lines).network
    if network in (None, SOCKET) or fixes.FALLBACK not in context.plan.changes:
        return None
    platform = context.platform(at_fault(failed)[0].node)
    if any(map(_PINNING.search, lines)):
        return ("rdma.memlock", "RDMA", advice.fix("rdma.memlock", platform))
    if not plugins.uses_verbs(network or ""):
        fix = advice.plugin.reported_error(platform, libfabric=plugins.is_libfabric(network or ""))
        return "plugin.failed", f"the {network} plugin", fix
    return "rdma.unreachable", "RDMA", advice.fix("rdma.unreachable", platform)


@rule
def given_up(context: RuleContext) -> Iterator[Result]:
    failed = next((attempt for attempt in context.snapshot.attempts if not attempt.passed), None)
    if failed is None or context.attempt is None or not context.attempt.passed:
        return
    topic = next((topic for topic in _GIVEN_UP if topic in context.plan.changes), None)
    known = _GIVEN_UP[topic] if topic else _fabric_failure(context, failed)
    if known is None:
        return
    (cause, part, fix), culprits = known, at_fault(failed)
    nodes = list(dict.fromkeys(rank.node for rank in culprits))
    finding = Finding(
        id=cause,
        severity="error",
        nodes=nodes,
        summary=f"A real all-reduce {'hung' if failed.hung else 'failed'} with {part}, and passed without.",
        evidence=[
            *evidence_of(failed, culprits),
            *fixes.rows(nodes, lambda n: detours(context.snapshot.facts[n])),
        ],
        fix=fix,
    )
    yield context.with_fix(finding, topic) if topic else fixes.with_fix(context, finding)


@rule
def fell_back_unforeseen(context: RuleContext) -> Iterator[Result]:
    if context.attempt is None or len(context.facts) < 2:
        return
    expected = {
        node: v.network for node, v in context.planned.views.items() if v.network not in (SOCKET, None)
    }
    logs = {node: context.select.logged(node, context.settings.get(node)) for node in expected}
    nodes = [node for node, log in logs.items() if log and log.network == SOCKET]
    if not nodes:
        return
    network = expected[nodes[0]] or ""
    lines = [line for rank in context.attempt.ranks if rank.node == nodes[0] for line in rank.log]
    said = dict.fromkeys(
        re.sub(r"^.*? NCCL (INFO|WARN) ", "", line) for line in lines if _TELLING.search(line)
    )
    yield Finding(
        id="rdma.no-device" if plugins.uses_verbs(network) else "plugin.failed",
        severity=fixes.severity(context, stops=False),
        nodes=nodes,
        summary=f"Everything that {network} needs seems to be there, and NCCL's log shows that it fell back "
        f"to TCP.",
        evidence=[
            *(Evidence(text[:300], nodes[0]) for text in list(said)[:6]),
            *fixes.rows(
                nodes, lambda node: fixes.setting(context.facts[node], "NCCL_IB_DISABLE", "NCCL_IB_HCA")
            ),
        ],
        fix="NCCL's own lines above say what it missed.",
        variables=fixes.set_on(context, nodes, "NCCL_IB_DISABLE", "NCCL_IB_HCA"),
    )
