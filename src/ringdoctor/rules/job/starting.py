"""Whether a job is still starting, and who is missing from its rendezvous."""

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import count, fold, rank_list, sentence
from ringdoctor.rules.job import doing
from ringdoctor.rules.job.findings import named, nodes_of
from ringdoctor.rules.job.places import Activity
from ringdoctor.rules.job.timeline import Timeline, Track, ranks_of

_MOST_RANKS = 1 << 20
"""A larger world size is a mistake in the environment."""


def is_starting(job: Timeline) -> bool:
    """Say whether some rank has yet to get through the rendezvous."""
    if any(track.steps for track in job.running):
        return False
    if not job.ranks or any(track.rank.pid is None for track in job.ranks):
        return True
    if any(track.looks for track in job.running):
        joining = any(track.activity is Activity.RENDEZVOUS for track in job.running)
        return joining or all(track.activity is Activity.IMPORT for track in job.running)
    return _has_only_the_store(job)


def absent_ranks(job: Timeline) -> list[int]:
    """Return the ranks that the job expects, and for which no process was found."""
    found = {track.rank.number for track in job.ranks}
    if None in found or (job.latest.world_size or 0) > _MOST_RANKS:
        return []
    return [number for number in range(job.latest.world_size or 0) if number not in found]


def short_nodes(job: Timeline) -> list[str]:
    """Return the inspected nodes that have fewer ranks than the others, as far as ranks are absent."""
    sizes = dict.fromkeys(job.latest.nodes, 0)
    for track in job.ranks:
        sizes[track.rank.node] = sizes.get(track.rank.node, 0) + 1
    most = max(sizes.values(), default=0)
    short = [node for node, size in sizes.items() if size < most]
    # Where more would fit than are absent, some of these nodes are no part of the job.
    if sum(most - sizes[node] for node in short) > len(absent_ranks(job)):
        return [node for node in short if sizes[node]]
    return short


def missing_from_rendezvous(job: Timeline, *, overdue: bool) -> Finding | None:
    """Name who keeps a starting job waiting. Return None while they are visibly on their way."""
    if unstarted := [track.rank for track in job.ranks if track.rank.pid is None]:
        return _unstarted(job, nodes_of(unstarted))
    if finding := _cannot_connect(job):
        return finding
    if not job.ranks:
        return _launchers_wait(job)
    joined = [track for track in job.running if track.activity is Activity.RENDEZVOUS or not track.looks]
    if not joined:
        return None
    if (absent := absent_ranks(job)) and not _may_yet_come(job):
        return _absent(job, joined, absent)
    elsewhere = [track for track in job.running if track.looks and not any(track.waiting)]
    if late := [track for track in elsewhere if overdue or not doing.is_busy(track)]:
        return _late(job, late)
    return None


def _has_only_the_store(job: Timeline) -> bool:
    port = job.latest.master.rpartition(":")[2]
    connections = [one for track in job.running for one in track.rank.connections]
    to_store = [one for one in connections if port in (str(one.port), str(one.peer_port))]
    return bool(to_store) and len(to_store) == len(connections) and bool(absent_ranks(job))


def _may_yet_come(job: Timeline) -> bool:
    with_ranks = {track.rank.node for track in job.ranks}
    loading = any(track.working for track in job.launchers if track.rank.node not in with_ranks)
    return loading or any(track.working for track in job.running if not track.looks)


def _cannot_connect(job: Timeline) -> Finding | None:
    port = job.latest.master.rpartition(":")[2]
    dialling = [
        track.rank
        for track in [*job.running, *job.launchers]
        if len(track.seen) > 1
        and all(any(c.connecting and str(c.peer_port) == port for c in one.connections) for one in track.seen)
    ]
    if not dialling:
        return None
    return Finding(
        id="rendezvous.unreachable",
        severity="error",
        nodes=nodes_of(dialling),
        summary=f"The job is still starting. {fold(nodes_of(dialling))} gets no answer from the rendezvous "
        f"at {job.latest.master}.",
        fix=advice.fix("rendezvous.unreachable"),
    )


def _launchers_wait(job: Timeline) -> Finding | None:
    """Judge a job of which only launchers run: torchrun starts no rank until every node has come."""
    waiting = [one for one in job.launchers if one.activity is Activity.RENDEZVOUS or not one.working]
    if not waiting or len(waiting) < len(job.launchers):
        return None
    present = nodes_of(ranks_of(waiting))
    absent = [node for node in job.latest.nodes if node not in present]
    if absent:
        who = f"No process of it runs on {fold(absent)}."
    elif any(one.activity is Activity.RENDEZVOUS for one in waiting) and _is_steady(waiting):
        who = "It waits for a node that is not among these, or the nodes were given different addresses."
    else:
        return None
    return _missing(absent, f"Its launcher has started no rank on {fold(present)}. {who}")


def _is_steady(tracks: list[Track]) -> bool:
    return all(len({place.activity for place in track.looks}) == 1 for track in tracks)


def _absent(job: Timeline, joined: list[Track], absent: list[int]) -> Finding:
    nodes = short_nodes(job)
    where = f" at {joined[0].place.position}" if joined[0].place else ""
    searched = f"on {fold(nodes)}" if nodes else f"on the {count(len(job.latest.nodes), 'node')} examined"
    return _missing(
        nodes,
        f"The rendezvous has {len(joined):,} of {job.latest.world_size:,} ranks{where}, and waits for "
        f"{rank_list(absent)}, for which no process runs {searched}.",
    )


def _late(job: Timeline, late: list[Track]) -> Finding:
    who = sentence(late[0].rank.name) if len(late) > 1 else "It"
    return _missing(
        nodes_of(ranks_of(late)),
        f"The rendezvous waits for {named(ranks_of(late))}. {who} is {doing.describe(late[0], job)}.",
    )


def _missing(nodes: list[str], what: str) -> Finding:
    return Finding(
        id="rendezvous.missing-ranks",
        severity="error",
        nodes=nodes,
        summary=f"The job is still starting. {what}",
        fix=advice.fix("rendezvous.missing-ranks"),
    )


def _unstarted(job: Timeline, nodes: list[str]) -> Finding:
    said = {one.node: one.last_lines[-1] for one in job.latest.launchers if one.last_lines}
    return Finding(
        id="rendezvous.missing-ranks",
        severity="error",
        nodes=nodes,
        summary=f"torchrun has started no rank on {fold(nodes)}: it is still loading, or waiting for a node.",
        evidence=[Evidence(said[node], node) for node in nodes if node in said],
        fix="Its output is in torchrun.err, in each node's part of the run folder.",
    )
