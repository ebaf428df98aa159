"""A node's GPUs, whoever made them."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Mapping

from ..gpu.operations import ReadGpus
from ..gpu.vendors import NVIDIA, VENDORS, GpuVendor
from ..runtime import files
from ..runtime.child import call_once
from ..runtime.core import Agent
from ..runtime.operation import NoArguments
from . import libraries, pci


def read(agent: Agent, timeout: float, has_fabric: bool) -> dict[str, Any] | None:
    """Returns the GPUs and their driver, or None where no vendor's library is installed."""
    for vendor in VENDORS:
        library = libraries.find(vendor.management_library, agent.environ)
        if library is not None:
            return {**_read(agent, vendor, timeout, has_fabric), "nvml_path": os.path.realpath(library)}
    return None


def granted(environ: Mapping[str, str]) -> int | None:
    """Returns how many GPUs SLURM gave this step on this node, if it says so."""
    number = environ.get("SLURM_GPUS_ON_NODE", "")
    return int(number[:9]) if number.isdecimal() else None


def of_other_vendor(environ: Mapping[str, str]) -> str | None:
    """Returns the maker of GPUs that the node offers and `read` cannot list."""
    if os.path.exists("/dev/kfd"):
        return "AMD"
    if os.path.exists("/dev/nvidiactl") and not libraries.find(NVIDIA.management_library, environ):
        return "NVIDIA" if libraries.find(NVIDIA.driver_library, environ) else None
    return None


def _read(agent: Agent, vendor: GpuVendor, timeout: float, has_fabric: bool) -> dict[str, Any]:
    gpus = call_once(agent, vendor.inventory, ReadGpus(own_pid=os.getpid()), timeout)
    driver = libraries.find(vendor.driver_library, agent.environ)
    gpus["vendor"] = vendor.name
    gpus["visibility_variables"] = vendor.visibility_variables
    gpus["libcuda_path"] = os.path.realpath(driver) if driver else None
    gpus["kernel_module"] = files.word(f"/sys/module/{vendor.kernel_module}/version")
    devices = gpus.get("devices", [])
    for gpu in devices:
        gpu["pci"] = pci.place(f"/sys/bus/pci/devices/{gpu['bus_id']}") if gpu.get("bus_id") else None
    # Starting the driver takes a while, so it is asked only where the answer can matter.
    switched = len(devices) > 1 and files.names(vendor.switches)
    if driver and devices and (has_fabric or switched):
        with contextlib.suppress(RuntimeError, TimeoutError):  # the inventory still holds
            gpus["cuda_status"], abilities = call_once(agent, vendor.abilities, NoArguments(), timeout / 2)
            for gpu in devices:
                gpu.update(abilities.get(gpu.get("bus_id"), {}))
    return gpus
