"""One rank of the test collective, through the job's own torch: on NCCL with a GPU, on Gloo without."""

from __future__ import annotations

import ctypes
import importlib
import inspect
from datetime import timedelta
from typing import Any

from ..runtime.core import Agent
from . import rank as shared

_LONGER_THAN_ANY_CHECK = timedelta(minutes=30)  # the controller cuts a hang off, and knows its stage


class Torch:
    """Imports torch for a rank, and keeps the rank's device and store."""

    def __init__(self, gpu: int | None) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.dist: Any = importlib.import_module("torch.distributed")
        self.device = self.torch.device("cpu" if gpu is None else f"cuda:{gpu}")
        self.store: Any = None
        if gpu is not None:
            self.torch.cuda.set_device(self.device)

    def close(self) -> None:
        """Everything ends with the process."""


def _bytes_of(tensor: Any) -> bytes:
    on_host = tensor.cpu()
    return ctypes.string_at(on_host.data_ptr(), 4 * on_host.numel())


def prepare(agent: Agent, gpu: int | None) -> None:
    agent.hold("torch", Torch(gpu))


def host(agent: Agent, settings: dict[str, str | None], address: str) -> tuple[str, int]:
    """On rank 0: start the store, and return its address and port."""
    shared.apply(settings)
    shared.reach(agent, "rendezvous")
    held: Torch = agent.held("torch")
    held.store = held.dist.TCPStore(address, 0, is_master=True, timeout=_LONGER_THAN_ANY_CHECK)
    return address, held.store.port


def verify(
    agent: Agent,
    settings: dict[str, str | None],
    root: tuple[str, int],
    rank: int,
    world: int,
    stride: int,
    force_tree: bool,
) -> None:
    shared.apply(settings)
    held: Torch = agent.held("torch")
    torch, dist, on_gpu = held.torch, held.dist, held.device.type == "cuda"
    shared.reach(agent, "rendezvous")
    store = dist.TCPStore(*root, timeout=_LONGER_THAN_ANY_CHECK) if held.store is None else held.store

    shared.reach(agent, "init")
    eager = on_gpu and "device_id" in inspect.signature(dist.init_process_group).parameters
    options = {"device_id": held.device} if eager else {}
    dist.init_process_group("nccl" if on_gpu else "gloo", store=store, rank=rank, world_size=world, **options)
    shared.reach(agent, "barrier")
    dist.barrier()

    shared.reach(agent, "all-reduce")
    values = torch.frombuffer(bytearray(shared.contribution(rank)), dtype=torch.int32).to(held.device)
    dist.all_reduce(values)
    if on_gpu:  # NCCL connects its trees and rings when they are first needed
        for count in shared.SMALLER:
            dist.all_reduce(values[:count], dist.ReduceOp.MAX)
        for source in (0, world - 1):
            dist.broadcast(values[: shared.PART], source)
    shared.require_total(_bytes_of(values), world)

    if on_gpu and stride:
        shared.reach(agent, "send/receive")
        received = torch.zeros_like(values[: shared.PART])
        send = dist.P2POp(dist.isend, values[: shared.PART], (rank + stride) % world)
        for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, received, (rank - stride) % world)]):
            work.wait()
        shared.require_total(_bytes_of(received), world, "a send and receive")

    if on_gpu and force_tree:
        shared.apply(shared.ONLY_TREES)
        dist.all_reduce(values[: shared.PART], dist.ReduceOp.MAX, dist.new_group())
        shared.require_total(_bytes_of(values), world)

    shared.reach(agent, "destroy")
    dist.destroy_process_group()
    shared.reach(agent, "done")
