"""Where the ranks of a test collective run, and how long they may take to load."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

LOADING_SECONDS = 120
"""Importing torch from a cold network disk is slow and silent, so it gets at least this long."""


@dataclass(frozen=True)
class Layout:
    """Says which library runs a test collective, and on which GPUs."""

    backend: Literal["nccl", "gloo"]
    through_torch: bool
    gpus: Mapping[str, list[int | None]]
    """Each node's ranks, by the CUDA ordinal that each uses."""
