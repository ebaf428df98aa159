"""Which of a job's failures is the cause. Live jobs, logs, test collectives and `join` all ask here.

One rank's failure makes the others fail too, often before it has printed its own error. So the cause is the
earliest failure that is no echo, as long as it came soon after the first sign of trouble. Each source says
what it knows about a failure, and what it cannot know keeps its default.
"""

from collections.abc import Iterable
from typing import Generic, TypeVar

from msgspec import Struct

ECHO_SECONDS = 10.0
"""How long the cause may trail its echoes: a `finally` block closes its connections before it prints."""

Subject = TypeVar("Subject")


class Suspect(Struct, Generic[Subject], frozen=True):
    """A failure that may be the cause. `subject` is whatever the caller wants back."""

    subject: Subject
    echo: bool = False
    """Another failure may have provoked it, as with a closed connection or a timeout."""
    moment: float = 0.0
    """In seconds, where all failures were timed by one clock."""
    position: tuple[str | int, ...] = ()
    """Orders the failures that `moment` does not. Equal ones stay in the order given."""
    stopped: bool = False
    """The process did not end by itself, so it may have survived this error."""
    terminated: bool = False
    """SIGTERM ended it, and it printed no error."""


def in_order(suspects: Iterable[Suspect[Subject]]) -> list[Suspect[Subject]]:
    """Return the failures that count, earliest first.

    A process that ended on an error of its own is better evidence than an older error of one that lived on.
    """
    ordered = sorted(suspects, key=lambda suspect: (suspect.moment, suspect.position))
    ended = next((suspect for suspect in ordered if not suspect.echo and not suspect.stopped), None)
    if ended is None:
        return ordered
    return [suspect for suspect in ordered if not suspect.stopped or suspect.moment >= ended.moment]


def own_failures(suspects: Iterable[Suspect[Subject]]) -> list[Subject]:
    """Return the failures that no other explains, the cause first. Empty where there are only echoes."""
    ordered = in_order(suspects)
    own = []
    for suspect in ordered:
        prompt = suspect.moment < ordered[0].moment + ECHO_SECONDS
        # torchrun ends a failed rank's siblings with SIGTERM, so that is a cause only when it comes first.
        ended_by_launcher = suspect.terminated and suspect is not ordered[0]
        if prompt and not suspect.echo and not ended_by_launcher:
            own.append(suspect.subject)
    return own


def first_failure(suspects: Iterable[Suspect[Subject]]) -> Subject | None:
    """Return the failure to blame, or None where there are only echoes."""
    return next(iter(own_failures(suspects)), None)
