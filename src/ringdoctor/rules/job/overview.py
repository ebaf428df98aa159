"""Where the ranks stand, with equal ones in one group and the smallest group first."""

from collections.abc import Callable, Hashable
from statistics import fmean
from typing import TypeVar

from ringdoctor.model.findings import Evidence, StackGroup, Table
from ringdoctor.model.names import count, fold, ranges
from ringdoctor.rules.job import doing
from ringdoctor.rules.job.findings import named, nodes_of
from ringdoctor.rules.job.places import position_of
from ringdoctor.rules.job.straggler import waiting_share
from ringdoctor.rules.job.timeline import Timeline, Track, ranks_of

Key = TypeVar("Key", bound=Hashable)

_MOST_POSITIONS = 6
_MOST_ROWS = 12
_MOST_STACKS = 40
_WIDEST_LIST = 28


def positions(job: Timeline) -> list[Evidence]:
    """Return a line for each group of ranks that stand at one place."""
    groups = _grouped([track for track in job.running if track.place], lambda track: str(track.place))
    return [Evidence(f"{named(ranks_of(tracks))}: {where}") for where, tracks in groups[:_MOST_POSITIONS]]


def table(job: Timeline) -> Table:
    """Return a row for each group of equal ranks. The largest is always among them."""
    groups = _grouped(job.ranks or job.launchers, lambda track: (_state(track), _where(track)))
    rows = [
        _row(job, tracks, *key) for key, tracks in groups[: _MOST_ROWS - 1] + groups[_MOST_ROWS - 1 :][-1:]
    ]
    if hidden := groups[_MOST_ROWS - 1 : -1]:
        others = count(sum(len(tracks) for _, tracks in hidden), "rank")
        rows.insert(-1, [others, "", "", "", "", f"in {count(len(hidden), 'other group')}"])
    return Table("Ranks", ["ranks", "nodes", "state", "waiting", "CPU", "where"], rows)


def stacks(job: Timeline) -> list[StackGroup]:
    """Return each distinct stack with its ranks. Past a limit, those of middle size are left out."""
    groups = _grouped([track for track in job.running if track.place], lambda track: track.place)
    found = []
    for place, tracks in groups[: _MOST_STACKS - 1] + groups[_MOST_STACKS - 1 :][-1:]:
        assert place is not None
        ranks = ranks_of(tracks)
        frames = [position_of(frame) for frame in reversed(place.stack)]
        if ranks[0].native is not None and job.place(ranks[0]) is place:
            frames += map(position_of, reversed(job.latest.stacks[ranks[0].native]))
        numbers = [rank.number for rank in ranks if rank.number is not None]
        found.append(StackGroup(ranks=numbers, nodes=nodes_of(ranks), frames=frames, own=place.position))
    return found


def _grouped(tracks: list[Track], key: Callable[[Track], Key]) -> list[tuple[Key, list[Track]]]:
    groups: dict[Key, list[Track]] = {}
    for track in tracks:
        groups.setdefault(key(track), []).append(track)
    return sorted(groups.items(), key=lambda group: len(group[1]))


def _state(track: Track) -> str:
    rank = track.rank
    if rank.pid is None:
        return "not started"
    if not rank.running or rank.state == "Z":
        return "ended"
    if rank.state == "T":
        return "stopped"
    if track.steps:
        return "moving"
    if track.held:
        return "waiting"
    return "working" if track.working else "still"


def _where(track: Track) -> str:
    if track.place:
        return str(track.place)
    return "" if track.steps or track.held else doing.blocked_on(track.rank)


def _row(job: Timeline, tracks: list[Track], state: str, where: str) -> list[str]:
    ranks = ranks_of(tracks)
    numbers = ranges(rank.number for rank in ranks if rank.number is not None) or ranks[0].label
    nodes = nodes_of(ranks)
    return [
        _fitting(numbers, count(len(ranks), "rank")),
        _fitting(fold(nodes), count(len(nodes), "node")) if len(nodes) > 1 else nodes[0],
        state,
        _percent([waiting_share(track, job) for track in tracks if track.looks and track.waiting]),
        _percent([track.cpu for track in tracks if track.cpu is not None]),
        where,
    ]


def _fitting(text: str, otherwise: str) -> str:
    return text if len(text) <= _WIDEST_LIST else otherwise


def _percent(shares: list[float]) -> str:
    return f"{fmean(shares):.0%}" if shares else "-"
