"""The first rank to fail, where it failed for a reason of its own."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.causes.advice import running_job
from ringdoctor.logs.events import Event
from ringdoctor.logs.job import WORK, LoggedJob
from ringdoctor.logs.rules.wording import finding, first, who
from ringdoctor.messages.kinds import CLOSED, COMMUNICATION, TIMED_OUT, Kind
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import sentence
from ringdoctor.rules.job.first_failure import Suspect, own_failures

_SIGNALS = {"4": "SIGILL", "6": "SIGABRT", "7": "SIGBUS", "8": "SIGFPE", "9": "SIGKILL", "11": "SIGSEGV"}
_SIGNALS |= {"1": "SIGHUP", "2": "SIGINT", "15": "SIGTERM"}
_WORDS = {"killed": "9", "segmentation fault": "11", "aborted": "6", "bus error": "7", "terminated": "15"}
_ECHOES = (*CLOSED, Kind.NCCL_ERROR, Kind.STORE_ERROR, Kind.NCCL_WARNING, Kind.CONNECT_FAILED)
_PYTHONS_OWN = (Kind.TRACEBACK, Kind.EXCEPTION, Kind.QUOTED_EXCEPTION, Kind.CUDA_ERROR, Kind.KERNEL_FAULT)
_EXIT_MINUS_ONE = 255
_NEARBY = 25
_FIX = "Fix that error first. The closed connections and timeouts on the other ranks follow from it."


def signal_of(event: Event) -> str | None:
    """Return the name of the signal that ended a process, however its launcher wrote it."""
    number = event["number"] or _WORDS.get(event["word"].lower()) or _signal_in(int(event["code"] or 0))
    return event["signal"] or _SIGNALS.get(number)


def _signal_in(code: int) -> str:
    """Python reports signal 9 as -9, a shell as 137, and a wrapper that exits with -9 as 247."""
    if code < 0:
        return str(-code)
    if code == _EXIT_MINUS_ONE:
        return ""
    return str(code - 128 if code < 160 else 256 - code)


def killed_by(job: LoggedJob, signal: str) -> list[Event]:
    """Return the exits that the named signal caused."""
    return [event for event in job.log(Kind.EXIT) if signal_of(event) == signal]


def own_errors(job: LoggedJob) -> Iterator[Finding]:
    """Blame an exception or a death that no failure of communication came before."""
    errors = _errors(job)
    if errors and is_training(job):
        error = _earliest(errors)
        alike = [event for event in errors if event.text[:40] == error.text[:40]]
        everywhere = (job.ranks or 0) > 1 and len({event.rank for event in alike} - {None}) == job.ranks
        fix = _FIX
        if error.kind == Kind.KERNEL_FAULT:
            fix += "\nTo see which kernel it was:\n  export CUDA_LAUNCH_BLOCKING=1"
        yield finding(
            "job.rank-failed",
            [error, *alike],
            f"{'Every rank' if everywhere else sentence(who(alike))} failed with an error of its own: "
            f"{error.text[:200].rstrip('.')}.",
            fix,
        )
    else:
        yield from _deaths(job)


def _errors(job: LoggedJob) -> list[Event]:
    log = job.log
    errors = log(Kind.EXCEPTION, Kind.KERNEL_FAULT) + [
        e for e in log(Kind.CUDA_ERROR) if not e.says("from-cuda-call")
    ]
    if not errors and log.has(Kind.TRACEBACK):
        errors = log(Kind.QUOTED_EXCEPTION)  # behind a prefix that is not known
    if not errors and job.failed and not log.has(*COMMUNICATION):
        # A download or a server of the program's own, which reads like a fault between the ranks.
        errors = [event for event in log(Kind.DOWNLOAD, Kind.ADDRESS_TAKEN) if event.says("exception-line")]
    errors = job.fatal(errors)
    if not job.failed and not log.has(*COMMUNICATION):
        errors = log.not_followed_by(errors, Kind.NETWORK, Kind.READY, Kind.CONNECTED)
        errors = [e for e in errors if not job.worked or log.files[e.file] - e.line < _NEARBY]
        errors = _never_outlived(job, errors)
        # torchrun reports a rank that dies, so one that it let reach a farewell had caught its exception.
        launched = {event.file for event in log(Kind.LAUNCH) if event.says("from-torchrun")}
        last = set(log.not_followed_by(errors, Kind.FAREWELL))
        errors = [event for event in errors if event.file not in launched or event in last]
    deaths = (
        killed_by(job, "SIGKILL")
        + killed_by(job, "SIGSEGV")
        + job.fatal(log(Kind.NCCL_WARNING, Kind.CONNECT_FAILED))
    )
    lost_contact = log(*COMMUNICATION, Kind.STOPPED)
    missed = [event for event in lost_contact if event.says("heartbeat")]  # the next one may arrive
    before = [event for event in lost_contact if not event.says("heartbeat")]
    before += log.not_followed_by(missed, *WORK) + log.not_followed_by(deaths, Kind.READY, Kind.NETWORK)
    return _unprovoked(not_ignored(job, errors), before)


def _never_outlived(job: LoggedJob, errors: list[Event]) -> list[Event]:
    """Drop the exceptions that the job had printed before and worked on. It catches those."""
    last_work = job.log.last_lines(*WORK)
    outlived = {e.text[:40] for e in job.log(Kind.EXCEPTION) if e.line < last_work.get(e.file, 0)}
    return [event for event in errors if event.text[:40] not in outlived]


def not_ignored(job: LoggedJob, events: list[Event]) -> list[Event]:
    """Drop the tracebacks and exceptions that Python only printed, as in a destructor, or that do no harm."""
    log = job.log
    ignored = {(e.file, e.line + n) for e in log(Kind.IGNORED_EXCEPTION)[-1000:] for n in range(_NEARBY)}
    harmless = [event for event in log(Kind.HARMLESS) if event.says("raised")][-1000:]
    leading_to_harmless = {(event.file, event.line - n) for event in harmless for n in range(_NEARBY)}

    def is_excused(event: Event) -> bool:
        if event.kind == Kind.TRACEBACK and (event.file, event.line) in leading_to_harmless:
            return True
        return event.kind in _PYTHONS_OWN and (event.file, event.line) in ignored

    return [event for event in events if not is_excused(event)]


def _deaths(job: LoggedJob) -> Iterator[Finding]:
    log = job.log
    outside = log(Kind.FORCED_KILL, Kind.STOPPED, Kind.CANCELLED, Kind.TIME_LIMIT)
    failures = [event for event in log(Kind.EXIT) if signal_of(event) not in ("SIGKILL", "SIGTERM", None)]
    killed = _unprovoked(job.fatal(killed_by(job, "SIGKILL")), outside + log(*TIMED_OUT) + failures)
    crashed = job.fatal(killed_by(job, "SIGSEGV") + [e for e in log(Kind.CRASH) if not e.says("aborted")])
    crashed = _unprovoked(crashed, outside + log(*COMMUNICATION, Kind.NCCL_WARNING, Kind.CONNECT_FAILED))
    if killed and not log.has(Kind.WATCHDOG):
        name, host = _culprit(job, killed)
        yield finding(
            "host.oom-killed",
            killed,
            f"{sentence(name)} was ended by SIGKILL, with no error of its own. Nearly always the kernel does "
            "that when main memory runs out. The log cannot rule out a person or a scheduler.",
            advice.host.out_of_memory(host),
            nodes=[host],
        )
    elif crashed and is_training(job) and not log.has(Kind.WATCHDOG):
        name, host = _culprit(job, crashed)
        fix = running_job.FAULT_HANDLER
        yield finding(
            "job.rank-failed", crashed, f"{sentence(name)} crashed in native code.", fix, nodes=[host]
        )


def departures(job: LoggedJob) -> Iterator[Finding]:
    """Blame a rank that left, where its reason is not in these logs."""
    log = job.log
    if log.has(
        *TIMED_OUT, Kind.STOPPED, Kind.TIME_LIMIT, Kind.GLOO_MESH, Kind.CONNECT_FAILED, Kind.NCCL_WARNING
    ):
        return
    exits = [e for e in log(Kind.EXIT) if signal_of(e) not in ("SIGTERM", "SIGINT", "SIGHUP", "SIGKILL")]
    exits = [event for event in exits if event["code"] != "0"]
    exits = _unprovoked(job.fatal(exits), log(*COMMUNICATION, Kind.CANCELLED, Kind.CUDA_ERROR))
    fix = "Its own error is not in these logs. Add the output of every node, with stderr, and ask again."
    is_named = log.has(*CLOSED, Kind.FAILURE_RANK) or any(event["local"] for event in exits[:1])
    # A launcher names the first rank with a bad status, which may have lost a peer that left with status 0.
    echoed = {str(event.rank) for event in log(Kind.GLOO_CLOSED)}
    if exits and _rank_and_host(job, exits[0])[0] in echoed:
        exits = []
    if exits and is_distributed(job) and (is_named or not log.has(Kind.TRACEBACK)):
        name, host = _culprit(job, exits)
        how = signal_of(exits[0]) or f"status {exits[0]['code'] or 'other than 0'}"
        yield finding(
            "job.rank-failed", exits, f"{sentence(name)} ended first, with {how}.", fix, nodes=[host]
        )
    elif events := log(Kind.GLOO_CLOSED):
        address = first(events, "address")
        hosts = [host.name for host in job.named if host.bootstrap and host.bootstrap[1] == address]
        summary = (
            f"A rank{f' at {address}' if address else ''} went away while the others were talking to it."
        )
        yield finding("job.rank-failed", events, summary, fix, nodes=hosts)
    elif events := [event for event in log(Kind.STORE_CLOSED) if event.says("id-lookup")]:
        summary = (
            "The process that hosts the store, rank 0 or its torchrun, went away after the others had joined."
        )
        yield finding("job.rank-failed", events, summary, fix, nodes=[job.host_of.get(0)])


def is_training(job: LoggedJob) -> bool:
    """Say whether the logs are a distributed job's, or at least those of a program that trains."""
    return is_distributed(job) or job.kept_working or job.log.has(Kind.FRAMEWORK)


def is_distributed(job: LoggedJob) -> bool:
    """Say whether the logs are a distributed job's. A traceback alone may come from any program."""
    ranked = any(
        event.rank is not None for event in job.log(Kind.EXCEPTION, Kind.KERNEL_FAULT, Kind.CUDA_ERROR)
    )
    signs = (
        Kind.DISTRIBUTED,
        Kind.MEMBER,
        Kind.WRAPPER,
        Kind.EXIT,
        Kind.HARMLESS,
        Kind.VERSION_MENTIONED,
        Kind.WORLD,
        Kind.STORE_FRAME,
        Kind.STORE_RETRY,
        Kind.CUDA_ERROR,
        Kind.KERNEL_FAULT,
        *COMMUNICATION,
    )
    return ranked or bool(job.hosts) or job.log.has_workers or job.log.has(*signs)


def _unprovoked(events: list[Event], causes: list[Event]) -> list[Event]:
    """Drops what follows one of the causes in its file. A closed connection excuses only its own rank."""
    earliest: dict[tuple[str, object], int] = {}
    for other in causes if events else ():
        voice = _voice(other) if other.kind in _ECHOES else None
        for key in ((other.file, voice), (other.file, "any")):
            earliest[key] = min(other.line, earliest.get(key, other.line))

    def provoked(event: Event) -> bool:
        voices = ("any",) if _voice(event) is None else (None, _voice(event))
        return any(earliest.get((event.file, voice), event.line) < event.line for voice in voices)

    return own_failures(Suspect(event, echo=provoked(event)) for event in events)


def _voice(event: Event) -> object:
    if event.kind == Kind.EXIT and (event["failed"] or event.host):
        return event["failed"] or event.host
    if event.rank is not None:
        return event.rank
    return event.host if event.task is None else event.task


def _earliest(events: list[Event]) -> Event:
    """Return the first error. The nodes' clocks give an order, but are too far apart to measure by."""
    timed = all(event.time for event in events)

    def position(event: Event) -> tuple[str, bool, int]:
        time = event.time if timed else None
        return time or "", event.rank is None, event.line

    return own_failures(Suspect(event, position=position(event)) for event in events)[0]


def _rank_and_host(job: LoggedJob, end: Event) -> tuple[str, str | None]:
    """Return whose end this is. torchrun's summary names both, a few lines above the exit code."""
    host, rank = end.host, end["failed"]
    for title in job.log(Kind.FIRST_FAILURE)[:1000]:
        if title.file == end.file and not rank:
            below = [e for e in job.log(Kind.FAILURE_HOST, Kind.FAILURE_RANK) if e.follows(title)]
            host, rank = host or first(below, "name") or None, first(below, "failed")
    return rank, job.host_of.get(int(rank), host) if rank else host


def _culprit(job: LoggedJob, events: list[Event]) -> tuple[str, str | None]:
    """Return who ended first, in words, and on which host."""
    event = events[0]
    rank, host = _rank_and_host(job, event)
    if rank:
        name = f"rank {rank}"
    elif event["local"]:
        name = f"local rank {event['local']}"
    else:
        name = "a process"
    return name + (f" on {host}" if host else ""), host
