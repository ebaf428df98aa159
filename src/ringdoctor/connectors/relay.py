"""Agents behind Ray workers. A worker starts the agent as a child and passes its lines on.

The workers need no ringdoctor: what they run is a local function, which Ray sends by value.
"""

import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import ray

from ringdoctor.agent.runtime import bundle, wire
from ringdoctor.connectors import tools
from ringdoctor.connectors.channel import Delivery, Lost, next_delivery
from ringdoctor.connectors.startup import Startup
from ringdoctor.model import clock

Submit = Callable[..., Any]
"""Runs `function(*args)` on one worker, and returns Ray's reference to the result."""


def _remote_end() -> Callable[..., Any]:
    def relay(key: str, action: str, value: Any) -> Any:
        import contextlib
        import os
        import select
        import signal
        import subprocess
        import sys

        children = vars(sys).setdefault("_ringdoctor_relays", {})
        if action == "start":
            pipe, env = subprocess.PIPE, {**os.environ, "RINGDOCTOR_PYTHON": sys.executable}
            children[key] = subprocess.Popen(
                ["/bin/sh"], stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            )
        child = children[key]
        if action == "read":
            ready = select.select([child.stdout, child.stderr], [], [], value)[0]
            got = [os.read(s.fileno(), 1 << 20) if s in ready else None for s in (child.stdout, child.stderr)]
            return got[0], got[1], child.wait() if got[0] == b"" else None
        with contextlib.suppress(OSError):  # it has ended, which the next read reports
            if action == "close":
                child.stdin.close()
            else:
                child.stdin.write(value)
                child.stdin.flush()
        if action == "close":
            try:
                child.wait(value)
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
            del children[key]
        return None

    return relay


@dataclass
class _Link:
    submit: Submit
    started: bool = False
    ready: bool = False
    writing: bool = True
    unsent: bytes = b""
    partial: bytes = b""
    decoder: wire.Decoder = field(default_factory=wire.Decoder)
    said: deque[str] = field(default_factory=lambda: deque(maxlen=3))


class RelayChannel:
    """Carries messages through Ray workers, each of which runs its node's agent as a child."""

    launcher = "ray"

    def __init__(
        self, workers: Mapping[str, Submit], startup: Startup, timeout: float, patience: float, wait: float
    ) -> None:
        """A worker gets `patience` seconds to exist. Each read holds it for up to `wait` seconds."""
        self.nodes = list(workers)
        self._wait, self._relay, self._key = wait, _remote_end(), secrets.token_hex(8)
        self._links = {node: _Link(submit) for node, submit in workers.items()}
        self._pending: dict[Any, tuple[str, str]] = {}
        self._inbox: deque[Delivery] = deque()
        try:
            for node in self.nodes:
                self._call(node, "start", startup.script().encode(errors="surrogateescape"))
            self._await(
                lambda link: link.started, patience, "Ray found no room for a worker, or did not start it,"
            )
            self._await(lambda link: link.ready, timeout, "no answer")
        except BaseException:
            self.close()
            raise

    def send(self, node: str, message: wire.Message) -> None:
        self._write(node, wire.encode("0", message))

    def receive(self, timeout: float) -> Delivery | None:
        return next_delivery(self._inbox, self._pump, timeout)

    def close(self) -> None:
        links, self._links = self._links, {}
        closing = [link.submit(self._relay, self._key, "close", 3) for link in links.values() if link.started]
        if closing:
            ray.wait(closing, num_returns=len(closing), timeout=5)

    def _await(self, done: Callable[[_Link], bool], seconds: float, why: str) -> None:
        deadline = clock.now() + seconds
        while not all(map(done, self._links.values())) and clock.now() < deadline:
            self._pump(0.1)
        for node in [node for node, link in self._links.items() if not done(link)]:
            self._lose(node, f"{why} within {seconds:g} s")

    def _call(self, node: str, action: str, value: Any) -> None:
        self._pending[self._links[node].submit(self._relay, self._key, action, value)] = node, action

    def _write(self, node: str, data: bytes) -> None:
        """One write at a time, because a worker with threads may take calls in any order."""
        link = self._links.get(node)
        if link is None:
            return
        link.unsent += data
        if link.unsent and not link.writing:
            self._call(node, "write", link.unsent)
            link.writing, link.unsent = True, b""

    def _pump(self, timeout: float) -> None:
        if not self._pending:
            time.sleep(max(0, timeout))
            return
        for reference in ray.wait(list(self._pending), timeout=max(0, timeout))[0]:
            node, action = self._pending.pop(reference)
            if node not in self._links:
                continue
            try:
                result = ray.get(reference)
            except ray.exceptions.RayError as error:
                lines = [tools.text_of(line) for line in str(error).encode().splitlines() if line.strip()]
                self._lose(
                    node, f"its Ray worker failed: {' / '.join(dict.fromkeys(lines[:1] + lines[-2:]))}"
                )
                continue
            if action == "read":
                self._on_read(node, *result)
            else:
                self._links[node].started, self._links[node].writing = True, False
                self._write(node, b"")
            if action != "write" and node in self._links:
                self._call(node, "read", self._wait)

    def _on_read(self, node: str, out: bytes | None, err: bytes | None, status: int | None) -> None:
        link = self._links[node]
        link.said.extend(filter(None, map(tools.text_of, (err or b"").splitlines())))
        *lines, link.partial = (link.partial + (out or b"")).split(b"\n")
        for line in lines:
            if not link.ready and line.startswith(wire.READY):
                link.ready = True
                link.said.clear()
                self._write(node, bundle.line())
            elif received := link.decoder.feed(line):
                self._inbox.append((node, received[1]))
        if status is not None:
            self._lose(node, f"the agent ended with status {status}")

    def _lose(self, node: str, why: str) -> None:
        link = self._links.pop(node)
        if link.started:
            link.submit(self._relay, self._key, "close", 1)
        self._inbox.append((node, Lost(f"{why}: {' / '.join(link.said)}" if link.said else why)))


def node_names(hostnames: list[str], addresses: list[str]) -> list[str]:
    """Host names where they tell the nodes apart, else addresses, numbered where even those repeat."""
    for names in (hostnames, addresses):
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"{address}-{number}" for number, address in enumerate(addresses)]
