"""How the job ended: with signs of trouble, or well, which needs evidence of work at the end."""

from ringdoctor.logs.events import Event
from ringdoctor.logs.job import WORK, LoggedJob
from ringdoctor.logs.read.endings import ending_of
from ringdoctor.logs.rules.exits import is_distributed, not_ignored
from ringdoctor.logs.rules.last_words import complaints
from ringdoctor.logs.rules.sockets import failed_connections
from ringdoctor.messages.kinds import COMMUNICATION, ENDED, Kind

_NEAR_THE_END = 40
"""Lines that may follow a lone report or a bare bar, such as a summary."""
_OF_A_START = (Kind.UNRESOLVED, Kind.STORE_RETRY, Kind.MPI_CONNECT, Kind.PLUGIN_ERROR, Kind.FORCED_KILL)
_GRAVE = (
    *(
        Kind.QUOTED_EXCEPTION,
        Kind.NCCL_WARNING,
        Kind.STATED,
        Kind.SUGGESTED,
        Kind.VERBS_FAILED,
        Kind.CUDA_ERROR,
        Kind.KERNEL_FAULT,
        Kind.TRACEBACK,
        Kind.EXCEPTION,
    ),
    *(
        Kind.BARE_CONNECT_ERROR,
        Kind.ADDRESS_TAKEN,
        Kind.LOOKUP_FAILED,
        Kind.DOWNLOAD,
        Kind.RAS,
        Kind.FIRST_FAILURE,
        Kind.UNWOUND,
    ),
)


def trouble(job: LoggedJob) -> list[Event]:
    """Signs that the job failed. A warning that it outlived is not one."""
    log = job.log
    ends = [event for event in log(*ENDED) if event["code"] != "0"]
    outlived = (*WORK, Kind.CONNECTED, Kind.INIT)
    warnings = not_ignored(job, log.not_followed_by(log(*_GRAVE), *outlived))
    if not log.has(Kind.PLUGIN_START):  # a plugin that cannot start leaves the job to the next network
        warnings += log.not_followed_by(log(Kind.PLUGIN_ERROR), *outlived, Kind.NETWORK, Kind.OUTPUT)
    if not job.failed:  # ranks that leave after a known end cut each other off
        finished = log.last_lines(Kind.FINISHED)
        warnings = [e for e in warnings if not (e.is_echo and e.line > finished.get(e.file, e.line))]
    if log.has(Kind.ADAPTER_CLOSED):
        warnings = [event for event in warnings if event["call"] != "ibv_open_device"]
    lost_contact = job.fatal(log.not_followed_by(log(*COMMUNICATION), Kind.FINISHED))
    left = job.worked and log.has(Kind.PYTHON_EXIT)
    if (left or log.has(Kind.FINISHED, Kind.FAREWELL)) and not log.has(Kind.TRACEBACK):
        # The first rank to leave closes the store, and the other ranks and torchruns miss it.
        lost_contact = [e for e in lost_contact if e.kind not in (Kind.STORE_CLOSED, Kind.STORE_ERROR)]
    signs = lost_contact + failed_connections(job) + warnings + ends
    return signs or _after_the_work(job) or complaints(job)


def _after_the_work(job: LoggedJob) -> list[Event]:
    """Return what a start-up may outlive, but has no place below the last step, even if NCCL then closes."""
    dated = job.log.last_lines(*WORK)
    events = not_ignored(job, job.log(*_OF_A_START, Kind.TRACEBACK))
    # NCCL's whole start can land below the steps, when stdout is buffered and stderr is not.
    connected = job.log.last_lines(Kind.CONNECTED)
    events = [event for event in events if not (event.pid and event.line < connected.get(event.file, 0))]
    return [event for event in events if event.line > dated.get(event.file, event.line)]


def ended_well(job: LoggedJob) -> bool:
    """Whether the job finished, or was still at work where the log ends. A start-up that ended is neither."""
    if not job.worked or only_a_first_step(job) or standing(job) or diverged(job) or restarted(job):
        return False
    log = job.log
    said_goodbye = bool(log.not_followed_by(log(Kind.FAREWELL), Kind.PROGRESS))
    if job.kept_working or (said_goodbye and any(event["reading"] for event in job.progress)):
        return True
    lately = any(log.files[event.file] - event.line <= _NEAR_THE_END for event in job.progress)
    if shows_ranks(job):
        measured = log.has(*WORK[1:]) or any(map(_is_a_rate, job.progress))
        # torch warns of a group that is left open on stderr, where an exception would stand too.
        left = log.not_followed_by(log(Kind.PYTHON_EXIT), Kind.PROGRESS) and not log.has(Kind.TRACEBACK)
        left_after_results = bool(left) and any(event["reading"] for event in job.progress)
        return lately or measured or said_goodbye or job.ended_in_order or left_after_results
    return log.has(Kind.TOKENS, Kind.FLOPS, Kind.FINISHED) or (lately and job.drew_a_bar)


def _is_a_rate(event: Event) -> bool:
    """Whether a line of progress is more than a setting or the bar of a start-up could be."""
    return not (event["counter"] or event["drawn"] or event.says("finite-loss"))


def shows_ranks(job: LoggedJob) -> bool:
    """Whether anything shows that the job is distributed. Often only rank 0 prints, and nothing does."""
    log = job.log
    ranked = any(event.rank or event.task for event in log(*WORK, Kind.FAREWELL, Kind.DONE))
    return ranked or is_distributed(job) or log.has(Kind.TEST_ROW, Kind.MET, Kind.AGENTS_MET)


def only_a_first_step(job: LoggedJob) -> list[Event]:
    """Return the reports of step 0, where nothing else shows work. Ranks that differ hang right after it."""
    has_more = job.ended_in_order or job.log.has(*WORK[1:], Kind.FAREWELL, Kind.DONE)
    return job.progress if not has_more and all(event.says("first-step") for event in job.progress) else []


def diverged(job: LoggedJob) -> list[Event]:
    """Return the losses that are not a number, where no finite one stands beside or below them."""
    losses = job.log(Kind.NOT_A_NUMBER)
    finite = [event for event in job.log(Kind.PROGRESS) if losses and event.says("finite-loss")]
    last = {event.file: event.line for event in sorted(finite, key=lambda event: event.line)}
    return [event for event in losses if event.line > last.get(event.file, 0)]


def restarted(job: LoggedJob) -> list[Event]:
    """Return a launcher's or a test's second start, below all the work of its file and with no end."""
    log = job.log
    work = log.last_lines(*WORK)
    starts = log(Kind.LAUNCH, Kind.TEST_START)
    before = {(e.file, e.message) for e in starts if e.line < work.get(e.file, 0)}
    again = [event for event in starts if (event.file, event.message) in before]
    return log.not_followed_by(again, *WORK, Kind.FAREWELL, Kind.DONE, Kind.PYTHON_EXIT)[-1:]


def standing(job: LoggedJob) -> list[Event]:
    """Return the progress bars that never moved, where no work follows them."""
    if "Destroy COMPLETE" in job.steps.values():
        return []
    last = {event.file: event for event in job.log.not_followed_by(job.log(Kind.NOT_BEGUN), *WORK)}
    return [bar for bar in last.values() if not _moved(job, bar)][-1:]


def _moved(job: LoggedJob, bar: Event) -> bool:
    """Whether a bar moved after all. It keeps its line's number when redrawn, and may count no work."""
    drawn = [event for event in ending_of(job.log, bar.file) if event.line >= bar.line and event.says("bar")]
    if drawn:
        return not drawn[-1].says("empty-bar")
    return job.kept_working and job.log.last_lines(*WORK).get(bar.file, bar.line) == bar.line
