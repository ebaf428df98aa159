"""NCCL's network plugins: which are in the job's reach, and whether they load."""

from __future__ import annotations

import ctypes
import os
from typing import Any, Mapping

from ..runtime.child import call_once
from ..runtime.core import Agent, describe
from . import libraries
from .operations import LOAD_PLUGIN, LoadPlugin

_DEFAULT = "libnccl-net.so"
_OFI = ("libnccl-net-ofi.so", "libnccl-net-aws-ofi.so")
_HOMES = (
    "/opt/amazon/aws-ofi-nccl/lib",
    "/opt/amazon/ofi-nccl/lib",
    "/opt/amazon/ofi-nccl/lib64",
    f"/opt/amazon/ofi-nccl/lib/{os.uname().machine}-linux-gnu",
    "/opt/aws-ofi-nccl/lib",
    "/opt/aws-ofi-nccl/install/lib",
    "/usr/local/gib/lib64",
)


def read(agent: Agent, env: Mapping[str, str], timeout: float) -> dict[str, Any]:
    """`env` includes NCCL's configuration files."""
    named = [name for name in env.get("NCCL_NET_PLUGIN", "").split(",") if name][:8]
    names = [_DEFAULT, *named, *(f"libnccl-net-{name}.so" for name in named), *_OFI]
    names += [f"{home}/{file}" for home in _HOMES for file in (_DEFAULT, *_OFI)]
    found, loaded = {}, {}
    for name in names:
        path = name if "/" in name else libraries.find(name, agent.environ)
        if path and os.path.isfile(path):
            real = os.path.realpath(path)
            if real not in loaded:
                loaded[real] = _inspect(agent, path, timeout)
            found[name] = {"path": path, **loaded[real]}
    return found


def _inspect(agent: Agent, path: str, timeout: float) -> Any:
    try:
        return call_once(agent, LOAD_PLUGIN, LoadPlugin(path=path), timeout)
    except RuntimeError as error:
        return {"error": describe(error)}


def load(agent: Agent, path: str) -> dict[str, Any]:
    """In a child. Every version of the interface begins with a pointer to the network's name."""
    library = ctypes.CDLL(path, mode=os.RTLD_NOW | os.RTLD_LOCAL)
    versions = [version for version in range(2, 32) if hasattr(library, f"ncclNetPlugin_v{version}")]
    name = ctypes.c_char_p.in_dll(library, f"ncclNetPlugin_v{versions[-1]}").value if versions else None
    return {"versions": versions, "name": name.decode(errors="replace") if name else None}
