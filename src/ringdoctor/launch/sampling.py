"""Takes samples of a supervised job. The rules in `rules/job` judge them."""

import socket
import time
from typing import TYPE_CHECKING

from ringdoctor.launch.lease_renewal import over_links
from ringdoctor.launch.ranks import JobRank
from ringdoctor.logs.read.tracebacks import is_about_communication, read_errors
from ringdoctor.model.job import JobSample, RankSample
from ringdoctor.model.secrets import without_secrets

if TYPE_CHECKING:
    from ringdoctor.launch.supervisor import Supervisor

_QUOTED_LINES = 4
_LAST_WORDS_SECONDS = 300


def take_sample(job: "Supervisor") -> JobSample:
    """Return what the ranks' output and exits have told so far, in the order of `job.ranks`.

    It asks nothing of the nodes.
    """
    now = time.time()
    return JobSample(
        time=now,
        ranks=[_of_rank(rank) for rank in job.ranks.values()],
        launchers=[_of_rank(launcher) for launcher in job.launchers.values()],
        placement={node: place.ranks for node, place in job.places.items()},
        silent_since=now - (time.monotonic() - job.heard),
        lost=dict(job.lost),
        linked=_linked_nodes(job),
        disconnected=list(job.session.lost),
    )


def read_survivors(job: "Supervisor", sample: JobSample) -> None:
    """Fill in `lost_contact` for the ranks that did not fail. `take_sample` does not, since it is slow."""
    for rank, seen in zip(job.ranks.values(), sample.ranks, strict=True):
        if not seen.failed:
            seen.lost_contact = is_about_communication([text for _, text in rank.last_words])


def _of_rank(rank: JobRank) -> RankSample:
    lines = list(rank.last_words)
    seen = RankSample(
        node=rank.node,
        number=rank.number,
        label=rank.label,
        pid=rank.pid,
        status=rank.status,
        ended=rank.ended,
        told_to_stop=rank.told_to_stop,
        last_stdout=rank.last_stdout,
        errors=read_errors(lines),
        last_lines=[without_secrets(text)[:300] for _, text in lines[-_QUOTED_LINES:]],
        stderr_file=str(rank.file(from_stderr=True)),
    )
    if seen.failed:
        recent = [text for moment, text in lines if moment > rank.ended - _LAST_WORDS_SECONDS]
        seen.lost_contact = is_about_communication(recent)
    return seen


def _linked_nodes(job: "Supervisor") -> list[str]:
    if over_links(job.session.channel) is None:
        return []
    here = socket.gethostname().partition(".")[0]
    return [node for node in job.places if node.partition(".")[0] not in (here, "localhost")]
