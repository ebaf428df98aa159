"""What `bench` measured. Sizes are bytes, and rates are bytes per second."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ringdoctor.model.counters import Counters
from ringdoctor.model.record import Record

Kind = Literal["all-reduce", "all-gather", "reduce-scatter", "broadcast", "all-to-all"]
KINDS: tuple[Kind, ...] = ("all-reduce", "all-gather", "reduce-scatter", "broadcast", "all-to-all")
TUNABLE = (
    "NCCL_SOCKET_NTHREADS",
    "NCCL_NSOCKS_PERTHREAD",
    "NCCL_IB_QPS_PER_CONNECTION",
    "NCCL_NET_GDR_LEVEL",
    "NCCL_MIN_CTAS",
    "NCCL_MIN_NCHANNELS",
)
Rate = Annotated[float, Meta(ge=0, le=1e18)]
Count = Annotated[int, Meta(gt=0, le=1 << 50)]


def bus_factor(kind: Kind, ranks: int) -> float:
    """Turns algbw into busbw, the rate on the busiest link, as nccl-tests defines it."""
    if kind == "broadcast":
        return 1.0
    return (2 if kind == "all-reduce" else 1) * (ranks - 1) / ranks


class Options(Record, kw_only=True):
    """Records what `bench` was asked to measure. `options.bench` declares the options behind it."""

    ops: Annotated[tuple[Kind, ...], Meta(min_length=1)] = KINDS
    min_size: int = 1 << 10
    max_size: int = 4 << 30
    seconds: float = 1.0
    all_pairs: bool = False
    tune: bool = False
    tune_seconds: float = 180.0
    gpus: bool = False
    soak: float = 0.0


class Rail(Record):
    """The part of a TCP transfer that went to one of the target's addresses."""

    address: str
    via: str | None = None
    """The interface by which it left the source."""
    rate: Rate = 0.0
    host_bound: bool = False
    sent: Annotated[int, Meta(ge=0)] = 0
    """Packets. It is 0 where the kernel does not count them."""
    resent: Annotated[int, Meta(ge=0)] = 0
    """Packets that were sent again, less those that had arrived after all."""


class Transfer(Record):
    """One pair in one round. Over TCP it has a direction; a collective has none."""

    source: str
    target: str
    round: int
    rate: Rate = 0.0
    error: str | None = None
    stage: Literal["first", "again", "control", "ring"] = "first"
    """`again` repeats a suspect, while a `control` pair of fast nodes shows what the moment allows."""
    host_bound: bool = False
    """The sender or the receiver could not keep up, so the link may be faster than `rate`."""
    rails: list[Rail] = []


class Timing(Struct, array_like=True):
    """Says how long one call of a collective took at one message size."""

    size: Count
    seconds: Annotated[float, Meta(ge=1e-12, le=1e9)]


class Sweep(Record):
    """One collective over a range of sizes. On a single node it never touches the network."""

    kind: Kind
    nodes: Annotated[list[str], Meta(min_length=1)]
    ranks: Count
    timings: list[Timing] = []
    error: str | None = None
    again: bool = False

    def busbw(self, timing: Timing) -> float:
        return timing.size / timing.seconds * bus_factor(self.kind, self.ranks)

    @property
    def peak(self) -> float:
        return max(map(self.busbw, self.timings), default=0.0)


class Trial(Record):
    """One candidate against the best settings so far. A run that failed counts as 0."""

    variables: dict[str, str]
    first: Rate
    rates: list[Rate] = []
    against: list[Rate] = []
    """The repeats, which alternate between `rates` and these."""
    outcome: Literal["kept", "no gain", "within noise", "failed", "out of time"] = "no gain"


class Tuning(Record):
    """Records the settings that `--tune` tried on one network, and those that it had no time for."""

    network: str
    size: Count
    start: Rate = 0.0
    trials: list[Trial] = []
    untried: list[dict[str, str]] = []

    @property
    def kept(self) -> dict[str, str]:
        return {k: v for trial in self.trials if trial.outcome == "kept" for k, v in trial.variables.items()}


class Digest(Record):
    """What a comparison needs of a run."""

    taken: str
    backend: Literal["nccl", "tcp"]
    size: int
    """How many nodes it had."""
    curves: dict[str, dict[int, Rate]] = {}
    """Bus bandwidth over all nodes, by collective and size."""
    rates: dict[str, dict[str, Rate]] = {}
    """By node, then by what was measured."""
    setup: dict[str, dict[str, str]] = {}
    """By node: versions, link speeds and variables."""
    pairs: dict[str, dict[str, Rate]] = {}
    """Each measured pair's best rate, by source and then target."""
    group: list[str] = []
    """The nodes that were behind a slow uplink."""
    round_trips: dict[str, Rate] = {}
    """Each node's shortest, in seconds."""


class Bench(Record):
    """Holds everything that one `bench` measured."""

    backend: Literal["nccl", "tcp"]
    options: Options
    ranks: dict[str, int] = {}
    """The nodes that took part, with the number of GPUs that each used."""
    addresses: dict[str, list[str]] = {}
    """Over TCP: where each node received."""
    transfers: list[Transfer] = []
    sweeps: list[Sweep] = []
    tuning: Tuning | None = None
    earlier: Digest | None = None
    """Where 0.1.0 kept `Snapshot.earlier`."""
    paced: list[Transfer] = []
    """TCP transfers far below the links' rate, which tell loss from congestion."""
    counters: dict[str, tuple[Counters, Counters]] = {}
    """Each node's counters before and after the load, of the links that the job depends on."""
    places: dict[str, list[str]] = {}
    """Each node's switches or labels, as its scheduler names them. Only a slow group needs them."""

    def rises(self) -> dict[str, Counters]:
        return {node: after.since(before) for node, (before, after) in self.counters.items()}

    def flaps(self) -> list[tuple[str, str, str, int]]:
        """Return the node, link, counter and rise for each link that went down during the run."""
        return [
            (node, link, counter, counters[counter])
            for node, rise in self.rises().items()
            for link, counters in {**rise.interfaces, **rise.ports}.items()
            for counter in ("carrier_changes", "link_downed")
            if counters.get(counter)
        ]

    def flapped(self) -> set[str]:
        return {node for node, *_ in self.flaps()}

    @property
    def whole(self) -> list[Sweep]:
        """The sweeps over all nodes, or over the only one."""
        alone = len(self.ranks) == 1
        return [sweep for sweep in self.sweeps if (alone or len(sweep.nodes) > 1) and not sweep.again]

    def mentioned(self) -> set[str]:
        ends = {node for each in [*self.transfers, *self.paced] for node in (each.source, each.target)}
        return {
            *ends,
            *self.addresses,
            *self.counters,
            *(node for sweep in self.sweeps for node in sweep.nodes),
        }
