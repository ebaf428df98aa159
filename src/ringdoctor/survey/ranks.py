"""A group of ranks across the nodes, each in a killable child of its agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ringdoctor.agent.runtime.wire import Message
from ringdoctor.model import clock
from ringdoctor.model.findings import Settings
from ringdoctor.model.secrets import without_secrets
from ringdoctor.model.snapshot import Attempt, RankResult, Snapshot
from ringdoctor.survey.session import Call, Session

LOADING_SECONDS = 120
"""Importing torch from a cold network disk is slow and silent, so it gets at least this long."""
_ECHO_SECONDS = 1.0


@dataclass(frozen=True)
class Layout:
    backend: Literal["nccl", "gloo"]
    through_torch: bool
    gpus: Mapping[str, list[int | None]]
    """Each node's ranks, by the CUDA ordinal that each uses."""

    @property
    def module(self) -> str:
        return "torch_rank" if self.through_torch else "nccl_rank"


class RankGroup:
    """It starts loading at once, so that this overlaps with whatever the survey does next."""

    def __init__(self, session: Session, snapshot: Snapshot, layout: Layout) -> None:
        self._session, self._snapshot, self.layout = session, snapshot, layout
        self._timeout = snapshot.request.timeout
        self.world = 0
        self.ranks: dict[str, range] = {}
        for node, gpus in layout.gpus.items():
            self.ranks[node] = range(self.world, self.world + len(gpus))
            self.world += len(gpus)
        self.stages: set[str] = set()
        """Every stage that some rank has reached."""
        self.hung = False
        self._failed_at: float | None = None
        self._started = self._heard = clock.now()
        session.listeners.append(self._on_event)
        session.ask(
            "ranks.spawn", {node: {"count": len(gpus)} for node, gpus in layout.gpus.items()}, self._timeout
        )
        each = {node: [self._preparation(node, gpu) for gpu in gpus] for node, gpus in layout.gpus.items()}
        self._loading = self._submit(f"{layout.module}.prepare", each)

    def host(self, settings: Settings, address: str) -> Any:
        """Waits for the ranks to load, and has rank 0 open the rendezvous. None when either fails."""
        if not self._watch(self._loading, lambda: max(LOADING_SECONDS, self._timeout)):
            return None
        self._started, first = clock.now(), next(iter(self.ranks))
        args = {"settings": settings.get(first, {}), "address": address}
        results = self.step(f"{self.layout.module}.host", {first: [args]})
        return results[first][0] if results else None

    def step(
        self,
        op: str,
        each: Mapping[str, list[dict[str, Any]]],
        patience: Callable[[], float] | None = None,
    ) -> dict[str, list[Any]] | None:
        """Runs `op` on the ranks. None when one fails, or when all are silent for `patience` seconds."""
        call = self._submit(op, each)
        return call.results if self._watch(call, patience or (lambda: self._timeout)) else None

    def stop(self, settings: Settings) -> Attempt:
        """Ends the ranks, and says how far each got."""
        seconds = round(clock.now() - self._started, 3)
        self._session.listeners.remove(self._on_event)
        states = self._session.ask("ranks.stop", {node: {} for node in self.ranks}, self._timeout + 10)
        unknown: dict[str, Any] = {"stage": "lost", "error": "its node stopped answering"}
        ranks = [
            RankResult(node, rank, **(states[node][local] if node in states else unknown))
            for node, own in self.ranks.items()
            for local, rank in enumerate(own)
        ]
        for one in ranks:
            one.error = one.error and without_secrets(one.error)
            one.log = list(map(without_secrets, one.log))
        return Attempt(self.layout.backend, self.layout.through_torch, settings, ranks, seconds, self.hung)

    def _preparation(self, node: str, gpu: int | None) -> dict[str, Any]:
        library = self._snapshot.facts[node].software.nccl_path
        return {"gpu": gpu} if self.layout.through_torch else {"gpu": gpu, "library": library}

    def _submit(self, op: str, each: Mapping[str, list[dict[str, Any]]]) -> Call:
        return self._session.submit(
            "ranks.step", {node: {"op": op, "each": args} for node, args in each.items()}
        )

    def _watch(self, call: Call, patience: Callable[[], float]) -> bool:
        self._heard = start = clock.now()
        while call.waiting:
            now = clock.now()
            if self._failed_at is None and any(node in self.ranks for node in self._session.lost):
                self._failed_at = now
            if self._failed_at is not None and now > self._failed_at + _ECHO_SECONDS:
                break
            # Silence ends it, since a large job may log its way through a slow start. Endless talk does too.
            if now > min(self._heard + patience(), start + 15 * max(patience(), self._timeout)):
                self.hung = True
                break
            self._session.poll(0.1)
        lost = any(node in self.ranks for node in self._session.lost)
        return not (call.waiting or call.errors or lost or self._failed_at is not None)

    def _on_event(self, node: str, event: Message) -> None:
        if event["event"] == "rank-progress":
            self._heard = clock.now()
            self.stages.add(event["stage"])
        elif event["event"] == "rank-failed" and self._failed_at is None:
            self._failed_at = clock.now()
