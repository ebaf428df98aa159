"""Times collectives at growing sizes, on many groups of nodes at once."""

from collections.abc import Mapping, Sequence

from ringdoctor.agent.collectives import operations
from ringdoctor.messages.nccl_choices import read_choices
from ringdoctor.model.bench import Sweep
from ringdoctor.model.findings import Settings
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.survey.ranks import Layout, Work
from ringdoctor.survey.runner import CollectiveRunner, Communicator
from ringdoctor.survey.session import Session


class Sweeper:
    """Runs `Work` on groups of nodes, and keeps their ranks for the next round until `stop`."""

    def __init__(self, session: Session, snapshot: Snapshot, gpus: Mapping[str, list[int | None]]) -> None:
        self._runner = CollectiveRunner(session, snapshot, Layout("nccl", False, gpus), talk_factor=60)
        self._timeout = snapshot.request.timeout

    def run(self, groups: Sequence[Sequence[str]], work: Work, settings: Settings) -> list[list[Sweep]]:
        """Returns each group's sweeps. The last one of a group that failed has the error."""
        runner, patience = self._runner, self._timeout + 10 * max(work.longest, work.budget)
        runner.start(groups, settings)
        runner.run(operations.NCCL_SWEEP, work.arguments, settings, patience=lambda: patience)
        states = runner.stop([node for one in runner.communicators if one.trouble for node in one.ranks])
        return [_sweeps(one, work, states) for one in runner.communicators]

    def stop(self) -> None:
        self._runner.stop()


def _sweeps(
    communicator: Communicator, work: Work, states: Mapping[str, list[operations.RankState]]
) -> list[Sweep]:
    nodes, world, timings = communicator.nodes, communicator.world, communicator.timings
    sweeps = [Sweep(kind, nodes, world, each) for kind, each in timings.items()]
    if not communicator.trouble:
        return sweeps
    kind = next((kind for kind in work.kinds if kind == communicator.stage), work.kinds[0])
    failed = Sweep(kind, nodes, world, timings.get(kind, []), _error(communicator, states))
    return [*(sweep for sweep in sweeps if sweep.kind != kind), failed]


def _error(communicator: Communicator, states: Mapping[str, list[operations.RankState]]) -> str:
    """Says where the communicator stopped, and the first thing that a rank said about it."""
    error = f"{communicator.trouble} in {communicator.stage}"
    ranks = [(node, state) for node in communicator.ranks for state in states.get(node, [])]
    said = [(node, state["error"]) for node, state in ranks if state["error"]]
    said += [(node, text) for node, state in ranks for text in read_choices(state["log"]).warnings[:1]]
    if not said:
        return error
    node, text = min(said, key=lambda item: "remote process" in item[1])
    return f"{error}: {node}: {text[:300]}"
