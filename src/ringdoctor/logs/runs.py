"""Tells apart the runs that were appended to one file, so that an earlier failure is not the last run's."""

import re

from ringdoctor.logs.events import Event, Log
from ringdoctor.logs.job import BUFFERED_LINES, WORK
from ringdoctor.messages.kinds import COMMUNICATION, DESCRIPTIVE, ENDED, Kind

_OF_A_START = (
    Kind.LAUNCH,
    Kind.AGENTS_MET,
    Kind.MET,
    Kind.MEMBER,
    Kind.BOOTSTRAP,
    Kind.WORLD,
    Kind.DISTRIBUTED,
)
_ENDS = (*ENDED, Kind.EXCEPTION, Kind.GPU_MEMORY, Kind.ORDINAL, Kind.NO_GPU)
_MOST_FILES = 64
_MOST_LAUNCHES = 64
_LATE_PEER_S = 30
"""A launcher that starts within so long of another's end may be a slow node of the same run."""
_WAITING_PEER_S = 1800
"""The same for a launcher that then loses contact, as it would if it were such a node."""


def drop_earlier_runs(log: Log) -> list[Event]:
    """Remove the runs that ended badly above a later one, and return the line that ended each."""
    ends = [event for event in log(*_ENDS) if event["code"] != "0"]
    by_file: dict[str, list[Event]] = {}
    for end in sorted(ends, key=lambda event: event.line):
        by_file.setdefault(end.file, []).append(end)
    work = log.last_lines(*WORK)
    files = list(by_file)[:_MOST_FILES]
    cuts = {file: _cut(log, by_file[file], work.get(file, 0)) for file in files}
    # Only rank 0 may print steps. The other ranks' files then show that they ended alike, and started again.
    dropped = {cut[0].wording for cut in cuts.values() if cut}
    for file in files:
        end = by_file[file][-1]
        if not cuts[file] and file not in work and end.wording in dropped and (start := _restart(log, end)):
            cuts[file] = end, start
    for end, start in filter(None, cuts.values()):
        _drop(log, end, start)
    return [cut[0] for cut in cuts.values() if cut]


def _cut(log: Log, ends: list[Event], last_work: int) -> tuple[Event, int] | None:
    """Return the end of a file's last run but one, and the line at which its last run starts."""
    cuts = [_by_the_clock(log, ends)]
    if above := [end for end in ends if end.line < last_work]:
        start = _start_of_work(log, above, last_work)
        cuts.append((above[-1], start) if start else None)
    return max(filter(None, cuts), key=lambda cut: cut[1], default=None)


def _restart(log: Log, end: Event) -> int | None:
    """Return the line below this end at which a first line of the file comes again."""
    signs = [event for event in log(*_OF_A_START) if event.file == end.file]
    earlier = {event.wording for event in signs if event.line < end.line}
    repeated = {event.wording: event.line for event in signs if event.follows(end)}
    return min((line for wording, line in repeated.items() if wording in earlier), default=None)


def _resumed(log: Log, end: Event) -> int | None:
    """Return the line below a launcher's report of a death, if the work below that has a later time.

    torchrun restarts its ranks without a word.
    """
    work = [event for event in log(*WORK) if event.follows(end) and event.message]
    is_timed = end.kind == Kind.EXIT and end["local"] and end.time and all(event.time for event in work)
    return end.line + 1 if is_timed and work and min(map(_seconds, work)) > _seconds(end) else None


def _start_of_work(log: Log, ends: list[Event], last_work: int) -> int | None:
    """Return the line at which a run that got to work starts below these ends.

    The logs of several nodes, one below the other, look alike. But the peer of a rank that died neither
    finishes nor works on for long, it did not start after that death, and it loses contact.
    """
    end = ends[-1]
    start = _resumed(log, end) or _restart(log, end) or last_work
    finished = log.last_lines(Kind.FINISHED, Kind.FAREWELL).get(end.file, 0) >= last_work
    ended = max((_seconds(event) for event in ends if event.time), default=None)
    starts = [e for e in log(*_OF_A_START) if e.file == end.file and start <= e.line < last_work and e.time]
    started_later = ended is not None and bool(starts) and min(map(_seconds, starts)) > ended
    got_on = last_work - start > (0 if finished or started_later else BUFFERED_LINES)
    return start if got_on and log.last_lines(*COMMUNICATION).get(end.file, 0) < start else None


def _by_the_clock(log: Log, ends: list[Event]) -> tuple[Event, int] | None:
    """Return the last end after whose time a launcher started, and that launcher's line."""
    file = ends[0].file
    lost_contact = log.last_lines(*COMMUNICATION).get(file, 0)
    timed = [end for end in ends if end.time]
    cut = None
    launches = [event for event in log(Kind.LAUNCH) if event.file == file and event.time]
    for launch in launches[-_MOST_LAUNCHES:]:
        end = next((end for end in reversed(timed) if launch.follows(end)), None)
        least = _WAITING_PEER_S if lost_contact > launch.line else _LATE_PEER_S
        if end and (not cut or cut[0] is not end) and _seconds(launch) - _seconds(end) >= least:
            cut = end, launch.line
    return cut


def _seconds(event: Event) -> int:
    """Return an event's time within its year, as if every month had 31 days."""
    month, day, hour, minute, second = map(int, re.findall(r"\d+", event.time or ""))
    return (((month * 31 + day) * 24 + hour) * 60 + minute) * 60 + second


def _drop(log: Log, end: Event, start: int) -> None:
    """Remove the trouble above `start`. NCCL's earlier choices stay, unless the last run logs its own."""
    has_own = any(event.follows(end) for event in log(Kind.BOOTSTRAP))
    for kind, events in log.kinds.items():
        if kind not in DESCRIPTIVE or kind in WORK or has_own:
            first = end.line + 1 if kind in DESCRIPTIVE else start
            events[:] = [event for event in events if event.file != end.file or event.line >= first]
    for lines in (log.endings[end.file], log.grave[end.file]):
        lines[:] = [line for line in lines if line[0] >= start]
