"""How far a GPU is from an adapter (`graph/paths.cc`)."""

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


def by_gpu(facts: Facts, gpus: list[Gpu], ports: list[Port]) -> list[Port]:
    """Sort ports as NCCL's channels go through them: by their nearest GPU, then by their place on PCI.

    Names play no part, and may differ between nodes. Where places are unknown, the order stays.
    """
    gpu_places = tuple(pci for gpu in gpus if (pci := of_gpu(facts, gpu)))
    places = {port.label: pci for port in ports if (pci := of_port(facts, port))}
    if not gpu_places or len(places) < len(ports):
        return ports
    return [ports[index] for index in _order(gpu_places, tuple(places.values()))]


@lru_cache(maxsize=256)
def _order(gpu_places: tuple[Pci, ...], places: tuple[Pci, ...]) -> list[int]:
    return sorted(range(len(places)), key=lambda index: seat(gpu_places, places[index]))


@lru_cache(maxsize=4096)
def seat(gpu_places: tuple[Pci, ...], place: Pci) -> tuple[int, Distance, str]:
    """Return the position of the GPU nearest to an adapter, their distance, and the adapter's bus id."""
    far, position = min((distance(gpu, place), position) for position, gpu in enumerate(gpu_places))
    return position, far, place.bus_id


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
