"""RDMA writes between nodes. The controller takes both ends of each connection through the same steps.

Every step answers with the connections that failed in it, by their keys.
"""

from __future__ import annotations

import errno
import functools
import hashlib
import time
from typing import Any, Mapping

from ..runtime.child import Child
from ..runtime.core import Agent, describe
from ..runtime.threads import gather
from .operations import RdmaResult
from .verbs import Buffer, Connection, Library

_CHILD, _LIBRARY, _ENDS = "writes child", "verbs", "writes"


def step(agent: Agent, op: str, args: Mapping[str, Any], timeout: float) -> RdmaResult:
    """In the agent: hand a step to the child. One that fails or hangs is ended."""
    try:
        child = agent.held(_CHILD)
    except KeyError:
        child = agent.hold(_CHILD, Child(agent.environ))
    try:
        result: RdmaResult = child.call(f"writes.{op}", args, timeout)
        return result
    except (RuntimeError, TimeoutError):
        agent.release(_CHILD)
        raise


def stop(agent: Agent) -> None:
    agent.release(_CHILD)


class Ends:
    """Holds this node's ends, in the child. All send the same bytes, and each receives in its own place."""

    def __init__(self, library: Library, seed: str, size: int) -> None:
        self._library, self.size = library, size
        self.pattern = hashlib.shake_128(seed.encode()).digest(size)
        self._sources: dict[str, Buffer] = {}
        self.open: dict[str, tuple[Connection, Buffer, Buffer]] = {}
        self.peers: dict[str, dict[str, Any]] = {}

    def add(self, key: str, device: str, port: int, gid: int, pkey: int, sets_grh: bool) -> dict[str, Any]:
        opened = self._library.device(device)
        if device not in self._sources:
            self._sources[device] = Buffer(opened, self.size)
            self._sources[device].memory[:] = self.pattern
        target = Buffer(opened, self.size)
        connection = Connection(opened, port, gid, pkey, sets_grh)
        self.open[key] = connection, self._sources[device], target
        return {**connection.card, "address": target.address, "key": target.region.rkey}

    def close(self) -> None:
        self._library.sweep()


def prepare(agent: Agent, library: str, seed: str, size: int, ends: dict[str, Any]) -> RdmaResult:
    try:
        loaded = agent.held(_LIBRARY)
    except KeyError:
        loaded = agent.hold(_LIBRARY, Library(library))
    own = agent.hold(_ENDS, Ends(loaded, seed, size))  # that frees the last round's
    cards, failed, pinning = {}, {}, []
    for key, end in ends.items():
        try:
            cards[key] = own.add(key, **end)
        except OSError as error:
            failed[key] = describe(error)
            if error.errno in (errno.ENOMEM, errno.EPERM):
                pinning.append(key)
    return {"cards": cards, "failed": failed, "pinning": pinning}


def connect(
    agent: Agent, peers: dict[str, Any], level: int, traffic_class: int, patience: float
) -> RdmaResult:
    """In threads, because a RoCE peer that does not answer ARP blocks the call for a second."""
    own: Ends = agent.held(_ENDS)
    own.peers = peers
    jobs = {
        key: functools.partial(own.open[key][0].connect, peer, peer["mtu"], level, traffic_class)
        for key, peer in peers.items()
    }
    return {"failed": {key: describe(error) for key, error in gather(jobs, patience).items() if error}}


def write(agent: Agent, keys: list[str], size: int, patience: float) -> RdmaResult:
    own: Ends = agent.held(_ENDS)
    failed, waiting = {}, set()
    for key in keys:
        connection, source, _ = own.open[key]
        try:
            connection.write(source, size, own.peers[key]["address"], own.peers[key]["key"])
            waiting.add(key)
        except OSError as error:
            failed[key] = describe(error)
    deadline = time.monotonic() + patience
    while waiting:
        late = time.monotonic() > deadline
        for key in list(waiting):
            try:
                if own.open[key][0].completed():
                    waiting.remove(key)
                elif late:
                    raise RuntimeError(f"no completion within {patience:g} s")
            except (OSError, RuntimeError) as error:
                failed[key] = describe(error)
                waiting.remove(key)
        time.sleep(0.002)
    return {"failed": failed}


def compare(agent: Agent, keys: list[str]) -> RdmaResult:
    own: Ends = agent.held(_ENDS)
    wrong = [key for key in keys if own.open[key][2].memory[:] != own.pattern]
    return {"failed": dict.fromkeys(wrong, "the bytes that arrived are not those that were sent")}
