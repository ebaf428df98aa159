"""The ranks' stacks merged into one tree, which branches where they part."""

from dataclasses import dataclass
from itertools import takewhile

from ringdoctor.model.findings import StackGroup
from ringdoctor.model.names import count, fold, rank_list


@dataclass
class Branch:
    """Frames that some ranks share, outermost first, and the ways in which they go on."""

    who: str
    frames: list[tuple[str, bool]]
    """Each with whether it is a rank's innermost one in the user's code."""
    blamed: bool
    branches: list["Branch"]


def merge(groups: list[StackGroup], blamed_nodes: set[str], depth: int = 0) -> Branch:
    """Return the tree of these stacks from `depth` on, the smallest branch first."""
    levels = zip(*(group.frames[depth:] for group in groups), strict=False)
    shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    depth += len(shared)
    ways: dict[str, list[StackGroup]] = {}
    for group in groups:
        if group.frames[depth:]:
            ways.setdefault(group.frames[depth], []).append(group)
    smallest_first = sorted(ways.values(), key=lambda way: sum(len(group.ranks) for group in way))
    ranks = [rank for group in groups for rank in group.ranks]
    nodes = list(dict.fromkeys(node for group in groups for node in group.nodes))
    own = {group.own for group in groups}
    who = f"{rank_list(ranks) if ranks else 'the command'} on {fold(nodes)}"
    return Branch(
        who=f"{count(len(ranks), 'rank')}: {who}" if len(ranks) > 1 else who,
        frames=[(frame, frame in own) for frame in shared],
        blamed=set(nodes) <= blamed_nodes,
        branches=[merge(way, blamed_nodes, depth) for way in smallest_first],
    )
