"""Which GPU a rank gives to NCCL, and the ranks that would have none of their own."""

from collections.abc import Iterator, Sequence
from typing import Any

from ringdoctor.connectors.peers.rank_assignment import Member, ranks_text
from ringdoctor.model.findings import Evidence, Finding

_FIX = "Start at most one rank for each GPU of a node, and see that CUDA_VISIBLE_DEVICES names them all."


def ordinal(count: int, asked: Any, local_rank: int) -> int:
    """Return the index of this rank's GPU. A rank that sees only one was given that by its launcher."""
    index = asked if isinstance(asked, int) else getattr(asked, "index", None)
    if index is not None:
        return index
    return 0 if count == 1 else local_rank


def identity(torch: Any, asked: Any, local_rank: int | None) -> str | None:
    """Return the GPU's UUID for `MemberInfo.device`, without making a CUDA context."""
    count = torch.cuda.device_count()
    if count > 1 and asked is None and local_rank is None:
        return None  # the local rank comes with the placement
    index = ordinal(count, asked, local_rank or 0)
    if index >= count:
        return ""
    uuid = getattr(torch.cuda.get_device_properties(index), "uuid", None)
    return None if uuid is None else str(uuid)


def select(torch: Any, asked: Any, local_rank: int) -> Any:
    device = torch.device("cuda", ordinal(torch.cuda.device_count(), asked, local_rank))
    torch.cuda.set_device(device)
    return device


def clashes(members: Sequence[Member]) -> Iterator[Finding]:
    users: dict[tuple[str, str], list[int]] = {}
    for rank, member in enumerate(members):
        if member.info.device is not None:
            users.setdefault((member.node, member.info.device), []).append(rank)
    if without := {node: ranks for (node, device), ranks in users.items() if not device}:
        yield Finding(
            id="gpu.invalid-ordinal",
            severity="error",
            nodes=list(without),
            summary="The backend is NCCL, and some ranks ask for a GPU that torch does not see.",
            evidence=[Evidence(ranks_text(ranks), node) for node, ranks in without.items()],
            fix=f"{_FIX} Without GPUs, use the gloo backend.",
        )
    if shared := {place: ranks for place, ranks in users.items() if place[1] and len(ranks) > 1}:
        yield Finding(
            id="gpu.duplicate",
            severity="error",
            nodes=list(dict.fromkeys(node for node, _ in shared)),
            summary='Several ranks would use one GPU. NCCL would stop with "Duplicate GPU detected".',
            evidence=[Evidence(f"{ranks_text(r)}\tGPU {gpu}", node) for (node, gpu), r in shared.items()],
            fix=_FIX,
        )
