"""The operations that test the network: TCP probes, TCP throughput and RDMA writes."""

from __future__ import annotations

from typing import Any, Dict, List, Literal, Mapping, Optional, Tuple, TypedDict

from ..runtime.operation import NoArguments, Operation, SafeForPeers


class Listen(TypedDict):
    """Asks a node to answer, with its `number`, whoever sends the token."""

    token: str
    number: int


class StartListener(Listen, total=False):
    """Asks a node to answer probes, on the rendezvous port too if one is given."""

    master_port: int | None


class Listening(TypedDict):
    """Says which ports a node listens on, and what kept it from the rendezvous port."""

    port: int
    master_port: int | None
    problem: Literal["in-use", "privileged"] | None
    by_check: bool
    other_ports: list[int]


class SendProbes(TypedDict):
    """Asks a node to connect to each target."""

    token: str
    targets: list[dict[str, Any]]
    patience: float
    timeout: float


class AskWaysBack(TypedDict):
    """Asks how a node would answer each of `sources`, from the matching one of its `own` addresses."""

    sources: list[str]
    own: list[str]


class WayBack(TypedDict):
    """Has the shape of `model.snapshot.WayBack`."""

    via: str | None
    gateway: str | None
    filtered: bool


class SendStreams(TypedDict):
    """Asks a node to send to the node `number` for `seconds`, in one stream per target."""

    token: str
    number: int
    targets: list[dict[str, Any]]
    seconds: float


class SendPaced(SendStreams):
    """Asks for `packets` packets on each stream, within `seconds` and under `pace` bytes a second."""

    packets: int
    pace: float


class Throughput(TypedDict, total=False):
    """Gives the streams' bytes per second, or an error."""

    rate: float
    host_bound: bool
    rails: list[dict[str, Any]]
    error: str


START_LISTENER = Operation[StartListener, Listening](
    "listener.start", "probes.listener:start", peers=SafeForPeers(token="token")
)
HALF_OPEN = Operation[NoArguments, List[Tuple[str, int]]](
    "listener.half_open", "probes.listener:half_open", peers=SafeForPeers()
)
WAYS_BACK = Operation[AskWaysBack, List[Optional[WayBack]]](
    "listener.ways_back",
    "probes.listener:ways_back",
    peers=SafeForPeers(sources="addresses", own="addresses"),
)
STOP_LISTENER = Operation[NoArguments, None]("listener.stop", "probes.listener:stop", peers=SafeForPeers())
SEND_PROBES = Operation[SendProbes, List[Dict[str, Any]]](
    "probe.run", "probes.tcp:run", peers=SafeForPeers(token="token", targets="probe targets")
)
START_SINK = Operation[Listen, int](
    "stream.listen", "probes.throughput:listen", peers=SafeForPeers(token="token")
)
SEND_STREAMS = Operation[SendStreams, Throughput](
    "stream.send", "probes.throughput:send", peers=SafeForPeers(token="token", targets="targets")
)
SEND_PACED = Operation[SendPaced, Throughput](
    "stream.paced", "probes.throughput:send_paced", peers=SafeForPeers(token="token", targets="targets")
)
STOP_SINK = Operation[NoArguments, None]("stream.stop", "probes.throughput:stop", peers=SafeForPeers())


class RdmaStep(TypedDict):
    """Asks the node's RDMA child to run the operation named `writes.` and `op`."""

    op: str
    args: Mapping[str, Any]
    timeout: float


class RdmaPrepare(TypedDict):
    """Asks for a queue pair and a buffer of `size` bytes at each of this node's ends, by connection."""

    library: str
    seed: str
    size: int
    ends: dict[str, Any]


class RdmaConnect(TypedDict):
    """Asks each end to connect to its peer's queue pair."""

    peers: dict[str, Any]
    level: int
    traffic_class: int
    patience: float


class RdmaWrite(TypedDict):
    """Asks for a write of `size` bytes on each of these connections."""

    keys: list[str]
    size: int
    patience: float


class RdmaCompare(TypedDict):
    """Asks whether the bytes that arrived on these connections are those that were sent."""

    keys: list[str]


class _RdmaFailures(TypedDict):
    failed: dict[str, str]


class RdmaResult(_RdmaFailures, total=False):
    """Says which connections failed in a step, and why.

    Preparing adds what each end's peer needs to connect, and the ends that could not pin their memory.
    """

    cards: dict[str, Any]
    pinning: list[str]


RDMA_STEP = Operation[RdmaStep, RdmaResult](
    "writes.step", "probes.rdma_write:step", peers=SafeForPeers(op="step name", args="step arguments")
)
RDMA_STOP = Operation[NoArguments, None]("writes.stop", "probes.rdma_write:stop", peers=SafeForPeers())
RDMA_PREPARE = Operation[RdmaPrepare, RdmaResult](
    "writes.prepare",
    "probes.rdma_write:prepare",
    peers=SafeForPeers(RDMA_STEP, library="library", seed="token", size="buffer size", ends="rdma ends"),
)
RDMA_CONNECT = Operation[RdmaConnect, RdmaResult](
    "writes.connect", "probes.rdma_write:connect", peers=SafeForPeers(RDMA_STEP, peers="rdma ends")
)
RDMA_WRITE = Operation[RdmaWrite, RdmaResult](
    "writes.write", "probes.rdma_write:write", peers=SafeForPeers(RDMA_STEP, keys="words", size="buffer size")
)
RDMA_COMPARE = Operation[RdmaCompare, RdmaResult](
    "writes.compare", "probes.rdma_write:compare", peers=SafeForPeers(RDMA_STEP, keys="words")
)
