"""How members that arrive in any order become a group, whatever earlier attempts left in the store.

One member keeps the roll. It pins a numbered note to the board, again and again, and the others answer each
number. Once enough have answered a note that was pinned after the last arrival, they are all alive, and it
sends each its seat. Nothing that is merely found in the store counts, so no clock and no expiry is trusted.

Whoever finds the board empty, closed or unchanging takes over the roll, and whoever finds another's note on
it gives the roll up. Two keepers at once cost time and nothing else.
"""

import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from ringdoctor.connectors.peers.mailbox import BOARD, Mail, Mailbox
from ringdoctor.connectors.peers.messages import UNREADABLE, is_address, read_card, read_seat
from ringdoctor.connectors.peers.rank_assignment import MemberInfo, Placement, conflict, ranks_text, seat_all
from ringdoctor.model import clock
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.join_errors import JoinError, JoinTimeout, StoreError, faulty
from ringdoctor.model.names import count, fold, listing
from ringdoctor.model.text import printable

_MOST_LISTED = 32
_CONFLICT_SECONDS = 5
"""A conflict is held back this long for members that are still on their way, so that they hear of it too."""
_NEWS_SECONDS = 15


class Note(msgspec.Struct, omit_defaults=True):
    keeper: str
    number: int = 0
    pace: float = 0
    """Seconds until the next. A slow store or a large group stretches it, and every deadline with it."""
    closed: bool = False
    arrived: int = 0
    cards: dict[str, MemberInfo] = {}
    """The first of those who have arrived."""
    missing: str = ""
    """The ranks that have not, where members bring their own."""
    gone: list[str] = []
    conflict: str | None = None
    history: str | None = None
    """How the last gathering under this run id ended."""


@dataclass
class _Entry:
    card: MemberInfo
    heard: float
    answered: int = -1


class Rendezvous:
    def __init__(self, post: Mailbox, card: MemberInfo, title: str, advice: str) -> None:
        """`title` names the run in messages, and `advice` says why members are usually missing."""
        self._post, self._card, self._title, self._advice = post, card, title, advice
        self._luck = random.SystemRandom().random()
        """Staggers the members, so that they do not all take over at once."""
        self._takeovers = 0
        self._note = Note(post.address, arrived=1, cards={post.address: card})
        """The last one that is known to be of this attempt."""
        self._found: Note | None = None
        self._changed = 0.0
        self._takeover_at = math.inf
        self._roll: dict[str, _Entry] | None = None
        self._history: str | None = None
        self._hosts = dict.fromkeys([card.hostname, urlsplit(post.store.label).hostname or ""])
        self._early: list[Mail] = []
        """From a rank 0 that got its seat before this member did."""
        self._number = self._call = 0
        self._called = self._pinned = 0.0

    @property
    def _pace(self) -> float:
        return max(0.3, self._card.world_size / 200, min(3 * self._post.lag, self._post.patience / 2))

    def wait(self, deadline: float, timeout: float, tell: Callable[[str], None]) -> Placement:
        news = clock.now() + _NEWS_SECONDS
        try:
            while (now := clock.now()) < deadline:
                mail = self._post.receive(min(self._pace / 15, deadline - now))
                if mail and (seat := self._read(mail)):
                    self._post.put_back(self._early)
                    return seat
                if self._roll is not None:
                    self._keep(self._roll, idle=mail is None)
                elif mail is None and now > self._takeover_at:
                    self._take_over()
                if now > news:
                    news = now + 4 * _NEWS_SECONDS
                    tell(f"Waiting for {self._title}: {printable(self._attendance())}")
            self._post.require_store()
            raise self._failure(f"after {timeout:g} s")
        except StoreError:
            if self._post.store.hosted and self._note.number and self._note.arrived < self._card.world_size:
                raise self._failure("when the store ended with rank 0 or its launcher") from None
            raise
        finally:
            self._post.reads_board = False
            self._close(self._history)

    def _read(self, mail: Mail) -> Placement | None:
        message = mail.message
        if mail.sender == BOARD:
            self._look(message["note"])
        elif "seat" in message:
            return read_seat(message["seat"], self._card, self._post.address)
        elif isinstance(message.get("refusal"), str):
            if self._post.store.hosted:
                time.sleep(1)  # the store may end with this member, and the others have yet to read it
            raise self._refusal(message["refusal"])
        elif "card" not in message:
            self._early.append(mail)
        elif self._roll is not None:
            card, number = read_card(message["card"]), message.get("number")
            if card is None or not isinstance(number, int):
                return None
            now, known = clock.now(), self._roll.get(mail.sender)
            if known is None or known.answered < 0:
                self._call, self._called = self._number + 1, now
            self._roll[mail.sender] = _Entry(card, now, number)
            self._hosts[card.hostname] = None
        return None

    def _look(self, text: bytes | None) -> None:
        try:
            note = msgspec.json.decode(text or b"", type=Note)
        except UNREADABLE:
            note = None
        if note and not all(map(is_address, [note.keeper, *note.cards])):
            note = None
        if note and note.keeper == self._post.address:
            return
        before, self._found, self._changed = self._found, note, clock.now()
        self._history = (note.history if note else None) or self._history
        if note is None or note.closed:
            stagger = self._card.world_size / 100
            # A seat is sent before the board is closed, so leave time to read it.
            self._takeover_at = self._changed + self._pace * bool(before) + self._luck * stagger
            return
        pace = max(self._pace, min(note.pace, self._post.patience / 2))
        self._takeover_at = self._changed + (4 + 2 * self._luck) * pace * 1.5 ** min(self._takeovers, 3)
        self._roll = None
        self._hosts.update(dict.fromkeys(card.hostname for card in note.cards.values()))
        mentions_me = self._post.address in note.cards or note.arrived > _MOST_LISTED
        if before and mentions_me:
            self._note = note
        self._post.send(note.keeper, {"card": msgspec.to_builtins(self._card), "number": note.number})

    def _take_over(self) -> None:
        now = clock.now()
        self._takeovers += 1
        known = {self._post.address: self._card, **self._note.cards}
        self._roll = {address: _Entry(card, self._changed) for address, card in known.items()}
        self._call, self._called, self._pinned = self._number + 1, now, 0

    def _keep(self, roll: dict[str, _Entry], *, idle: bool) -> None:
        now, size = clock.now(), self._card.world_size
        due, silence = now > self._pinned + self._pace, max(8 * self._pace, min(5, self._post.patience))
        if not (idle or due):
            return
        roll[self._post.address] = _Entry(self._card, now, self._call)
        for address in [a for a, entry in roll.items() if idle and now > entry.heard + silence]:
            self._note.gone = [*self._note.gone, roll.pop(address).card.label][-_MOST_LISTED:]
        alive = {address: entry.card for address, entry in roll.items() if entry.answered >= self._call}
        problem = conflict(alive)
        complete = len(alive) >= max(card.world_size for card in alive.values())
        settled = len(alive) == len(roll) or now > self._called + 2 * self._pace
        if problem and ((complete and settled) or now > self._called + _CONFLICT_SECONDS):
            for address in alive:
                self._post.send(address, {"refusal": problem})
            self._close(f"An earlier attempt under this run id was refused. {problem}")
        elif complete and settled:
            for address, seat in seat_all(alive).items():
                self._post.send(address, {"seat": msgspec.to_builtins(seat)})
            hosts = fold(card.hostname for card in alive.values())
            self._close(f"A group of {size} formed earlier under this run id, on {hosts}.")
        elif not self._post.behind and (due or (self._call > self._number and len(roll) >= size)):
            self._pin(roll, problem)

    def _pin(self, roll: dict[str, _Entry], problem: str | None) -> None:
        self._number, self._pinned = self._number + 1, clock.now()
        ranks = {entry.card.rank for entry in roll.values()}
        missing = [] if None in ranks else [r for r in range(self._card.world_size) if r not in ranks]
        here = {entry.card.label for entry in roll.values()}
        self._note = Note(
            keeper=self._post.address,
            number=self._number,
            pace=self._pace,
            arrived=len(roll),
            cards={a: replace(entry.card, hosts=[]) for a, entry in list(roll.items())[:_MOST_LISTED]},
            missing=ranks_text(missing) if missing else "",
            gone=[label for label in self._note.gone if label not in here],
            conflict=problem,
            history=self._history,
        )
        self._post.pin(msgspec.json.encode(self._note))

    def _close(self, history: str | None) -> None:
        if self._roll is not None:
            self._roll, self._takeover_at = None, math.inf
            self._post.pin(msgspec.json.encode(Note(self._post.address, closed=True, history=history)))

    def _attendance(self) -> str:
        note, size = self._note, self._card.world_size
        who = listing(
            (c.label if c.rank is None else f"rank {c.rank} on {c.hostname}" for c in note.cards.values()), 8
        )
        text = f"{min(note.arrived, size)} of {count(size, 'member')} arrived: {who}."
        if (absent := size - note.arrived) > 0:
            text += f" {absent} {'is' if absent == 1 else 'are'} missing"
            text += f": {note.missing}." if note.missing else "."
        else:
            text += " Not all of them still answer."
        return text + (f" {listing(note.gone)} arrived and then stopped answering." if note.gone else "")

    def _refusal(self, problem: str) -> JoinError:
        problem = printable(problem)
        finding = Finding(id="launch.shape", severity="error", summary=problem)
        return JoinError(
            f"The group of {self._title} cannot form. {problem}", faulty(finding, hosts=self._hosts)
        )

    def _failure(self, when: str) -> JoinError:
        if self._note.conflict:
            return self._refusal(self._note.conflict)
        store = self._post.store
        summary = f"The group of {self._title} had not formed {when}. {printable(self._attendance())}"
        fix = " ".join(filter(None, [self._advice, store.advice]))
        finding = Finding(
            id="rendezvous.missing-ranks",
            severity="error",
            summary=summary,
            evidence=[Evidence(f"waited in {store.label}", self._card.hostname)],
            fix=fix,
        )
        return JoinTimeout(
            f"{summary} The store is {store.label}. {fix} {printable(self._history or '')}".strip(),
            faulty(finding, hosts=self._hosts),
        )
