"""The operations that test a node's GPUs, and the steps that each GPU's child takes in them."""

from __future__ import annotations

from typing import Any, Dict, List, Sequence, TypedDict

from ..runtime.operation import NoArguments, Operation, SafeForPeers

PATIENCE = 90
"""A test of a GPU has hung when it is so many seconds late. cuBLAS loads slowly from a cold network disk."""


class LoadGpus(TypedDict):
    """Asks for `seconds` of matrix products on the GPUs with these CUDA ordinals, all at once."""

    gpus: Sequence[int]
    seconds: float


class Trial(TypedDict):
    """Asks a child for one test of its GPU. `peer` is the ordinal of the GPU to copy to."""

    gpu: int
    seconds: float
    peer: int | None


EXAMINE_GPUS = Operation[LoadGpus, List[Dict[str, Any]]](
    "gpus.examine", "stress.testers:examine", peers=SafeForPeers(gpus="numbers")
)
"""Runs every test. Each result has the shape of `model.gpu_bench.GpuTest`."""
LOAD_GPUS = Operation[LoadGpus, List[Dict[str, Any]]](
    "gpus.load", "stress.testers:load", peers=SafeForPeers(gpus="numbers")
)
"""Runs only the matrix products, and keeps the GPUs until `RELEASE_GPUS`."""
RELEASE_GPUS = Operation[NoArguments, None]("gpus.release", "stress.testers:release", peers=SafeForPeers())

TRY_START = Operation[Trial, Dict[str, Any]]("gpu.start", "stress.trials:start")
TRY_MATRIX = Operation[Trial, Dict[str, Any]]("gpu.matrix", "stress.trials:matrix")
TRY_MEMORY = Operation[Trial, Dict[str, Any]]("gpu.memory", "stress.trials:memory")
TRY_HOST = Operation[Trial, Dict[str, Any]]("gpu.host", "stress.trials:host")
TRY_PEER = Operation[Trial, Dict[str, Any]]("gpu.peer", "stress.trials:peer")
