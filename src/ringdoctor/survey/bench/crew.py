"""Ranks that form many communicators at once. A team that fails or hangs takes no other team with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ringdoctor.agent.runtime.wire import Message
from ringdoctor.messages.nccl_choices import read_choices
from ringdoctor.model import clock
from ringdoctor.model.bench import Kind, Sweep, Timing
from ringdoctor.model.findings import Settings
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.survey.ranks import LOADING_SECONDS
from ringdoctor.survey.session import Session

_ECHO_SECONDS = 1.0
_Steps = Mapping[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Work:
    kinds: Sequence[Kind]
    sizes: Sequence[int]
    budget: float
    """Seconds of repeats at each size."""
    longest: float
    """Sizes stop growing where one collective would take more seconds than this."""


@dataclass(eq=False)
class _Team:
    nodes: list[str]
    timings: dict[Kind, list[Timing]] = field(default_factory=dict)
    stage: str = "start"
    heard: float = 0.0
    failed_at: float | None = None
    error: str | None = None


class Crew:
    """Ranks stay alive between measurements, because starting CUDA takes longer than a round."""

    def __init__(self, session: Session, snapshot: Snapshot, gpus: Mapping[str, list[int | None]]) -> None:
        self._session, self._snapshot, self._gpus = session, snapshot, gpus
        self._timeout = snapshot.request.timeout
        self._started: dict[str, Mapping[str, str | None]] = {}
        self._teams: dict[str, _Team] = {}

    def run(self, groups: Sequence[Sequence[str]], work: Work, settings: Settings) -> list[list[Sweep]]:
        """Each group's sweeps. The last one of a group that failed has the error."""
        teams = [_Team(list(nodes)) for nodes in groups]
        self._teams = {node: team for team in teams for node in team.nodes}
        # NCCL reads its variables once, so other settings need other processes.
        self.stop(
            [n for n in self._teams if self._started.get(n, settings.get(n, {})) != settings.get(n, {})]
        )
        self._session.listeners.append(self._on_event)
        try:
            self._start([node for node in self._teams if node not in self._started], settings)
            leaders = {t.nodes[0]: [{"settings": settings.get(t.nodes[0], {}), "address": ""}] for t in teams}
            roots = self._step("nccl_rank.host", leaders, self._timeout)
            steps: dict[str, list[dict[str, Any]]] = {}
            for team in (team for team in teams if not team.error):
                steps |= self._sweeps(team, roots[team.nodes[0]][0], work, settings)
            self._step("bench_rank.sweep", steps, self._timeout + 10 * max(work.longest, work.budget))
        finally:
            self._session.listeners.remove(self._on_event)
        self._explain([team for team in teams if team.error])
        return [self._results(team, work) for team in teams]

    def stop(self, nodes: Sequence[str] | None = None) -> dict[str, list[dict[str, Any]]]:
        running = [node for node in (self._started if nodes is None else nodes) if node in self._started]
        for node in running:
            del self._started[node]
        return self._session.ask("ranks.stop", {node: {} for node in running}, self._timeout + 10)

    def _start(self, nodes: list[str], settings: Settings) -> None:
        self._session.ask("ranks.spawn", {n: {"count": len(self._gpus[n])} for n in nodes}, self._timeout)
        self._started |= {node: settings.get(node, {}) for node in nodes}
        facts = self._snapshot.facts
        steps = {
            n: [{"gpu": gpu, "library": facts[n].software.nccl_path} for gpu in self._gpus[n]] for n in nodes
        }
        self._step("nccl_rank.prepare", steps, max(LOADING_SECONDS, self._timeout))

    def _world(self, team: _Team) -> int:
        return sum(len(self._gpus[node]) for node in team.nodes)

    def _sweeps(self, team: _Team, root: str, work: Work, settings: Settings) -> _Steps:
        shared = {**vars(work), "root": root, "world": self._world(team)}
        ranks = iter(range(shared["world"]))
        return {
            node: [
                {**shared, "settings": settings.get(node, {}), "rank": next(ranks)} for _ in self._gpus[node]
            ]
            for node in team.nodes
        }

    def _step(self, op: str, steps: _Steps, patience: float) -> dict[str, list[Any]]:
        """Waits until every team has finished, failed, or been silent for `patience` seconds."""
        args = {node: {"op": op, "each": each} for node, each in steps.items() if not self._teams[node].error}
        call = self._session.submit("ranks.step", args)
        watched = {self._teams[node] for node in args}
        start = clock.now()
        for team in watched:
            team.heard = start
        while watched:
            self._session.wait(call, 0.1)
            now = clock.now()
            for team in list(watched):
                waiting = not call.waiting.isdisjoint(team.nodes)
                if any(node in self._session.lost or node in call.errors for node in team.nodes):
                    team.failed_at = team.failed_at or now
                if team.failed_at and (not waiting or now > team.failed_at + _ECHO_SECONDS):
                    team.error = f"failed in {team.stage}"
                elif waiting and now > min(team.heard + patience, start + 60 * patience):
                    team.error = f"hung in {team.stage}"
                if team.error or not waiting:
                    watched.remove(team)
        return call.results

    def _on_event(self, node: str, event: Message) -> None:
        if (team := self._teams.get(node)) is None:
            return
        team.heard = clock.now()
        if event["event"] == "rank-failed":
            team.failed_at = team.failed_at or team.heard
        elif event["event"] == "timing":
            team.timings.setdefault(event["kind"], []).append(
                Timing(event["size"], max(event["seconds"], 1e-9))
            )
        elif event["event"] == "rank-progress" and node == team.nodes[0] and not team.failed_at:
            team.stage = event["stage"]

    def _explain(self, failed: list[_Team]) -> None:
        """Ends the ranks of these teams, and adds to each error the first thing that a rank said."""
        states = self.stop([node for team in failed for node in team.nodes])
        for team in failed:
            ranks = [(node, state) for node in team.nodes for state in states.get(node, [])]
            said = [(node, state["error"]) for node, state in ranks if state["error"]]
            said += [
                (node, text) for node, state in ranks for text in read_choices(state["log"]).warnings[:1]
            ]
            said.sort(key=lambda item: "remote process" in item[1])
            if said:
                team.error = f"{team.error}: {said[0][0]}: {said[0][1][:300]}"

    def _results(self, team: _Team, work: Work) -> list[Sweep]:
        sweeps = [Sweep(kind, team.nodes, self._world(team), each) for kind, each in team.timings.items()]
        if team.error:
            kind = next((kind for kind in work.kinds if kind == team.stage), work.kinds[0])
            sweeps = [sweep for sweep in sweeps if sweep.kind != kind]
            sweeps.append(Sweep(kind, team.nodes, self._world(team), team.timings.get(kind, []), team.error))
        return sweeps
