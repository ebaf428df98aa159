"""The operations that read a node's facts."""

from __future__ import annotations

from typing import Any, Dict, List, Optional, TypedDict

from ..runtime.operation import NoArguments, Operation, SafeForPeers


class Collect(TypedDict):
    """Asks for a node's facts, with what `names` resolve to there."""

    names: list[str]
    timeout: float


class Resolve(TypedDict):
    """Asks what `names` resolve to on a node."""

    names: list[str]


class LoadPlugin(TypedDict):
    """Asks a child to load one of NCCL's network plugins."""

    path: str


class OpenDevices(TypedDict):
    """Asks a child to load a libibverbs, and if `look`, to open its devices."""

    path: str
    look: bool


COLLECT = Operation[Collect, Dict[str, Any]](
    "facts.collect", "facts.collect:collect", peers=SafeForPeers(names="hosts")
)
"""Its result has the shape of `model.facts.Facts`."""
READ_COUNTERS = Operation[NoArguments, Dict[str, Any]](
    "counters.read", "facts.counters:serve", peers=SafeForPeers()
)
"""Its result has the shape of `model.counters.Counters`."""
RESOLVE = Operation[Resolve, Dict[str, Optional[List[str]]]]("facts.resolve", "facts.network:resolve_more")
OPEN_DEVICES = Operation[OpenDevices, Optional[Dict[str, Any]]]("verbs.devices", "probes.verbs:devices")
LOAD_PLUGIN = Operation[LoadPlugin, Dict[str, Any]]("plugins.load", "facts.plugins:load")
