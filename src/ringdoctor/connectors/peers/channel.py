"""After the rendezvous: rank 0 has a channel to one agent on each node, and the other members serve it."""

from collections import deque
from collections.abc import Mapping

from ringdoctor.agent.runtime.wire import Message
from ringdoctor.connectors.channel import Delivery, Lost
from ringdoctor.connectors.peers.guard import Guard
from ringdoctor.connectors.peers.local import NodeAgent
from ringdoctor.connectors.peers.mailbox import Mailbox
from ringdoctor.connectors.peers.messages import is_answer, is_event
from ringdoctor.connectors.peers.rank_assignment import Member, Placement
from ringdoctor.model import clock
from ringdoctor.model.join_errors import MemberLost, StoreError
from ringdoctor.model.join_facts import MemberSilent
from ringdoctor.model.text import printable

_TICK = 0.1
_UNHEARD = "rank 0 was silent"


def _agent(mailbox: Mailbox, placement: Placement, environ: Mapping[str, str], guard: Guard) -> NodeAgent:
    return NodeAgent(
        lambda reply: mailbox.send(placement.first.address, {"reply": reply}),
        environ,
        placement.neighbours,
        guard,
    )


def _lost(node: str, why: str) -> MemberLost:
    node = printable(node)
    return MemberLost(f"A member on {node} was lost during the check: {why}.", facts=MemberSilent(node, why))


def _silence(first: Member, seconds: float) -> str:
    return f"rank 0 (pid {first.info.pid}) stopped answering for {seconds:g} s"


class PeerChannel:
    """Carries rank 0's requests through the store to each node's first member, and the answers back."""

    launcher = "peers"

    def __init__(
        self,
        mailbox: Mailbox,
        placement: Placement,
        environ: Mapping[str, str],
        guard: Guard,
        *,
        needs_all: bool,
    ) -> None:
        """With `needs_all` a lost member raises MemberLost. Otherwise the other nodes are still checked."""
        self._mailbox, self._members, self._needs_all = mailbox, placement.members, needs_all
        self._ranks = {member.address: rank for rank, member in enumerate(placement.members)}
        self._agents: dict[str, str] = {}
        for member in placement.members:
            self._agents.setdefault(member.node, member.address)
        self.nodes = list(self._agents)
        self._present = set(self._ranks) - {mailbox.address}
        self._unanswered: set[str] = set()
        self._inbox: deque[Delivery] = deque()
        self._requests: dict[tuple[str, int], Message] = {}
        self._own = _agent(mailbox, placement, environ, guard)
        mailbox.exchange_heartbeats(self._present)

    def send(self, node: str, message: Message) -> None:
        self._requests[self._agents[node], message["id"]] = message
        if self._agents[node] == self._mailbox.address:
            self._own.submit(message)
        elif self._agents[node] in self._present:
            self._mailbox.send(self._agents[node], {"request": message})

    def receive(self, timeout: float) -> Delivery | None:
        deadline = clock.now() + timeout
        while not self._inbox:
            self._listen(min(_TICK, deadline - clock.now()))
            if clock.now() >= deadline:
                break
        return self._inbox.popleft() if self._inbox else None

    def close(self) -> None:
        """The agents end with `finish`, since the members stay to hear the outcome."""

    def confirm_members(self) -> None:
        """Returns once every member has shown that it is still there."""
        self._ask_all({"roll": True})
        while self._unanswered & self._present:
            self._listen(_TICK)

    def finish(self, outcome: Message) -> None:
        """Send the outcome and wait until all have it, because the store may end with this process."""
        self._own.close()
        self._needs_all = False
        self._ask_all({"outcome": outcome})
        for address in self._ranks.keys() - self._present - {self._mailbox.address}:
            self._mailbox.send(address, {"outcome": outcome})  # one that was only paused learns what happened
        deadline = clock.now() + self._mailbox.patience
        try:
            while self._present and clock.now() < deadline:
                self._listen(_TICK)
        except StoreError:
            return

    def _ask_all(self, message: Message) -> None:
        self._unanswered = set(self._present)
        for address in self._present:
            self._mailbox.send(address, message)

    def _listen(self, timeout: float) -> None:
        received = self._mailbox.receive(timeout)
        if received is None:
            for address in self._mailbox.silent():
                self._lose(address, f"stopped answering for {self._mailbox.patience:g} s")
        elif received.sender not in self._ranks:
            return
        elif "reply" in received.message:
            if self._is_expected(received.sender, received.message["reply"]):
                self._inbox.append(
                    (self._members[self._ranks[received.sender]].node, received.message["reply"])
                )
        elif "here" in received.message:
            self._unanswered.discard(received.sender)
        elif received.message.get("bye") == _UNHEARD and self._needs_all:
            first = self._members[0]
            raise _lost(first.node, _silence(first, self._mailbox.patience))
        elif received.message.get("bye") == _UNHEARD:
            self._lose(received.sender, "left because rank 0 was paused or cut off from the store")
        elif "bye" in received.message:
            self._lose(received.sender, "was interrupted")

    def _is_expected(self, sender: str, reply: object) -> bool:
        """An event, or the well-formed answer to an open request."""
        if not isinstance(reply, dict):
            return False
        if "event" in reply:
            return is_event(reply)
        request = self._requests.get((sender, reply["id"])) if isinstance(reply.get("id"), int) else None
        if request is None or not is_answer(reply, request):
            return False
        del self._requests[sender, reply["id"]]
        return True

    def _lose(self, address: str, how: str) -> None:
        if address in self._present:
            self._present.remove(address)
            member = self._members[self._ranks[address]]
            why = f"rank {self._ranks[address]} (pid {member.info.pid}) {how}"
            if self._needs_all:
                raise _lost(member.node, why)
            self._inbox.append((member.node, Lost(why)))


def serve(mailbox: Mailbox, placement: Placement, environ: Mapping[str, str], guard: Guard) -> Message:
    """Does what rank 0 asks, and returns the outcome that it sends at the end."""
    first, agent = placement.first, _agent(mailbox, placement, environ, guard)
    reason = ""
    mailbox.exchange_heartbeats([first.address])
    try:
        while True:
            received = mailbox.receive(_TICK)
            if received is None and mailbox.silent():
                reason = _UNHEARD
                raise _lost(first.node, _silence(first, mailbox.patience))
            if received is None or received.sender != first.address:
                continue
            if "request" in received.message:
                agent.submit(received.message["request"])
            elif "roll" in received.message:
                mailbox.send(first.address, {"here": True})
            elif isinstance(received.message.get("outcome"), dict):
                return dict(received.message["outcome"])
    finally:
        agent.close()
        mailbox.send(first.address, {"bye": reason})
