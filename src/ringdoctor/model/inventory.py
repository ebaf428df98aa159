"""The hardware that a node has in working order, in the form that `check --expect` compares."""

from typing import Literal

from ringdoctor.model.addresses import is_loopback, needs_scope
from ringdoctor.model.facts import Facts, Gpus, Interface, Network
from ringdoctor.model.rdma import Rdma
from ringdoctor.model.record import Record

Kind = Literal["GPU", "RDMA port", "interface"]
_LASTING_KINDS = (None, "bond", "team", "vlan", "veth", "macvlan", "ipvlan", "ipoib")
"""Bridges, tunnels and the like come and go with containers."""


class Part(Record):
    """Describes a GPU that answers, an RDMA port that is active, or an interface that has a link."""

    kind: Kind
    name: str
    model: str | None = None
    figures: dict[str, float] = {}
    """By unit, such as `NVLinks` or `Gbit/s`. Less of any is worse."""


class Accepted(Record):
    """Holds what a node is expected to have."""

    parts: list[Part]
    taken: str = ""
    own: bool = True
    """They are its own parts, and not those of another node of its kind."""


def parts_of(facts: Facts) -> list[Part]:
    return [
        *(_gpus(facts.gpus) if facts.gpus else []),
        *(_ports(facts.rdma) if facts.rdma else []),
        *(_interfaces(facts.network) if facts.network else []),
    ]


def _known(figures: dict[str, float | None]) -> dict[str, float]:
    return {unit: value for unit, value in figures.items() if value is not None}


def _gpus(gpus: Gpus) -> list[Part]:
    """A GPU goes by its bus id, because the indexes close up when one is lost."""
    return [
        Part(
            "GPU",
            gpu.bus_id or str(gpu.index),
            gpu.name,
            _known({"NVLinks": gpu.nvlinks, "PCIe lanes": gpu.pci.width if gpu.pci else None}),
        )
        for gpu in gpus.devices
        if not gpu.fault
    ]


def _ports(rdma: Rdma) -> list[Part]:
    parts = []
    for port in (port for port in rdma.ports if port.active):
        adapter = rdma.adapters.get(port.device)
        lanes = adapter.pci.width if adapter and adapter.pci else None
        figures = _known({"Gbit/s": port.rate, "lanes": port.width, "PCIe lanes": lanes})
        parts.append(Part("RDMA port", port.label, port.link_layer, figures))
    return parts


def _interfaces(network: Network) -> list[Part]:
    """Those that have an address, and the members of their bonds."""
    addressed = {
        entry.interface
        for entry in network.addresses
        if not is_loopback(entry.address) and not needs_scope(entry.address)
    }
    addressed |= {member for one in network.interfaces if one.name in addressed for member in one.members}

    def counts(one: Interface) -> bool:
        lasts = (one.physical or one.kind in _LASTING_KINDS) and not one.usb
        return lasts and one.up and one.running and one.name in addressed and one.name != "lo"

    def figures(one: Interface) -> dict[str, float]:
        speed = one.speed / 1000 if one.speed and one.physical else None
        return _known({"Gbit/s": speed, "PCIe lanes": one.lanes, "bond members": len(one.members) or None})

    return [Part("interface", one.name, None, figures(one)) for one in network.interfaces if counts(one)]
