"""Words for what a rank is doing, and whether that is ordinary work."""

from ringdoctor.model.job import Process
from ringdoctor.rules.job.places import Activity
from ringdoctor.rules.job.timeline import Timeline, Track, is_working, wait_kind

_COMPILERS = ("cc1plus", "cc1", "nvcc", "cicc", "ptxas", "ninja", "hipcc", "clang")
_ORDINARY = {
    Activity.CHECKPOINT: "writing a checkpoint",
    Activity.COMPILE: "compiling",
    Activity.IMPORT: "importing modules",
}
_WAITS = {
    "sleep": "asleep",
    "file": "blocked on a file",
    "pipe": "blocked on a pipe",
    "socket": "blocked on a socket",
    "lock": "waiting for a file lock",
    "child": "waiting for a child process",
    "futex": "waiting for a lock or a thread",
    "poll": "waiting for input",
}
_WAITS_WITH_TARGET = {
    "file": "blocked on the file {}",
    "pipe": "blocked on the pipe {}",
    "socket": "blocked on its connection to {}",
    "lock": "waiting for the lock on {}",
}


def ordinary_work(track: Track) -> str | None:
    """Name the work for which the other ranks ordinarily wait, such as a checkpoint."""
    if track.activity in _ORDINARY:
        return _ORDINARY[track.activity]
    if any(child.command in _COMPILERS for child in track.rank.children):
        return _ORDINARY[Activity.COMPILE]
    return None


def is_busy(track: Track) -> bool:
    """Say whether a rank works, itself or through the children that it waits for."""
    if track.working:
        return True
    delegates = waits_for_a_worker(track) or ordinary_work(track) or wait_kind(track.rank) == "child"
    return bool(delegates) and any(is_working(child, track.seconds) for child in track.children())


def waits_for_a_worker(track: Track) -> bool:
    """Say whether a rank waits for its data loader. Without stacks, its workers' name must tell."""
    if track.place:
        return track.activity is Activity.NEXT_BATCH
    has_workers = any(child.command == "pt_data_worker" for child in track.rank.children)
    return has_workers and wait_kind(track.rank) == "poll"


def describe(track: Track, job: Timeline) -> str:
    """Return what follows `It is`, such as `at train.py:7 in load, blocked on the file /data/7.bin`."""
    parts = [f"at {track.place.position}"] if track.place else []
    if waits_for_a_worker(track):
        parts.append(_worker(track, job))
    elif work := ordinary_work(track):
        parts += [work, "" if is_busy(track) else blocked_on(track.rank)]
    elif track.working:
        parts.append("working")
    else:
        parts.append(blocked_on(track.rank))
    return ", ".join(filter(None, parts)) or "outside the collective"


def blocked_on(process: Process) -> str:
    """Return what a process waits for, such as `asleep`, or nothing where that is not known."""
    kind, wait = wait_kind(process), process.waits_for
    words = _WAITS.get(kind, "")
    if wait and wait.target and kind in _WAITS_WITH_TARGET:
        words = _WAITS_WITH_TARGET[kind].format(wait.target)
    if wait and wait.holder:
        words += f", which process {wait.holder} holds"
    if process.state == "D" and process.waits_in:
        words += f" (in the kernel's {process.waits_in})"
    return words


def _worker(track: Track, job: Timeline) -> str:
    for child in track.rank.children:
        place = job.place(child)
        if place:
            holds_a_batch = any(frame.function == "fetch" for frame in place.stack)
        else:
            holds_a_batch = child.command == "pt_data_worker" and wait_kind(child) != "poll"
        if child.state == "T":
            return f"waiting for its data-loader worker {child.pid}, which was stopped by a signal"
        if holds_a_batch:
            doing = ", ".join(filter(None, [f"at {place.position}" if place else "", blocked_on(child)]))
            return f"waiting for its data-loader worker {child.pid}, which is {doing or 'working'}"
    return "waiting for a data-loader worker"
