"""What the survey knows of any launcher: named nodes to send to and to hear from, under a deadline."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from ringdoctor.agent.runtime.wire import Message


class Lost(NamedTuple):
    """Says why a node is gone. It is the last thing that a channel delivers from that node."""

    why: str


Delivery = tuple[str, Message | Lost]


class Channel(Protocol):
    """Carries messages to and from one agent on each node.

    Once it exists, every node's agent is ready, or a `Lost` for that node is waiting to be received.
    """

    launcher: str
    """Such as `ssh` or `slurm`. Advice is worded for it."""
    nodes: list[str]

    def send(self, node: str, message: Message) -> None:
        """Never blocks for long, and never raises for a node that is lost."""

    def receive(self, timeout: float) -> Delivery | None:
        """The next message from any node, in each node's own order. None when the time is up."""

    def close(self) -> None:
        """End every agent, and with it everything that it started."""


def next_delivery(inbox: deque[Delivery], pump: Callable[[float], None], timeout: float) -> Delivery | None:
    """`receive` for a channel whose `pump` fills an inbox. An empty one is pumped at least once."""
    deadline = time.monotonic() + timeout
    while not inbox:
        pump(deadline - time.monotonic())
        if time.monotonic() >= deadline:
            break
    return inbox.popleft() if inbox else None
