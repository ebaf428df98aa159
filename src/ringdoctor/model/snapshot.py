"""Everything that one check measured. Findings are a pure function of it."""

from functools import cached_property
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from ringdoctor.model.bench import Bench, Digest
from ringdoctor.model.facts import Facts, Network, Record
from ringdoctor.model.findings import NotChecked, Settings
from ringdoctor.model.gpu_bench import GpuTest, Interval
from ringdoctor.model.inventory import Accepted
from ringdoctor.model.rdma import GdrTrial, Write

Collective = Literal["auto", "nccl", "torch", "none"]
Outcome = Literal[
    "ok", "refused", "timeout", "no-route", "unreachable", "denied", "stranger", "stalled", "untested"
]

DEFAULT_TIMEOUT = 20.0
LONGEST_TIMEOUT = 86_400


class Request(Record, kw_only=True):
    """Records what a check was asked to test. `options.check` declares the options behind it."""

    master_addr: str | None = None
    master_port: int | None = None
    master_from_env: bool = True
    """Whether MASTER_ADDR and MASTER_PORT in the job's environment name a rendezvous to test."""
    collective: Collective = "auto"
    ahead_of_job: bool = False
    """A job follows at once, so `auto` skips the Gloo step."""
    ranks_per_node: int | None = None
    placed: dict[str, int] = {}
    """Inside a job: how many of its ranks are on each node. `ranks_per_node` is then the most."""
    slots: dict[str, int] = {}
    """Ahead of a job: the `slots=` of its host file."""
    timeout: float = DEFAULT_TIMEOUT
    require_rdma: bool = False
    """Falling back to TCP is an error, and the plan never does it."""

    tuned: dict[str, str] = {}
    """Variables that `bench --tune` found to be faster. They join the plan."""


class WayBack(Record):
    """Describes the route on which a probe's target would answer it."""

    via: str | None = None
    """The interface, or None where there is no route."""
    gateway: str | None = None
    filtered: bool = False
    """With this route rp_filter refuses the probe, and its count of dropped packets rose."""


class Probe(Record):
    """One connection from `source` to an address of `target`."""

    source: str
    target: str
    address: str
    port: int
    outcome: Outcome
    master: bool = False
    """It tested the rendezvous, and not a path between ranks."""
    detail: str | None = None
    via: str | None = None
    from_address: str | None = None
    gateway: str | None = None
    neighbour: bool | None = None
    """After a failure: whether the next hop answered ARP or neighbour discovery."""
    arrived: bool = False
    """After a timeout: the first packet reached the target, so it is the reply that was lost."""
    packet: int | None = None
    """The size of a full packet on this connection."""
    passes: int | None = None
    """When that was lost: the largest common size that arrived."""
    seen_as: str | None = None
    """The source address that the target saw, if it was rewritten on the way."""
    way_back: WayBack | None = None
    """After a probe that met silence: the target's route to the sender."""
    round_trip: float | None = None
    """The shortest that the kernel saw on this connection, in seconds."""

    @property
    def failed(self) -> bool:
        return self.outcome not in ("ok", "untested")


class Rendezvous(Record):
    """Says where the ranks would meet, and which master each node was given."""

    host: str
    """The node that must run the store."""
    free_port: int
    """A port of the kernel's choice that the check listened on there."""
    addrs: dict[str, str] = {}
    """The master address that each node was given, if any."""
    port: int | None = None
    """The master port that was asked for, if any."""
    bound_port: int | None = None
    """That port, or the next free one."""
    problem: Literal["in-use", "privileged"] | None = None
    by_check: bool = False
    """It is another check that has the port in use."""


class RankResult(Record):
    """Says how far one rank of a test collective got, and what it logged."""

    node: str
    rank: int
    stage: str
    error: str | None = None
    log: list[str] = []


class Attempt(Record, dict=True):
    """One real collective."""

    backend: Literal["nccl", "gloo"]
    through_torch: bool
    settings: Settings
    ranks: list[RankResult]
    seconds: float = 0.0
    hung: bool = False

    @cached_property
    def passed(self) -> bool:
        return all(rank.stage == "done" and not rank.error for rank in self.ranks)

    @cached_property
    def lines_by_node(self) -> dict[str, tuple[str, ...]]:
        """What the ranks of each node logged."""
        lines: dict[str, list[str]] = {}
        for rank in self.ranks:
            lines.setdefault(rank.node, []).extend(rank.log)
        return {node: tuple(own) for node, own in lines.items()}


class Snapshot(Record, kw_only=True):
    """Holds everything that one check measured, and no findings."""

    schema: int
    """Raised only when an older release would misread the file."""
    nodes: list[str]
    """Every node, by the name and in the order that the user gave."""
    ringdoctor: str = ""
    taken: str = ""
    launcher: str = "ssh"
    request: Request = field(default_factory=Request)
    caller_env: dict[str, str] = {}
    service_names: dict[str, str] = {}
    """Under Kubernetes, each pod's name in the cluster's DNS. Capitals stand for a part that it lacks."""
    facts: dict[str, Facts] = {}
    lost: dict[str, str] = {}
    """The nodes that did not answer, or stopped answering, and why."""
    probes: list[Probe] = []
    rendezvous: Rendezvous | None = None
    attempts: list[Attempt] = []
    writes: list[Write] = []
    gdr_trial: GdrTrial | None = None
    skipped: list[NotChecked] = []
    bench: Bench | None = None
    earlier: Digest | None = None
    """The run that `--compare` named."""
    gpu_tests: list[GpuTest] | None = None
    """None unless `bench --gpus` asked for them."""
    soak: list[Interval] = []
    command: str = ""
    """The command line that took it, without secrets."""
    expected: dict[str, Accepted] | None = None
    """What `check --expect` says that each node should have."""

    @property
    def alive(self) -> dict[str, Facts]:
        """The facts of the nodes that answered to the end. Computed on each use."""
        return {node: self.facts[node] for node in self.nodes if node in self.facts and node not in self.lost}

    @property
    def networks(self) -> dict[str, Network]:
        """Of those nodes, the networks that could be read. Computed on each use."""
        return {node: facts.network for node, facts in self.alive.items() if facts.network}

    def names(self) -> dict[str, list[str]]:
        """Every node with its other names: its host name, those that it resolved, and a pod's machine."""
        found = {node: self.facts.get(node) for node in self.nodes}
        return {
            node: [
                name
                for name in dict.fromkeys(
                    [facts.hostname, facts.fqdn, *facts.resolved, facts.kubernetes_node]
                )
                if name and name not in found
            ]
            if facts
            else []
            for node, facts in found.items()
        }

    def machines(self) -> dict[str, str]:
        """Under Kubernetes, the machine that runs each pod."""
        return {node: facts.kubernetes_node for node, facts in self.facts.items() if facts.kubernetes_node}


def with_placement(request: Request, placed: dict[str, int]) -> Request:
    """The request for a job whose ranks are running already, unless the user gave a count."""
    if request.ranks_per_node:
        return request
    return replace(request, ranks_per_node=max(placed.values()), placed=placed)
