"""The state of a job at one moment, as data that can be stored and judged later.

Nothing here needs the job to be one that ringdoctor started: what could not be seen keeps its default.
Times are seconds since the epoch, on the clock of the machine that took the sample.
"""

import re
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct, field

from ringdoctor.model.findings import Evidence, JobSummary, NotChecked
from ringdoctor.model.record import Record

SCHEMA = 1
# In these, sizes differ from rank to rank by design.
_UNEVEN = re.compile(r"all_?to_?all|^scatter|^gather|^all_gather$|^reduce_scatter$|coalesced|barrier")


class Frame(NamedTuple):
    """One call in a Python stack."""

    function: str
    file: str
    line: int


Stack = Annotated[tuple[Frame, ...], Meta(min_length=1)]
"""A thread's calls, innermost first."""


class RaisedError(Record, kw_only=True):
    """An exception whose traceback a process printed."""

    text: str
    moment: float
    where: str = ""
    """The innermost frame outside the installed libraries."""
    rank: int | None = None
    """As torch wrote it before the line."""
    echo: bool = False
    """It is a failure to communicate, which another rank may have caused."""
    from_the_top: bool = False
    """The traceback starts at a module's own code, as that of an uncaught exception does."""
    lines_after: int = 0
    """How many more lines the process wrote to stderr."""


ErrorChain = Annotated[list[RaisedError], Meta(min_length=1)]
"""Exceptions of which each was raised while handling the one before."""


class Call(NamedTuple):
    """One collective, as the Flight Recorder holds it."""

    name: str
    sizes: str
    dtypes: str
    state: str
    """`completed`, `open`, or `retired`: Gloo does not record whether a call ended well."""
    caller: str

    @property
    def signature(self) -> tuple[str, ...]:
        """What must be equal on every rank."""
        return (self.name,) if _UNEVEN.search(self.name) else (self.name, self.sizes, self.dtypes)

    def __str__(self) -> str:
        place = f"at {self.caller}" if self.caller else ""
        return " ".join(filter(None, [self.name, self.sizes, self.dtypes, place]))


class Dump(Record):
    """The collectives that one rank called, from its Flight Recorder."""

    rank: int
    file: str
    calls: dict[str, Annotated[dict[int, Call], Meta(min_length=1)]] = {}
    """By process group, then by sequence number."""
    members: dict[str, list[int]] = {}

    @property
    def stuck(self) -> bool:
        return any(call.state == "open" for made in self.calls.values() for call in made.values())


class RasProcess(NamedTuple):
    """A process as NCCL's RAS service names it."""

    rank: int | None
    node: str
    """An address: RAS knows no host names."""
    pid: int


class Tally(Record):
    """The ranks that have launched the same number of operations. RAS lists only small groups."""

    launched: int
    size: int
    members: list[RasProcess] = []


class RasStatus(Record):
    """What NCCL's RAS service says about a whole job."""

    mismatches: list[tuple[str, Annotated[list[Tally], Meta(min_length=2)]]] = []
    """For each communicator and operation on which ranks disagree, the operation's name and the groups."""
    missing: list[RasProcess] = []
    """Processes that are dead or did not answer."""
    incomplete: bool = False
    evidence: list[Evidence] = []


def shell_status(status: int | None) -> int:
    """Return a process's status as a shell reports it. One that is not known counts as 1."""
    if status is None:
        return 1
    return status if status >= 0 else 128 - status


class RankSample(Record, kw_only=True):
    """One process of a job: whether it runs, where it stands, and how it ended."""

    node: str
    number: int | None = None
    """None for torchrun itself, and for an `--exec` command that starts several ranks."""
    label: str = "exec"
    """What stands for it without a number: `exec` or `torchrun`."""
    pid: int | None = None
    """None until it has started."""
    state: str | None = None
    """The kernel's letter for it, such as S or T. None where it was not inspected."""
    waits_in: str = ""
    """The kernel's wait channel."""
    stack: int | None = None
    """The place of its main thread's stack in `JobSample.stacks`."""
    status: int | None = None
    """None while it runs, and negative for a signal."""
    ended: float = 0.0
    told_to_stop: bool = False
    last_stdout: float = 0.0
    errors: list[ErrorChain] = []
    """The tracebacks near the end of its stderr, oldest first. It may have survived them."""
    lost_contact: bool = False
    """The end of its stderr shows a failure to communicate."""
    last_lines: list[str] = []
    stderr_file: str | None = None

    @property
    def running(self) -> bool:
        return self.pid is not None and self.status is None

    @property
    def failed(self) -> bool:
        """Whether it ended badly without having been told to stop."""
        return bool(self.status) and not self.told_to_stop

    @property
    def exit_status(self) -> int:
        return shell_status(self.status)

    @property
    def name(self) -> str:
        who = f"rank {self.number}" if self.number is not None else self.label.replace("exec", "the command")
        return f"{who} on {self.node}"


class JobSample(Record, kw_only=True):
    """Everything that was seen of a job at one moment."""

    time: float
    ranks: list[RankSample]
    launchers: list[RankSample] = []
    """Each node's torchrun."""
    placement: dict[str, list[int]] = {}
    """The global ranks of each node."""
    silent_since: float | None = None
    """When a rank last printed. None where the job's output cannot be seen."""
    stacks: list[Stack] = []
    """Each distinct stack once, because thousands of ranks share a few."""
    dumps: list[Dump] = []
    ras: RasStatus | None = None
    addresses: dict[str, str] = {}
    """The node that has each address."""
    unanswered: list[str] = []
    """Nodes that did not answer when their ranks were inspected."""
    lost: dict[str, str] = {}
    """Nodes whose part of the job can no longer be followed, with the reason."""
    linked: list[str] = []
    """The other machines to which the observer holds a connection of its own, such as ssh."""
    disconnected: list[str] = []
    """Nodes to which the observer has lost its connection."""
    not_checked: list[NotChecked] = []

    def __post_init__(self) -> None:
        if any(rank.stack is not None and not 0 <= rank.stack < len(self.stacks) for rank in self.ranks):
            raise ValueError("a rank refers to a stack that is not there")

    def stack_of(self, rank: RankSample) -> Stack | None:
        return None if rank.stack is None else self.stacks[rank.stack]


class Recording(Struct, kw_only=True):
    """The samples of one stall or failure, oldest first, as a file holds them."""

    format: Literal["ringdoctor-samples"] = "ringdoctor-samples"
    schema: int = SCHEMA
    kind: Literal["stall", "failure"]
    job: JobSummary = field(default_factory=JobSummary)
    nodes: dict[str, list[str]] = {}
    """Every node with its other names, for `--redact`."""
    samples: Annotated[list[JobSample], Meta(min_length=1)]
