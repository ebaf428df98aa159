"""A node's ranks: one killable child each, with the stage that it has reached and what it has printed."""

from __future__ import annotations

import functools
import re
import threading
import time
from collections import deque
from typing import Any, Mapping, Sequence

from ..runtime.child import Child
from ..runtime.core import Agent, describe
from ..runtime.threads import gather
from ..runtime.wire import Message
from .operations import RankState

_LOGGING = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV,NET,GRAPH", "NCCL_DEBUG_FILE": ""}
_TELLING = re.compile(r" WARN |CCL version|Using|NET/|GDR|GPU Direct|NVLS|set by environment|retrying")
_BULK = re.compile(r" qpn \d|\] - NET/|INFO \w+/[\w-]+ :[A-Z]|pciPath=")
"""Lines for each connection and each PCI device, which would crowd out the rest."""
_DECISIVE = re.compile(r" WARN |\] via |\d : NET/|Made virtual|Using")
_NUMBERING = re.compile(
    r"^.*? NCCL INFO +(\d+ :)?|Channel \S+ : \S+ -> \S+|\(\d+/\d+\).*|0x[0-9a-f]+| GPU/\S+"
)
_MOST_LINES = 120
_LONGEST_LOAD = 180.0
"""NCCL loads its kernels without a word, which has taken 52 s on eight B200s."""
_LONGEST_STEP = 24 * 3600


class RankChild:
    """Runs one rank in a child, and keeps its stage, its error and the telling lines of its log."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._told = 0.0
        self._lines: dict[str, str] = {}
        self._last: deque[str] = deque(maxlen=4)
        self._loaded = threading.Event()
        self._has_logged = False
        self.stage = "start"
        self.stopping = False
        self.error: str | None = None
        self.child = Child({**agent.environ, **_LOGGING}, self._on_event, self._on_line)

    def call(self, op: str, args: Mapping[str, Any]) -> Any:
        try:
            return self.child.call(op, args)
        except RuntimeError as error:
            self.error = describe(error)
            if not self.stopping:  # it would arrive late, and be taken for the next ranks' failure
                self._agent.emit({"event": "rank-failed"})
            return None

    def log(self) -> list[str]:
        return list(dict.fromkeys([*self._lines.values(), *(() if self.stage == "done" else self._last)]))

    def _on_event(self, event: Message) -> None:
        if event["event"] != "stage":
            self._agent.emit(event)
            return
        self.stage = event["stage"]
        self._agent.emit({"event": "rank-progress", "stage": self.stage})

    def _report_loading(self) -> None:
        """Counts the time until NCCL has chosen its network as progress: it has waited for no peer yet."""
        deadline = time.monotonic() + _LONGEST_LOAD
        while not self._loaded.wait(1) and time.monotonic() < deadline:
            if self.stopping or self.error or self.stage not in ("start", "rendezvous", "init"):
                return
            self._agent.emit({"event": "rank-progress", "stage": self.stage})

    def _on_line(self, line: str) -> None:
        self._last.append(line)
        if "Using network" in line:
            self._loaded.set()
        elif "NCCL INFO" in line and not self._has_logged:
            self._has_logged = True
            threading.Thread(target=self._report_loading, daemon=True).start()
        room = _MOST_LINES * (2 if _DECISIVE.search(line) else 1)
        is_wanted = " WARN " in line or (_TELLING.search(line) and not _BULK.search(line))
        if is_wanted and len(self._lines) < room:
            self._lines.setdefault(_NUMBERING.sub("", line), line)
        if "retrying" not in line and time.monotonic() > self._told + 0.5:
            self._told = time.monotonic()
            self._agent.emit({"event": "rank-progress", "stage": self.stage})


class Ranks:
    """Holds a node's ranks, and kills them together."""

    def __init__(self) -> None:
        self.members: list[RankChild] = []

    def close(self) -> None:
        for rank in self.members:
            rank.stopping = True
        for rank in self.members:
            rank.child.kill()
        for rank in self.members:
            rank.child.close()


def spawn(agent: Agent, count: int) -> None:
    ranks = agent.hold("ranks", Ranks())
    for _ in range(count):
        ranks.members.append(RankChild(agent))


def step(agent: Agent, op: str, each: Sequence[Mapping[str, Any]]) -> list[Any]:
    """Runs `op` on the first ranks at once, one per entry. A rank that fails gives None and an event."""
    members = agent.held("ranks").members
    jobs = {index: functools.partial(members[index].call, op, args) for index, args in enumerate(each)}
    return list(gather(jobs, _LONGEST_STEP).values())


def stop(agent: Agent) -> list[RankState]:
    """Says how far each rank got, once they are all gone and their GPUs are free."""
    members = agent.held("ranks").members
    reached = [(rank, rank.stage, rank.error) for rank in members]  # being killed is not a rank's error
    agent.release("ranks")
    return [RankState(stage=stage, error=error, log=rank.log()) for rank, stage, error in reached]
