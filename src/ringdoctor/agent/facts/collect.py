"""What a node can say about itself. A part that fails or hangs is listed, and the rest still comes."""

from __future__ import annotations

import contextlib
import os
import resource
from typing import Any, Callable

from ..gpu.operations import CUDA_ABILITIES, READ_NVML, ReadGpus
from ..runtime import files
from ..runtime.child import call_once
from ..runtime.core import Agent, describe
from ..runtime.operation import NoArguments
from ..runtime.threads import gather
from . import host, libraries, network, pci, plugins, rdma, software, variables


def collect(agent: Agent, names: list[str], timeout: float) -> dict[str, Any]:
    """`names` are resolved here, along with the node's own and those in the job's variables."""
    facts = host.identity(agent.environ)
    facts["env"] = variables.recorded(agent.environ)
    root = agent.environ.get("NCCL_COMM_ID", "").rpartition(":")[0].strip("[]")
    wanted = {facts["hostname"], agent.environ.get("MASTER_ADDR", ""), root, *names} - {""}
    parts: dict[str, Callable[[], Any]] = {
        "network": network.read,
        "resolved": lambda: network.resolve(sorted(wanted)),
        "config_files": lambda: variables.config_files(agent.environ),
        "open_files": lambda: host.limit(resource.RLIMIT_NOFILE),
        "memlock": lambda: host.limit(resource.RLIMIT_MEMLOCK),
        "shm": host.shared_memory,
        "software": lambda: software.read(agent, timeout),
        "gpus": lambda: _gpus(agent, timeout),
        "rdma": lambda: rdma.read(agent, timeout),
        "locks_freely": host.locks_freely,
        "plugins": lambda: _plugins(agent, timeout),
        "topology": lambda: pci.topology(_configured(agent).get("NCCL_TOPO_FILE") or pci.DEFAULT_TOPOLOGY),
    }
    facts["unread"] = {}
    for name, value in gather(parts, max(timeout, network.RESOLVER_SECONDS) + 1).items():
        if isinstance(value, Exception):
            facts["unread"][name] = describe(value)
        else:
            facts[name] = value
    return facts


def _configured(agent: Agent) -> dict[str, str]:
    values = agent.environ
    found = variables.config_files(agent.environ)
    for role in ("named", "home", "account", "system"):
        values = {**found.get(role, {}).get("variables", {}), **values}
    return values


def _has_fabric() -> bool:
    return bool(files.names("/sys/class/infiniband") or files.names("/sys/class/cxi"))


def _plugins(agent: Agent, timeout: float) -> dict[str, Any]:
    """Many images bring a plugin along. Loading it takes time, and without a fabric it changes nothing."""
    env = _configured(agent)
    matters = (
        _has_fabric() or env.get("NCCL_NET") or env.get("NCCL_NET_PLUGIN") or "NCCL_FASTRAK_IFNAME" in env
    )
    return plugins.read(agent, env, timeout) if matters else {}


def _gpus(agent: Agent, timeout: float) -> dict[str, Any] | None:
    library = libraries.find("libnvidia-ml.so.1", agent.environ)
    if library is None:
        return None
    gpus: dict[str, Any] = call_once(agent, READ_NVML, ReadGpus(own_pid=os.getpid()), timeout)
    cuda = libraries.find("libcuda.so.1", agent.environ)
    gpus["nvml_path"] = os.path.realpath(library)
    gpus["libcuda_path"] = os.path.realpath(cuda) if cuda else None
    gpus["kernel_module"] = files.word("/sys/module/nvidia/version")
    for gpu in gpus.get("devices", []):
        gpu["pci"] = pci.place(f"/sys/bus/pci/devices/{gpu['bus_id']}") if gpu.get("bus_id") else None
    # Starting CUDA takes a while, so it is asked only where the answer can matter.
    switched = len(gpus.get("devices", [])) > 1 and files.names("/proc/driver/nvidia-nvswitch/devices")
    if cuda and gpus.get("devices") and (_has_fabric() or switched):
        with contextlib.suppress(RuntimeError, TimeoutError):  # what NVML said still holds
            gpus["cuda_status"], abilities = call_once(agent, CUDA_ABILITIES, NoArguments(), timeout / 2)
            for gpu in gpus["devices"]:
                gpu.update(abilities.get(gpu.get("bus_id"), {}))
    return gpus
