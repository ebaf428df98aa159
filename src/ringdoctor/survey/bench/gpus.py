"""Tests each GPU by itself, and then the nodes with a suspect once more."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ringdoctor.agent.stress.operations import EXAMINE_GPUS, PATIENCE, LoadGpus
from ringdoctor.model.findings import NotChecked
from ringdoctor.model.gpu_bench import GpuTest
from ringdoctor.model.names import count, fold, group
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import devices
from ringdoctor.rules.gpu.comparison import suspects
from ringdoctor.survey.layout import free_gpus, why_no_gpu
from ringdoctor.survey.session import Session

_MATRIX_SECONDS = 16
"""For each of `--seconds`. It lets a GPU warm up, and the other tests add a third."""


class Gpus:
    """Knows which GPUs are free to be tested, and turns the agents' answers into records."""

    def __init__(self, session: Session, snapshot: Snapshot) -> None:
        self._session, self._snapshot = session, snapshot
        free, busy = free_gpus(snapshot)
        self.ordinals = {node: [gpu for gpu in own if gpu is not None] for node, own in free.items()}
        without = (node for node in snapshot.alive if node not in free)
        lacking = group(without, lambda node: why_no_gpu(snapshot.facts[node]))
        snapshot.skipped += busy
        for why, nodes in lacking.items():
            snapshot.skipped.append(NotChecked("tests of GPUs", why.format(fold(nodes))))

    def examine(self, seconds: float) -> list[GpuTest]:
        self._session.progress(f"Testing {count(sum(map(len, self.ordinals.values())), 'GPU')}")
        tests = self._round(self.ordinals, seconds * _MATRIX_SECONDS)
        if doubted := suspects(self._snapshot, tests):
            self._session.progress(f"Testing the GPUs of {fold(doubted)} again")
            for test in self._round(doubted, seconds * _MATRIX_SECONDS):
                test.again = True
                tests.append(test)
        return tests

    def turns(self, nodes: Iterable[str]) -> list[list[str]]:
        """Group the nodes so that no two of a group have the same GPU, as containers on one machine may."""
        turns: list[tuple[list[str], set[str]]] = []
        for node in nodes:
            own = {gpu.uuid for gpu in devices.visible(self._snapshot.facts[node]) if gpu.uuid}
            turn = next((turn for turn in turns if turn[1].isdisjoint(own)), None)
            if turn is None:
                turns.append(turn := ([], set()))
            turn[0].append(node)
            turn[1].update(own)
        return [members for members, _ in turns]

    def requests(self, nodes: Iterable[str], seconds: float) -> dict[str, LoadGpus]:
        return {node: LoadGpus(gpus=self.ordinals[node], seconds=seconds) for node in nodes}

    def records(self, answers: Mapping[str, list[dict[str, Any]]]) -> list[GpuTest]:
        """Name each GPU by NVML's index. Its bus id decides, because CUDA may order GPUs differently."""
        tests = []
        for node, results in answers.items():
            visible = devices.visible(self._snapshot.facts[node])
            by_bus = {gpu.bus_id: gpu.index for gpu in visible if gpu.bus_id}
            own = dict(zip(self.ordinals[node], results, strict=False))
            index = {gpu: by_bus.get(own[gpu].get("bus_id", ""), visible[gpu].index) for gpu in own}
            for gpu, result in own.items():
                named = {"node": node, "index": index[gpu], "peer": index.get(result.get("peer", -1))}
                tests.append(msgspec.convert({**result, **named}, GpuTest))
        return tests

    def _round(self, nodes: Iterable[str], seconds: float) -> list[GpuTest]:
        tests = []
        for turn in self.turns(nodes):
            limit = 2 * seconds + PATIENCE * (3 + max(len(self.ordinals[node]) for node in turn))
            tests += self.records(self._session.ask(EXAMINE_GPUS, self.requests(turn, seconds), limit))
        return tests
