"""The job's torch, and the libnccl that it will load. Importing torch takes seconds, so this reads files."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from typing import Any

from ..collectives.operations import NCCL_VERSION, ReadVersion
from ..gpu.vendors import NVIDIA
from ..runtime import files
from ..runtime.child import call_once
from ..runtime.core import Agent
from . import libraries

_LIBNCCL = NVIDIA.collective_library


def read(agent: Agent, timeout: float) -> dict[str, Any]:
    spec = importlib.util.find_spec("torch")
    folder = os.path.dirname(spec.origin) if spec and spec.origin else None
    found: dict[str, Any] = {}
    if folder:
        text = files.read(os.path.join(folder, "version.py")) or ""
        values = dict(re.findall(r"""^(\w+)\b[^=\n]*= *['"]([^'"]*)""", text, re.MULTILINE))
        found.update(torch=values.get("__version__"), cuda=values.get("cuda"), rocm=values.get("hip"))
    path = _libnccl(agent, folder)
    if path is None:
        return found
    found["nccl_path"] = os.path.realpath(path)
    try:
        found["nccl"] = call_once(agent, NCCL_VERSION, ReadVersion(path=path), timeout)
    except (RuntimeError, TimeoutError) as error:
        found["nccl_error"] = str(error)
    return found


def _libnccl(agent: Agent, torch: str | None) -> str | None:
    backend = os.path.join(torch or "", "lib", "libtorch_cuda.so")
    wheels = [os.path.join(folder, "nvidia", "nccl", "lib") for folder in sys.path]
    if not torch or not os.path.isfile(backend):
        return libraries.find(_LIBNCCL, agent.environ, libraries.Linkage(runpath=wheels))
    # torch loads the first of these before the second, so the first one's search path decides.
    for user in (os.path.join(torch, "lib", "libtorch_global_deps.so"), backend):
        linkage = libraries.linkage(user) if os.path.isfile(user) else libraries.Linkage()
        if _LIBNCCL in linkage.needed:
            # When the loader finds none, torch looks for NVIDIA's wheel along Python's path.
            fallback = libraries.Linkage(rpath=wheels)
            return libraries.find(_LIBNCCL, agent.environ, linkage) or libraries.find(_LIBNCCL, {}, fallback)
    return None  # NCCL is linked into torch, or left out
