"""Ranks that would have no GPU of their own."""

from collections.abc import Iterable, Iterator

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import ranks_text


def clashes(devices: Iterable[tuple[str, str | None]]) -> Iterator[Finding]:
    """Name the ranks that share a GPU or ask for one that is not there.

    `devices` holds each rank's node and GPU, in rank order. A missing GPU is empty, and an unknown one None.
    """
    users: dict[tuple[str, str], list[int]] = {}
    for rank, (node, device) in enumerate(devices):
        if device is not None:
            users.setdefault((node, device), []).append(rank)
    if without := {node: ranks for (node, device), ranks in users.items() if not device}:
        yield Finding(
            id="gpu.invalid-ordinal",
            severity="error",
            nodes=list(without),
            summary="The backend is NCCL, and some ranks ask for a GPU that torch does not see.",
            evidence=[Evidence(ranks_text(ranks), node) for node, ranks in without.items()],
            fix=f"{advice.fix('gpu.invalid-ordinal')}\n{advice.gpu.SEE_EVERY_GPU} {advice.gpu.WITHOUT_GPUS}",
        )
    if shared := {place: ranks for place, ranks in users.items() if place[1] and len(ranks) > 1}:
        yield Finding(
            id="gpu.duplicate",
            severity="error",
            nodes=list(dict.fromkeys(node for node, _ in shared)),
            summary='Several ranks would use one GPU. NCCL would stop with "Duplicate GPU detected".',
            evidence=[Evidence(f"{ranks_text(r)}\tGPU {gpu}", node) for (node, gpu), r in shared.items()],
            fix=f"{advice.fix('gpu.duplicate')}\n{advice.gpu.SEE_EVERY_GPU}",
        )
