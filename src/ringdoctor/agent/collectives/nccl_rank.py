"""One rank of the test collective, on libnccl and libcuda directly."""

from __future__ import annotations

import ctypes
import time

from ..gpu.libcuda import Cuda
from ..runtime.core import Agent
from . import rank as shared
from .libnccl import INT32, MAX, SUM, Nccl


class Device:
    """Holds a rank's GPU and its libnccl."""

    def __init__(self, library: str, gpu: int) -> None:
        self.cuda = Cuda(gpu)
        self.nccl = Nccl(library)

    def wait(self, communicator: ctypes.c_void_p) -> None:
        """Waits for the GPU. After an error on the network its kernel never ends, so NCCL is asked too."""
        while not self.cuda.is_idle():
            self.nccl.require_healthy(communicator)
            time.sleep(0.0005)
        self.nccl.require_healthy(communicator)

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


def verify(
    agent: Agent,
    settings: dict[str, str | None],
    root: str,
    rank: int,
    world: int,
    stride: int,
    force_tree: bool,
) -> None:
    """Runs a checked all-reduce, then whatever else makes NCCL open connections: trees, rings and sends."""
    shared.apply(settings)
    device: Device = agent.held("device")
    cuda, nccl = device.cuda, device.nccl
    shared.reach(agent, "init")
    communicator = nccl.join(root, rank, world)

    shared.reach(agent, "all-reduce")
    values = shared.contribution(rank)
    total, part = cuda.allocate(len(values)), ctypes.c_size_t(shared.PART)
    cuda.upload(total, values)
    nccl.call(
        "ncclAllReduce", total, total, ctypes.c_size_t(len(values) // 4), INT32, SUM, communicator, None
    )
    device.wait(communicator)

    # Every rank now holds the same values, so these change nothing unless they damage the data.
    shared.reach(agent, "all-reduce")
    for count in shared.SMALLER:
        nccl.call("ncclAllReduce", total, total, ctypes.c_size_t(count), INT32, MAX, communicator, None)
        device.wait(communicator)
    for source in (0, world - 1):  # a broadcast takes the rings, all but the link into its source
        nccl.call("ncclBroadcast", total, total, part, INT32, source, communicator, None)
        device.wait(communicator)
    if force_tree and nccl.can_split:  # older releases connect their trees as they start
        shared.apply(shared.ONLY_TREES)
        trees = nccl.split(communicator, rank)
        nccl.call("ncclAllReduce", total, total, part, INT32, MAX, trees, None)
        device.wait(trees)
        nccl.call("ncclCommDestroy", trees)
    shared.require_total(cuda.download(total, len(values)), world)

    if stride:
        shared.reach(agent, "send/receive")
        received = cuda.allocate(4 * shared.PART)
        nccl.call("ncclGroupStart")
        nccl.call("ncclSend", total, part, INT32, (rank + stride) % world, communicator, None)
        nccl.call("ncclRecv", received, part, INT32, (rank - stride) % world, communicator, None)
        nccl.call("ncclGroupEnd")
        device.wait(communicator)
        shared.require_total(cuda.download(received, 4 * shared.PART), world, "a send and receive")

    shared.reach(agent, "destroy")
    nccl.call("ncclCommDestroy", communicator)
    shared.reach(agent, "done")
