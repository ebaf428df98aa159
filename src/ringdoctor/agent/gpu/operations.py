"""The operations that ask a GPU's driver. They run in a child, because a sick GPU can block them."""

from __future__ import annotations

from typing import Any, Dict, List, Sequence, Tuple, TypedDict

from ..runtime.operation import NoArguments, Operation, SafeForPeers

PATIENCE = 90
"""A test of a GPU has hung when it is so many seconds late. cuBLAS loads slowly from a cold network disk."""


class ReadGpus(TypedDict):
    """Asks for the GPUs and their health. The process `own_pid` does not count as one of their users."""

    own_pid: int


class LoadGpus(TypedDict):
    """Asks for `seconds` of matrix products on the GPUs with these CUDA ordinals, all at once."""

    gpus: Sequence[int]
    seconds: float


class Trial(TypedDict):
    """Asks a child for one test of its GPU. `peer` is the ordinal of the GPU to copy to."""

    gpu: int
    seconds: float
    peer: int | None


READ_NVML = Operation[ReadGpus, Dict[str, Any]]("nvml.read", "gpu.nvml:read")
"""Its result has the shape of `model.facts.Gpus`."""
CUDA_ABILITIES = Operation[NoArguments, Tuple[int, Dict[str, Any]]]("nvml.abilities", "gpu.nvml:abilities")

EXAMINE_GPUS = Operation[LoadGpus, List[Dict[str, Any]]](
    "gpus.examine", "gpu.testers:examine", peers=SafeForPeers(gpus="numbers")
)
"""Runs every test. Each result has the shape of `model.gpu_bench.GpuTest`."""
LOAD_GPUS = Operation[LoadGpus, List[Dict[str, Any]]](
    "gpus.load", "gpu.testers:load", peers=SafeForPeers(gpus="numbers")
)
"""Runs only the matrix products, and keeps the GPUs until `RELEASE_GPUS`."""
RELEASE_GPUS = Operation[NoArguments, None]("gpus.release", "gpu.testers:release", peers=SafeForPeers())

TRY_START = Operation[Trial, Dict[str, Any]]("gpu.start", "gpu.trials:start")
TRY_MATRIX = Operation[Trial, Dict[str, Any]]("gpu.matrix", "gpu.trials:matrix")
TRY_MEMORY = Operation[Trial, Dict[str, Any]]("gpu.memory", "gpu.trials:memory")
TRY_HOST = Operation[Trial, Dict[str, Any]]("gpu.host", "gpu.trials:host")
TRY_PEER = Operation[Trial, Dict[str, Any]]("gpu.peer", "gpu.trials:peer")
