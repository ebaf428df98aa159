"""Which ranks are in another collective than the rest, by their dumps, RAS or their stacks."""

from collections.abc import Iterator

from ringdoctor.causes.advice import running_job
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import sentence
from ringdoctor.rules.job import flight_recorder, ras
from ringdoctor.rules.job.findings import named, nodes_of
from ringdoctor.rules.job.late import Disagreement
from ringdoctor.rules.job.places import Activity
from ringdoctor.rules.job.timeline import Timeline, Track, ranks_of


def different_collectives(job: Timeline) -> Iterator[Finding]:
    """Yield how the ranks disagree, from the best founded to the least."""
    sample = job.latest
    hosts = {rank.number: rank.node for rank in sample.ranks if rank.number is not None}
    hosts |= {number: node for node, numbers in sample.placement.items() for number in numbers}
    yield from flight_recorder.analyse(sample.dumps, hosts)
    by_stacks = list(_by_stacks(job))
    if sample.ras and not by_stacks:
        for finding in ras.analyse(sample.ras, sample.addresses):
            yield _with_line(finding, job)
    yield from by_stacks


def _with_line(finding: Finding, job: Timeline) -> Finding:
    places = {
        track.place.position for track in job.running if track.place and track.rank.node in finding.nodes
    }
    if len(places) == 1:
        finding.summary += f" There the ranks are at {places.pop()}."
    return finding


def _by_stacks(job: Timeline) -> Iterator[Finding]:
    """Compare the calls in which all ranks wait. Sends and receives differ by design."""
    calls: dict[str, list[Track]] = {}
    for track in job.running:
        if not (track.held and track.place) or track.activity is Activity.TRANSFER:
            return
        calls.setdefault(str(track.place), []).append(track)
    in_a_call = any(tracks[0].activity is Activity.COLLECTIVE for tracks in calls.values())
    if len(calls) < 2 or not in_a_call:
        return
    sides = Disagreement(calls.values(), size=len)
    few, most = sides.odd[0], sides.usual
    odd = [track for tracks in sides.odd for track in tracks]
    summary = (
        f"The ranks wait in different collectives. {sentence(named(ranks_of(few)))}: {few[0].place}. "
        f"{sentence(named(ranks_of(most)))}: {most[0].place}."
    )
    if not sides.has_majority:
        odd, summary = job.running, f"{summary} No side has a majority, so either may be the wrong one."
    yield Finding(
        id="job.collective-mismatch",
        severity="error",
        nodes=nodes_of(ranks_of(odd)),
        summary=summary,
        fix=running_job.SAME_COLLECTIVES,
    )
