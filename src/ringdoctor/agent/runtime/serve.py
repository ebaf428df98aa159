"""An agent as a process of its own. It lives as long as its stdin stays open, and any lease lasts."""

from __future__ import annotations

import contextlib
import os
import queue
import select
import sys
import threading
from typing import Callable, Iterator, NoReturn

from . import wire
from .core import Agent
from .lease import BEAT, Lease

IDLE_SECONDS = 3600
"""An agent that holds nothing and hears nothing for this long has lost its controller, and ends."""


def serve(agent: Agent, address: str, in_order: bool) -> NoReturn:
    """Answers the requests on stdin, `in_order` on this thread or else each on its own, and then exits."""
    handle = agent.answer if in_order else agent.submit
    requests: queue.Queue[wire.Message] = queue.Queue()
    threading.Thread(target=_read, args=(agent, address, requests), daemon=True).start()
    try:
        while True:
            try:
                request = requests.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                if agent.busy:
                    continue
                break
            handle(request)
    finally:
        _end(agent)


def emitter(address: str) -> Callable[[wire.Message], None]:
    # Messages get a descriptor of their own. What libraries print to stdout goes to stderr instead.
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    lock = threading.Lock()

    def emit(message: wire.Message) -> None:
        data = wire.encode(address, message)
        with lock, contextlib.suppress(OSError):  # the controller is gone, and stdin is about to say so
            out.write(data)
            out.flush()

    return emit


def _read(agent: Agent, address: str, requests: queue.Queue[wire.Message]) -> None:
    decoder = wire.Decoder()
    try:
        for line in _lines(agent):
            received = decoder.feed(line)
            if received and received[0] in (address, wire.EVERYONE):
                requests.put(received[1])
    finally:
        _end(agent)


def _lines(agent: Agent) -> Iterator[bytes]:
    """The lines of stdin without the beats. Whatever arrives renews the lease."""
    rest = b""
    # More than the buffer holds, so that nothing stays in it where `select` would not see it.
    while data := sys.stdin.buffer.read1(1 << 20):  # type: ignore[union-attr]
        if lease := _lease(agent):
            lease.renew()
        *lines, rest = (rest + data.replace(BEAT, b"")).split(b"\n")
        yield from lines
        while not select.select([0], [], [], 1)[0]:
            if (lease := _lease(agent)) and lease.expired:
                print(f"it heard nothing for {lease.seconds:g} s, and ended its ranks", file=sys.stderr)
                return


def _lease(agent: Agent) -> Lease | None:
    try:
        lease: Lease = agent.held("lease")
    except KeyError:
        return None
    return lease


def _end(agent: Agent) -> NoReturn:
    agent.close()
    os._exit(0)  # a thread may be stuck in a resolver or a driver
