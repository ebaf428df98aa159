"""Advice on GPUs, their driver and the links between them."""

from collections.abc import Collection

from ringdoctor.causes.advice.platform import Platform
from ringdoctor.model.names import count, fold

ONE_RANK_EACH = (
    "Start no more ranks on a node than it has GPUs, and before the first collective call:\n"
    '  torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))'
)
SEE_EVERY_GPU = "See that CUDA_VISIBLE_DEVICES names all of the node's GPUs."
WITHOUT_GPUS = "Without GPUs, use the gloo backend."
OWN_IDENTITY = "If these logs come from different machines, give each its own host name or NCCL_HOSTID."
MACHINE_ONCE = "List each machine once."
GPU_ONCE = "Name each GPU once, and start as many ranks as there are GPUs."
NUMBERED_FROM_0 = (
    "Inside a container or an allocation the GPUs are numbered from 0. Name them so, or leave it unset."
)
REQUEST_GPUS = "Request GPUs from the scheduler or the container runtime, and look at CUDA_VISIBLE_DEVICES."
ARCHITECTURE = (
    "Install builds for the GPU's architecture. Compare:\n"
    "  python -c 'import torch; print(torch.cuda.get_device_capability(), torch.cuda.get_arch_list())'"
)
FABRIC_MANAGER = (
    "The administrator must restart the fabric manager, in the version of the driver, and reset the GPUs if "
    "that is not enough:\n  systemctl restart nvidia-fabricmanager"
)
WITHOUT_NVLS = f"{FABRIC_MANAGER}\nTo run without NVLink SHARP, a little slower:\n  export NCCL_NVLS_ENABLE=0"
_CHECK_IMEX = "Have `nvidia-imex-ctl -N` and /dev/nvidia-caps-imex-channels checked."
WITHOUT_IMEX = "To run without it:\n  export NCCL_MNNVL_ENABLE=0"
IMEX = f"{_CHECK_IMEX} {WITHOUT_IMEX}"
_WHEEL = (
    "An NCCL wheel for another CUDA overwrites torch's own, since both install the same file. Look for two:\n"
    "  pip list | grep nvidia-nccl"
)
DIRECT_PCI = (
    "On bare metal the administrator can boot with iommu=pt, and turn ACS off in the firmware's settings."
)
IF_IT_HANGS = f"If the job hangs inside one node, try NCCL_P2P_DISABLE=1. {DIRECT_PCI}"


def hardware(platform: Platform, nodes: Collection[str] = ()) -> str:
    """Return what to do about a sick GPU."""
    text = (
        f"Leave {fold(nodes) or 'that node'} out of the job. The administrator should reset or "
        "replace the GPU"
    )
    if platform.gpu_vendor == "amd":
        return f"{text}, after reading:\n  dmesg -T | grep -i amdgpu"
    return f"{text}, after reading:\n  nvidia-smi -q -d ECC,ROW_REMAPPER; dmesg -T | grep -i xid"


def imex_channel(platform: Platform) -> str:
    """Return how to give a job the IMEX channel that NVLink between nodes needs."""
    if platform.in_pod:
        return (
            f"Have the pods claim the channel of one ComputeDomain, from NVIDIA's DRA driver. {_CHECK_IMEX}"
        )
    if platform.engine:
        return f"Start the container with `--device /dev/nvidia-caps-imex-channels/channel0`. {_CHECK_IMEX}"
    return f"The administrator must run nvidia-imex, with a channel that the job may open. {_CHECK_IMEX}"


def missing(platform: Platform) -> str:
    """Return what to do where a node does not show the GPUs that it should have."""
    if platform.gpu_vendor == "amd":
        return (
            "See that the job may open /dev/kfd and /dev/dri, and that the host shows its GPUs:\n  rocm-smi"
        )
    look = "nvidia-smi; dmesg -T | grep -i -e nvrm -e xid"
    on_host = f"If the host itself shows none, leave it out, and have its driver looked at:\n  {look}"
    if platform.in_pod:
        return f"See that the pod uses the GPU runtime, as with `runtimeClassName: nvidia`. {on_host}"
    flags = {
        "docker": "`docker run --gpus all`",
        "podman": "`podman run --device nvidia.com/gpu=all`",
        "apptainer": "`apptainer exec --nv`",
        "enroot": "NVIDIA_VISIBLE_DEVICES=all",
    }
    if platform.container in flags:
        return f"Pass the GPUs into the container, with {flags[platform.container]}. {on_host}"
    return f"Leave the node out of the job, and have the administrator look at its driver:\n  {look}"


def old_driver(platform: Platform, supported: int | None = None) -> str:
    """Return how to fit torch to a driver that supports CUDA up to the major version `supported`."""
    if platform.gpu_vendor == "amd":
        return "Install torch and RCCL builds for the node's ROCm, or have the driver upgraded."
    if supported:
        return f"Install torch and NCCL builds for CUDA {supported}, or have the driver upgraded.\n{_WHEEL}"
    return (
        "Install torch and NCCL builds for the driver's CUDA version, or have the driver upgraded. Compare:\n"
        "  nvidia-smi | head -4; python -c 'import torch; print(torch.version.cuda)'\n" + _WHEEL
    )


def half_upgraded(nodes: Collection[str] = ()) -> str:
    """Return how to make the driver's libraries and its kernel module agree."""
    return (
        f"The administrator must reboot {fold(nodes) or 'the node'}. In a container, remove any driver "
        "library "
        "that the image brings along."
    )


def too_many_ranks(gpus: int | None = None) -> str:
    """Return how to keep ranks to the GPUs that a node shows, `gpus` in number."""
    if gpus is not None:
        return f"Start {count(gpus, 'rank')} per node, or ask for more GPUs."
    return (
        "Select the GPU by LOCAL_RANK, not RANK, and start no more ranks on a node than this prints:\n"
        "  python -c 'import torch; print(torch.cuda.device_count())'\n"
        "SLURM's --gpus-per-task and --gpu-bind show each task only its own GPUs: use --gpus-per-node."
    )


def out_of_memory(platform: Platform) -> str:
    """Return how to free a GPU's memory."""
    text = "Reduce the batch or shard the model. First see whether other processes hold that GPU"
    if platform.gpu_vendor == "amd":
        return f"{text}:\n  rocm-smi --showpids"
    return f"{text}:\n  nvidia-smi --query-compute-apps=gpu_bus_id,pid,used_memory --format=csv"


def peer_access(platform: Platform) -> str:
    """Return what to do where the GPUs of a node cannot reach each other directly."""
    look = "" if platform.gpu_vendor == "amd" else ", and look at `nvidia-smi topo -p2p r`"
    return (
        f"Let every rank see all of the node's GPUs, which SLURM's --gpus-per-task prevents{look}. "
        f"{DIRECT_PCI} To run without peer access, more slowly:\n  export NCCL_P2P_DISABLE=1"
    )


def slow(nodes: Collection[str]) -> str:
    """Return what to do about a GPU that is slower than others of its model."""
    return (
        f"Leave {fold(nodes)} out of the job. Have its cooling, power limit and PCIe link "
        "looked at, and see that nothing else runs on the GPU:\n"
        "  nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER,CLOCK,PIDS"
    )
