"""Whether adapters read and write GPU memory directly (`ncclTopoCheckGdr`)."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from ringdoctor.model.facts import Facts, Gpu
from ringdoctor.model.rdma import Port
from ringdoctor.nccl.environment import version_on
from ringdoctor.nccl.filters import integer
from ringdoctor.nccl.rdma import topology
from ringdoctor.nccl.rdma.topology import Distance

_NUMBERED = (Distance.LOC, Distance.PIX, Distance.PXB, Distance.PHB, Distance.SYS)
_LACKS_GPUDIRECT = re.compile(r"GeForce|TITAN|\bGB10\b")
_ON_C2C = re.compile(r"\bG[HB]\d00")

Hindrance = Literal["gpu", "setting", "kernel", "distance"]


class Decision(NamedTuple):
    """Whether NCCL will use GPUDirect on a node, and what stands in its way."""

    on: bool | None
    """For at least one GPU. None when the facts do not say."""
    hindrances: tuple[Hindrance, ...] = ()
    farthest: Distance | None = None
    """Of the GPUs, each from its nearest port."""


def level(facts: Facts, env: Mapping[str, str]) -> Distance | None:
    """What NCCL_NET_GDR_LEVEL asks for. NCCL ignores a word that it does not know."""
    value = env.get("NCCL_NET_GDR_LEVEL", "")
    if re.match("[0-9]", value):
        return _NUMBERED[min(integer(value, 0), len(_NUMBERED) - 1)]
    named = {**Distance.__members__, "NVL": Distance.LOC, "NVB": Distance.LOC}
    if version_on(facts) >= (2, 27, 0):
        named["P2C"] = Distance.PHB if _on_c2c(facts) else Distance.PXB
    return named.get(value) if version_on(facts) >= (2, 6, 0) else None


def _on_c2c(facts: Facts) -> bool:
    """Whether the GPUs reach their CPU's adapters over NVLink-C2C, as on Grace."""
    return any(_ON_C2C.search(gpu.name or "") for gpu in (facts.gpus.devices[:1] if facts.gpus else ()))


def has_peermem(facts: Facts) -> bool:
    """Whether a peer-memory kernel module is loaded that this NCCL release looks for."""
    version = version_on(facts)
    looked_for = {
        "nv_mem": True,
        "nvidia-peermem": (2, 9, 8) <= version < (2, 22, 0),
        "nv_mem_nc": version >= (2, 22, 3),
        "nvidia_peermem": version >= (2, 23, 4),
    }
    return any(looked_for.get(name) for name in (facts.rdma.peermem if facts.rdma else ()))


def has_dmabuf(facts: Facts, env: Mapping[str, str], gpu: Gpu, port: Port) -> bool | None:
    """Whether NCCL can map this GPU's memory for this port with DMA-BUF. None if the facts do not say."""
    if version_on(facts) < (2, 13, 4) or not integer(env.get("NCCL_DMABUF_ENABLE"), 1):
        return False
    adapter = facts.rdma.adapters.get(port.device) if facts.rdma else None
    both = (gpu.dmabuf, adapter.dmabuf if adapter else None)
    if False in both:
        return False
    return None if None in both else True


def decide(facts: Facts, env: Mapping[str, str], gpus: list[Gpu], ports: list[Port]) -> Decision:
    """Predict whether NCCL uses GPUDirect between these GPUs and ports."""
    if not gpus or not ports:
        return Decision(None)
    if all(gpu.gdr is False or (gpu.gdr is None and _LACKS_GPUDIRECT.search(gpu.name or "")) for gpu in gpus):
        return Decision(False, ("gpu",))
    asked, distances = level(facts, env), topology.nearest(facts, gpus, ports)
    version = version_on(facts)
    over_c2c = version >= (2, 26, 2) and _on_c2c(facts)
    over_c2c = over_c2c and bool(integer(env.get("NCCL_NET_GDR_C2C"), int(version >= (2, 27, 3))))
    usual = Distance.PHB if over_c2c else Distance.PXB
    limit = usual if asked is None else asked
    if over_c2c and version < (2, 29, 0) and limit != Distance.LOC:
        limit = max(limit, usual)  # these count that path as shorter than any on PCI
    mapped = has_peermem(facts) or has_dmabuf(facts, env, gpus[0], ports[0])
    hindrances: list[Hindrance] = []
    if limit == Distance.LOC or any(limit < far <= usual for far in distances):
        hindrances.append("setting")
    if mapped is False:
        hindrances.append("kernel")
    if any(far > max(limit, usual) for far in distances):
        hindrances.append("distance")
    all_too_far = bool(distances) and min(distances) > limit
    on: bool | None = None
    if mapped is False or limit == Distance.LOC or all_too_far:
        on = False
    elif mapped and distances:
        on = True
    return Decision(on, tuple(hindrances), max(distances, default=None))
