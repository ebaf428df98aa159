"""The GPUs that a job sees on a node, and how NCCL tells nodes and GPUs apart."""

import re
from itertools import pairwise

from ringdoctor.model.facts import Facts, Gpu
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import environment
from ringdoctor.nccl.environment import Changes

_IDLE_MEMORY = 2 << 30  # the driver and a desktop keep some for themselves
_COHERENT = re.compile(r"\bG[HB]\d{2,3}\b")


def listed(facts: Facts) -> list[Gpu]:
    """Returns the GPUs that CUDA_VISIBLE_DEVICES, or another vendor's variable, names, repeats included.

    CUDA stops at an entry that names none. It numbers mixed GPUs fastest first, unlike NVML.
    """
    found = _in_nvml_order(facts)
    numbered = {gpu.ordinal: gpu for gpu in facts.gpus.devices} if facts.gpus else {}
    if all(ordinal in numbered for ordinal in range(len(found))):
        return [numbered[ordinal] for ordinal in range(len(found))]
    return found


def _in_nvml_order(facts: Facts) -> list[Gpu]:
    if facts.gpus is None:
        return []
    devices = [gpu for gpu in facts.gpus.devices if not gpu.fault]
    value = next((facts.env[name] for name in facts.gpus.visibility_variables if name in facts.env), None)
    if value is None:
        return devices
    found = []
    for entry in (entry.strip() for entry in value.split(",")):
        if entry.isdecimal():
            ordinal = int(entry[:9])
            matches = devices[ordinal : ordinal + 1]
        else:
            matches = [
                gpu for gpu in devices if entry.startswith("GPU-") and (gpu.uuid or "").startswith(entry)
            ]
        if len(matches) != 1:
            break
        found += matches
    return found


def visible(facts: Facts) -> list[Gpu]:
    """Returns the GPUs that a job sees, each once, in the order of their ordinals."""
    return list({gpu.index: gpu for gpu in listed(facts)}.values())


def is_busy(gpu: Gpu) -> bool:
    """Says whether another process uses the GPU. In a container NVML may hide it, but not its memory."""
    holds_memory = (gpu.memory_used or 0) > _IDLE_MEMORY and not is_coherent(gpu)
    return bool(gpu.processes) or holds_memory


def is_coherent(gpu: Gpu) -> bool:
    """Says whether the GPU is joined to its CPU by NVLink-C2C, and not by PCIe, as on Grace and DGX Spark.

    The kernel then keeps pages in its memory, also after their process has ended.
    """
    return bool(_COHERENT.search(gpu.name or ""))


def uses_mig(facts: Facts) -> bool:
    """Says whether the job is given MIG instances in place of whole GPUs."""
    return "MIG-" in facts.env.get("CUDA_VISIBLE_DEVICES", "")


def ranks_on(snapshot: Snapshot, node: str) -> int:
    """How many ranks the job is expected to run there: as placed or asked, else one per GPU, else one.

    A host file's slots count up to the number of GPUs, because files written for MPI count cores.
    """
    request = snapshot.request
    if asked := request.placed.get(node) or request.ranks_per_node:
        return asked
    limits = (request.slots.get(node), len(visible(snapshot.facts[node])))
    return min(filter(None, limits), default=1)


def host_identity(facts: Facts, changes: Changes | None = None) -> tuple[str | None, ...]:
    """What NCCL hashes to decide whether two ranks are on one node (`getHostHash`)."""
    override = environment.effective(facts, changes).get("NCCL_HOSTID")
    return (facts.hostname, facts.boot_id) if override is None else (override,)


def gpu_identity(facts: Facts, gpu: Gpu) -> str | None:
    return gpu.uuid if environment.version_on(facts) >= (2, 30, 7) else gpu.bus_id


def mistaken_for_one(snapshot: Snapshot) -> list[list[str]]:
    """Groups of nodes that NCCL takes for a single node, where that breaks the job.

    Containers on one machine that each have their own GPUs are rightly taken for one node.
    """
    alive = snapshot.alive
    groups: dict[tuple[str | None, ...], list[str]] = {}
    for node, facts in alive.items():
        groups.setdefault(host_identity(facts), []).append(node)
    clashes = []
    for nodes in (nodes for nodes in groups.values() if len(nodes) > 1):
        gpus = [gpu_identity(alive[node], gpu) for node in nodes for gpu in visible(alive[node])]
        if len(set(gpus)) < len(gpus) or len({alive[node].boot_id for node in nodes}) > 1:
            clashes.append(nodes)
    return clashes


def listed_twice(snapshot: Snapshot, clashes: list[list[str]]) -> bool:
    """Whether a group from `mistaken_for_one` holds two names of one machine."""
    facts = snapshot.facts
    return any(
        facts[one].shares_network_with(facts[other]) for nodes in clashes for one, other in pairwise(nodes)
    )
