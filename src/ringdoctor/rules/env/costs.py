"""Valid settings that cost speed or safety. Each may be deliberate, so each is a note."""

from collections.abc import Callable

from ringdoctor.nccl.filters import integer
from ringdoctor.rules.env.problem import Problem, Versions
from ringdoctor.rules.env.values import TORCH_TRUE, assignment

_Test = Callable[[str], bool]


def _within(low: int, high: int = 2**63) -> _Test:
    return lambda value: value.strip()[:1].isdigit() and low <= integer(value, 0) <= high


def _among(*words: str) -> _Test:
    return lambda value: value.lower() in words


_NO_P2P = "turns off NVLink and PCIe peer access, so a node's GPUs exchange data through host memory"
_FEW_CHANNELS = "leaves too few channels to fill NVLink or several adapters"
_BLOCKING = "makes the CPU wait for each collective, so computation cannot be queued behind it"
_COSTS: dict[str, tuple[_Test, str]] = {
    "CUDA_LAUNCH_BLOCKING": (
        _within(1, 1),
        "makes every kernel launch synchronous, which ends the overlap of computation and communication",
    ),
    "NCCL_ALGO": (bool, "stops NCCL from choosing the fastest algorithm for each message size"),
    "NCCL_PROTO": (
        lambda value: set(value.lower().split(",")) != {"ll", "ll128", "simple"},
        "stops NCCL from choosing the fastest protocol for each message size",
    ),
    "NCCL_P2P_DISABLE": (_within(1, 1), _NO_P2P),
    "NCCL_P2P_LEVEL": (_among("loc", "0"), _NO_P2P),
    "NCCL_SHM_DISABLE": (
        _within(1),
        "sends a node's own traffic over the network where GPUs lack peer access",
    ),
    "NCCL_NVLS_ENABLE": (
        _within(0, 0),
        "turns off reduction in the NVSwitch, which speeds up H100 and later",
    ),
    "NCCL_NET_GDR_LEVEL": (
        _among("loc", "0"),
        "turns off GPUDirect RDMA, so data is copied through the host",
    ),
    "NCCL_PXN_DISABLE": (_within(1), "stops GPUs from reaching the best adapter through NVLink"),
    "NCCL_MAX_NCHANNELS": (_within(1, 2), _FEW_CHANNELS),
    "NCCL_MAX_NRINGS": (_within(1, 2), _FEW_CHANNELS),
    "NCCL_MAX_CTAS": (_within(1, 2), _FEW_CHANNELS),
    "NCCL_DEBUG": (_among("trace"), "can log every call, which slows the job and fills the disk"),
    "NCCL_IB_GID_INDEX": (
        _within(0),
        "forces one GID on every adapter, which fails where their tables differ. NCCL finds it by itself",
    ),
    "TORCH_NCCL_BLOCKING_WAIT": (_among(*TORCH_TRUE), _BLOCKING),
    "TORCH_DISTRIBUTED_DEBUG": (_among("detail"), "adds a barrier and a comparison to every collective"),
}


def cost(name: str, value: str, versions: Versions) -> Problem | None:
    """Return a note if this valid setting costs speed or safety."""
    if name not in _COSTS or not value or not _COSTS[name][0](value):
        return None
    if name == "NCCL_IB_GID_INDEX" and versions.nccl < (2, 21, 0):
        return None  # these releases need it on RoCE
    fix = "Remove it, unless your platform asks for it or it works around a fault that is still there."
    return Problem("env.costly", "note", f"{assignment(name, value)} {_COSTS[name][1]}.", fix)


def disables_rdma(name: str, value: str) -> bool:
    """Tell whether the setting turns InfiniBand and RoCE off."""
    return (name == "NCCL_IB_DISABLE" and integer(value, 0) != 0) or (
        name == "NCCL_NET" and value.lower() == "socket"
    )
