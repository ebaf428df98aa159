"""While a group trains, each member watches the one before it, and tells all when that one fails or dies.

Members need not run the same commands. So a failure is filed under the command's number and under its words,
either of which marks another member's command as its counterpart, and under `_GONE` if the member is out.

Training does not need the store, so nothing here raises, and a store that is down accuses nobody.
"""

import contextlib
import hashlib
import threading
from collections import Counter, deque
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ringdoctor.connectors.peers.messages import UNREADABLE
from ringdoctor.connectors.peers.rank_assignment import Placement
from ringdoctor.connectors.stores.base import Store, Unavailable
from ringdoctor.model import clock
from ringdoctor.model.join_errors import CommandError
from ringdoctor.rules.job.first_failure import Suspect, first_failure

_CLOSE_SECONDS = 3
_GONE = "gone"


class Pulse(msgspec.Struct):
    """The heartbeat that a member writes to the store."""

    node: str = "its node"
    beat: int = 0
    finished: int = 0
    """How many commands it has run."""
    left: bool = False
    watches: int | None = None
    """The rank that it watches. Its own watcher takes that over when it leaves."""


class Failure(msgspec.Struct):
    """Says which member failed and how, and how long the others should wait before they act on it."""

    why: str
    doubt: float = 0
    """For a member that is only silent, and may have lost just the store: how long it has been so."""
    grace: float = 0
    """For a command that may not need that member: how long it may stay silent from now on."""


class PeerHeartbeat:
    """Writes this member's heartbeat, watches one other's, and shares failures through the store."""

    def __init__(self, store: Store, placement: Placement, silence: float) -> None:
        self._store, self._placement, self._silence = store, placement, silence
        self._pause = max(min(1, silence / 8), placement.world_size / 250)
        self._own = Pulse(placement.node, watches=(placement.rank - 1) % placement.world_size)
        self._seen, self._seen_at = Pulse(), clock.now()
        self._runs = Counter[str]()
        self._names: list[str] = []
        """The keys under which a failure of the present command is filed."""
        self._last_failure: Failure | None = None
        self._unpublished: deque[tuple[str, Failure]] = deque()
        self._failures: dict[str, Failure | None] = {}
        self._reported_silence: dict[str, Failure] = {}
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ringdoctor-heartbeat", daemon=True)
        self._thread.start()

    def starting(self, argv: Sequence[str]) -> None:
        """Note that this member starts a command."""
        words = hashlib.sha256(ascii(argv).encode()).hexdigest()[:16]
        self._runs[words] += 1
        self._names = [str(self._own.finished), f"{words}-{self._runs[words]}"]

    def failure(self) -> Failure | None:
        """Why the present command may be waiting in vain."""
        return next(filter(None, map(self._failures.get, [*self._names, _GONE])), None)

    def finished(self, how_it_failed: str | None) -> None:
        """Note that the command has ended, and tell the others if it failed."""
        self._last_failure = self._own_failure(how_it_failed) if how_it_failed else None
        if self._last_failure:
            self._unpublished.extend(dict.fromkeys(self._names, self._last_failure).items())
        self._names = []
        self._own.finished += 1
        self._wake.set()

    def leaving(self, error: BaseException) -> None:
        """Tell the others that this member leaves the group with an error."""
        own = self._last_failure if isinstance(error, CommandError) else None
        failure = own or self._own_failure(f"left with {type(error).__name__}")
        self._unpublished.extend(self._departure(self._own.finished, failure).items())

    def close(self) -> None:
        self._own.left = True
        self._wake.set()
        self._thread.join(_CLOSE_SECONDS)

    def _own_failure(self, how: str) -> Failure:
        return Failure(f"rank {self._placement.rank} on {self._placement.node} {how}")

    def _departure(self, command: int, failure: Failure) -> dict[str, Failure]:
        return {str(command): failure, _GONE: replace(failure, grace=self._silence)}

    def _run(self) -> None:
        while True:
            self._wake.clear()
            last = self._own.left
            try:
                self._exchange()
            except (Unavailable, *UNREADABLE):
                self._seen_at = clock.now()
            if last:
                break
            self._wake.wait(self._pause)
        with contextlib.suppress(Unavailable):
            self._store.close()

    def _exchange(self) -> None:
        started = clock.now()
        while self._unpublished:
            self._publish(*self._unpublished[0])
            self._unpublished.popleft()
        self._own.beat += 1
        self._store.put(self._key(self._placement.rank), msgspec.json.encode(self._own))
        text = self._store.get(self._key(self._own.watches))
        if text and (pulse := msgspec.json.decode(text, type=Pulse)) != self._seen:
            self._seen, self._seen_at = pulse, clock.now()
        elif clock.now() > started + self._silence / 2:  # it is the store that stood still
            self._seen_at = clock.now()
        self._judge(silent=not self._seen.left and started > self._seen_at + self._silence)
        if self._seen.left and self._seen.watches is not None:
            self._own.watches, self._seen = self._seen.watches, Pulse()
        self._failures = {name: self._published(name) for name in [*self._names, _GONE]}

    def _judge(self, *, silent: bool) -> None:
        if silent:
            why = f"rank {self._own.watches} on {self._seen.node} has not answered for {self._silence:g} s"
            self._reported_silence = self._departure(self._seen.finished, Failure(why, self._silence))
        for name, failure in self._reported_silence.items():
            if silent:
                self._publish(name, failure)
            elif self._published(name) == failure:
                self._store.put(self._key(f"failure-{name}"), b"")
        if not silent:
            self._reported_silence = {}

    def _publish(self, name: str, failure: Failure) -> None:
        """File a failure, unless the one that is filed already is the one to blame."""
        in_order_of_arrival = [Suspect(known) for known in (self._published(name), failure) if known]
        if first_failure(in_order_of_arrival) is failure:
            self._store.put(self._key(f"failure-{name}"), msgspec.json.encode(failure))

    def _published(self, name: str) -> Failure | None:
        text = self._store.get(self._key(f"failure-{name}"))
        return msgspec.json.decode(text, type=Failure) if text else None

    def _key(self, name: object) -> str:
        return f"{self._placement.first.address}-{name}"
