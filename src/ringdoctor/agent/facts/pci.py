"""Where a device sits in the PCI tree, as NCCL reads it (`graph/xml.cc`)."""

from __future__ import annotations

import os
import re
import struct
from typing import Any, Iterator

from ..runtime import files

DEFAULT_TOPOLOGY = "/var/run/nvidia-topologyd/virtualTopology.xml"
_BUS_ID = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_IDS = ("vendor", "device", "subsystem_vendor", "subsystem_device")
_ACS, _REDIRECTION = 0x000D, 0b1100
_LARGEST_TOPOLOGY = 4 << 20
_PER_LANE = {"2": 0.1875, "5": 0.375, "8": 0.75, "16": 1.5, "32": 3.0, "64": 6.0}


def place(link: str) -> dict[str, Any] | None:
    """`link` leads to the device's folder. None for what is not on PCI."""
    folder = os.path.realpath(link)
    chain = []
    while _BUS_ID.fullmatch(os.path.basename(folder)):
        chain.append(folder)
        folder = os.path.dirname(folder)
    if not chain:
        return None
    # A switch shows as two levels, its upstream port and one downstream port.
    switches = chain[2::2][::-1]
    named = [
        (os.path.basename(path), [files.word(f"{path}/{name}") or "" for name in _IDS]) for path in switches
    ]
    numa = files.number(f"{(switches or chain)[0]}/numa_node")
    redirections = [_redirects(port) for port in chain[1:-1:2]]
    domain = files.word(f"{chain[0]}/iommu_group/type")
    folders = {os.path.basename(path): path for path in chain}
    own_id, kept = os.path.basename(chain[0]), _flattened(named)
    return {
        "bus_id": own_id,
        "switches": kept,
        "bandwidths": _all_known([_link_bandwidth(folders[bus_id]) for bus_id in (*kept, own_id)]),
        "numa": -1 if numa is None else numa,
        "redirected": any(redirections) or (None if None in redirections else False),
        "translated": domain.startswith("DMA") if domain else None,
        "width": files.number(f"{chain[0]}/current_link_width"),
        "max_width": files.number(f"{chain[0]}/max_link_width"),
    }


def _bandwidth(speed: str | None, width: int | None) -> float | None:
    """NCCL's GB/s for a link such as `16.0 GT/s PCIe` with 16 lanes (`kvDictPciGen`)."""
    transfers = re.match(r"[\d.]+", speed or "")
    if not transfers or not width:
        return None
    return width * _PER_LANE.get(transfers[0].partition(".")[0], _PER_LANE["8"])


def _link_bandwidth(folder: str) -> float | None:
    """NCCL goes by what both ends of a link can do, and not by what they have agreed on."""
    ends = [
        _bandwidth(files.word(f"{end}/max_link_speed"), files.number(f"{end}/max_link_width"))
        for end in (folder, os.path.dirname(folder))
    ]
    return min(filter(None, ends), default=None)


def _all_known(bandwidths: list[float | None]) -> list[float | None]:
    return bandwidths if all(bandwidths) else []


def _flattened(switches: list[tuple[str, list[str]]]) -> list[str]:
    """Broadcom's switches show as two levels of switches, which NCCL takes for one."""
    kept, inner = [], None
    for bus_id, ids in switches:
        model = "".join(part[2:] for part in ids)[:13]
        if model == inner:
            inner = None
            continue
        inner = {"1000c0101000a": "1000c0101000a", "1000c03010000": "1000c03010001"}.get(model)
        kept.append(bus_id)
    return kept


def _redirects(port: str) -> bool | None:
    """From the port's extended capabilities. Without root the kernel gives only the first 64 bytes."""
    try:
        with open(f"{port}/config", "rb") as file:
            space = file.read(4096)
    except OSError:
        return None
    if len(space) < 256:
        return None
    offset, seen = 0x100, set()
    while 0x100 <= offset <= len(space) - 8 and offset not in seen:
        seen.add(offset)
        header, _, control = struct.unpack_from("<IHH", space, offset)
        if header & 0xFFFF == _ACS:
            return bool(control & _REDIRECTION)
        offset = header >> 20
    return False


def fabric_adapters(root: str) -> list[str]:
    """InfiniBand and EFA hardware, whether or not a driver has taken it."""
    folder = f"{root}/sys/bus/pci/devices"

    def counts(name: str) -> bool:
        kind = (files.word(f"{folder}/{name}/class") or "")[:6]
        if kind == "0x0200":
            return (files.word(f"{folder}/{name}/device") or "").startswith("0xefa")
        return kind in ("0x0207", "0x0c06")

    return list(filter(counts, files.names(folder)))


def topology(path: str) -> dict[str, Any] | None:
    """The devices of an NCCL_TOPO_FILE."""
    text = files.read(path, _LARGEST_TOPOLOGY) if os.path.isfile(path) else None
    if text is None:
        if path == DEFAULT_TOPOLOGY:
            return None
        raise FileNotFoundError(f"{path} cannot be read, so NCCL will do without it")
    from xml.etree import ElementTree  # few nodes need it

    # NCCL's own parser takes comments and declarations that XML forbids.
    system = ElementTree.fromstring(re.sub(r"<!--.*?-->|<[?!][^>]*>", "", text, flags=re.DOTALL))

    bandwidths = {
        node.get("busid", "").lower(): _bandwidth(node.get("link_speed"), int(width))
        for node in system.iter("pci")
        if (width := node.get("link_width", "")).isdecimal()
    }

    def walk(parent: Any, numa: int, above: list[tuple[str, list[str]]]) -> Iterator[dict[str, Any]]:
        for node in parent.findall("pci"):
            bus_id = node.get("busid", "").lower()
            if node.find("pci") is None:
                switches = _flattened(above)
                links = _all_known([bandwidths.get(name) for name in (*switches, bus_id)])
                yield {"bus_id": bus_id, "switches": switches, "numa": numa, "bandwidths": links}
            yield from walk(node, numa, [*above, (bus_id, [node.get(name, "") for name in _IDS])])

    found = [device for cpu in system.iter("cpu") for device in walk(cpu, int(cpu.get("numaid", "-1")), [])]
    return {"path": path, "devices": {device["bus_id"]: device for device in found}}
