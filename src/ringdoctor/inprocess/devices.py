"""Which GPU a rank gives to NCCL."""

from collections.abc import Iterator, Sequence
from typing import Any

from ringdoctor.connectors.peers.rank_assignment import Member
from ringdoctor.model.findings import Finding
from ringdoctor.rules.job import devices as rules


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
    """Have the GPUs that a group's members named judged."""
    return rules.clashes((member.node, member.info.device) for member in members)
