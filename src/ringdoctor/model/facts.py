"""What a node says about itself. None means unknown or absent; `Facts.unread` tells the two apart."""

from msgspec import field

from ringdoctor.model.rdma import Pci, Plugin, Rdma, Topology
from ringdoctor.model.record import Record as Record
from ringdoctor.model.secrets import without_secrets


class Interface(Record):
    """Describes a network interface."""

    name: str
    index: int
    up: bool = True
    running: bool = True
    kind: str | None = None
    """The kernel's name for a virtual link, such as bridge, bond or veth."""
    mtu: int | None = None
    mac: str | None = None
    speed: int | None = None
    """Mbit/s. Nominal unless the interface is physical."""
    physical: bool = False
    """It is hardware, or a bond, VLAN or bridge over hardware."""
    usb: bool = False
    driver: str | None = None
    carrier_changes: int | None = None
    """How often its link went down or came up, since boot."""
    lanes: int | None = None
    """The width of its card's PCIe link."""
    members: list[str] = []
    """The interfaces in the bond that it is, or that it lies on."""

    @property
    def is_local_bridge(self) -> bool:
        return self.kind == "bridge" and not self.physical


class Address(Record):
    """Describes one address of an interface."""

    interface: str
    address: str
    prefix: int
    alias: str | None = None
    """A label such as `eth0:1`, which NCCL and Gloo see in place of the interface's name."""

    @property
    def name(self) -> str:
        return self.alias or self.interface


class Route(Record):
    """Describes one entry of the routing table."""

    destination: str
    gateway: str | None = None
    interface: str | None = None


class Network(Record):
    """Holds a node's interfaces, addresses and routes."""

    interfaces: list[Interface]
    addresses: list[Address]
    """In the order of `getifaddrs`."""
    routes: list[Route] = []
    port_range: tuple[int, int] | None = None
    mtu_probing: bool = False

    def interface(self, name: str) -> Interface | None:
        plain = name.partition(":")[0]
        return next((interface for interface in self.interfaces if interface.name == plain), None)

    def owner(self, address: str) -> Address | None:
        return next((entry for entry in self.addresses if entry.address == address), None)

    def has_default_route(self, interface: str) -> bool:
        return any(route.interface == interface and route.destination.endswith("/0") for route in self.routes)


class Limit(Record):
    """Holds a resource limit. None is unlimited."""

    soft: int | None = None
    hard: int | None = None


class SharedMemory(Record):
    """Describes /dev/shm, in bytes."""

    size: int | None = None
    free: int | None = None
    writable: bool = True


class TemporaryFolder(Record):
    """Describes the room in $TMPDIR, in bytes."""

    path: str
    free: int
    out_of_inodes: bool = False


class ConfigFile(Record):
    """Holds the variables in one of NCCL's configuration files."""

    path: str
    variables: dict[str, str] = {}


class Software(Record):
    """Names the job's torch, and the libnccl that it will load."""

    torch: str | None = None
    cuda: str | None = None
    """The CUDA version that torch was built for."""
    rocm: str | None = None
    nccl: str | None = None
    nccl_path: str | None = None
    nccl_error: str | None = None


class Gpu(Record):
    """Describes one GPU and its health."""

    index: int
    name: str | None = None
    uuid: str | None = None
    bus_id: str | None = None
    memory: int | None = None
    memory_used: int | None = None
    processes: int | None = None
    status: int = 0
    """The vendor's own code for `fault`, explained in `error`."""
    error: str | None = None
    pci: Pci | None = None
    nvlinks: int | None = None
    """How many NVLinks are up."""
    fabric: str | None = None
    """Its registration with the fabric manager: `ready`, `waiting` or `failed`."""
    ecc_errors: int | None = None
    """Uncorrected, since the driver was loaded."""
    repair: str | None = None
    """Of bad memory: `pending` until the next reset, or `failed`."""
    gdr: bool | None = None
    dmabuf: bool | None = None
    fault: str | None = None
    """Why the driver could not open it: it is `broken`, or `unavailable` for another reason."""
    cluster: str | None = None
    """The UUID of the NVLink cluster that joins it to other nodes."""
    clique: int | None = None
    """The part of that cluster which it can reach."""
    ordinal: int | None = None
    """CUDA's number for it in the job. It is asked only where a node's GPUs are of several models."""

    def __post_init__(self) -> None:
        if self.status and self.fault is None:  # 0.1.0 recorded only NVML's status
            self.fault = "broken" if self.status in (8, 10, 14, 15, 16, 999) else "unavailable"


class Gpus(Record):
    """Holds a node's GPUs, and describes their driver."""

    devices: list[Gpu] = []
    driver: str | None = None
    cuda: str | None = None
    """The newest CUDA version that the driver supports."""
    kernel_module: str | None = None
    nvml_path: str | None = None
    libcuda_path: str | None = None
    cuda_status: int | None = None
    """What cuInit returned. It is asked only on nodes with RDMA adapters, NVSwitches or mixed GPUs."""
    status: int = 0
    """The vendor's own code for `fault`, explained in `error`."""
    error: str | None = None
    fault: str | None = None
    """Why the vendor's library could not start: a `version-mismatch` with the kernel, or `unavailable`."""
    vendor: str = "nvidia"
    visibility_variables: tuple[str, ...] = ("CUDA_VISIBLE_DEVICES",)
    """They choose the GPUs that a process sees. The first one that is set counts."""
    imex_channels: int | None = None
    """How many IMEX channels the job may open. They are counted only where a GPU has a `cluster`."""

    def __post_init__(self) -> None:
        if self.status and self.fault is None:  # 0.1.0 recorded only NVML's status
            self.fault = "version-mismatch" if self.status == 18 else "unavailable"


class SetupFailure(Record):
    """Describes a command of `--setup` that failed."""

    command: str
    status: int
    said: str = ""

    def __post_init__(self) -> None:
        self.command, self.said = without_secrets(self.command), without_secrets(self.said)


class Facts(Record):
    """Holds all that one node says about itself."""

    hostname: str
    boot_id: str | None = None
    network_namespace: int | None = None
    kernel: str | None = None
    machine: str | None = None
    distribution: str | None = None
    distribution_version: str | None = None
    container: str | None = None
    python: str | None = None
    python_path: str | None = None
    env: dict[str, str] = {}
    config_files: dict[str, ConfigFile] = {}
    """By role: `named` by NCCL_CONF_FILE, in the `account`'s home, in `home` ($HOME), and `system`."""
    network: Network | None = None
    resolved: dict[str, list[str] | None] = {}
    """A name's addresses: empty when it has none, None when the resolver did not answer."""
    fqdn: str | None = None
    """Python's `socket.getfqdn()`, which torchrun advertises. Empty when the resolver did not answer."""
    open_files: Limit | None = None
    memlock: Limit | None = None
    shm: SharedMemory | None = None
    software: Software = field(default_factory=Software)
    gpus: Gpus | None = None
    rdma: Rdma | None = None
    locks_freely: bool = False
    """It holds CAP_IPC_LOCK, which lifts `memlock`."""
    plugins: dict[str, Plugin] = {}
    """By the name that NCCL would open, or by path for one that is installed out of its sight."""
    topology: Topology | None = None
    unread: dict[str, str] = {}
    """The parts that could not be read, and why."""
    setup_failures: list[SetupFailure] = []
    running_ranks: int = 0
    """How many ranks of the user's jobs were running here."""
    granted_gpus: int | None = None
    """How many GPUs the scheduler gave the job here. None where no scheduler says."""
    gpus_optional: bool = False
    """Nobody asked for those: they came with the whole node."""
    other_gpus: str | None = None
    """The maker of GPUs that are there and cannot be listed: AMD, or NVIDIA where NVML is absent."""
    temporary: TemporaryFolder | None = None
    clock_lead: float = 0.0
    """The seconds by which its clock was at least ahead of the checking machine's. Negative when behind."""
    kubernetes_node: str | None = None
    """The machine that runs this pod."""

    @property
    def pins_without_limit(self) -> bool:
        """Whether it is known that no limit holds for the memory that the job locks."""
        return self.locks_freely or (self.memlock is not None and self.memlock.soft is None)

    def shares_network_with(self, other: "Facts") -> bool:
        """Whether the two are one machine as far as sockets go, like containers on the host's network."""
        if self.boot_id is None or self.boot_id != other.boot_id:
            return False
        same = self.network_namespace is not None and self.network_namespace == other.network_namespace
        return same and self.network == other.network  # clones of one machine have the same ids
