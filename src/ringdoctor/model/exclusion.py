"""Which nodes a job should leave out. Every report's `exclude` comes from here."""

from collections.abc import Collection, Iterable
from typing import Protocol

_OF_THE_MACHINE = frozenset(
    {
        "gpu.hardware",
        "gpu.missing",
        "link.flapping",
        "link.lossy",
        "node.degraded",
        "node.unreachable",
        "perf.slow-gpu",
        "perf.slow-group",
        "perf.slow-node",
        "rdma.port-down",
    }
)
"""Causes that another machine would not have, whatever the evidence and even as a warning."""
_FAMILIES_OF_A_NODE = ("gpu.", "host.", "link.", "nccl.", "node.", "plugin.", "rdma.", "socket.")
_OF_THE_JOB = ("gpu.duplicate", "gpu.invalid-ordinal", "gpu.out-of-memory", "host.oom-killed")


class _Finding(Protocol):
    """The part of a finding that decides. `findings` imports this module."""

    id: str
    nodes: list[str]
    fixed_by: list[str]
    exclude: list[str]

    @property
    def severity(self) -> str: ...


def is_minority(some: Collection[str], nodes: Collection[str]) -> bool:
    return 0 < 2 * len(some) < len(nodes)


def nodes_to_exclude(findings: Iterable[_Finding], nodes: Collection[str], *, probed: bool) -> list[str]:
    """Return the nodes that a job on `nodes` should leave out, sorted.

    `probed` says that the findings come from a check. A log shows who complained of the network, which need
    not be who is at fault. A fault that every node has excludes none, because no choice of nodes avoids it.
    Broken or lost hardware is the exception, as it is always its own node's.
    """
    excluded: set[str] = set()
    for finding in findings:
        excluded.update(finding.exclude)
        spares_a_node = not set(finding.nodes) >= set(nodes)
        is_avoidable = spares_a_node or finding.id in ("gpu.hardware", "node.degraded")
        if is_avoidable and _stays_with_its_nodes(finding, probed=probed):
            excluded.update(finding.nodes)
    return sorted(excluded)


def is_the_machines(finding: _Finding) -> bool:
    """Return whether a fault would meet any job or container on that machine."""
    of_the_machine = finding.id in _OF_THE_MACHINE or finding.id == "host.clock"
    return of_the_machine and finding.severity != "note"


def _stays_with_its_nodes(finding: _Finding, *, probed: bool) -> bool:
    if finding.severity == "note" or finding.fixed_by:
        return False
    if finding.id in _OF_THE_MACHINE:
        return True
    of_a_node = finding.id.startswith(_FAMILIES_OF_A_NODE) and finding.id not in _OF_THE_JOB
    return probed and of_a_node and finding.severity == "error"
