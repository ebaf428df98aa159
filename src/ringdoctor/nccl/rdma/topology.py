"""How far a GPU is from an adapter, and which adapters NCCL gives to the GPUs (`graph/paths.cc`)."""

from enum import IntEnum
from functools import lru_cache

from ringdoctor.model.facts import Facts, Gpu
from ringdoctor.model.rdma import Pci, Port


class Distance(IntEnum):
    """NCCL's path types between two PCI devices, from the nearest to the farthest."""

    LOC = 0
    PIX = 1
    PXB = 2
    PXN = 3
    """Over NVLink to a GPU that is close to the adapter."""
    PHB = 4
    SYS = 5


def distance(one: Pci, other: Pci) -> Distance:
    if one.switches and other.switches and one.switches[0] == other.switches[0]:
        return Distance.PIX if one.switches[-1] == other.switches[-1] else Distance.PXB
    return Distance.PHB if one.numa == other.numa else Distance.SYS


def _believed(facts: Facts, pci: Pci | None) -> Pci | None:
    """Return the place that NCCL assumes for a device: the topology file's, if it lists the device."""
    if pci is None or facts.topology is None:
        return pci
    devices = facts.topology.devices
    # NCCL takes the functions of one adapter for its function 0.
    return devices.get(pci.bus_id) or devices.get(pci.bus_id[:-1] + "0") or pci


def of_gpu(facts: Facts, gpu: Gpu) -> Pci | None:
    return _believed(facts, gpu.pci)


def of_port(facts: Facts, port: Port) -> Pci | None:
    adapter = facts.rdma.adapters.get(port.device) if facts.rdma else None
    return _believed(facts, adapter.pci if adapter else None)


def carriers(facts: Facts, gpus: list[Gpu], ports: list[Port]) -> list[Port]:
    """Of the ports that NCCL lists, those that it will send on: the best ones for each GPU.

    Where their places are unknown, they are the fastest ports of the link layer with the most bandwidth.
    """
    if len(ports) < 2:
        return ports
    gpu_places = tuple((pci, bool(gpu.nvlinks)) for gpu in gpus if (pci := of_gpu(facts, gpu)))
    port_places = tuple((pci, port.rate or 0) for port in ports if (pci := of_port(facts, port)))
    if gpu_places and len(port_places) == len(ports):
        return [ports[index] for index in _best(gpu_places, port_places)]
    totals: dict[str | None, float] = {}
    for port in ports:
        totals[port.link_layer] = totals.get(port.link_layer, 0) + (port.rate or 1)
    layer = max(totals, key=totals.__getitem__)
    fastest = max(port.rate or 0 for port in ports if port.link_layer == layer)
    return [port for port in ports if port.link_layer == layer and port.rate in (fastest, None)]


@lru_cache(maxsize=256)
def _best(gpu_places: tuple[tuple[Pci, bool], ...], port_places: tuple[tuple[Pci, float], ...]) -> list[int]:
    """Return the indexes of the ports that some GPU would take (`ncclTopoGetLocal`).

    Bandwidth decides before distance does, and the link between CPUs is the narrowest.
    """
    relayed = [
        any(linked and distance(gpu, pci) <= Distance.PXB for gpu, linked in gpu_places)
        for pci, _ in port_places
    ]
    chosen: set[int] = set()
    for gpu, linked in gpu_places:
        costs = []
        for (pci, rate), has_relay in zip(port_places, relayed, strict=True):
            far = min(distance(gpu, pci), Distance.PXN if linked and has_relay else Distance.SYS)
            costs.append((far == Distance.SYS, -rate, far))
        lowest = min(costs)
        chosen.update(index for index, cost in enumerate(costs) if cost == lowest)
    return sorted(chosen)


def nearest(facts: Facts, gpus: list[Gpu], ports: list[Port]) -> tuple[Distance, ...]:
    """Each GPU's distance from its closest port, or that of the GPU that relays for it. Empty if unknown."""
    gpu_places = tuple((pci, bool(gpu.nvlinks)) for gpu in gpus if (pci := of_gpu(facts, gpu)))
    port_places = tuple(pci for port in ports if (pci := of_port(facts, port)))
    return _nearest(gpu_places, port_places) if port_places else ()


@lru_cache(maxsize=256)
def _nearest(gpu_places: tuple[tuple[Pci, bool], ...], port_places: tuple[Pci, ...]) -> tuple[Distance, ...]:
    own = [(min(distance(gpu, pci) for pci in port_places), linked) for gpu, linked in gpu_places]
    relay = min((far for far, linked in own if linked and far <= Distance.PXB), default=Distance.SYS)
    return tuple(min(far, relay) if linked and far > Distance.PXB else far for far, linked in own)
