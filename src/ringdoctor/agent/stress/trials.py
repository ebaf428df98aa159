"""The tests of one GPU. They run in a child, which holds the GPU until it is killed.

All memory is plain device memory. Managed memory would let a test take the host's as well.
"""

from __future__ import annotations

import contextlib
import ctypes
import statistics
import time
from typing import Any, Callable, Iterator

from ..gpu.libcuda import DEFAULT_STREAM, Cuda
from ..runtime.core import Agent
from . import cublas
from .kernels import Kernels
from .readings import Meter, Watch

_MIB = 1 << 20
_FREE_SHARE = 0.8
_UNIFIED_SHARE, _MOST_UNIFIED = 0.05, 512 * _MIB
"""Of unified memory a test takes this share of what is free, and at most so much."""
_BLOCK, _TRANSFER = 1024 * _MIB, 256 * _MIB
_BATCH_SECONDS, _MOST_REPEATS = 0.1, 500
_ALL_BITS = (1 << 64) - 1
_SEEDS = (0, _ALL_BITS, _ALL_BITS // 3, _ALL_BITS // 3 * 2)
"""Two patterns and their opposites, so that every bit holds both values."""


class Device:
    """Holds a GPU's context, and what the tests share."""

    def __init__(self, ordinal: int) -> None:
        self.cuda = Cuda(ordinal)
        self.kernels = Kernels(self.cuda)
        self.meter = Meter(self.cuda.bus_id())
        self.products: cublas.Products | None = None

    def close(self) -> None:
        """The driver frees everything when the child ends."""


def _room(cuda: Cuda) -> int:
    """Returns the bytes that one test may take."""
    free = cuda.free_memory()
    room = min(free * _UNIFIED_SHARE, _MOST_UNIFIED) if cuda.has_unified_memory() else free * _FREE_SHARE
    if room < 2 * _MIB:
        raise RuntimeError("too little of its memory is free")
    return int(room)


def _buffer_size(cuda: Cuda, most: int) -> int:
    """Returns the largest power of two of which two buffers fit."""
    return min(most, 1 << (_room(cuda) // 2).bit_length() - 1)


@contextlib.contextmanager
def _buffers(cuda: Cuda, size: int, count: int) -> Iterator[list[ctypes.c_void_p]]:
    with contextlib.ExitStack() as stack:
        buffers = []
        for _ in range(count):
            buffers.append(cuda.allocate(size))
            stack.callback(cuda.free, buffers[-1])
        yield buffers


def _repeats(seconds_each: float) -> int:
    return max(1, min(_MOST_REPEATS, int(_BATCH_SECONDS / max(seconds_each, 1e-6))))


def _rate(cuda: Cuda, launch: Callable[[], None], size: int, seconds: float) -> float:
    """Returns bytes per second in the median batch, on the GPU's own clock."""
    cuda.time(DEFAULT_STREAM, launch, 1)
    repeats, end = _repeats(cuda.time(DEFAULT_STREAM, launch, 1)), time.monotonic() + seconds
    batches: list[float] = []
    while len(batches) < 3 or time.monotonic() < end:
        batches.append(cuda.time(DEFAULT_STREAM, launch, repeats))
    return size * repeats / statistics.median(batches)


def start(agent: Agent, gpu: int, seconds: float, peer: int | None) -> dict[str, Any]:
    device = agent.hold("device", Device(gpu))
    return {"bus_id": device.cuda.bus_id().lower()[-12:]}


def matrix(agent: Agent, gpu: int, seconds: float, peer: int | None) -> dict[str, Any]:
    """Compares every product for half of the time. Then it times batches, and compares the last of each."""
    device: Device = agent.held("device")
    if device.products is None:
        path = cublas.find(agent.environ)
        device.products = cublas.Products(device.cuda, device.kernels, path, _room(device.cuda))
    products, half = device.products, time.monotonic() + seconds / 2
    each, compared, wrong = 0.0, 0, 0
    while not compared or time.monotonic() < half:
        each = products.time(1)
        compared, wrong = compared + 1, wrong + products.differs()
    batches: list[float] = []
    with Watch(device.meter) as watch:
        while len(batches) < 3 or time.monotonic() < half + seconds / 2:
            batches.append(products.time(_repeats(each)))
            compared, wrong = compared + 1, wrong + products.differs()
    return {
        "side": products.side,
        "rates": {"matrix": 2 * products.side**3 / statistics.median(batches)},
        "compared": compared,
        "wrong": {"matrix": wrong},
        "load": watch.summary(),
        "errors": device.meter.rises(),
    }


def memory(agent: Agent, gpu: int, seconds: float, peer: int | None) -> dict[str, Any]:
    """Times a copy, counting the bytes read and written. Then it writes patterns, and reads them back."""
    device: Device = agent.held("device")
    cuda, size, wrong = device.cuda, _buffer_size(device.cuda, _BLOCK), 0
    with _buffers(cuda, size, max(2, _room(cuda) // size)) as blocks:
        for seed in _SEEDS:
            for number, block in enumerate(blocks):
                device.kernels.fill(block, size, seed ^ number)
            wrong += sum(device.kernels.verify(block, size, seed ^ n) for n, block in enumerate(blocks))
        rate = _rate(cuda, lambda: cuda.copy(blocks[1], blocks[0], size), 2 * size, seconds)
        wrong += device.kernels.compare(blocks[1], blocks[0], size)
    return {
        "rates": {"memory": rate},
        "tested": size * len(blocks),
        "wrong": {"memory": wrong},
        "errors": device.meter.rises(),
    }


def host(agent: Agent, gpu: int, seconds: float, peer: int | None) -> dict[str, Any]:
    """Copies a pattern to pinned host memory and back. The rate is that of the faster direction."""
    device: Device = agent.held("device")
    cuda, size, pinned = device.cuda, _buffer_size(device.cuda, _TRANSFER), ctypes.c_void_p()
    length = ctypes.c_size_t(size)
    cuda.call("cuMemAllocHost_v2", ctypes.byref(pinned), length)
    with _buffers(cuda, size, 1) as (data,):

        def copy(name: str, target: ctypes.c_void_p, source: ctypes.c_void_p) -> float:
            return _rate(
                cuda, lambda: cuda.call(name, target, source, length, DEFAULT_STREAM), size, seconds / 2
            )

        device.kernels.fill(data, size, _SEEDS[2])
        down = copy("cuMemcpyDtoHAsync_v2", pinned, data)
        cuda.clear(data, size)
        up = copy("cuMemcpyHtoDAsync_v2", data, pinned)
        wrong = device.kernels.verify(data, size, _SEEDS[2])
    cuda.call("cuMemFreeHost", pinned)
    return {"rates": {"host": max(down, up)}, "wrong": {"host": wrong}}


def peer(agent: Agent, gpu: int, seconds: float, peer: int | None) -> dict[str, Any]:
    """Copies a pattern straight to another GPU and back, where the driver offers that."""
    device: Device = agent.held("device")
    if peer is None:
        return {}
    cuda, other, offered = device.cuda, Cuda(peer), ctypes.c_int()
    size = _buffer_size(other, _TRANSFER)
    there = other.allocate(size)
    other.clear(there, size)
    other.synchronize()
    cuda.call("cuCtxSetCurrent", cuda.context)
    cuda.call("cuDeviceCanAccessPeer", ctypes.byref(offered), cuda.device, other.device)
    if not offered.value:
        return {}
    cuda.call("cuCtxEnablePeerAccess", other.context, 0)
    with _buffers(cuda, size, 1) as (here,):
        device.kernels.fill(here, size, _SEEDS[2])
        rate = _rate(cuda, lambda: cuda.copy(there, here, size), size, seconds)
        cuda.clear(here, size)
        cuda.copy(here, there, size)
        wrong = device.kernels.verify(here, size, _SEEDS[2])
    return {"peer": peer, "rates": {"peer": rate}, "wrong": {"peer": wrong}}
