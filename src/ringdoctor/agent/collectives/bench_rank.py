"""One rank of the timed collectives: out of place, on 32-bit floats, as nccl-tests runs them by default."""

from __future__ import annotations

import contextlib
import ctypes
import struct
from typing import Any, Callable, Sequence

from ..runtime.core import Agent
from . import patterns
from . import rank as shared
from .libnccl import FLOAT32, MAX, SUM
from .nccl_rank import Device
from .patterns import WIDTH

_FEWEST_REPEATS, _MOST_REPEATS = 3, 200
_SEED = patterns.PERIOD * 1024


def _at(pointer: ctypes.c_void_p, elements: int) -> ctypes.c_void_p:
    return ctypes.c_void_p((pointer.value or 0) + WIDTH * elements)


class Member:
    """Runs and times collectives as one rank of a communicator, with buffers of its own."""

    def __init__(self, device: Device, root: str, rank: int, world: int, largest: int) -> None:
        self._cuda, self._nccl, self._rank, self._world = device.cuda, device.nccl, rank, world
        self._communicator = self._nccl.join(root, rank, world)
        self._stream = self._cuda.stream()
        length = max(largest // WIDTH, world)
        self._input, self._output = self._cuda.allocate(WIDTH * length), self._cuda.allocate(WIDTH * length)
        self._note = self._cuda.allocate(WIDTH)
        filled = min(length, _SEED)
        self._cuda.upload(self._input, patterns.sent(rank, filled).data())
        while filled < length:
            more = min(filled, length - filled)
            self._cuda.copy(_at(self._input, filled), self._input, WIDTH * more)
            filled += more
        self._cuda.synchronize()

    def leave(self) -> None:
        self._nccl.call("ncclCommDestroy", self._communicator)
        for pointer in (self._input, self._output, self._note):
            self._cuda.free(pointer)

    def length(self, kind: str, size: int) -> int:
        """In elements. Where ranks have shares, each is a multiple of 16 bytes, and may be nothing."""
        step = 1 if kind in ("all-reduce", "broadcast") else self._world * 16 // WIDTH
        return size // WIDTH // step * step

    def time(self, kind: str, length: int, budget: float) -> float:
        """Seconds for one collective on the slowest rank. Every rank gets the same answer."""
        launch = self._launcher(kind, length)
        self._timed(launch, 1)  # NCCL connects on first use
        estimate = self._slowest(self._timed(launch, 1))
        repeats = max(_FEWEST_REPEATS, min(_MOST_REPEATS, int(budget / max(estimate, 1e-6))))
        self._cuda.clear(self._output, WIDTH * length)
        self._slowest(0)  # a barrier
        seconds = self._slowest(self._timed(launch, repeats) / repeats)
        for span in patterns.samples(patterns.received(kind, self._rank, self._world, length)):
            if self._cuda.download(_at(self._output, span.start), WIDTH * span.length) != span.data():
                raise RuntimeError(f"the {kind} of {WIDTH * length:,} bytes finished with wrong values")
        return seconds

    def _timed(self, launch: Callable[[], None], repeats: int) -> float:
        seconds = self._cuda.time(self._stream, launch, repeats)
        self._nccl.require_healthy(self._communicator)
        return seconds

    def _slowest(self, seconds: float) -> float:
        self._cuda.upload(self._note, struct.pack("f", seconds))
        self._cuda.synchronize()
        self._call("ncclAllReduce", self._note, self._note, ctypes.c_size_t(1), FLOAT32, MAX)
        self._cuda.synchronize()
        return float(struct.unpack("f", self._cuda.download(self._note, WIDTH))[0])

    def _call(self, name: str, *args: Any) -> None:
        self._nccl.call(name, *args, self._communicator, self._stream)

    def _launcher(self, kind: str, length: int) -> Callable[[], None]:
        whole, share = ctypes.c_size_t(length), ctypes.c_size_t(length // self._world)
        if kind == "all-to-all":
            return lambda: self._exchange(share)
        name, *args = {
            "all-reduce": ("ncclAllReduce", whole, FLOAT32, SUM),
            "all-gather": ("ncclAllGather", share, FLOAT32),
            "reduce-scatter": ("ncclReduceScatter", share, FLOAT32, SUM),
            "broadcast": ("ncclBroadcast", whole, FLOAT32, 0),
        }[kind]
        return lambda: self._call(str(name), self._input, self._output, *args)

    def _exchange(self, share: ctypes.c_size_t) -> None:
        self._nccl.call("ncclGroupStart")
        for peer in range(self._world):
            self._call("ncclSend", _at(self._input, peer * share.value), share, FLOAT32, peer)
            self._call("ncclRecv", _at(self._output, peer * share.value), share, FLOAT32, peer)
        self._nccl.call("ncclGroupEnd")


def sweep(
    agent: Agent,
    settings: dict[str, str | None],
    root: str,
    rank: int,
    world: int,
    kinds: Sequence[str],
    sizes: Sequence[int],
    budget: float,
    longest: float,
) -> None:
    """Rank 0 emits each timing as it is made. A size that would take over `longest` seconds is left out."""
    shared.apply(settings)
    shared.reach(agent, "init")
    member = Member(agent.held("device"), root, rank, world, max(sizes))
    for kind in kinds:
        last = None
        for length in filter(None, dict.fromkeys(member.length(kind, size) for size in sizes)):
            if last and last[1] * length / last[0] > longest and WIDTH * last[0] >= 1 << 20:
                break
            if rank == 0 or last is None:
                shared.reach(agent, kind)
            last = length, member.time(kind, length, budget)
            if rank == 0:
                agent.emit({"event": "timing", "kind": kind, "size": WIDTH * length, "seconds": last[1]})
    shared.reach(agent, "destroy")
    with contextlib.suppress(RuntimeError):  # a peer that has left first is no fault of the measurement
        member.leave()
    shared.reach(agent, "done")
