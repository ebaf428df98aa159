"""The RDMA ports that a job's GPUs can fill on a node, and how much PCIe lets through to them."""

from collections import defaultdict

from ringdoctor.model.facts import Facts, Gpu
from ringdoctor.model.rdma import Pci, Port
from ringdoctor.nccl import devices
from ringdoctor.nccl.rdma import topology, transport
from ringdoctor.nccl.rdma.routes import slot_bandwidth

RDMA_EFFICIENCY = 0.96
"""NCCL's maintainers give 12 GB/s for a port of 100 Gbit/s, and 24 for one of 200."""


def payload(ports: list[Port]) -> float:
    """Return the bytes per second that these ports carry at their full rate."""
    return sum(port.rate or 0 for port in ports) * 1e9 / 8 * RDMA_EFFICIENCY


def share(facts: Facts, ports: list[Port], ranks: int) -> list[Port]:
    """Return the ports that the job can fill, where it may have only some of the node's GPUs."""
    if ports and not transport.has_verbs(ports[0]):
        ports = _nearest(facts, devices.visible(facts)[:ranks], ports) or ports
    installed = len(facts.gpus.devices) if facts.gpus else 0
    present = len(facts.rdma.ports) if facts.rdma else 0
    return ports[: max(1, present * ranks // installed)] if ranks < installed else ports


def _nearest(facts: Facts, gpus: list[Gpu], ports: list[Port]) -> list[Port]:
    """Return the ports nearest to each GPU. A cgroup hides other jobs' GPUs, and not their adapters."""
    places = [(port, pci) for port in ports if (pci := topology.of_port(facts, port))]
    chosen = set()
    for seat in filter(None, (topology.of_gpu(facts, gpu) for gpu in gpus)):
        distances = {port.label: topology.distance(seat, pci) for port, pci in places}
        chosen |= {label for label, far in distances.items() if far == min(distances.values())}
    return [port for port in ports if port.label in chosen]


def through_pcie(facts: Facts, ports: list[Port], ranks: int) -> float:
    """Return the bytes per second that the slots of these ports, and of the job's GPUs, let through."""
    cards: defaultdict[str, list[Port]] = defaultdict(list)
    for port in ports:
        pci = topology.of_port(facts, port)
        cards[pci.bus_id[:-1] if pci else port.device].append(port)
    adapters = sum(min(payload(own), _slot(topology.of_port(facts, own[0]))) for own in cards.values())
    gpus = devices.visible(facts)[:ranks]
    if not gpus or any(map(devices.is_coherent, gpus)):
        return adapters
    return min(adapters, sum(_slot(topology.of_gpu(facts, gpu)) for gpu in gpus))


def _slot(pci: Pci | None) -> float:
    """Return a slot's bytes per second. One that could not be read is no limit."""
    return slot_bandwidth(pci) * 1e9 if pci and (pci.bandwidths or pci.max_width) else float("inf")
