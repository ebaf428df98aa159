"""NVLink between nodes: which nodes it joins, and the IMEX channel that it needs."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.messages import Kind
from ringdoctor.messages.classify import messages_in
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import count, fold, listing
from ringdoctor.model.snapshot import Attempt
from ringdoctor.nccl import nvlink
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma.fixes import rows


def _names_imex(attempt: Attempt) -> bool:
    warnings = (line for rank in attempt.ranks for line in rank.log if " WARN " in line)
    return any(message.kind == Kind.IMEX for message in messages_in(warnings))


@rule
def imex_channel(context: RuleContext) -> Iterator[Result]:
    """Report nodes that NVLink joins to others and that have no IMEX channel, unless NCCL has shown it."""
    attempt = context.attempt
    if attempt and attempt.backend == "nccl" and (attempt.passed or _names_imex(attempt)):
        return
    joined = [node for clique in nvlink.cliques(context.snapshot, context.settings) for node in clique]
    nodes = [node for node in joined if (gpus := context.facts[node].gpus) and gpus.imex_channels == 0]
    if nodes:
        yield Finding(
            id="gpu.nvls",
            severity="error",
            nodes=nodes,
            summary="NVLink joins GPUs across nodes here, and the job has no IMEX channel to share memory "
            "over it. NCCL will stop as it starts.",
            evidence=rows(nodes, lambda node: "no channel in /dev/nvidia-caps-imex-channels is open to it"),
            fix=f"{advice.gpu.imex_channel(context.platform(nodes[0]))} {advice.gpu.WITHOUT_IMEX}",
        )


@rule
def joined_nodes(context: RuleContext) -> Iterator[Result]:
    """Say which nodes reach each other over NVLink."""
    cliques = nvlink.cliques(context.snapshot, context.settings)
    if nvlink.carries_all(context.snapshot, context.settings):
        yield f"{fold(cliques[0])} are one NVLink clique, so NCCL sends no data over the network."
    elif len(cliques) > 1 and any(len(clique) > 1 for clique in cliques):
        yield (
            f"The nodes form {count(len(cliques), 'NVLink clique')}: {listing(map(fold, cliques))}. "
            "Between those NCCL uses the network."
        )
