"""The operations that start a node's ranks, and the steps that the ranks take in a collective."""

from __future__ import annotations

from typing import Any, List, Mapping, Sequence, Tuple, TypedDict

from ..runtime.operation import NoArguments, Operation, SafeForPeers


class Spawn(TypedDict):
    """Asks for `count` ranks, each in a child."""

    count: int


class Step(TypedDict):
    """Asks the node's first ranks to run the operation named `op`, with one entry of `each` per rank."""

    op: str
    each: Sequence[Mapping[str, Any]]


class RankState(TypedDict):
    """Says how far a rank got, and what it printed."""

    stage: str
    error: str | None
    log: list[str]


class PrepareNccl(TypedDict):
    """Asks a rank to load libnccl and to take a GPU."""

    library: str
    gpu: int


class PrepareTorch(TypedDict):
    """Asks a rank to import torch and to take a GPU, or with None to use Gloo."""

    gpu: int | None


class Host(TypedDict):
    """Asks rank 0 to open the rendezvous."""

    settings: dict[str, str | None]
    address: str


class Join(TypedDict):
    """Gives a rank its place in a communicator. `root` is what rank 0 answered to `Host`."""

    settings: dict[str, str | None]
    root: Any
    rank: int
    world: int


class Verify(Join):
    """Asks a rank to join a communicator, and to use every kind of connection that a job would."""

    stride: int
    """How many ranks further on the one is that this rank sends to, or 0 for no send and receive."""
    force_tree: bool
    """Whether to run a tree as well. NCCL may keep it for sizes that a check cannot afford."""


class Sweep(Join):
    """Asks a rank to join a communicator, and to time each kind of collective at each size."""

    kinds: Sequence[str]
    sizes: Sequence[int]
    budget: float
    longest: float


class ReadVersion(TypedDict):
    """Asks a child for the version of a libnccl."""

    path: str


SPAWN = Operation[Spawn, None](
    "ranks.spawn", "collectives.ranks:spawn", peers=SafeForPeers(count="rank count")
)
STEP = Operation[Step, List[Any]](
    "ranks.step", "collectives.ranks:step", peers=SafeForPeers(op="step name", each="each rank's arguments")
)
STOP = Operation[NoArguments, List[RankState]]("ranks.stop", "collectives.ranks:stop", peers=SafeForPeers())

NCCL_VERSION = Operation[ReadVersion, str]("libnccl.version", "collectives.libnccl:version")
NCCL_PREPARE = Operation[PrepareNccl, None](
    "nccl_rank.prepare", "collectives.nccl_rank:prepare", peers=SafeForPeers(STEP, library="library")
)
NCCL_HOST = Operation[Host, str](
    "nccl_rank.host",
    "collectives.nccl_rank:host",
    peers=SafeForPeers(STEP, settings="settings", address="host"),
)
NCCL_VERIFY = Operation[Verify, None](
    "nccl_rank.verify",
    "collectives.nccl_rank:verify",
    peers=SafeForPeers(STEP, settings="settings", root="nccl id"),
)
NCCL_SWEEP = Operation[Sweep, None](
    "bench_rank.sweep",
    "collectives.bench_rank:sweep",
    peers=SafeForPeers(STEP, settings="settings", root="nccl id", kinds="collectives", sizes="numbers"),
)

TORCH_PREPARE = Operation[PrepareTorch, None](
    "torch_rank.prepare", "collectives.torch_rank:prepare", peers=SafeForPeers(STEP)
)
TORCH_HOST = Operation[Host, Tuple[str, int]](
    "torch_rank.host",
    "collectives.torch_rank:host",
    peers=SafeForPeers(STEP, settings="settings", address="host"),
)
TORCH_VERIFY = Operation[Verify, None](
    "torch_rank.verify",
    "collectives.torch_rank:verify",
    peers=SafeForPeers(STEP, settings="settings", root="host and port"),
)
