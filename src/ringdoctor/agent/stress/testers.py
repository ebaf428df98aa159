"""Tests a node's GPUs, each in a killable child, so that one that hangs or crashes spares the others."""

from __future__ import annotations

import functools
from typing import Any, Sequence

from ..runtime.child import Child
from ..runtime.core import Agent
from ..runtime.operation import Operation
from ..runtime.threads import gather
from . import operations
from .operations import PATIENCE, Trial

_MOST_GPUS = 64
_HELD = "gpu testers"


class Tester:
    """Runs one GPU's tests, and gathers their results."""

    def __init__(self, agent: Agent, gpu: int) -> None:
        self.gpu, self.child = gpu, Child(agent.environ)
        self.found: dict[str, Any] = {}
        self._usable = True

    def run(self, test: Operation[Trial, Any], seconds: float = 0, peer: int | None = None) -> None:
        """A test that fails is recorded. After one that hangs, or a failed start, no other runs."""
        if not self._usable:
            return
        step = test.name.partition(".")[2]
        try:
            args = Trial(gpu=self.gpu, seconds=seconds, peer=peer)
            result = self.child.call(test.name, args, seconds + PATIENCE)
        except RuntimeError as error:
            result, self._usable = {"failed": {step: str(error)}}, test is not operations.TRY_START
        except TimeoutError:
            result, self._usable = {"hung": step}, False
            self.child.kill()
        for name, value in result.items():
            self.found[name] = {**self.found.get(name, {}), **value} if isinstance(value, dict) else value


class Testers:
    """Holds the testers of a node's GPUs, and kills them together."""

    def __init__(self, agent: Agent, gpus: Sequence[int]) -> None:
        self.members = [Tester(agent, gpu) for gpu in gpus[:_MOST_GPUS]]

    def together(self, test: Operation[Trial, Any], seconds: float = 0) -> None:
        jobs = {tester: functools.partial(tester.run, test, seconds) for tester in self.members}
        gather(jobs, seconds + PATIENCE + 5)

    def take_results(self) -> list[dict[str, Any]]:
        results = [tester.found for tester in self.members]
        for tester in self.members:
            tester.found = {}
        return results

    def close(self) -> None:
        for tester in self.members:
            tester.child.kill()
        for tester in self.members:
            tester.child.close()


def _start(agent: Agent, gpus: Sequence[int]) -> Testers:
    testers = agent.hold(_HELD, Testers(agent, gpus))
    testers.together(operations.TRY_START)
    return testers


def examine(agent: Agent, gpus: Sequence[int], seconds: float) -> list[dict[str, Any]]:
    """Loads all GPUs at once, as a job does. They copy in turns, because they may share a PCIe switch."""
    try:
        testers = _start(agent, gpus)
        testers.together(operations.TRY_MATRIX, seconds)
        testers.together(operations.TRY_MEMORY, seconds / 10)
        members = testers.members
        for tester in members:
            tester.run(operations.TRY_HOST, seconds / 10 / len(members))
        for tester, neighbour in zip(members, [*members[1:], *members[:1]]):
            if neighbour is not tester and "hung" not in neighbour.found:
                tester.run(operations.TRY_PEER, seconds / 10 / len(members), neighbour.gpu)
        return testers.take_results()
    finally:
        release(agent)


def load(agent: Agent, gpus: Sequence[int], seconds: float) -> list[dict[str, Any]]:
    try:
        testers: Testers = agent.held(_HELD)
    except KeyError:
        testers = _start(agent, gpus)
    testers.together(operations.TRY_MATRIX, seconds)
    return testers.take_results()


def release(agent: Agent) -> None:
    agent.release(_HELD)
