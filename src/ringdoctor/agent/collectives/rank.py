"""What the ctypes rank and the torch rank share. Both run in a child of the agent."""

from __future__ import annotations

import os
from array import array
from typing import Mapping

from ..runtime.core import Agent

# The values repeat with a prime period, so that a block that lands in the wrong place is noticed.
_PERIOD = 4099
_REPEATS = 1024  # 16 MiB of 32-bit integers


def contribution(rank: int) -> bytes:
    return array("i", (index + rank + 1 for index in range(_PERIOD))).tobytes() * _REPEATS


def require_total(result: bytes, world: int) -> None:
    base = world * (world + 1) // 2
    if result != array("i", (world * index + base for index in range(_PERIOD))).tobytes() * _REPEATS:
        raise RuntimeError("the all-reduce finished with wrong values")


def apply(settings: Mapping[str, str | None]) -> None:
    """NCCL and Gloo read their variables at first use, so these may arrive after the libraries load."""
    for name, value in settings.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def reach(agent: Agent, stage: str) -> None:
    agent.emit({"event": "stage", "stage": stage})
