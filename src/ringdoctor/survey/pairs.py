"""Which nodes probe which."""

from collections import Counter
from collections.abc import Iterable

from ringdoctor.rules.socket.coverage import ALL_PAIRS_UP_TO as ALL_PAIRS_UP_TO

MOST_FOLLOWED, MORE_PEERS = 16, 48


def peers(nodes: list[str]) -> dict[str, list[str]]:
    """Everyone on a small cluster. On a large one, those at distances 1, 2, 4 and so on around a ring.

    It is symmetric, so each pair is probed in both directions. A single node probes itself, as its ranks do.
    """
    size = len(nodes)
    if size <= ALL_PAIRS_UP_TO:
        return {node: [peer for peer in nodes if peer != node] or [node] for node in nodes}
    steps = [sign << power for power in range((size // 2).bit_length()) for sign in (1, -1)]
    return {
        node: list(dict.fromkeys(nodes[(index + step) % size] for step in steps))
        for index, node in enumerate(nodes)
    }


def follow_up(known: dict[str, list[str]], failed: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """More pairs, in both directions, for the nodes with the most failures.

    One failure in a sample does not say which end is at fault, nor how far the fault reaches. The new peers
    are spread over the whole list, and each node starts elsewhere so that no peer gets them all.
    """
    nodes = list(known)
    worst = Counter(node for pair in dict.fromkeys(failed) for node in pair).most_common(MOST_FOLLOWED)
    pairs = []
    for offset, (node, _) in enumerate(worst):
        met = {node, *known[node]}
        others = [peer for peer in nodes if peer not in met]
        wanted = min(MORE_PEERS, len(others))
        for step in range(wanted):
            peer = others[(offset + step * len(others) // wanted) % len(others)]
            pairs += [(node, peer), (peer, node)]
    return list(dict.fromkeys(pairs))
