"""Who the members are, and the rank and node that each gets. Pure functions."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct, field

from ringdoctor.model.names import count, group, listing


class MemberInfo(Struct, kw_only=True, omit_defaults=True):
    """What a member says about itself."""

    world_size: int
    rank: int | None = None
    hostname: str
    machine: str = ""
    """Tells apart hosts of one name."""
    pid: int = 0
    visible: str | None = None
    """Its CUDA_VISIBLE_DEVICES."""
    contexts: list[str] = []
    """The UUIDs of the GPUs on which it has a CUDA context."""
    device: str | None = None
    """The GPU that it will give to NCCL, where that is known. Empty when there is no such GPU."""
    hosts: list[str] = []
    """Its own addresses."""
    masters: list[str] = []
    """The master addresses that its user named."""

    @property
    def label(self) -> str:
        return f"{self.hostname} (pid {self.pid})"


class Member(Struct):
    """One process of the group: its mailbox address, its node's name and what it said about itself."""

    address: str
    node: str
    info: MemberInfo = field(name="card")


class Placement(Struct, kw_only=True):
    """Tells one member its rank and node, and what it must know about the others."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    node: str
    node_rank: int
    nodes: int
    first: Member
    """Rank 0."""
    neighbours: list[MemberInfo] = []
    """For a node's first member, which runs its agent: all of the node's members."""
    members: list[Member] = []
    """For rank 0: everyone, by rank."""
    hosts: list[str] = []
    """For a node's first member: every address of the group."""
    masters: list[str] = []
    """The master addresses that any member's user named."""


def conflict(infos: Mapping[str, MemberInfo]) -> str | None:
    """Why these members can never be one group."""
    sizes = group(infos, lambda address: infos[address].world_size)
    if len(sizes) > 1:
        claims = (f"{size} on {listing(infos[a].label for a in who)}" for size, who in sizes.items())
        return f"The members disagree on the world size: {'; '.join(claims)}. Give all of them the same."
    for rank, who in group(infos, lambda address: infos[address].rank).items():
        if rank is not None and len(who) > 1:
            return (
                f"Rank {rank} is a duplicate: {count(len(who), 'member')} claim it, on "
                f"{listing(infos[address].label for address in who)}. Give each member its own rank, and "
                "each run its own run id."
            )
    if sizes and len(infos) > (size := next(iter(sizes))):
        return f"{len(infos)} members arrived for a world size of {size}. Give each run its own run id."
    return None


def assign_ranks(infos: Mapping[str, MemberInfo]) -> dict[str, Placement]:
    """Give each member its rank and node. Ranks that nobody asked for go out host by host.

    `infos` and the result are by mailbox address, and `infos` is in order of arrival.
    """
    hosts: dict[tuple[str, str], list[str]] = {}
    for address, info in infos.items():
        hosts.setdefault((info.hostname, info.machine), []).append(address)
    free = iter(sorted(set(range(len(infos))) - {info.rank for info in infos.values()}))
    ranks = {
        address: next(free) if (own := infos[address].rank) is None else own
        for addresses in hosts.values()
        for address in addresses
    }
    nodes = sorted((sorted(who, key=ranks.__getitem__) for who in hosts.values()), key=lambda w: ranks[w[0]])
    names = _distinct([infos[who[0]].hostname for who in nodes])
    members = [Member(a, name, infos[a]) for name, who in zip(names, nodes, strict=True) for a in who]
    members.sort(key=lambda member: ranks[member.address])
    known = sorted({host for info in infos.values() for host in info.hosts})
    masters = sorted({master for info in infos.values() for master in info.masters})
    return {
        address: Placement(
            rank=ranks[address],
            world_size=len(infos),
            local_rank=local_rank,
            local_world_size=len(who),
            node=names[node_rank],
            node_rank=node_rank,
            nodes=len(nodes),
            first=members[0],
            neighbours=[] if local_rank else [infos[neighbour] for neighbour in who],
            members=[] if ranks[address] else members,
            hosts=[] if local_rank else known,
            masters=masters,
        )
        for node_rank, who in enumerate(nodes)
        for local_rank, address in enumerate(who)
    }


def _distinct(names: list[str]) -> list[str]:
    total, seen = Counter(names), Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(f"{name}_{seen[name]}" if total[name] > 1 else name)
    return distinct
