"""Faults of particular NCCL releases on particular machines, each with its source."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ringdoctor.model.facts import Facts
from ringdoctor.nccl import filters
from ringdoctor.nccl.environment import Changes, effective, version_on
from ringdoctor.nccl.rdma import transport
from ringdoctor.nccl.version import Version


class KnownBug(NamedTuple):
    """One fault, in the releases from `first` up to but without `fixed`."""

    first: Version
    fixed: Version
    machine: str
    matches: Callable[[Facts, Mapping[str, str]], bool]
    """Takes a node and the job's variables there."""
    effect: str
    source: str
    workaround: str | None = None
    """A variable's assignment that avoids it."""


def _is_arm(facts: Facts, env: Mapping[str, str]) -> bool:
    return facts.machine == "aarch64" and bool(facts.gpus and facts.gpus.devices)


def _is_gb200(facts: Facts, env: Mapping[str, str]) -> bool:
    return facts.gpus is not None and any("GB200" in (gpu.name or "") for gpu in facts.gpus.devices)


def _has_no_mlx5(facts: Facts, env: Mapping[str, str]) -> bool:
    """Whether NCCL's own verbs transport starts, finds no mlx5 adapter, and is left to choose a GIN type."""
    if facts.rdma is None or transport.started(facts, env) != transport.IB:
        return False
    providers = {transport.provider_of(facts.rdma, port.device) for port in transport.listed(facts, env)}
    has_mlx5 = "mlx5" in providers or any(port.device.startswith("mlx5") for port in facts.rdma.ports)
    return bool(providers) and not has_mlx5 and filters.integer(env.get("NCCL_GIN_TYPE"), -1) == -1


KNOWN_BUGS = (
    KnownBug(
        first=(2, 28, 9),
        fixed=(2, 29, 3),
        machine="aarch64",
        matches=_is_arm,
        effect="loses proxy slots, until a long job hangs without a message. A short test passes",
        source="https://github.com/NVIDIA/nccl/issues/2353, and src/proxy.cc from v2.28.7-1 to v2.29.3-1",
    ),
    KnownBug(
        first=(2, 28, 7),
        fixed=(2, 29, 2),
        machine="RDMA adapters other than mlx5",
        matches=_has_no_mlx5,
        effect="crashes while it makes its first communicator",
        source="NCCL's src/plugin/net.cc, where v2.28.9-1 leaves ncclGin unset and v2.29.2-1 sets it",
        workaround="NCCL_GIN_TYPE=0",
    ),
    KnownBug(
        first=(2, 0, 0),
        fixed=(2, 25, 1),
        machine="GB200",
        matches=_is_gb200,
        effect="does not support the machine",
        source="https://github.com/NVIDIA/nccl/issues/1611",
    ),
)


def affects(bug: KnownBug, facts: Facts, changes: Changes | None = None) -> bool:
    """Return whether both the node's NCCL release and the machine are those of the bug."""
    in_range = bool(facts.software.nccl) and bug.first <= version_on(facts) < bug.fixed
    return in_range and bug.matches(facts, effective(facts, changes))
