"""One rank of the test collective, on libnccl and libcuda directly."""

from __future__ import annotations

import ctypes

from ..gpu.libcuda import Cuda
from ..runtime.core import Agent
from . import rank as shared
from .libnccl import INT32, SUM, Nccl


class Device:
    """Holds a rank's GPU and its libnccl."""

    def __init__(self, library: str, gpu: int) -> None:
        self.cuda = Cuda(gpu)
        self.nccl = Nccl(library)

    def close(self) -> None:
        """The driver frees everything when the process ends."""


def prepare(agent: Agent, library: str, gpu: int) -> None:
    agent.hold("device", Device(library, gpu))


def host(agent: Agent, settings: dict[str, str | None], address: str) -> str:
    """On rank 0: start the bootstrap root, and return what the others need to find it."""
    shared.apply(settings)
    shared.reach(agent, "init")
    device: Device = agent.held("device")
    return device.nccl.unique_id()


def verify(agent: Agent, settings: dict[str, str | None], root: str, rank: int, world: int) -> None:
    shared.apply(settings)
    device: Device = agent.held("device")
    cuda, nccl = device.cuda, device.nccl
    shared.reach(agent, "init")
    communicator = nccl.join(root, rank, world)

    shared.reach(agent, "all-reduce")
    values = shared.contribution(rank)
    buffer = cuda.allocate(len(values))
    cuda.upload(buffer, values)
    nccl.call(
        "ncclAllReduce", buffer, buffer, ctypes.c_size_t(len(values) // 4), INT32, SUM, communicator, None
    )
    cuda.synchronize()
    nccl.require_healthy(communicator)
    shared.require_total(cuda.download(buffer, len(values)), world)

    shared.reach(agent, "destroy")
    nccl.call("ncclCommDestroy", communicator)
    shared.reach(agent, "done")
