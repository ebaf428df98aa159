"""Advice on RDMA: reaching the adapters, their ports, the paths between them and GPUDirect."""

import shlex
from collections.abc import Collection, Sequence

from ringdoctor.causes.advice.gpu import DIRECT_PCI
from ringdoctor.causes.advice.platform import NO_CONTAINER, Platform
from ringdoctor.model.names import fold, listing
from ringdoctor.model.rdma import ETHERNET, Port

_APT = "apt-get update && apt-get install -y libibverbs1 ibverbs-providers"
_INSTALL = {
    **dict.fromkeys(("debian", "ubuntu", "pop", "linuxmint"), _APT),
    **dict.fromkeys(("rhel", "centos", "rocky", "almalinux", "fedora", "ol"), "dnf install -y libibverbs"),
    **dict.fromkeys(("sles", "opensuse-leap", "opensuse-tumbleweed"), "zypper install -y libibverbs"),
    **dict.fromkeys(("azurelinux", "mariner"), "tdnf install -y libibverbs"),
    "amzn": "yum install -y libibverbs",
    "arch": "pacman -S rdma-core",
    "alpine": "apk add rdma-core",
}
_CONDA = "Without root, `conda install -c conda-forge rdma-core` brings both; put its lib on LD_LIBRARY_PATH."
_LOCK_IN_POD = "  securityContext: {capabilities: {add: [IPC_LOCK]}}"
_UNLIMITED = "--ulimit memlock=-1"
_RAISE_MEMLOCK = "Raise it in the job's script, and in --setup. It needs no root:\n  ulimit -l unlimited"

REPAIR_FIRST = (
    "Repair the other RDMA findings first, and then remove it. Until then it keeps the job running."
)
LOAD_DRIVER = "The adapter's driver must be loaded, and a container must be given the adapter."
OTHER_NODES = "Use nodes with InfiniBand, RoCE or EFA, or allow TCP."
READABLE_SYSFS = "The job must be able to read /sys/class/infiniband and the folders that it links to."
ADAPTER_NAMES = "NCCL_IB_HCA takes the names in /sys/class/infiniband, and no patterns."
WIDEN_FILTER = "If the other ports belong to the same fabric, check again without it."
UNWANTED_PORTS = "If these ports are not meant for the job, name the right ones in NCCL_IB_HCA."
ONE_KIND = "To keep RDMA, use nodes with one kind of adapter, or select one kind of port with NCCL_IB_HCA."
TCP_MEANWHILE = "To run meanwhile, slowly, on TCP everywhere:\n  export NCCL_NET=Socket"
RESEAT = (
    "If the nodes are meant to be alike, the administrator should reseat or replace the cable or the card."
)

NO_PATH = "Ask the fabric's administrator whether these ports are on one subnet, with routes between them."
NO_ROUTE = (
    "RoCE follows IP routes, and these addresses have none, or no answer to ARP. The administrator must "
    "add them."
)
ROCE_FILTERED = (
    "RoCE v2 travels on UDP port 4791. The administrator must let it through every firewall, security group "
    "and switch between the nodes, and check rp_filter where a node has several adapters."
)
SEPARATE_RAILS = (
    "Select only connected adapters with NCCL_IB_HCA. If each rail is a network of its own:\n"
    "  export NCCL_CROSS_NIC=0"
)
CORRUPT = "Have the adapters and the IOMMU's settings examined."
LINK_LOST = (
    "Run without that node, and have its cable and switch port checked. On the node:\n"
    "  grep . /sys/class/infiniband/*/ports/*/{state,counters/link_downed}"
)
PARTITION_INDEX = (
    "Name a partition that the port has, by its index:\n  grep -v 0x0000 "
    "/sys/class/infiniband/*/ports/*/pkeys/*"
)
STEADY_ADDRESSES = (
    "Find what adds and removes addresses on that interface: DHCP, a network manager, or pods that start."
)
LINK_LOCAL_GID = "The GID in use is link-local, which no router passes. Set NCCL_IB_GID_INDEX to an IPv4 one."

ALLOW_GPUDIRECT = "Remove it, unless it works around a fault that is still there:\n  unset NCCL_NET_GDR_LEVEL"
PEERMEM = (
    "The administrator must load the module, or install NVIDIA's open kernel modules for DMA-BUF:\n"
    "  modprobe nvidia-peermem"
)
FAR_FROM_GPU = (
    "Pair each GPU with its nearest adapter. NCCL_NET_GDR_LEVEL=SYS would force GPUDirect RDMA, and across a "
    "CPU that is often slower: keep it only if `ringdoctor bench` shows a gain. A virtual machine may "
    "need its "
    "provider's NCCL_TOPO_FILE."
)
GPUDIRECT_NEEDS = "It needs nvidia-peermem or DMA-BUF, and an adapter near the GPU."
FIND_THE_ADAPTER = "Look for an adapter that is far from its GPU, or whose driver lacks DMA-BUF."
NO_GPUDIRECT_HERE = "Some machines have none."
BROKEN_GPUDIRECT = f"ACS, the IOMMU or a stale nvidia-peermem module breaks GPUDirect RDMA. {DIRECT_PCI}"
WITHOUT_GPUDIRECT = f"{BROKEN_GPUDIRECT} To run without it, more slowly:\n  export NCCL_NET_GDR_LEVEL=LOC"


def without_gpudirect(platform: Platform) -> str:
    """Return what to do where GPUDirect RDMA fails, without NVIDIA's module on AMD's GPUs."""
    if platform.gpu_vendor == "amd":
        return WITHOUT_GPUDIRECT.replace("a stale nvidia-peermem module", "a driver without peer memory")
    return WITHOUT_GPUDIRECT


def switched_off(variable: str | None = None) -> str:
    """Return how to undo a setting that turns RDMA off, with the command if `variable` names it."""
    text = (
        "NCCL falls back to TCP by itself where there is no RDMA adapter. Remove it from the job's "
        "script, its "
        "image and nccl.conf"
    )
    return f"{text}:\n  unset {variable}" if variable else f"{text}."


def library(platform: Platform) -> str:
    """Return how to install libibverbs with its providers."""
    command = _INSTALL.get(platform.distribution or "")
    if command is None:
        return (
            "Install the distribution's rdma-core where the job runs, with libibverbs and its providers "
            f"(libibverbs1 and ibverbs-providers on Debian and Ubuntu). {_CONDA}"
        )
    if platform.container in (None, NO_CONTAINER):
        return f"The administrator must install libibverbs with its providers:\n  {command}\n{_CONDA}"
    return f"Add libibverbs and its providers to the image:\n  RUN {command}"


def device_files(platform: Platform, *, denied: bool = False) -> str:
    """Return how to give the job /dev/infiniband. With `denied` the files are there, and closed to it."""
    if platform.in_pod:
        resource = "vpc.amazonaws.com/efa" if platform.fabric == "efa" else "rdma/rdma_shared_device_a"
        return (
            "Request the cluster's RDMA resource in the pod. `kubectl describe node` shows its name:\n"
            f"  resources: {{limits: {{{resource}: 1}}}}\n{_LOCK_IN_POD}"
        )
    if platform.engine:
        return (
            "Start the container with the devices:\n"
            f"  {platform.engine} run --device=/dev/infiniband {_UNLIMITED} ..."
        )
    if platform.container == "apptainer":
        return "Leave out --contain and --containall, or add:\n  --bind /dev/infiniband"
    if platform.container == "enroot":
        return "Set this where the container starts:\n  export MELLANOX_VISIBLE_DEVICES=all"
    if platform.container is None:
        return "A container needs /dev/infiniband and the package ibverbs-providers."
    if denied:
        return (
            "The administrator must open the devices to users, as rdma-core's udev rules do:\n"
            "  chmod 666 /dev/infiniband/uverbs*"
        )
    return "The administrator must load the verbs module:\n  modprobe ib_uverbs"


def memlock(platform: Platform, *, raisable: bool = False) -> str:
    """Return how to lift the limit on locked memory. `raisable` says that there is no hard limit."""
    if platform.launcher == "slurm" and not (platform.engine or platform.in_pod):
        return (
            "SLURM hands the submitting shell's limit to the job. Keep the node's own instead:\n"
            "  srun --propagate=NONE ...\n"
            "If it stays low, the administrator must set LimitMEMLOCK=infinity in slurmd's unit, and this in "
            "slurm.conf:\n  PropagateResourceLimitsExcept=MEMLOCK"
        )
    if raisable:
        return _RAISE_MEMLOCK
    if platform.in_pod:
        return f"Let the pod lock memory:\n{_LOCK_IN_POD}"
    if platform.engine:
        return f"Start the container without the limit:\n  {platform.engine} run {_UNLIMITED} ..."
    if platform.container is None:
        return (
            f"{_RAISE_MEMLOCK}\nIf that is refused: Docker needs {_UNLIMITED}, a pod IPC_LOCK, srun "
            "--propagate=NONE, and a plain host a line from its administrator in /etc/security/limits.conf."
        )
    return (
        "The administrator must add this to /etc/security/limits.conf. Then log in again:\n"
        "  * - memlock unlimited"
    )


def unusable_adapter(nodes: Collection[str] = ()) -> str:
    """Return what to do about adapters that are there and cannot be opened or set up."""
    return (
        "The provider may not fit the kernel's driver. The administrator should read `dmesg` on "
        f"{fold(nodes) or 'these nodes'}."
    )


def leave_out(nodes: Collection[str]) -> str:
    """Return how to keep the fabric's speed although these nodes lack it."""
    return f"To keep RDMA at full speed, leave {fold(nodes)} out of the job."


def ports_down(ports: Sequence[Port] = (), nodes: Collection[str] = ()) -> str:
    """Return what to tell the administrator of ports that are not active."""
    if not ports:
        return "Leave the port out with NCCL_IB_HCA, or have its cable and its switch port checked."
    steps = {}
    for port in ports:
        if port.state in ("INIT", "ARMED"):
            steps["manager"] = (
                "The link is up, and no subnet manager has configured it. One must run, such as opensm."
            )
        elif port.physical == "Disabled" and port.link_layer == ETHERNET and port.netdevs:
            steps["off"] = (
                f"The interface is off, or has no link:\n  ip link set {shlex.quote(port.netdevs[0])} up"
            )
        elif port.physical == "Disabled":
            steps["off"] = "The port is switched off, or has no cable."
        else:
            steps["cable"] = "The port finds nothing at the other end: check the cable and the switch's port."
    guids = listing((port.guid for port in ports if port.guid and port.link_layer != ETHERNET), 8)
    head = f"Tell the administrator of {fold(nodes)}" + (f", with the port GUIDs: {guids}." if guids else ".")
    return "\n".join([head, *steps.values()])


def same_filter(nodes: Collection[str]) -> str:
    """Return what to do about nodes whose NCCL_IB_HCA leaves out ports that their peers use."""
    return f"Let NCCL_IB_HCA select the same ports on {fold(nodes)} as on the other nodes."


def every_device_file(nodes: Collection[str]) -> str:
    """Return what to do about nodes that can open only some of their adapters."""
    return f"On {fold(nodes)}, give the job each adapter's file in /dev/infiniband, and let it open them."


def missing_adapters(nodes: Collection[str]) -> str:
    """Return where to look for adapters that a node has lost."""
    return f"On {fold(nodes)}, the administrator should look for the adapters in `lspci` and `dmesg`."


def infiniband_alone(value: str) -> str:
    """Return how to keep NCCL off the RoCE ports. `value` is a word of a command."""
    return f"Use the InfiniBand ports alone:\n  export NCCL_IB_HCA={value}"


def path_mtu(port: Port, passes: int | None) -> str:
    """Return what to do where large RDMA packets are lost, and those of `passes` bytes arrive."""
    text = "The administrator must raise the MTU of the switches between these nodes"
    if port.link_layer != ETHERNET or not port.netdevs or not passes:
        return f"{text}."
    return (
        f"{text}, or lower each node's:\n  ip link set {shlex.quote(port.netdevs[0])} mtu "
        f"{max(1500, passes + 128)}"
    )


def gid_address(interfaces: Collection[str] = ()) -> str:
    """Return how RoCE ports get a GID that works. `interfaces` are those known to have no address."""
    text = "A port's GIDs are the IP addresses of its interface. The administrator must give"
    if interfaces:
        return f"{text} one to {listing(interfaces)}."
    return f"{text} every node's RoCE interface one that the others can reach."


def gid_index(*, needless_pin: bool = False) -> str:
    """Return how to find the GID that works. `needless_pin` says that NCCL would choose one by itself."""
    show = "  grep -v 0000:0000:0000:0000:0000:0000:0000:0000 /sys/class/infiniband/*/ports/*/gids/*"
    if needless_pin:
        return (
            "Let NCCL choose:\n  unset NCCL_IB_GID_INDEX\n"
            f"If it still fails, look for an IPv4 entry where the job runs:\n{show}"
        )
    return (
        "Set NCCL_IB_GID_INDEX to the RoCE v2 entry that holds the port's IPv4 address, as seen where "
        "the job "
        f"runs:\n{show}\nIf there is none: {gid_address()}"
    )


def shared_partition(ports: Sequence[str]) -> str:
    """Return a note for the fabric's administrator on ports, one a line, that share no partition."""
    return "\n  ".join(
        [
            "Only the subnet manager assigns keys. Send this to the fabric's administrator:",
            "These InfiniBand ports must talk to each other, and share no partition that allows it.",
            "Please make them full members of one partition, at the same index on all ports of a node.",
            *ports,
        ]
    )


def forcing_lost(level: str, speed: float | None) -> str:
    """Return why not to force GPUDirect RDMA: a trial ran at `speed` times the rate, or failed."""
    outcome = "failed" if speed is None else f"ran {speed:.2f} times as fast"
    return f"Leave it: with NCCL_NET_GDR_LEVEL={level} a large all-reduce {outcome}."
