"""Writes the files under /sys and /dev that a described node would have."""

from pathlib import Path

from tests.support.rdma.trees import write

EMPTY_GID = ":".join(["0000"] * 8)
RATES = {25: "1X EDR", 50: "2X EDR", 100: "4X EDR", 200: "4X HDR", 400: "4X NDR"}
BRIDGE = {"class": "0x060400", "vendor": "0x10b5"}
GPU = {"class": "0x030200", "vendor": "0x10de"}


def described_bus_ids(node):
    return [f"0001:{0xE0 + index:02x}:00.0" for index in range(len(node.gpus))]


class Tree:
    """The files of the `number`th node, under `root`. Its links lead to where they will be mounted."""

    def __init__(self, root, node, number, gpu_bus_ids):
        self.root, self.number = root, number
        self.ports = {}
        """The folder of each device's port."""
        self._slots = {}
        for seat, bus_id in zip(node.gpus, gpu_bus_ids, strict=True):
            self._add_gpu(seat, bus_id)
        cards = [nic.card or index for index, nic in enumerate(node.nics)]
        for index, (name, nic) in enumerate(zip(node.names, node.nics, strict=True)):
            card = cards[index]
            self._add_nic(nic, name, index, cards.index(card), cards[:index].count(card))
        if node.peermem:
            write(root, {"sys/module/nvidia_peermem/version": "580.0"})

    def _link(self, name, target):
        path = self.root / name
        if not path.is_symlink():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(target)

    def _way_to(self, seat, bus_id):
        """The CPU, and the bridges between it and the device."""
        slot = self._slots.setdefault(bus_id.partition(".")[0], len(self._slots))
        place = int(seat[-1])
        if seat.startswith("cpu"):
            return place, [f"0001:{place}0:{8 + slot:02x}.0"]
        cpu = place // 4
        return cpu, [f"0001:{cpu}0:{place:02x}.0", f"0001:a{place}:00.0", f"0001:b{place}:{slot:02x}.0"]

    def _add_pci_device(self, seat, bus_id, identity, lanes=16):
        cpu, bridges = self._way_to(seat, bus_id)
        folder = f"sys/devices/soft/pci0001:{cpu}0"
        for bridge in bridges:
            folder = self._add_function(folder, bridge, cpu, BRIDGE, 16)
        return self._add_function(folder, bus_id, cpu, identity, lanes)

    def _add_function(self, parent, bus_id, cpu, identity, lanes):
        folder, bus = f"{parent}/{bus_id}", bus_id.rpartition(":")[0]
        if (self.root / folder).exists():
            return folder
        ids = {"device": "0x1021", "subsystem_vendor": "0x0000", "subsystem_device": "0x0000", **identity}
        link = {"max_link_speed": "32.0 GT/s PCIe", "max_link_width": lanes, "current_link_width": lanes}
        write(self.root / folder, {**ids, **link, "current_link_speed": "32.0 GT/s PCIe", "numa_node": cpu})
        (self.root / parent / "pci_bus" / bus).mkdir(parents=True, exist_ok=True)
        self._link(f"sys/class/pci_bus/{bus}", f"/{parent}/pci_bus/{bus}")
        self._link(f"sys/bus/pci/devices/{bus_id}", f"/{folder}")
        self._link(f"{folder}/subsystem", "/sys/bus/pci")  # NCCL climbs only through PCI devices
        return folder

    def _add_gpu(self, seat, bus_id):
        folder = self._add_pci_device(seat, bus_id, GPU)
        for real in Path("/sys/bus/pci/devices", bus_id).resolve().glob("*"):  # the driver reads some
            if not (self.root / folder / real.name).exists():
                self._link(f"{folder}/{real.name}", real)

    def _add_nic(self, nic, name, index, card, function):
        bus_id = f"0001:{0xC0 + card:02x}:00.{function}"
        identity = {"class": "0x020000" if nic.roce else "0x020700", "vendor": "0x15b3"}
        folder = f"{self._add_pci_device(nic.seat, bus_id, identity, nic.lanes)}/infiniband/{name}"
        files = {"node_guid": self._guid(index), "sys_image_guid": self._guid(card), "hca_type": "MT4129"}
        write(self.root / folder, {**files, "soft_dmabuf": int(nic.dmabuf), "soft_refuses": nic.refuses})
        self.ports[name] = self.root / folder / "ports/1"
        write(self.ports[name], {**self._port_files(nic, index), **self._gid_files(nic, index)})
        self._link(f"{folder}/device", f"../../../{bus_id}")
        self._link(f"sys/class/infiniband/{name}", f"/{folder}")
        write(self.root / "sys/class/infiniband_verbs", {f"uverbs{index}/ibdev": name})
        write(self.root / "dev/infiniband", {f"uverbs{index}": ""})

    def _guid(self, index):
        return f"0200:5eef:{0x1000 + self.number:04x}:{index:04x}"

    def _port_files(self, nic, index):
        pkeys = nic.pkeys if nic.roce else (*nic.pkeys, 0, 0, 0)
        return {
            **link_state(nic.up),
            "link_layer": "Ethernet" if nic.roce else "InfiniBand",
            "rate": f"{nic.rate} Gb/sec ({RATES[nic.rate]})",
            "lid": hex(0 if nic.roce else 64 * self.number + index),
            "sm_lid": hex(0 if nic.roce else 1),
            **{f"pkeys/{slot}": f"{key:#06x}" for slot, key in enumerate(pkeys)},
            "soft_dead": int(nic.dead),
            "soft_fabric": nic.fabric,
            "soft_segment": nic.segment,
            "soft_largest_packet": nic.largest_packet,
            "soft_grh_required": int(nic.grh_required),
        }

    def _gid_files(self, nic, index):
        octets = bytes(map(int, (nic.ipv4 or f"10.{100 + index}.{self.number}.1").split(".")))
        addresses = {
            "link-local": f"fe80:0000:0000:0000:{self._guid(index)}",
            "ipv4": f"0000:0000:0000:0000:0000:ffff:{octets.hex(':', 2)}",
        }
        files = {f"gids/{slot}": EMPTY_GID for slot in range(8)}
        for slot, entry in enumerate(nic.gids if nic.roce else ["link-local v1"]):
            if entry:
                kind, version = entry.split()
                files[f"gids/{slot}"] = addresses[kind]
                files[f"gid_attrs/types/{slot}"] = "RoCE v2" if version == "v2" else "IB/RoCE v1"
        return files


def link_state(up):
    if up:
        return {"state": "4: ACTIVE", "phys_state": "5: LinkUp"}
    return {"state": "1: DOWN", "phys_state": "2: Polling"}
