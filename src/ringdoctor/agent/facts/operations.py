"""The operations that read a node's facts."""

from __future__ import annotations

from typing import Any, Dict, TypedDict

from ..runtime.operation import Operation, SafeForPeers


class Collect(TypedDict):
    """Asks for a node's facts, with what `names` resolve to there."""

    names: list[str]
    timeout: float


class LoadPlugin(TypedDict):
    """Asks a child to load one of NCCL's network plugins."""

    path: str


COLLECT = Operation[Collect, Dict[str, Any]](
    "facts.collect", "facts.collect:collect", peers=SafeForPeers(names="hosts")
)
"""Its result has the shape of `model.facts.Facts`."""
LOAD_PLUGIN = Operation[LoadPlugin, Dict[str, Any]]("plugins.load", "facts.plugins:load")
