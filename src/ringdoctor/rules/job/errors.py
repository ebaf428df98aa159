"""Which of a rank's tracebacks ended it, and which ranks have failed."""

import signal
from typing import NamedTuple

from msgspec.structs import replace

from ringdoctor.messages.rank_output import is_launcher_summary
from ringdoctor.model.job import ErrorChain, JobSample, RaisedError, RankSample
from ringdoctor.rules.job.first_failure import Suspect

_RECENT_SECONDS = 60
_MANY_LINES = 30
_NEVER_ECHOES = (-signal.SIGKILL, -signal.SIGSEGV, -signal.SIGBUS)


class RankFailure(NamedTuple):
    """A rank that failed, with its exception if it printed one."""

    rank: RankSample
    error: RaisedError | None


def suspects_in(sample: JobSample) -> list[Suspect[RankFailure]]:
    """Return every rank that failed, described for the first-failure policy."""
    suspects = []
    for rank in sample.ranks:
        failure = RankFailure(rank, fatal_error(rank))
        if error := failure.error:
            suspects.append(Suspect(failure, error.echo, error.moment, stopped=was_stopped(failure)))
        elif rank.failed:
            echo = rank.lost_contact and rank.status not in _NEVER_ECHOES
            suspects.append(Suspect(failure, echo, rank.ended, terminated=_terminated(rank)))
    return suspects


def only_echoes(sample: JobSample) -> bool:
    """Say whether ranks have failed and all merely lost contact, so that the cause may be yet to show."""
    return {suspect.echo for suspect in suspects_in(sample)} == {True}


def was_stopped(failure: RankFailure) -> bool:
    """Say whether the rank lived on after its error, so that its exit status means nothing."""
    rank = failure.rank
    return rank.told_to_stop or rank.status is None or (_terminated(rank) and failure.error is not None)


def fatal_error(rank: RankSample) -> RaisedError | None:
    """Return the exception that ended the rank or after which it fell silent, never one that it survived."""
    chain = _deciding_chain(rank)
    if chain is None or rank.status == 0 or _survived(rank, chain[-1]):
        return None
    if rank.told_to_stop and chain[-1].text.startswith("KeyboardInterrupt"):
        return None
    if chain[0].echo:
        return chain[0]
    latest_own = next(error for error in reversed(chain) if not error.echo)
    return replace(latest_own, moment=chain[0].moment)


def _deciding_chain(rank: RankSample) -> ErrorChain | None:
    chains = [chain for chain in rank.errors if not is_launcher_summary(chain[-1].text)]
    if not chains:
        return None
    if rank.number is not None and all(chain[-1].rank in (None, rank.number) for chain in chains):
        return chains[-1]
    # Under --exec several ranks share the stream, and the first error of their own counts.
    return next((chain for chain in chains if not chain[0].echo), chains[-1])


def _survived(rank: RankSample, error: RaisedError) -> bool:
    ended_much_later = rank.ended - error.moment > _RECENT_SECONDS
    if error.rank is not None and error.from_the_top and not ended_much_later:
        return False  # torch marks only an uncaught one. What follows is its launcher's, or another rank's
    went_on = rank.last_stdout > error.moment + 1 or error.lines_after >= _MANY_LINES
    if not rank.failed:
        return went_on or not error.from_the_top
    if went_on and not error.from_the_top:
        return True
    said_more = rank.last_stdout > error.moment or error.lines_after >= 2
    if said_more and rank.exit_status == 128 + signal.SIGKILL:
        return True
    if rank.status is not None and rank.status < 0:
        return ended_much_later or went_on
    return ended_much_later and (went_on or rank.status != 1)


def _terminated(rank: RankSample) -> bool:
    return rank.exit_status == 128 + signal.SIGTERM
