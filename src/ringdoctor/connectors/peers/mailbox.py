"""Messages between members, through a store.

One thread makes every call to the store, so that a store that hangs is noticed, and so that a member that is
busy still shows that it is alive.
"""

import contextlib
import json
import queue
import secrets
import threading
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from ringdoctor.agent.runtime.core import describe
from ringdoctor.agent.runtime.wire import Message
from ringdoctor.connectors.peers.messages import UNREADABLE, is_address
from ringdoctor.connectors.stores.base import Store, Unavailable
from ringdoctor.model import clock
from ringdoctor.model.join_errors import StoreError

STATUS_KEY = "board"
"""The one key that all members of a run read and replace. A change arrives as a message from this name."""
_BUSY_PAUSE, _IDLE_PAUSE, _FAILING_PAUSE = 0.003, 0.04, 0.25


class Received(NamedTuple):
    """A message and the address of the member that sent it."""

    sender: str
    message: Message


class Mailbox:
    """Sends and receives one member's messages, and notices when a partner or the store falls silent."""

    def __init__(self, store: Store, patience: float, world_size: int) -> None:
        """`patience` is how long the store or a member may be silent."""
        self.store, self.patience = store, patience
        self.address = secrets.token_hex(8)
        """New for every attempt, so nothing that an earlier one left is ever addressed to this one."""
        self.reads_status = True
        self.lag = 0.0
        """How long a round of calls to the store has lately taken."""
        self._least_pause = world_size / 4000  # all members together poll at most 4,000 times a second
        self._inbox: queue.Queue[Received] = queue.Queue()
        self._put_back: deque[Received] = deque()
        self._outbox: deque[Received] = deque()
        self._unsent: deque[tuple[str, bytes]] = deque()
        self._unpublished: deque[bytes] = deque()
        self._published = self._written = self._number = 0
        self._status: tuple[bytes | None, int] | None = None
        self._delivered: set[int] = set()
        self._heard: dict[str, float] = {}
        self._partners: list[str] = []
        self._answered = self._synced = self._last_heartbeat = clock.now()
        self._working = False
        self._failure: Unavailable | None = None
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="ringdoctor-mailbox", daemon=True)
        self._thread.start()

    def send(self, to: str, message: Message) -> None:
        """Queue a message, from any thread. It never blocks."""
        if to == self.address:
            self._inbox.put(Received(to, message))
        else:
            self._outbox.append(Received(to, message))
            self._wake.set()

    def publish(self, status: bytes) -> None:
        """Replace the status that all members read."""
        self._published += 1
        self._unpublished.append(status)
        self._wake.set()

    @property
    def behind(self) -> bool:
        """Whether the last status has yet to be written, or the messages since then to be fetched."""
        return self._status is None or self._status[1] < self._published

    def receive(self, timeout: float) -> Received | None:
        """Raises StoreError once the store has failed for good and all that it delivered has been read."""
        if self._put_back:
            return self._put_back.popleft()
        try:
            received = self._inbox.get(timeout=max(0, timeout))
        except queue.Empty:
            if (self._failure and self._failure.final) or clock.now() > self._answered + self.patience:
                raise self._error() from None
            return None
        outdated = received.sender == STATUS_KEY and received.message["after"] < self._published
        return None if outdated else received

    def put_back(self, received: Iterable[Received]) -> None:
        self._put_back.extend(received)

    def require_store(self) -> None:
        """For a caller whose time is up: a store that is failing now is the better explanation."""
        if self._failure or not self._working:
            raise self._error()

    def exchange_heartbeats(self, partners: Iterable[str]) -> None:
        self._partners = [partner for partner in partners if partner != self.address]
        self._heard = dict.fromkeys(self._partners, clock.now())

    def silent(self) -> list[str]:
        """The partners that said nothing for too long, although the store answered."""
        return [partner for partner in self._partners if self._synced > self._heard[partner] + self.patience]

    def close(self) -> None:
        """Sends what is waiting, if the store lets it."""
        self._closing.set()
        self._wake.set()
        stuck = self._failure or clock.now() > self._answered + self.patience
        self._thread.join(0.2 if stuck else self.patience)

    def _error(self) -> StoreError:
        why = self._failure or f"no answer for {clock.now() - self._answered:.0f} s"
        state = "stopped working" if self._working else "cannot be used"
        return StoreError(f"The store {self.store.label} {state}: {why}.")

    def _run(self) -> None:
        pause = _BUSY_PAUSE
        while True:
            self._wake.clear()
            last, started = self._closing.is_set(), clock.now()
            try:
                busy = self._write()
                if not last:
                    busy |= self._read()
                self.lag = max(clock.now() - started, 0.9 * self.lag)
                self._failure = None
                pause = _BUSY_PAUSE if busy else min(_IDLE_PAUSE, 1.3 * pause)
            except Exception as error:
                failure = (
                    error if isinstance(error, Unavailable) else Unavailable(describe(error), final=True)
                )
                self._failure, pause = failure, _FAILING_PAUSE
            if last or (self._failure and self._failure.final):
                break
            interruption = self._closing if self._failure else self._wake
            interruption.wait(max(pause, self._least_pause))
        with contextlib.suppress(Unavailable):
            if not self._failure:
                self.store.discard(self.address)
        self.store.close()

    def _write(self) -> bool:
        statuses = len(self._unpublished)  # a status is written after the messages that were sent before it
        busy = bool(self._outbox)
        batches: dict[str, list[Message]] = {}
        if clock.now() > self._last_heartbeat + self.patience / 8 and not self._unsent:
            self._last_heartbeat, batches = clock.now(), {partner: [] for partner in self._partners}
        while self._outbox:
            to, message = self._outbox.popleft()
            batches.setdefault(to, []).append(message)
        for to, messages in batches.items():
            self._number += 1
            self._unsent.append((to, json.dumps([self.address, self._number, messages]).encode()))
        while self._unsent:
            self.store.push(*self._unsent[0])
            self._unsent.popleft()
            self._answered = clock.now()
        for _ in range(statuses):
            self.store.put(STATUS_KEY, self._unpublished[0])
            self._unpublished.popleft()
            self._written += 1
        return busy

    def _read(self) -> bool:
        started, busy = clock.now(), False
        for payload in self.store.take(self.address):
            try:
                sender, _, messages = msgspec.convert(json.loads(payload), tuple[str, int, list[Message]])
            except UNREADABLE:
                continue
            # A write that seemed to fail is made twice. A message to oneself never takes the store.
            if hash(payload) in self._delivered or sender == self.address or not is_address(sender):
                continue
            self._delivered.add(hash(payload))
            self._heard[sender] = clock.now()
            for message in messages:
                self._inbox.put(Received(sender, message))
                busy = True
        if self.reads_status and (status := (self.store.get(STATUS_KEY), self._written)) != self._status:
            self._status = status
            self._inbox.put(Received(STATUS_KEY, {"status": status[0], "after": status[1]}))
        if self._failure:  # the others could not write either
            self._heard.update(dict.fromkeys(self._partners, clock.now()))
        self._synced, self._answered, self._working = started, clock.now(), True
        return busy
