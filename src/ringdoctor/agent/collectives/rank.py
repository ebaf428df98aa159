"""What the ctypes rank and the torch rank share. Both run in a child of the agent."""

from __future__ import annotations

import os
from array import array
from typing import Mapping

from ..runtime.core import Agent

# The values repeat with a prime period, so that a block that lands in the wrong place is noticed.
_PERIOD = 4099
_REPEATS = 1024  # 16 MiB of 32-bit integers
PART = _PERIOD * _REPEATS // 4
"""The values in a broadcast or a send: enough for NCCL to spread them over all its channels."""
SMALLER = (1 << 8, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20)
"""The values in further all-reduces. NCCL chooses by size between rings and trees, whose ports differ."""
ONLY_TREES = {"NCCL_ALGO": "Tree"}
"""NCCL reads this anew for each communicator."""


def contribution(rank: int) -> bytes:
    return array("i", (index + rank + 1 for index in range(_PERIOD))).tobytes() * _REPEATS


def require_total(result: bytes, world: int, what: str = "the all-reduce") -> None:
    """Raises unless `result` is the sum of all contributions, or a whole number of its first periods."""
    base = world * (world + 1) // 2
    period = array("i", (world * index + base for index in range(_PERIOD))).tobytes()
    if not result or result != period * (len(result) // len(period)):
        raise RuntimeError(f"{what} finished with wrong values")


def apply(settings: Mapping[str, str | None]) -> None:
    """NCCL and Gloo read their variables at first use, so these may arrive after the libraries load."""
    for name, value in settings.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def reach(agent: Agent, stage: str) -> None:
    agent.emit({"event": "stage", "stage": stage})
