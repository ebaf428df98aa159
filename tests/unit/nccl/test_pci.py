"""Places on PCI and the distances between them, against real machines' topologies."""

import re
import struct
from itertools import product
from xml.etree import ElementTree

import msgspec
import pytest

from ringdoctor.agent.facts import pci
from ringdoctor.model.rdma import Pci, Topology
from ringdoctor.nccl.rdma.topology import distance
from tests.support.needs import public_data
from tests.support.rdma import machines, trees


def unfolded(path, root):
    """An NCCL topology file as the sysfs tree that it describes. Gives each device's ancestors by NCCL."""
    devices = {}

    def walk(node, folder, numa, above):
        for number, child in enumerate(node.findall("pci")):
            own = folder / f"{len(above):04x}:{len(devices):02x}:{number:02x}.7" / child.get("busid").lower()
            ids = ("vendor", "device", "subsystem_vendor", "subsystem_device")
            trees.write(own, {"numa_node": numa, **{name: child.get(name, "") for name in ids}})
            if child.find("pci") is None:
                devices[own.name] = own, (numa, *above)
            walk(child, own, numa, [*above, own.name])

    for cpu in ElementTree.fromstring(re.sub(r"<!--.*?-->", "", path.read_text(), flags=re.DOTALL)).iter(
        "cpu"
    ):
        walk(cpu, root / f"pci{cpu.get('numaid')}", cpu.get("numaid"), [])
    return devices


def test_distances_of_real_machines_from_sysfs_and_from_their_topology_files(tmp_path):
    paths = sorted(public_data("data/topology").glob("*.xml"))
    assert len(paths) >= 15
    for path in paths:
        devices = unfolded(path, tmp_path / path.stem)
        filed = msgspec.convert(pci.topology(str(path)), Topology).devices
        places = {name: msgspec.convert(pci.place(str(folder)), Pci) for name, (folder, _) in devices.items()}
        for (one, (_, above)), (other, (_, beside)) in product(devices.items(), repeat=2):
            if above[0] != beside[0]:
                expected = {"SYS"}
            elif len(above) == 1 or above[:2] != beside[:2]:
                expected = {"PHB"}
            else:  # two levels of one Broadcom switch count as one
                expected = (
                    {"PIX"} if above == beside else {"PXB", "PIX"} if "0xc0" in path.read_text() else {"PXB"}
                )
            found = {distance(places[one], places[other]).name, distance(filed[one], filed[other]).name}
            assert len(found) == 1, (path.name, one, other)
            assert found <= expected, (path.name, one, other)


@pytest.mark.parametrize(
    ("name", "close"), [("azure-ndv4", 2), ("azure-ndv5", 1), ("dump-h800-8gpu-8nic", 1), ("aws-p4d-24xl", 1)]
)
def test_each_gpu_of_a_known_machine_has_its_adapters_nearby(name, close):
    path = public_data(f"data/topology/{name}.xml")
    places = msgspec.convert(pci.topology(str(path)), Topology).devices
    kinds = dict(re.findall(r'busid="([^"]+)" class="0x(0[23])', path.read_text().lower()))
    gpus, adapters = ([places[bus] for bus in kinds if kinds[bus] == kind] for kind in ("03", "02"))
    assert [sum(distance(gpu, nic).name in ("PIX", "PXB") for nic in adapters) for gpu in gpus] == [close] * 8


@pytest.mark.parametrize(
    ("size", "control", "expected"), [(4096, 0x1D, True), (4096, 0, False), (64, 0x1D, None)]
)
def test_acs_and_the_iommu(tmp_path, size, control, expected):
    port = tmp_path / "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:00.0"
    trees.write(port / "0000:03:00.0", {"iommu_group/type": "DMA-FQ"})
    space = bytearray(4096)
    struct.pack_into("<I", space, 0x100, 0x140 << 20 | 0x0001)
    struct.pack_into("<IHH", space, 0x140, 0x000D, 0x5F, control)
    (port / "config").write_bytes(space[:size])
    found = pci.place(str(port / "0000:03:00.0"))
    assert (found["switches"], found["redirected"], found["translated"]) == (["0000:01:00.0"], expected, True)


def smi_matrix(name):
    """Each GPU's and adapter's distance from the others, as `nvidia-smi topo -m` printed it."""
    lines = public_data(f"data/topology/smi-topo-{name}.txt").read_text().splitlines()
    rows = {
        line.split()[0]: re.findall(r"X\b(?<!PIX)|PIX|PXB|PHB|NODE|SYS|NV\d+", line)
        for line in lines
        if re.match(r"\s*(GPU|NIC|mlx5_)\d+\s+(X|PIX|PXB|PHB|NODE|SYS|NV\d)", line)
    }
    return {device: dict(zip(rows, cells, strict=True)) for device, cells in rows.items()}


def laid_out(matrix, root):
    """Each device's folder in a sysfs tree that has those distances by nvidia-smi's legend."""

    def first(device, *kinds):
        """The number of the first device that steps of these kinds lead to."""
        seen, new = set(), {device}
        while new:
            seen |= new
            new = {other for one in new for other, far in matrix[one].items() if far in kinds} - seen
        return min(map(list(matrix).index, seen))

    folders = {}
    for number, device in enumerate(matrix):
        inner, outer = first(device, "PIX"), first(device, "PIX", "PXB")
        bridge, cpu = first(device, "PIX", "PXB", "PHB"), first(device, "PIX", "PXB", "PHB", "NODE")
        # Below the root port, each switch is an upstream and a downstream port.
        chain = [(0, outer), (1, outer), (2, inner), (3, inner), (4, number), (5, number)]
        folder = root / f"pci0000:{bridge:02x}"
        for level, bus in chain:
            folder /= f"{level:04x}:{bus:02x}:00.0"
            trees.write(folder, {"numa_node": cpu})
        folders[device] = folder
    return folders


@pytest.mark.parametrize(
    ("name", "adapters", "used", "gpudirect"),
    [
        ("h100-12nic-ansi", 12, range(8), True),
        ("b300-16nic-spaces", 16, range(16), True),
        ("v100-old-format", 1, range(1), True),
        ("2gpu-roce-tabs", 4, range(4), False),
    ],
)
def test_the_report_agrees_with_nvidia_smi(name, adapters, used, gpudirect, tmp_path):
    matrix = smi_matrix(name)
    folders = laid_out(matrix, tmp_path)
    places = {device: msgspec.convert(pci.place(str(folder)), Pci) for device, folder in folders.items()}
    gpus = [device for device in matrix if device.startswith("GPU")]
    nics = [device for device in matrix if device not in gpus]
    assert len(nics) == adapters
    snapshot = machines.cluster(gpus=len(gpus), rails=adapters, written=False)
    for facts in snapshot.facts.values():
        for gpu, device in zip(facts.gpus.devices, gpus, strict=True):
            gpu.pci = places[device]
            if not any(far.startswith("NV") for far in matrix[device].values()):
                gpu.nvlinks = gpu.fabric = None
        for adapter, device in zip(facts.rdma.adapters.values(), nics, strict=True):
            adapter.pci = places[device]
    report = machines.judged(snapshot)
    tables = {table["title"].partition(" on ")[0]: table["rows"] for table in report["tables"]}
    expected = [[matrix[gpu][nic].replace("NODE", "PHB") for nic in nics] for gpu in gpus]
    assert [row[1:] for row in tables["GPU-to-adapter distances"]] == expected
    (in_use,) = (row[1] for row in tables["RDMA ports"] if row[-1] == "yes")
    assert in_use == ",".join(f"mlx5_{number}" for number in used)
    assert machines.levels(report) == [("rdma.gdr-off", "note")] * (not gpudirect)


def test_only_the_default_topology_file_may_be_absent(tmp_path, monkeypatch):
    path = str(tmp_path / "topology.xml")
    with pytest.raises(FileNotFoundError, match="NCCL will do without it"):
        pci.topology(path)
    monkeypatch.setattr(pci, "DEFAULT_TOPOLOGY", path)
    assert pci.topology(path) is None
