"""What a node can say about itself. A part that fails or hangs is listed, and the rest still comes."""

from __future__ import annotations

import resource
from typing import Any, Callable

from ..runtime import files
from ..runtime.core import Agent, describe
from ..runtime.threads import gather
from . import gpus, host, network, pci, plugins, rdma, setup, software, variables


def collect(agent: Agent, names: list[str], timeout: float) -> dict[str, Any]:
    """`names` are resolved here, along with the node's own and those in the job's variables."""
    facts = host.identity(agent.environ)
    facts["env"] = variables.recorded(agent.environ)
    facts["setup_failures"] = setup.failures(agent.environ)
    facts["granted_gpus"] = gpus.granted(agent.environ)
    facts["other_gpus"] = gpus.of_other_vendor(agent.environ)
    root = agent.environ.get("NCCL_COMM_ID", "").rpartition(":")[0].strip("[]")
    wanted = {facts["hostname"], agent.environ.get("MASTER_ADDR", ""), root, *names} - {""}
    parts: dict[str, Callable[[], Any]] = {
        "network": network.read,
        "resolved": lambda: network.resolve(sorted(wanted)),
        "fqdn": network.full_name,
        "config_files": lambda: variables.config_files(agent.environ),
        "open_files": lambda: host.limit(resource.RLIMIT_NOFILE),
        "memlock": lambda: host.limit(resource.RLIMIT_MEMLOCK),
        "shm": host.shared_memory,
        "temporary": lambda: host.temporary_folder(agent.environ),
        "software": lambda: software.read(agent, timeout),
        "gpus": lambda: gpus.read(agent, timeout, _has_fabric()),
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
