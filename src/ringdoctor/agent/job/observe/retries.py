"""Which of a job's TCP connections get no answer. It is cheap enough to ask every few seconds."""

from __future__ import annotations

from ...runtime.core import Agent
from .. import process_tree
from . import procfs, sockets


def unanswered(agent: Agent, roots: list[int]) -> list[str]:
    """Return the sockets of these processes and their descendants that have timed out again and again."""
    if not roots:
        return []
    connections = sockets.Sockets(roots[0]).connections
    failing = {name for name, one in connections.items() if one["retries"] > 1}
    if not failing:
        return []
    pids = [*roots, *process_tree.descendants(roots)]
    return sorted({name for pid in pids for name in procfs.descriptors(pid).values() if name in failing})
