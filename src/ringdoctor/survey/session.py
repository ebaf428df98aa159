"""Requests and answers over a channel, with every wait under a deadline."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

from ringdoctor.agent.runtime.operation import Arguments, Operation, Result
from ringdoctor.agent.runtime.wire import Message
from ringdoctor.connectors.channel import Channel, Lost
from ringdoctor.model import clock
from ringdoctor.model.storage import as_utf8

Progress = Callable[[str], None]


@dataclass
class Call(Generic[Result]):
    """Collects the answers of several nodes to one operation."""

    operation: Operation[Any, Result]
    waiting: set[str]
    results: dict[str, Result] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


Wait = Callable[[Call[Any], float], object]
"""Waits for a call's answers for at most so many seconds, as `Session.wait` does."""


class Session:
    """Asks the agents on a channel to run operations, and keeps track of the nodes that are lost."""

    def __init__(self, channel: Channel, progress: Progress | None = None) -> None:
        self.channel = channel
        self.progress: Progress = progress or (lambda step: None)
        self.lost: dict[str, str] = {}
        self.listeners: list[Callable[[str, Message], None]] = []
        """Each is called with every event that an agent emits, while any call is being waited for."""
        self._ids = itertools.count(1)
        self._calls: dict[int, Call[Any]] = {}

    def submit(self, operation: Operation[Arguments, Result], args: Mapping[str, Arguments]) -> Call[Result]:
        """Start `operation` on each node in `args`, with that node's arguments."""
        number, call = next(self._ids), Call(operation, {node for node in args if node not in self.lost})
        self._calls[number] = call
        for node in args:
            if node in call.waiting:
                self.channel.send(node, {"id": number, "op": operation.name, "args": args[node]})
        return call

    @property
    def can_broadcast(self) -> bool:
        """Whether every message passes every node, as under srun. A large one is then best sent only once."""
        return hasattr(self.channel, "send_to_all")

    def broadcast(
        self, operation: Operation[Arguments, Result], args: Arguments, nodes: list[str]
    ) -> Call[Result]:
        """Start `operation` on every node with one message, and collect the answers of `nodes`."""
        number, call = next(self._ids), Call(operation, set(nodes) - self.lost.keys())
        self._calls[number] = call
        channel: Any = self.channel
        channel.send_to_all({"id": number, "op": operation.name, "args": args})
        return call

    def poll(self, timeout: float) -> bool:
        """Handle the next message. False when none came in time."""
        delivery = self.channel.receive(max(0, timeout))
        if delivery is None:
            return False
        node, message = delivery
        if isinstance(message, Lost):
            self.lose(node, message.why)
        elif "event" in message:
            for listener in self.listeners:
                listener(node, message)
        elif (call := self._calls.get(message.get("id", 0))) and node in call.waiting:
            call.waiting.remove(node)
            if "error" in message:
                call.errors[node] = as_utf8(message["error"])
            elif call.operation.verbatim:
                call.results[node] = message["result"]
            else:
                call.results[node] = as_utf8(message["result"])
            if not call.waiting:
                del self._calls[message["id"]]
        return True

    def wait(self, call: Call[Result], timeout: float) -> Call[Result]:
        """Nodes that are late stay in `call.waiting`."""
        deadline = clock.Deadline(timeout)
        while call.waiting and not deadline.passed:
            self.poll(deadline.left)
        return call

    def ask(
        self, operation: Operation[Arguments, Result], args: Mapping[str, Arguments], timeout: float
    ) -> dict[str, Result]:
        """The results by node. A node that fails or is late is lost for the rest of the session."""
        results = self.collect(self.submit(operation, args), timeout)
        return {node: results[node] for node in args if node in results}

    def collect(self, call: Call[Result], timeout: float) -> dict[str, Result]:
        """Wait for a call that was submitted earlier, and lose nodes as `ask` does."""
        self.wait(call, timeout)
        for node in list(call.waiting):
            self.lose(node, f"it stopped answering: nothing for {timeout:.0f} s during {call.operation.name}")
        for node, error in call.errors.items():
            self.lose(node, f"the agent failed during {call.operation.name}: {error}")
        return call.results

    def lose(self, node: str, why: str) -> None:
        self.lost.setdefault(node, why)
        for call in self._calls.values():
            call.waiting.discard(node)
