"""NVLink between nodes, as on GB200: whether NCCL uses it, and which nodes it joins (`mnnvl.cc`)."""

from collections.abc import Mapping

from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Settings
from ringdoctor.model.names import group
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import devices, environment, observed
from ringdoctor.nccl.filters import integer

NVLINK = "NVLink"
"""What a report names in place of the network, where the job uses none."""
_FIRST_RELEASE = (2, 21, 5)


def cliques(snapshot: Snapshot, settings: Settings) -> list[list[str]]:
    """Return the groups of nodes within which NVLink carries everything. Empty where NCCL leaves it unused.

    One GPU that has not joined a cluster turns it off for the whole job.
    """
    found: dict[str, tuple[str, int | None]] = {}
    for node, facts in snapshot.alive.items():
        clique = _clique_of(facts, environment.effective(facts, settings.get(node)))
        if clique is None:
            return []
        found[node] = clique
    ranks = sum(devices.ranks_on(snapshot, node) for node in found)
    groups = list(group(found, found.__getitem__).values())
    return groups if len(found) > 1 and ranks > len(groups) else []


def carries_all(snapshot: Snapshot, settings: Settings) -> bool:
    """Whether all nodes are in one clique, so that NCCL starts its network and sends nothing over it."""
    if len(cliques(snapshot, settings)) != 1:
        return False
    latest = next((attempt for attempt in reversed(snapshot.attempts) if attempt.backend == "nccl"), None)
    return latest is None or not any(observed.log_of(latest, node).devices_used for node in snapshot.alive)


def _clique_of(facts: Facts, env: Mapping[str, str]) -> tuple[str, int | None] | None:
    gpus = devices.visible(facts)
    has_joined = bool(gpus) and all(gpu.cluster and gpu.fabric == "ready" for gpu in gpus)
    if not has_joined or environment.version_on(facts) < _FIRST_RELEASE or _is_turned_off(env):
        return None
    forced = integer(env.get("NCCL_MNNVL_CLIQUE_ID"), -1)
    return gpus[0].cluster or "", forced if forced >= 0 else gpus[0].clique


def _is_turned_off(env: Mapping[str, str]) -> bool:
    without_peers = integer(env.get("NCCL_P2P_DISABLE"), 0) or env.get("NCCL_P2P_LEVEL") in ("0", "LOC")
    allowed = all(integer(env.get(name), 1) for name in ("NCCL_MNNVL_ENABLE", "NCCL_CUMEM_ENABLE"))
    return bool(without_peers) or not allowed
