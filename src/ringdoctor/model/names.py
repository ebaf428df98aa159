"""Short, readable forms of lists of nodes and things."""

import re
from collections.abc import Callable, Hashable, Iterable
from itertools import groupby
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)

_FOLDABLE = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,252}")


def fold(nodes: Iterable[str]) -> str:
    """`node01`, `node02` and `gpu7` as `gpu7,node[01-02]`, which `--hosts` and SLURM both read."""
    names = list(dict.fromkeys(nodes))
    if len(names) < 2 or not all(_FOLDABLE.fullmatch(name) for name in names):
        return ",".join(names)
    if ranges := _fold_one_series(names):
        return ranges
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # slow to import

    try:
        return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))
    except NodeSetException:
        return ",".join(names)


def _fold_one_series(names: list[str]) -> str | None:
    """The usual case, a stem and numbers of one width, which NodeSet takes long over on large clusters."""
    stem = names[0].rstrip("0123456789")
    numbers = sorted(name[len(stem) :] for name in names if name.startswith(stem))
    width = len(names[0]) - len(stem)
    if len(numbers) < len(names) or width > 9 or not all(len(n) == width and n.isdigit() for n in numbers):
        return None
    runs = (list(run) for _, run in groupby(enumerate(numbers), key=lambda item: int(item[1]) - item[0]))
    return f"{stem}[{','.join(run[0][1] + (f'-{run[-1][1]}' if run[1:] else '') for run in runs)}]"


def group(nodes: Iterable[str], key: Callable[[str], Key]) -> dict[Key, list[str]]:
    """Nodes by what they have in common, the largest group first."""
    groups: dict[Key, list[str]] = {}
    for node in nodes:
        groups.setdefault(key(node), []).append(node)
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listing(words: Iterable[str], most: int = 4) -> str:
    """`a, b and c`, or `a, b, c, d and 9 more`."""
    items = list(dict.fromkeys(words))
    if len(items) > most:
        items[most:] = [f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def ranges(numbers: Iterable[int]) -> str:
    """Return numbers as `0-3,7`."""
    parts = _spans(numbers)
    return ",".join(parts[:12]) + (",..." if len(parts) > 12 else "")


def rank_list(ranks: Iterable[int]) -> str:
    """Return `rank 3`, or `ranks 0-2,7`."""
    distinct = set(ranks)
    return f"{'ranks' if len(distinct) > 1 else 'rank'} {ranges(distinct)}"


def ranks_text(ranks: Iterable[int]) -> str:
    """Return `rank 3`, or `ranks 0-2 and 7`."""
    distinct = set(ranks)
    return f"{'ranks' if len(distinct) > 1 else 'rank'} {listing(_spans(distinct), 8)}"


def _spans(numbers: Iterable[int]) -> list[str]:
    consecutive = groupby(enumerate(sorted(set(numbers))), key=lambda item: item[1] - item[0])
    runs = ([number for _, number in run] for _, run in consecutive)
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]


def sentence(text: str) -> str:
    """Return the text with a capital first letter."""
    return text[:1].upper() + text[1:]
