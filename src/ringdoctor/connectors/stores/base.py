"""What the members of a group need of a store."""

from typing import Protocol

LIFETIME = 900
"""Seconds after its last change at which an entry expires. Safety never depends on it."""


class Unavailable(Exception):
    """Says that a call to a store failed. The message holds no secret."""

    def __init__(self, why: str, *, final: bool = False) -> None:
        super().__init__(why)
        self.final = final
        """Trying again will not help."""


class Store(Protocol):
    """Keeps the entries and messages through which members meet.

    Any call may raise `Unavailable`, or hang, as one to a lost file server does.
    """

    label: str
    """For messages: it holds no password."""
    advice: str
    """What to look at when members do not find each other."""
    space: str
    """The name that sets this run's entries apart."""
    hosted: bool
    """It ends with one of the members."""

    def put(self, key: str, value: bytes) -> None: ...

    def get(self, key: str) -> bytes | None: ...

    def push(self, box: str, payload: bytes) -> None: ...

    def take(self, box: str) -> list[bytes]:
        """Empties a box. It has one reader, who gets each writer's payloads in order."""

    def discard(self, box: str) -> None: ...

    def close(self) -> None:
        """Drops the connections. A later call makes new ones."""
