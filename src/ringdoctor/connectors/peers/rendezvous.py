"""How members that arrive in any order become a group, whatever earlier attempts left in the store.

One member leads. It publishes a numbered status in the store, again and again, and the others answer each
number. Once enough have answered a status that was published after the last arrival, they are all alive, and
it sends each its placement. Nothing that is merely found in the store counts, so no clock and no expiry is
trusted.

Whoever finds the status empty, closed or unchanging takes the lead, and whoever finds another member's status
gives it up. Two leaders at once cost time and nothing else.

Keys in the store keep their released spelling, because members may run different releases.
"""

import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from ringdoctor.connectors.peers.mailbox import STATUS_KEY, Mailbox, Received
from ringdoctor.connectors.peers.messages import UNREADABLE, is_address, read_member_info, read_placement
from ringdoctor.connectors.peers.rank_assignment import MemberInfo, Placement, assign_ranks, conflict
from ringdoctor.model import clock
from ringdoctor.model.join_errors import JoinError, JoinTimeout, StoreError
from ringdoctor.model.join_facts import GroupConflict, GroupIncomplete
from ringdoctor.model.names import count, fold, listing, ranks_text
from ringdoctor.model.text import printable

_MOST_LISTED = 32
_CONFLICT_SECONDS = 5
"""A conflict is held back this long for members that are still on their way, so that they hear of it too."""
_REMINDER_SECONDS = 15
_INFO, _PLACEMENT = "card", "seat"
"""The keys of a member's answer to a status, and of the leader's last message to it."""


class Status(msgspec.Struct, omit_defaults=True):
    """What the leader publishes: who has arrived so far, and what stands in the way."""

    leader: str = msgspec.field(name="keeper")
    number: int = 0
    pace: float = 0
    """Seconds until the next. A slow store or a large group stretches it, and every deadline with it."""
    closed: bool = False
    arrived: int = 0
    infos: dict[str, MemberInfo] = msgspec.field(default_factory=dict, name="cards")
    """The first of those who have arrived."""
    missing: str = ""
    """The ranks that have not, where members bring their own."""
    gone: list[str] = []
    conflict: str | None = None
    history: str | None = None
    """How the last rendezvous under this run id ended."""


@dataclass
class _Arrival:
    info: MemberInfo
    heard: float
    answered: int = -1


class Rendezvous:
    """Waits until all members have arrived, and returns this member's placement."""

    def __init__(self, mailbox: Mailbox, info: MemberInfo, title: str, advice: str) -> None:
        """`title` names the run in messages, and `advice` says why members are usually missing."""
        self._mailbox, self._info, self._title, self._advice = mailbox, info, title, advice
        self._jitter = random.SystemRandom().random()
        """Staggers the members, so that they do not all take over at once."""
        self._takeovers = 0
        self._status = Status(mailbox.address, arrived=1, infos={mailbox.address: info})
        """The last one that is known to be of this attempt."""
        self._found: Status | None = None
        self._changed = 0.0
        self._takeover_at = math.inf
        self._arrivals: dict[str, _Arrival] | None = None
        self._history: str | None = None
        self._hosts = dict.fromkeys([info.hostname, urlsplit(mailbox.store.label).hostname or ""])
        self._early: list[Received] = []
        """From a rank 0 that got its placement before this member did."""
        self._number = 0
        self._required_number = 0
        """A member that answers this status, or a later one, was alive after the last arrival."""
        self._last_arrival_at = self._published_at = 0.0

    @property
    def _pace(self) -> float:
        """Seconds between two statuses."""
        return max(0.3, self._info.world_size / 200, min(3 * self._mailbox.lag, self._mailbox.patience / 2))

    def wait(self, deadline: float, timeout: float, tell: Callable[[str], None]) -> Placement:
        remind_at = clock.now() + _REMINDER_SECONDS
        try:
            while (now := clock.now()) < deadline:
                received = self._mailbox.receive(min(self._pace / 15, deadline - now))
                if received and (placement := self._read(received)):
                    self._mailbox.put_back(self._early)
                    return placement
                if self._arrivals is not None:
                    self._lead(self._arrivals, idle=received is None)
                elif received is None and now > self._takeover_at:
                    self._take_over()
                if now > remind_at:
                    remind_at = now + 4 * _REMINDER_SECONDS
                    tell(f"Waiting for {self._title}: {printable(self._attendance())}")
            self._mailbox.require_store()
            raise self._failure(f"after {timeout:g} s")
        except StoreError:
            incomplete = self._status.number > 0 and self._status.arrived < self._info.world_size
            if self._mailbox.store.hosted and incomplete:
                raise self._failure("when the store ended with rank 0 or its launcher") from None
            raise
        finally:
            self._mailbox.reads_status = False
            self._close(self._history)

    def _read(self, received: Received) -> Placement | None:
        message = received.message
        if received.sender == STATUS_KEY:
            self._on_status(message["status"])
        elif _PLACEMENT in message:
            return read_placement(message[_PLACEMENT], self._info, self._mailbox.address)
        elif isinstance(message.get("refusal"), str):
            if self._mailbox.store.hosted:
                time.sleep(1)  # the store may end with this member, and the others have yet to read it
            raise self._refusal(message["refusal"])
        elif _INFO not in message:
            self._early.append(received)
        elif self._arrivals is not None:
            info, number = read_member_info(message[_INFO]), message.get("number")
            if info is None or not isinstance(number, int):
                return None
            now, known = clock.now(), self._arrivals.get(received.sender)
            if known is None or known.answered < 0:
                self._required_number, self._last_arrival_at = self._number + 1, now
            self._arrivals[received.sender] = _Arrival(info, now, number)
            self._hosts[info.hostname] = None
        return None

    def _on_status(self, text: bytes | None) -> None:
        """Answer another leader's status, and set the time at which this member would take the lead."""
        try:
            status = msgspec.json.decode(text or b"", type=Status)
        except UNREADABLE:
            status = None
        if status and not all(map(is_address, [status.leader, *status.infos])):
            status = None
        if status and status.leader == self._mailbox.address:
            return
        before, self._found, self._changed = self._found, status, clock.now()
        self._history = (status.history if status else None) or self._history
        if status is None or status.closed:
            stagger = self._info.world_size / 100
            # A placement is sent before the status is closed, so leave time to read it.
            time_to_read = self._pace if before else 0
            self._takeover_at = self._changed + time_to_read + self._jitter * stagger
            return
        pace = max(self._pace, min(status.pace, self._mailbox.patience / 2))
        self._takeover_at = self._changed + (4 + 2 * self._jitter) * pace * 1.5 ** min(self._takeovers, 3)
        self._arrivals = None
        self._hosts.update(dict.fromkeys(info.hostname for info in status.infos.values()))
        mentions_me = self._mailbox.address in status.infos or status.arrived > _MOST_LISTED
        if before and mentions_me:
            self._status = status
        self._mailbox.send(status.leader, {_INFO: msgspec.to_builtins(self._info), "number": status.number})

    def _take_over(self) -> None:
        now = clock.now()
        self._takeovers += 1
        known = {self._mailbox.address: self._info, **self._status.infos}
        self._arrivals = {address: _Arrival(info, self._changed) for address, info in known.items()}
        self._required_number, self._last_arrival_at, self._published_at = self._number + 1, now, 0

    def _lead(self, arrivals: dict[str, _Arrival], *, idle: bool) -> None:
        """Drop the silent members, then refuse the group, form it, or publish the next status."""
        now, size = clock.now(), self._info.world_size
        due = now > self._published_at + self._pace
        silence = max(8 * self._pace, min(5, self._mailbox.patience))
        if not (idle or due):
            return
        arrivals[self._mailbox.address] = _Arrival(self._info, now, self._required_number)
        for address in [a for a, entry in arrivals.items() if idle and now > entry.heard + silence]:
            self._status.gone = [*self._status.gone, arrivals.pop(address).info.label][-_MOST_LISTED:]
        alive = {
            address: entry.info
            for address, entry in arrivals.items()
            if entry.answered >= self._required_number
        }
        problem = conflict(alive)
        complete = len(alive) >= max(info.world_size for info in alive.values())
        settled = len(alive) == len(arrivals) or now > self._last_arrival_at + 2 * self._pace
        waited_for_latecomers = now > self._last_arrival_at + _CONFLICT_SECONDS
        awaits_confirmation = self._required_number > self._number and len(arrivals) >= size
        if problem and ((complete and settled) or waited_for_latecomers):
            for address in alive:
                self._mailbox.send(address, {"refusal": problem})
            self._close(f"An earlier attempt under this run id was refused. {problem}")
        elif complete and settled:
            for address, placement in assign_ranks(alive).items():
                self._mailbox.send(address, {_PLACEMENT: msgspec.to_builtins(placement)})
            hosts = fold(info.hostname for info in alive.values())
            self._close(f"A group of {size} formed earlier under this run id, on {hosts}.")
        elif (due or awaits_confirmation) and not self._mailbox.behind:
            self._publish(arrivals, problem)

    def _publish(self, arrivals: dict[str, _Arrival], problem: str | None) -> None:
        self._number, self._published_at = self._number + 1, clock.now()
        ranks = {entry.info.rank for entry in arrivals.values()}
        missing = [] if None in ranks else [r for r in range(self._info.world_size) if r not in ranks]
        here = {entry.info.label for entry in arrivals.values()}
        self._status = Status(
            leader=self._mailbox.address,
            number=self._number,
            pace=self._pace,
            arrived=len(arrivals),
            infos={a: replace(entry.info, hosts=[]) for a, entry in list(arrivals.items())[:_MOST_LISTED]},
            missing=ranks_text(missing) if missing else "",
            gone=[label for label in self._status.gone if label not in here],
            conflict=problem,
            history=self._history,
        )
        self._mailbox.publish(msgspec.json.encode(self._status))

    def _close(self, history: str | None) -> None:
        if self._arrivals is not None:
            self._arrivals, self._takeover_at = None, math.inf
            self._mailbox.publish(
                msgspec.json.encode(Status(self._mailbox.address, closed=True, history=history))
            )

    def _attendance(self) -> str:
        status, size = self._status, self._info.world_size
        who = listing(
            (c.label if c.rank is None else f"rank {c.rank} on {c.hostname}" for c in status.infos.values()),
            8,
        )
        text = f"{min(status.arrived, size)} of {count(size, 'member')} arrived: {who}."
        if (absent := size - status.arrived) > 0:
            text += f" {absent} {'is' if absent == 1 else 'are'} missing"
            text += f": {status.missing}." if status.missing else "."
        else:
            text += " Not all of them still answer."
        if status.gone:
            text += f" {listing(status.gone)} arrived and then stopped answering."
        return text

    def _refusal(self, problem: str) -> JoinError:
        problem = printable(problem)
        facts = GroupConflict(problem, list(self._hosts))
        return JoinError(f"The group of {self._title} cannot form. {problem}", facts=facts)

    def _failure(self, when: str) -> JoinError:
        if self._status.conflict:
            return self._refusal(self._status.conflict)
        store = self._mailbox.store
        summary = f"The group of {self._title} had not formed {when}. {printable(self._attendance())}"
        fix = " ".join(filter(None, [self._advice, store.advice]))
        facts = GroupIncomplete(
            attendance=summary,
            node=self._info.hostname,
            store=store.label,
            advice=fix,
            hosts=list(self._hosts),
        )
        return JoinTimeout(
            f"{summary} The store is {store.label}. {fix} {printable(self._history or '')}".strip(),
            facts=facts,
        )
