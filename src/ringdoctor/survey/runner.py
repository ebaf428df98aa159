"""Runs collectives on ranks across the nodes, each rank in a killable child of its agent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ringdoctor.agent.collectives import operations
from ringdoctor.agent.collectives.operations import Host, Join, RankState
from ringdoctor.agent.runtime.operation import Arguments, NoArguments, Operation
from ringdoctor.agent.runtime.wire import Message
from ringdoctor.model import clock
from ringdoctor.model.bench import Kind, Timing
from ringdoctor.model.findings import Settings
from ringdoctor.model.secrets import without_secrets
from ringdoctor.model.snapshot import Attempt, RankResult, Snapshot
from ringdoctor.survey.ranks import LOADING_SECONDS, Layout
from ringdoctor.survey.session import Call, Session

_ECHO_SECONDS = 1.0
"""After one rank has failed, the others get this long to say what they saw."""


@dataclass(eq=False)
class Communicator:
    """Tracks the ranks that run collectives together: how far they got, and whether they failed or hung."""

    ranks: dict[str, range]
    """The rank numbers on each node."""
    stage: str = "start"
    """The latest that the first node reported before any failure."""
    stages: set[str] = field(default_factory=set)
    """Every stage that some rank has reached."""
    timings: dict[Kind, list[Timing]] = field(default_factory=dict)
    trouble: Literal["failed", "hung"] | None = None
    heard_at: float = 0.0
    failed_at: float | None = None

    @property
    def nodes(self) -> list[str]:
        return list(self.ranks)

    @property
    def first_node(self) -> str:
        return next(iter(self.ranks))

    @property
    def world(self) -> int:
        return sum(map(len, self.ranks.values()))

    def record(self, node: str, event: Message) -> None:
        self.heard_at = clock.now()
        if event["event"] == "rank-failed":
            self.failed_at = self.failed_at or self.heard_at
        elif event["event"] == "timing":
            timing = Timing(event["size"], max(event["seconds"], 1e-9))
            self.timings.setdefault(event["kind"], []).append(timing)
        elif event["event"] == "rank-progress":
            self.stages.add(event["stage"])
            if node == self.first_node and not self.failed_at:
                self.stage = event["stage"]


class CollectiveRunner:
    """Runs a collective on one communicator, or on many at once. One that fails takes no other with it.

    Call `start`, then `run`. Ranks stay alive until `stop`, because starting CUDA takes longer than a
    measurement. Silence ends a step, since a large job may log its way through a slow start. So does talk
    that goes on for `talk_factor` times the step's patience.
    """

    def __init__(self, session: Session, snapshot: Snapshot, layout: Layout, talk_factor: int = 15) -> None:
        self._session, self._snapshot, self.layout = session, snapshot, layout
        self._timeout, self._talk_factor = snapshot.request.timeout, talk_factor
        self.communicators: list[Communicator] = []
        self._by_node: dict[str, Communicator] = {}
        self._running: dict[str, Mapping[str, str | None]] = {}
        """The nodes that have ranks, and the settings that those were started for."""
        self._loading: Call[list[Any]] | None = None
        self._began = clock.now()

    def start(self, groups: Sequence[Sequence[str]], settings: Settings | None = None) -> None:
        """Makes each group of nodes a communicator. New ranks load while the caller does something else."""
        wanted = {node: (settings or {}).get(node, {}) for nodes in groups for node in nodes}
        # NCCL reads its variables once, so other settings need other processes.
        self.stop([node for node, own in wanted.items() if self._running.get(node, own) != own])
        self.communicators = [Communicator(self._number_ranks(nodes)) for nodes in groups]
        self._by_node = {node: one for one in self.communicators for node in one.ranks}
        if self._on_event not in self._session.listeners:
            self._session.listeners.append(self._on_event)
        self._began = clock.now()
        gpus = {node: self.layout.gpus[node] for node in wanted if node not in self._running}
        counts = {node: operations.Spawn(count=len(own)) for node, own in gpus.items()}
        self._session.ask(operations.SPAWN, counts, self._timeout)
        self._running |= wanted
        self._loading = self._load(gpus)

    def run(
        self,
        collective: Operation[Arguments, None],
        arguments: Callable[[Join], Arguments],
        settings: Settings,
        address: str = "",
        patience: Callable[[], float] | None = None,
    ) -> None:
        """Has each rank 0 open a rendezvous at `address`, and then every rank run `collective`.

        A communicator whose ranks are all silent for `patience()` seconds has hung.
        """
        assert self._loading is not None, "start comes first"
        self._watch(self._loading, lambda: max(LOADING_SECONDS, self._timeout))
        if not self._sound():
            return
        self._began = clock.now()
        roots = self._open_rendezvous(settings, address)
        each: dict[str, list[Arguments]] = {}
        for one in self._sound():
            root, world = roots[one.first_node][0], one.world
            for node, ranks in one.ranks.items():
                own = dict(settings.get(node, {}))
                each[node] = [
                    arguments(Join(settings=own, root=root, rank=rank, world=world)) for rank in ranks
                ]
        self._watch(self._submit(collective, each), patience or (lambda: self._timeout))

    def stop(self, nodes: Sequence[str] | None = None) -> dict[str, list[RankState]]:
        """Ends the ranks on these nodes, or on all, and returns how far each got."""
        stopping = [node for node in (self._running if nodes is None else nodes) if node in self._running]
        for node in stopping:
            del self._running[node]
        if not self._running and self._on_event in self._session.listeners:
            self._session.listeners.remove(self._on_event)
        return self._session.ask(operations.STOP, dict.fromkeys(stopping, NoArguments()), self._timeout + 10)

    def conclude(self, settings: Settings) -> Attempt:
        """Ends the ranks of the only communicator, and returns its run as a snapshot records it."""
        (communicator,) = self.communicators
        seconds = round(clock.now() - self._began, 3)
        states = self.stop()
        lost = RankState(stage="lost", error="its node stopped answering", log=[])
        results = []
        for node, ranks in communicator.ranks.items():
            for local, rank in enumerate(ranks):
                state = states[node][local] if node in states else lost
                error = state["error"] and without_secrets(state["error"])
                log = [without_secrets(line) for line in state["log"]]
                results.append(RankResult(node, rank, stage=state["stage"], error=error, log=log))
        hung = communicator.trouble == "hung"
        return Attempt(self.layout.backend, self.layout.through_torch, settings, results, seconds, hung)

    def _number_ranks(self, nodes: Sequence[str]) -> dict[str, range]:
        ranks, world = {}, 0
        for node in nodes:
            ranks[node] = range(world, world + len(self.layout.gpus[node]))
            world = ranks[node].stop
        return ranks

    def _sound(self) -> list[Communicator]:
        return [one for one in self.communicators if not one.trouble]

    def _load(self, gpus: Mapping[str, list[int | None]]) -> Call[list[Any]]:
        if self.layout.through_torch:
            for_torch = {
                node: [operations.PrepareTorch(gpu=gpu) for gpu in own] for node, own in gpus.items()
            }
            return self._submit(operations.TORCH_PREPARE, for_torch)
        for_nccl = {}
        for node, own in gpus.items():
            library = self._snapshot.facts[node].software.nccl_path or ""
            for_nccl[node] = [operations.PrepareNccl(library=library, gpu=gpu or 0) for gpu in own]
        return self._submit(operations.NCCL_PREPARE, for_nccl)

    def _open_rendezvous(self, settings: Settings, address: str) -> dict[str, list[Any]]:
        host: Operation[Host, Any] = (
            operations.TORCH_HOST if self.layout.through_torch else operations.NCCL_HOST
        )
        firsts = [one.first_node for one in self._sound()]
        each = {node: [Host(settings=dict(settings.get(node, {})), address=address)] for node in firsts}
        call = self._submit(host, each)
        self._watch(call, lambda: self._timeout)
        return call.results

    def _submit(
        self, step: Operation[Arguments, Any], each: Mapping[str, list[Arguments]]
    ) -> Call[list[Any]]:
        steps = {node: operations.Step(op=step.name, each=own) for node, own in each.items()}
        return self._session.submit(operations.STEP, steps)

    def _watch(self, call: Call[list[Any]], patience: Callable[[], float]) -> None:
        """Waits until every communicator has finished this step, failed or hung."""
        watched, start = self._sound(), clock.now()
        for one in watched:
            one.heard_at = start
        while watched:
            self._session.wait(call, 0.1)
            now, talk_ends = clock.now(), start + self._talk_factor * max(patience(), self._timeout)
            for one in list(watched):
                waiting = not call.waiting.isdisjoint(one.ranks)
                if any(node in self._session.lost or node in call.errors for node in one.ranks):
                    one.failed_at = one.failed_at or now
                if one.failed_at and (not waiting or now > one.failed_at + _ECHO_SECONDS):
                    one.trouble = "failed"
                elif waiting and now > min(one.heard_at + patience(), talk_ends):
                    one.trouble = "hung"
                if one.trouble or not waiting:
                    watched.remove(one)

    def _on_event(self, node: str, event: Message) -> None:
        communicator = self._by_node.get(node)
        if communicator and not communicator.trouble:
            communicator.record(node, event)
