"""RDMA writes between nodes. The controller takes both ends of each connection through the same steps.

Every step answers with the connections that failed in it, by their keys.
"""

from __future__ import annotations

import errno
import functools
import hashlib
import time
from typing import Any

from ..runtime.child import Child
from ..runtime.core import Agent, describe, operation, safe_for_peers
from ..runtime.threads import gather
from .verbs import Buffer, Connection, Library

_CHILD, _LIBRARY, _ENDS = "writes child", "verbs", "writes"


@safe_for_peers(op="step name", args="step arguments")
@operation
def step(agent: Agent, op: str, args: dict[str, Any], timeout: float) -> Any:
    """In the agent: hand a step to the child. One that fails or hangs is ended."""
    try:
        child = agent.held(_CHILD)
    except KeyError:
        child = agent.hold(_CHILD, Child(agent.environ))
    try:
        return child.call(f"writes.{op}", args, timeout)
    except (RuntimeError, TimeoutError):
        agent.release(_CHILD)
        raise


@safe_for_peers()
@operation
def stop(agent: Agent) -> None:
    agent.release(_CHILD)


class Ends:
    """In the child: this node's ends. All send the same bytes, and each has its own place to receive."""

    def __init__(self, library: Library, seed: str, size: int) -> None:
        self._library, self.size = library, size
        self.pattern = hashlib.shake_128(seed.encode()).digest(size)
        self._sources: dict[str, Buffer] = {}
        self.open: dict[str, tuple[Connection, Buffer, Buffer]] = {}
        self.peers: dict[str, dict[str, Any]] = {}

    def add(self, key: str, device: str, port: int, gid: int, pkey: int) -> dict[str, Any]:
        opened = self._library.device(device)
        if device not in self._sources:
            self._sources[device] = Buffer(opened, self.size)
            self._sources[device].memory[:] = self.pattern
        target = Buffer(opened, self.size)
        connection = Connection(opened, port, gid, pkey)
        self.open[key] = connection, self._sources[device], target
        return {**connection.card, "address": target.address, "key": target.region.rkey}

    def close(self) -> None:
        self._library.sweep()


@safe_for_peers(within="writes.step", library="library", seed="token", size="buffer size", ends="rdma ends")
@operation
def prepare(agent: Agent, library: str, seed: str, size: int, ends: dict[str, Any]) -> dict[str, Any]:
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


@safe_for_peers(within="writes.step", peers="rdma ends")
@operation
def connect(agent: Agent, peers: dict[str, Any], level: int, traffic_class: int, patience: float) -> Any:
    """In threads, because a RoCE peer that does not answer ARP blocks the call for a second."""
    own: Ends = agent.held(_ENDS)
    own.peers = peers
    jobs = {
        key: functools.partial(own.open[key][0].connect, peer, peer["mtu"], level, traffic_class)
        for key, peer in peers.items()
    }
    return {"failed": {key: describe(error) for key, error in gather(jobs, patience).items() if error}}


@safe_for_peers(within="writes.step", keys="words", size="buffer size")
@operation
def write(agent: Agent, keys: list[str], size: int, patience: float) -> Any:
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


@safe_for_peers(within="writes.step", keys="words")
@operation
def compare(agent: Agent, keys: list[str]) -> Any:
    own: Ends = agent.held(_ENDS)
    wrong = [key for key in keys if own.open[key][2].memory[:] != own.pattern]
    return {"failed": dict.fromkeys(wrong, "the bytes that arrived are not those that were sent")}
