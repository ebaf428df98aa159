"""Healthy machines as their makers describe them, with the settings that those recommend.

They are constructed from public topology files and manuals. No snapshot of the real machines was taken.
"""

from dataclasses import dataclass, field
from ipaddress import ip_interface

from ringdoctor.model.facts import Address, Facts, Gpu, Gpus, Interface, Limit, Network, Software
from ringdoctor.model.rdma import ETHERNET, INFINIBAND, Adapter, Gid, Pci, Plugin, Port, Rdma, Topology
from ringdoctor.model.snapshot import Probe, Rendezvous, Request, Snapshot

GEN4, GEN5 = 1.5, 3.0
"""GB/s of a PCIe lane."""
HPC_X = Plugin("/opt/hpcx/nccl_rdma_sharp_plugin/lib/libnccl-net.so", "NCCL RDMA Plugin v10", [8, 9, 10])


def slot(bus_id, *switches, numa=0, lanes=16, lane=GEN5):
    links = (*(16 * GEN5 for _ in switches), lanes * lane)
    return Pci(bus_id, switches, numa, width=lanes, max_width=lanes, bandwidths=links)


def bus(number, function=0):
    return f"0000:{number:02x}:00.{function}"


@dataclass
class Machine:
    """Builds one node, and remembers which network each of its ports and interfaces is plugged into."""

    number: int
    env: dict[str, str] = field(default_factory=dict)
    nccl: str = "2.27.5"
    plugged: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self):
        name = f"node{self.number:02}"
        self.facts = Facts(
            name,
            boot_id=name,
            distribution="ubuntu",
            env=dict(self.env),
            network=Network([], []),
            memlock=Limit(),
            software=Software("2.9.0", "13.0", nccl=self.nccl),
            gpus=Gpus([], "580.95.05", "13.0"),
        )

    def gpu(self, name, pci, *, direct=True, **fields):
        index = len(self.facts.gpus.devices)
        uuid = f"GPU-{self.number}-{index}"
        made = Gpu(index, name, uuid, pci.bus_id, processes=0, pci=pci, gdr=direct, dmabuf=direct, **fields)
        self.facts.gpus.devices.append(made)

    def hgx_gpu(self, pci, name="NVIDIA H100 80GB HBM3"):
        self.gpu(name, pci, nvlinks=18, fabric="ready")

    def interface(self, name, address, network, *, speed=None, mtu=1500, physical=True, **fields):
        """`network` is None where the address leads nowhere."""
        own, parsed = self.facts.network, ip_interface(address)
        index = len(own.interfaces) + 2
        own.interfaces.append(Interface(name, index, mtu=mtu, speed=speed, physical=physical, **fields))
        own.addresses.append(Address(name, str(parsed.ip), parsed.network.prefixlen))
        self.plugged[name] = network

    def management(self, name, speed, **fields):
        self.interface(name, f"10.0.0.{self.number}/24", "management", speed=speed, **fields)
        self.facts.resolved[self.facts.hostname] = [f"10.0.0.{self.number}"]

    def docker(self):
        self.interface("docker0", "172.17.0.1/16", None, physical=False, kind="bridge", running=False)

    def port(self, device, pci, rate, network, layer=INFINIBAND, *, driver="mlx5_core", **fields):
        if self.facts.rdma is None:
            self.facts.rdma = Rdma(library="/usr/lib/libibverbs.so.1", providers=["efa", "mlx5"])
        rdma = self.facts.rdma
        count = len(rdma.ports)
        rdma.adapters[device] = Adapter(driver, pci=pci, file=f"uverbs{count}", listed=True, dmabuf=True)
        usual = {"state": "ACTIVE", "physical": "LinkUp", "width": 4, "pkeys": {0: 0xFFFF}}
        guid = f"0x02005eef{self.number:06x}{count:02x}"
        rdma.ports.append(Port(device, link_layer=layer, rate=rate, guid=guid, **usual | fields))
        self.plugged[f"{device}:1"] = network

    def roce(self, device, pci, rate, netdev, address, network, *, first_gid=0, **fields):
        self.interface(netdev, address, network, speed=int(1000 * rate), **{"mtu": 9000} | fields)
        self.port(device, pci, rate, network, ETHERNET, **self.gids(netdev, first_gid))

    def gids(self, netdev, first=0):
        """Return the fields of a RoCE port whose addresses are those of `netdev`."""
        entry = next(entry for entry in self.facts.network.addresses if entry.interface == netdev)
        addresses = [f"fe80::{self.number:x}:{len(self.plugged):x}", entry.address]
        table = [Gid(first + at, addresses[at // 2], 1 + at % 2, netdev) for at in range(4)]
        return {"gids": table, "netdevs": [netdev]}


def dgx_h100(number):
    """Eight rails, and two dual-port cards for storage and management."""
    machine = Machine(number)
    machine.management("bond0", 200_000, kind="bond")
    machine.docker()
    for device in range(12):
        numa, base = device // 6, 0x10 * (device + 1)
        if device in (1, 7):
            machine.port(f"mlx5_{device}", slot(bus(base), numa=numa), 200, "storage")
        elif device in (2, 8):
            pci = slot(bus(base - 0x10, 1), numa=numa)
            machine.port(f"mlx5_{device}", pci, 100, "management", ETHERNET, **machine.gids("bond0"))
        else:
            machine.hgx_gpu(slot(bus(base + 5), bus(base), bus(base + 3), numa=numa))
            machine.port(f"mlx5_{device}", slot(bus(base + 2), bus(base), numa=numa), 400, "compute")
    machine.facts.rdma.peermem, machine.facts.plugins = ["nvidia_peermem"], {"libnccl-net.so": HPC_X}
    return machine


def azure_ndv5(number):
    """The virtual PCI tree is flat, and a file gives the real one. `mlx5_an0` is up and carries no RDMA."""
    path = "/opt/microsoft/ndv5-topo.xml"
    env = {"NCCL_TOPO_FILE": path, "NCCL_IB_PCI_RELAXED_ORDERING": "1", "NCCL_SOCKET_IFNAME": "eth0"}
    machine = Machine(number, env | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    machine.management("eth0", 100_000, driver="hv_netvsc")
    machine.port("mlx5_an0", Pci("8e2f:00:02.0", numa=0), 100, None, ETHERNET, **machine.gids("eth0"))
    machine.facts.topology = Topology(path)
    for rail, domain in enumerate((1, 2, 3, 8, 9, 10, 11, 12)):
        gpu, card, numa = f"{domain:04x}:00:00.0", f"{0x101 + rail:04x}:00:00.0", rail // 4
        machine.hgx_gpu(Pci(gpu, numa=numa))
        machine.interface(f"ib{rail}", f"172.16.{rail}.{number}/16", "compute", kind="ipoib", mtu=2044)
        keys = {0: 0x8003, 1: 0x7FFF}
        machine.port(
            f"mlx5_ib{rail}", Pci(card, numa=numa), 400, "compute", pkeys=keys, netdevs=[f"ib{rail}"]
        )
        for bus_id in (gpu, card):
            machine.facts.topology.devices[bus_id] = slot(bus_id, f"ffff:ff:{rail + 1:02x}.0", numa=numa)
    return machine


def aws_p5(number, gpus=8):
    """Four EFAs beside each GPU. With fewer `gpus`, a cgroup hides the others and not their adapters."""
    machine = Machine(number, {"FI_PROVIDER": "efa", "FI_EFA_USE_DEVICE_RDMA": "1"})
    machine.management("enp71s0", None, driver="ena", mtu=9001)
    for group in range(8):
        switch, numa = 0x45 + 0x11 * group, group // 4
        if group < gpus:
            machine.hgx_gpu(slot(bus(switch + 14), bus(switch), numa=numa))
        for place in range(switch + 10, switch + 14):
            pci = slot(bus(place), bus(switch), numa=numa)
            machine.port(f"rdmap{place}s0", pci, 100, "efa", "Unknown", driver="efa")
    library = "/opt/amazon/ofi-nccl/lib/libnccl-net.so"
    machine.facts.plugins = {"libnccl-net.so": Plugin(library, "Libfabric", [8, 9, 10])}
    return machine


def gcp_a3_ultra(number):
    """Two H200 and two RoCE ports on each switch. Rails are apart, and each address is a /32."""
    env = {"NCCL_NET": "gIB", "NCCL_CROSS_NIC": "0", "NCCL_NET_GDR_LEVEL": "PIX"}
    env |= {"NCCL_P2P_NET_CHUNKSIZE": "131072", "NCCL_NVLS_CHUNKSIZE": "524288", "NCCL_IB_TC": "52"}
    env |= {"NCCL_IB_ADAPTIVE_ROUTING": "1", "NCCL_IB_QPS_PER_CONNECTION": "4", "NCCL_IB_FIFO_TC": "84"}
    machine = Machine(number, env)
    machine.management("enp0s19", 200_000, driver="gve", mtu=8896)
    for rail in range(8):
        switch, numa = 0x8C + 0x10 * (rail // 2), rail // 4
        machine.hgx_gpu(slot(bus(switch + 3 + rail % 2), bus(switch), numa=numa), "NVIDIA H200")
        pci, address = slot(bus(switch + 5 + rail % 2), bus(switch), numa=numa), f"192.168.{rail}.{number}/32"
        machine.roce(f"mlx5_{rail}", pci, 400, f"gpu{rail}rdma0", address, f"rail{rail}", mtu=8896)
    machine.facts.plugins = {"libnccl-net.so": Plugin("/usr/local/gib/lib64/libnccl-net.so", "gIB", [7, 8])}
    return machine


def oci_h100(number):
    """Eight dual-port cards in one subnet, and two ports of the virtual network that a filter leaves out."""
    front = (2, 11)
    devices = [f"mlx5_{device}" for device in range(18) if device not in front]
    env = {"NCCL_IB_HCA": "=" + ",".join(devices), "NCCL_IB_GID_INDEX": "3", "NCCL_IB_TC": "41"}
    env |= {"NCCL_IB_SL": "0", "NCCL_IB_TIMEOUT": "22", "NCCL_IB_SPLIT_DATA_ON_QPS": "0"}
    env |= {"NCCL_CUMEM_ENABLE": "0", "NCCL_NET_PLUGIN": "none", "NCCL_SOCKET_IFNAME": "eth0"}
    machine = Machine(number, env)
    machine.management("eth0", 100_000, mtu=9000)
    for at, device in enumerate(devices):
        top, numa = 0x08 + 0x1E * (at // 2), at // 8
        if at % 2 == 0:
            machine.hgx_gpu(slot(bus(top + 7), bus(top), bus(top + 5), numa=numa))
        pci = slot(bus(top + 4, at % 2), bus(top), bus(top + 2), numa=numa)
        machine.roce(device, pci, 200, f"rdma{at}", f"10.{224 + at}.0.{number}/12", "cluster", mtu=4220)
    for numa, device in enumerate(front):
        pci = slot(bus(0x1F + 0x7B * numa), numa=numa, lane=GEN4)
        machine.port(f"mlx5_{device}", pci, 100, None, ETHERNET, **machine.gids("eth0"))
    machine.facts.rdma.peermem = ["nvidia_peermem"]
    return machine


def macvlan_pod(number):
    """The host's and other pods' GIDs are hidden, so this pod's start at another index on each node."""
    machine = Machine(number)
    machine.management("eth0", 10_000, physical=False, kind="veth", mtu=1450)
    for rail in range(8):
        switch, numa = 0x10 * (rail + 1), rail // 4
        machine.hgx_gpu(slot(bus(switch + 2), bus(switch), numa=numa))
        pci, address = slot(bus(switch + 3), bus(switch), numa=numa), f"192.168.{100 + rail}.{number}/24"
        link = {"first_gid": 4 * number, "kind": "macvlan", "physical": False}
        machine.roce(f"mlx5_{rail}", pci, 400, f"net{rail + 1}", address, f"rail{rail}", **link)
    facts = machine.facts
    facts.container, facts.memlock, facts.locks_freely = "kubernetes", Limit(65536, 65536), True
    return machine


def gb200(number, trays_per_rack=18):
    """A tray of four GPUs. They reach their CPU over NVLink-C2C, so their narrow PCI links do not count."""
    machine = Machine(number)
    machine.management("enP6p3s0f0np0", 200_000)
    joined = {"nvlinks": 18, "fabric": "ready", "cluster": f"{1 + (number - 1) // trays_per_rack:032x}"}
    for rail, (gpu, card) in enumerate(((8, 0), (9, 2), (0x18, 0x10), (0x19, 0x12))):
        pci = slot(f"{gpu:04x}:01:00.0", numa=rail // 2, lanes=1, lane=GEN4)
        machine.gpu("NVIDIA GB200", pci, clique=32766, memory_used=9 << 30, **joined)
        pci = slot(f"{card:04x}:03:00.0", f"{card:04x}:01:00.0", numa=rail // 2)
        machine.port(f"mlx5_{rail}", pci, 400, "compute")
    machine.facts.gpus.imex_channels = 1
    return machine


def spark(number, cables, env=(), nccl="2.28.9"):
    """Each of the two sockets shows as two devices, on two PCIe links of four lanes.

    `cables` gives a number for the cable in each socket, or None.
    """
    machine = Machine(number, dict(env), nccl)
    machine.management("enP7s7", 10_000)
    machine.docker()
    machine.gpu("NVIDIA GB10", slot("000f:01:00.0", lanes=1, lane=0.1875), direct=False)
    for half, domain in enumerate(("", "P2")):
        for socket, cable in enumerate(cables):
            device, pci = f"roce{domain}p1s0f{socket}", slot(f"{2 * half:04x}:01:00.{socket}", lanes=4)
            if cable is None:
                machine.port(device, pci, 40, None, ETHERNET, state="DOWN", physical="Disabled")
            else:
                netdev, address = (
                    f"en{domain}p1s0f{socket}np{socket}",
                    f"192.168.{2 * cable + half}.{number}/24",
                )
                machine.roce(device, pci, 200, netdev, address, f"cable{cable}", mtu=1500, lanes=4)
    return machine


def one_of_two_sparks(number):
    return spark(number, (None, 50))


def one_of_three_sparks(number):
    """A ring without a switch: each one's first socket leads to the next one's second."""
    env = {"NCCL_IB_SUBNET_AWARE_ROUTING": "1", "NCCL_NET_PLUGIN": "none", "NCCL_SOCKET_IFNAME": "enP7s7"}
    return spark(number, (number % 3, number - 1), env, "2.30.7")


def workstation(number):
    """Two GeForce cards on eight lanes each, and plain Ethernet."""
    machine = Machine(number)
    machine.management("enp5s0", 10_000)
    machine.docker()
    for place in (1, 2):
        machine.gpu("NVIDIA GeForce RTX 4090", slot(bus(place), lanes=8, lane=GEN4), direct=None)
    return machine


def wired(machines):
    """Return the machines' snapshot with its TCP probes, and the outcome of a write between two ends."""
    by_name = {machine.facts.hostname: machine for machine in machines}
    facts = {name: machine.facts for name, machine in by_name.items()}
    snapshot = Snapshot(schema=1, nodes=list(facts), facts=facts, request=Request())
    snapshot.rendezvous = Rendezvous(snapshot.nodes[0], 40000)
    for target, machine in by_name.items():
        for entry in machine.facts.network.addresses:
            network = machine.plugged[entry.interface]
            for source in (name for name in by_name if name != target):
                arrives = network is not None and network in by_name[source].plugged.values()
                outcome = "ok" if arrives else "timeout"
                snapshot.probes.append(Probe(source, target, entry.address, 40000, outcome))

    def write(one, other):
        here, there = (by_name[end.node].plugged[end.port] for end in (one, other))
        return "ok" if here is not None and here == there else "lost"

    return snapshot, write
