"""What a process saw when it could not meet the rest of its job. `rules.rendezvous.joining` judges it."""

from msgspec import Struct


class PortRefused(Struct):
    """Rank 0 could not listen on the master port."""

    node: str
    port: int
    why: str


class FailedConnection(Struct):
    """One address of the master that took no connection."""

    address: str
    errno: int | None
    why: str
    route: str


class MasterUnreached(Struct, kw_only=True):
    """A rank has not reached the master so far."""

    rank: int
    node: str
    addr: str
    port: int
    waited: float
    resolved: list[str]
    failures: list[FailedConnection]
    own_addresses: list[str] | None
    """Each with its interface. None where they could not be read."""


class MemberSilent(Struct):
    """A member of the group stopped answering."""

    node: str
    why: str


class GroupConflict(Struct):
    """The members disagree about their ranks or their number."""

    problem: str
    hosts: list[str]


class GroupIncomplete(Struct, kw_only=True):
    """Too few members arrived in time."""

    attendance: str
    node: str
    store: str
    advice: str
    """What the launcher and the store give as the usual reasons."""
    hosts: list[str]


JoinFacts = PortRefused | MasterUnreached | MemberSilent | GroupConflict | GroupIncomplete
