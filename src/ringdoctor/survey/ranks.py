"""Where the ranks of a test collective run, what they time, and how long they may take to load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ringdoctor.agent.collectives import operations
from ringdoctor.model.bench import Kind

LOADING_SECONDS = 120
"""Importing torch from a cold network disk is slow and silent, so it gets at least this long."""


@dataclass(frozen=True)
class Layout:
    """Says which library runs a test collective, and on which GPUs."""

    backend: Literal["nccl", "gloo"]
    through_torch: bool
    gpus: Mapping[str, list[int | None]]
    """Each node's ranks, by the CUDA ordinal that each uses."""


@dataclass(frozen=True)
class Work:
    """Says which collectives to time, at which sizes, and for how long."""

    kinds: Sequence[Kind]
    sizes: Sequence[int]
    budget: float
    """Seconds of repeats at each size."""
    longest: float
    """Sizes stop growing where one collective would take more seconds than this."""

    def arguments(self, join: operations.Join) -> operations.Sweep:
        return {
            **join,
            "kinds": self.kinds,
            "sizes": self.sizes,
            "budget": self.budget,
            "longest": self.longest,
        }
