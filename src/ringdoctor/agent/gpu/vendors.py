"""The makers of GPUs that the agent knows. To add one, declare its two operations and list it here."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..runtime.operation import NoArguments, Operation
from .operations import CUDA_ABILITIES, READ_NVML, ReadGpus


class GpuVendor(NamedTuple):
    """Says how one maker's GPUs are found, read and chosen."""

    name: str
    visibility_variables: tuple[str, ...]
    """They choose the GPUs that a process sees. The first one that is set counts."""
    management_library: str
    """A node has this vendor's GPUs if the loader finds it."""
    driver_library: str
    collective_library: str
    kernel_module: str
    switches: str
    """The folder that lists the switches between a node's GPUs."""
    inventory: Operation[ReadGpus, dict[str, Any]]
    """Lists the GPUs with their health. It translates the vendor's status codes into `fault`."""
    abilities: Operation[NoArguments, tuple[int, dict[str, Any]]]
    """Starts the driver, and gives its status and by bus id each GPU's ordinal and offers to adapters."""


NVIDIA = GpuVendor(
    name="nvidia",
    visibility_variables=("CUDA_VISIBLE_DEVICES",),
    management_library="libnvidia-ml.so.1",
    driver_library="libcuda.so.1",
    collective_library="libnccl.so.2",
    kernel_module="nvidia",
    switches="/proc/driver/nvidia-nvswitch/devices",
    inventory=READ_NVML,
    abilities=CUDA_ABILITIES,
)

VENDORS = [NVIDIA]
"""A node's vendor is the first whose management library it has."""
