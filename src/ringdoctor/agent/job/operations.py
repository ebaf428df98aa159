"""The operations that start, steer, inspect and end a job. None of them may ever be opened to peers."""

from __future__ import annotations

from typing import Any, Dict, List, Literal, TypedDict, Union

from ..runtime.operation import NoArguments, Operation


class Prepare(TypedDict):
    """Asks a node to find the job's file or program, and to start the job's keeper."""

    directory: str
    file: str | None
    program: str | None
    torchrun: bool


class Prepared(TypedDict, total=False):
    """Says what a node is `missing`, or else where its spool is. There is none when every disk is `full`."""

    missing: str
    spool: str | None
    full: Any
    elsewhere: str | None
    restarts: str | None
    port: int


class Meet(TypedDict):
    """Asks a keeper to join the first node's keeper at `port`, or with None to be that keeper."""

    token: str
    address: str
    port: int | None


class Start(TypedDict):
    """Asks a node to start its ranks."""

    plan: dict[str, Any]
    traceable: bool


class InSpool(TypedDict):
    """Names a job by its spool on the node."""

    spool: str


class Tell(InSpool):
    """Passes an order on to the job's keeper."""

    order: str
    details: dict[str, Any]


class Read(InSpool):
    """Asks for the job's journal from `position` on."""

    position: int
    seconds: float
    pause: float
    forget: bool


class End(InSpool):
    """Asks a node to end what is left of a job whose keeper is gone."""

    grace: float


class CollectDumps(InSpool):
    """Asks for the Flight Recorder dumps of a job's ranks, in this folder of its files."""

    folder: str


class Discover(TypedDict):
    """Asks for the user's jobs. `own_slurm_job` leaves out those of other SLURM jobs than the agent's."""

    own_slurm_job: bool


class Member(TypedDict):
    """Describes a rank, or the launcher that starts a node's ranks."""

    pid: int
    state: str
    is_rank: bool
    label: str
    job: str
    """`NAME@HOST`. The name is the same on every node, and the rendezvous's host may be spelled two ways."""
    master: str
    slurm_job: str | None
    command: str
    number: int | None
    local_rank: int | None
    world_size: int | None
    expects: list[int]
    """The ranks that a launcher will start, where its options tell."""


class Discovered(TypedDict):
    """Holds the ranks and launchers of every job on a node."""

    hostname: str
    members: list[Member]


class Selection(TypedDict, total=False):
    """Chooses a node's ranks: by their `Member.job`, or those among the processes `roots` and below."""

    jobs: list[str]
    roots: list[int]


class Observe(TypedDict):
    """Asks for a sample of the chosen ranks, whose stacks are read for `seconds`, or with 0 once."""

    selection: Selection
    seconds: int
    ras: str | None
    """What to ask RAS, on the one node that does."""
    dumps: bool


class Observed(TypedDict):
    """Holds a node's part of a sample, in the shapes of `model.job`. Stacks are places in `stacks`."""

    ranks: list[dict[str, Any]]
    launchers: list[dict[str, Any]]
    members: list[Member]
    stacks: list[Any]
    node: dict[str, Any]
    ras: str | None
    dumps: dict[str, str]
    """By rank, compressed and in base64."""


class Roots(TypedDict):
    """Names a job's processes on a node: these and their descendants."""

    roots: list[int]


class Offer(TypedDict):
    """Names the controller's py-spy."""

    path: str
    size: int


class Offered(TypedDict):
    """Says whether a node has the controller's py-spy, and its architecture."""

    has_it: bool
    machine: str


class Install(TypedDict):
    """Brings py-spy, compressed and in base64."""

    packed: str


Journal = Union[str, Literal[False], None]
"""Packed entries. False when a full disk hides the rest, and None when no more will come."""

PREPARE = Operation[Prepare, Prepared]("job.prepare", "job.control:prepare", verbatim=True)
CLOCK = Operation[NoArguments, float]("job.clock", "job.control:clock")
MEET = Operation[Meet, int]("job.meet", "job.control:meet")
START = Operation[Start, None]("job.start", "job.control:start")
TELL = Operation[Tell, bool]("job.tell", "job.control:tell")
READ = Operation[Read, Journal]("job.read", "job.control:read", verbatim=True)
REMOVE = Operation[InSpool, None]("job.remove", "job.control:remove")
END = Operation[End, List[int]]("job_remains.end", "job.remains:end")
COLLECT_DUMPS = Operation[CollectDumps, None]("job.collect_dumps", "job.stall_dumps:collect")
DISCOVER = Operation[Discover, Discovered]("job.discover", "job.observe.discovery:discover")
OBSERVE = Operation[Observe, Observed]("job.observe", "job.observe.sample:observe")
UNANSWERED = Operation[Roots, List[str]]("job.unanswered", "job.observe.retries:unanswered")
OFFER_PY_SPY = Operation[Offer, Offered]("job.offer_py_spy", "job.observe.stacks:offer")
INSTALL_PY_SPY = Operation[Install, bool]("job.install_py_spy", "job.observe.stacks:install")
GPU_USE = Operation[NoArguments, List[Dict[str, Any]]]("job.gpu_use", "job.observe.gpus:read")
