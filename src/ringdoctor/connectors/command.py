"""One command per node that carries stdin and stdout to a shell there: ssh, `--via`, or none at all.

The command gets the single word `/bin/sh`, and the script goes over stdin. So it makes no difference whether
the command passes words on, as `docker exec` does, or joins them for a login shell, as ssh does.
"""

import copy
import functools
import random
import re
import resource
import signal
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ringdoctor.agent.runtime import bundle, wire
from ringdoctor.connectors.channel import Delivery, Lost, next_delivery
from ringdoctor.connectors.pipes import Pipes, Process
from ringdoctor.connectors.startup import Startup
from ringdoctor.model import clock
from ringdoctor.model.errors import InputError
from ringdoctor.model.text import printable

STARTS_AT_ONCE = 64
_ADDRESS = "0"

# By default sshd drops some connections while ten others have yet to log in, and a jump host gets them all.
# ssh then names the address that dropped it. A dead host behind a jump host is `UNKNOWN`, and is not retried.
_DROPPED = re.compile(r"Connection (closed|reset) by (?!UNKNOWN)\S+ port|_identification: read:|MaxStartups")
_SSH_FAILED = 255
_LOGINS_AT_ONCE = 8
_LOGIN_SECONDS = 1.0
"""After this long a start holds up no other, for it may be a dead host or a slow --setup."""
_MOST_CALM_DROPS = 4


@dataclass
class _Link:
    process: Process
    started: float
    dropped: bool = False
    decoder: wire.Decoder = field(default_factory=wire.Decoder)
    said: deque[str] = field(default_factory=lambda: deque(maxlen=3))


class CommandChannel:
    """Carries messages over the pipes of one command per node, such as ssh."""

    def __init__(
        self, launcher: str, prefixes: Mapping[str, Sequence[str]], startup: Startup, timeout: float
    ) -> None:
        self.launcher, self.prefixes = launcher, prefixes
        self._startup, self._timeout = startup, timeout
        self._open(list(prefixes))

    def _open(self, nodes: Sequence[str]) -> None:
        self.nodes = list(nodes)
        self._links: dict[str, _Link] = {}
        self._starting: set[str] = set()
        self._inbox: deque[Delivery] = deque()
        self._due = dict.fromkeys(self.nodes, 0.0)
        """The nodes that are still to be started, and from when."""
        self._drops: Counter[str] = Counter()
        self._calm_drops: Counter[str] = Counter()
        """Those that our own crowd of logins does not explain."""
        _make_room(3 * len(nodes) + 64)
        self._pipes = Pipes()
        try:
            self._start_all(self.prefixes, self._startup.script(_ADDRESS).encode(errors="surrogateescape"))
        except BaseException:
            self.close()
            raise

    def inputs(self) -> dict[str, int]:
        """The descriptor that leads to each agent's stdin."""
        pipes = {node: link.process.stdin for node, link in self._links.items()}
        return {node: pipe.fileno() for node, pipe in pipes.items() if not pipe.closed}

    def send(self, node: str, message: wire.Message) -> None:
        if node in self._links:
            self._pipes.write(self._links[node].process, wire.encode(_ADDRESS, message))

    def receive(self, timeout: float) -> Delivery | None:
        return next_delivery(self._inbox, self._pipes.pump, timeout)

    def again(self, nodes: Sequence[str]) -> "CommandChannel":
        """Return a new channel to these nodes."""
        channel = copy.copy(self)
        channel._open([node for node in nodes if node in self.prefixes])
        channel.nodes = list(nodes)
        channel._inbox.extend(
            (node, Lost("it is not running")) for node in nodes if node not in self.prefixes
        )
        return channel

    def hang_up(self) -> None:
        self._pipes.close()

    def close(self) -> None:
        for node in list(self._starting):
            self._lose(node, "the check was stopped")
        self._pipes.close()

    def _start_all(self, prefixes: Mapping[str, Sequence[str]], script: bytes) -> None:
        while self._due or self._starting:
            now = clock.now()
            for node in [node for node, due in self._due.items() if due <= now][: self._room()]:
                del self._due[node]
                self._start(node, [*prefixes[node], "/bin/sh"], script)
            self._pipes.pump(0.1)
            too_old = clock.now() - self._timeout
            for node in [node for node in self._starting if self._links[node].started < too_old]:
                self._lose(node, f"no answer within {self._timeout:g} s")

    def _room(self) -> int:
        """How many more nodes may start now. Once an sshd has dropped a connection, it is a few at a time."""
        room = STARTS_AT_ONCE - len(self._starting)
        if not self._drops:
            return room
        recently = clock.now() - _LOGIN_SECONDS
        logging_in = sum(self._links[node].started > recently for node in self._starting)
        return max(0, min(room, _LOGINS_AT_ONCE - logging_in))

    def _start(self, node: str, argv: list[str], script: bytes) -> None:
        try:
            process = Process(
                argv, functools.partial(self._on_line, node), functools.partial(self._on_end, node)
            )
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"cannot run {argv[0]!r}: {error.strerror}") from None
        self._links[node] = _Link(self._pipes.add(process), clock.now())
        self._starting.add(node)
        self._pipes.write(process, script)

    def _on_line(self, node: str, line: bytes, from_stderr: bool) -> None:
        link = self._links.get(node)
        if link is None:
            return
        if node in self._starting and line.strip() == wire.READY + b" " + _ADDRESS.encode():
            self._starting.remove(node)
            link.said.clear()
            self._pipes.write(link.process, bundle.line())
        elif from_stderr or node in self._starting:
            if text := printable(line[:400].decode(errors="replace")).strip():
                link.said.append(text)
                link.dropped |= bool(_DROPPED.search(text))
        else:
            try:
                if received := link.decoder.feed(line):
                    self._inbox.append((node, received[1]))
            except ValueError:
                self._lose(node, "something else writes into the agent's output")

    def _on_end(self, node: str, status: int) -> None:
        may_retry = status == _SSH_FAILED and self._calm_drops[node] < _MOST_CALM_DROPS
        if node not in self._starting:
            self._lose(node, f"the connection ended with status {status}")
        elif may_retry and self._links[node].dropped:
            self._start_later(node)
        elif status == 0:
            self._lose(node, "the command ended without starting the agent. It must pass stdin on (-i)")
        else:
            self._lose(node, f"the command ended with status {status}")

    def _start_later(self, node: str) -> None:
        self._starting.remove(node)
        del self._links[node]
        self._drops[node] += 1
        if len(self._starting) < _LOGINS_AT_ONCE:
            self._calm_drops[node] += 1
        self._due[node] = clock.now() + 0.1 * 2 ** min(self._drops[node], 4) * random.uniform(0.5, 1)

    def _lose(self, node: str, why: str) -> None:
        link = self._links.pop(node, None)
        if link is None:
            return
        if node in self._starting:
            self._starting.remove(node)
            link.process.signal(signal.SIGTERM)  # first, or it could cut short the clean-up after a hang-up
        self._pipes.hang_up(link.process)
        prompt = [
            printable(text[:400].decode(errors="replace")).strip() for text in link.process.partial.values()
        ]
        said = " / ".join(filter(None, [*link.said, *prompt]))
        self._inbox.append((node, Lost(f"{why}: {said}" if said else why)))


def _make_room(descriptors: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or descriptors <= soft:
        return
    if hard != resource.RLIM_INFINITY and descriptors > hard:
        raise InputError(
            f"reaching this many nodes takes {descriptors} open files here, and `ulimit -Hn` is {hard}. "
            "Raise it, or check the nodes in groups."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, hard))
