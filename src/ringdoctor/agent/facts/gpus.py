"""A node's GPUs, whoever made them."""

from __future__ import annotations

import os
import time
from typing import Any, Mapping

from ..gpu.operations import ReadGpus
from ..gpu.vendors import NVIDIA, VENDORS, GpuVendor
from ..runtime import files
from ..runtime.child import call_once
from ..runtime.core import Agent
from ..runtime.operation import NoArguments
from ..runtime.threads import gather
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
    """The inventory and the driver can each take most of `timeout`, and a late driver costs only its part."""
    deadline = time.monotonic() + timeout
    driver = libraries.find(vendor.driver_library, agent.environ)

    def ask_driver() -> Any:
        return call_once(agent, vendor.abilities, NoArguments(), max(0, deadline - time.monotonic()))

    jobs = {"inventory": lambda: call_once(agent, vendor.inventory, ReadGpus(own_pid=os.getpid()), timeout)}
    if driver and has_fabric:
        jobs["abilities"] = ask_driver
    answers = gather(jobs, timeout)
    gpus: dict[str, Any] = answers["inventory"]
    if isinstance(gpus, Exception):
        raise gpus
    gpus["vendor"] = vendor.name
    gpus["visibility_variables"] = vendor.visibility_variables
    gpus["libcuda_path"] = os.path.realpath(driver) if driver else None
    gpus["kernel_module"] = files.word(f"/sys/module/{vendor.kernel_module}/version")
    devices = gpus.get("devices", [])
    for gpu in devices:
        gpu["pci"] = pci.place(f"/sys/bus/pci/devices/{gpu['bus_id']}") if gpu.get("bus_id") else None
    # Starting the driver takes a while, so it is asked only where the answer can matter.
    switched = len(devices) > 1 and files.names(vendor.switches)
    mixed = len({gpu["name"] for gpu in devices if gpu.get("name")}) > 1
    if driver and not has_fabric and (switched or mixed):
        answers = gather({"abilities": ask_driver}, deadline - time.monotonic())
    answer = answers.get("abilities")
    if devices and answer and not isinstance(answer, Exception):
        gpus["cuda_status"], abilities = answer
        for gpu in devices:
            gpu.update(abilities.get(gpu.get("bus_id"), {}))
            if not mixed:
                gpu.pop("ordinal", None)
    return gpus
