"""The operations that ask a GPU's driver. They run in a child, because a sick GPU can block them."""

from __future__ import annotations

from typing import Any, Dict, Tuple, TypedDict

from ..runtime.operation import NoArguments, Operation


class ReadGpus(TypedDict):
    """Asks for the GPUs and their health. The process `own_pid` does not count as one of their users."""

    own_pid: int


READ_NVML = Operation[ReadGpus, Dict[str, Any]]("nvml.read", "gpu.nvml:read")
"""Its result has the shape of `model.facts.Gpus`."""
CUDA_ABILITIES = Operation[NoArguments, Tuple[int, Dict[str, Any]]]("nvml.abilities", "gpu.nvml:abilities")
