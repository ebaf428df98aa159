"""What to say when the log names no cause: what it does show, the likely causes, and the next command."""

from typing import NamedTuple

from ringdoctor.causes import advice
from ringdoctor.causes.advice import running_job
from ringdoctor.logs.events import Event
from ringdoctor.logs.job import LoggedJob
from ringdoctor.logs.rules import ending
from ringdoctor.logs.rules.collectives import RECORDER
from ringdoctor.logs.rules.exits import is_training, killed_by
from ringdoctor.logs.rules.sockets import failed_connections
from ringdoctor.logs.rules.table import not_outlived
from ringdoctor.logs.rules.wording import check_command, finding, who, word
from ringdoctor.messages.kinds import CLOSED, TIMED_OUT, Kind
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import rank_list, sentence

_DEBUG = (
    "Run it again with NCCL's log turned on, and pass the output of every node:\n  export NCCL_DEBUG=INFO"
)
_IF_IT_HANGS = f"If it hangs, run it with:\n{RECORDER}"


class Doubt(NamedTuple):
    """What a log shows, the causes that it leaves open, and the next step."""

    seen: str
    likely: list[str]
    events: list[Event]
    step: str


def explain(job: LoggedJob, signs: list[Event], *, stuck: bool, unread: list[str]) -> Finding:
    """Report what a log without a cause shows, the likely causes, and how to tell them apart.

    `stuck` says that Flight Recorder dumps agree, and show a collective that never ended. `unread` is the
    job's stderr, where it was left out.
    """
    foreign = not is_training(job) and all(event.kind in (Kind.TRACEBACK, Kind.EXCEPTION) for event in signs)
    doubt = _failure(job, signs) if signs and not foreign else _silence(job)
    if stuck:
        seen = "Every rank that left a dump entered the same collective, and it never ended."
        likely = ["rdma.unreachable", "socket.mtu", "gpu.p2p", "gpu.hardware"]
        doubt = Doubt(
            seen, likely, doubt.events, "Test the network and the GPUs:\n" + check_command(job.members)
        )
    if unread:
        doubt = doubt._replace(step=f"{_with_stderr(job, unread)}\n{doubt.step}".rstrip())
    ranking = f" Likely causes, in order: {', '.join(doubt.likely)}." if doubt.likely else ""
    return finding(
        "job.undetermined", doubt.events, doubt.seen + ranking, doubt.step, severity="note", nodes=()
    )


def unjudged_speed(job: LoggedJob, figure: Event, why: str) -> Finding:
    """Report a job that ran to no fault, at a speed that nothing in the log vouches for."""
    step = (
        "Compare it with the same job on one node, and measure the links:\n"
        f"  ringdoctor explain LOG --baseline ONE_NODE_LOG\n{check_command(job.members, 'bench')}"
    )
    if not job.summary().network:
        step += f"\n{_DEBUG}"
    return finding("job.undetermined", [figure], why, step, severity="note", nodes=())


def alone(job: LoggedJob, asked: Evidence) -> Finding:
    """Report a job that worked with one rank, although its script asks for several nodes."""
    summary = (
        "The launch script asks for several nodes, and the log shows a world size of 1. The other nodes are "
        "idle, or each trains by itself. Likely causes, in order: launch.missing-srun, launch.shape."
    )
    step = f"Look for the mistake in the script:\n  ringdoctor lint {word(asked.file or 'SCRIPT')}"
    sizes = job.log(Kind.MEMBER, Kind.WORLD, Kind.INIT)
    found = finding("job.undetermined", sizes, summary, step, severity="note", nodes=())
    found.evidence.append(asked)
    return found


def without_stderr(job: LoggedJob, unread: list[str]) -> Finding:
    """Report a job that was at work where its stdout ends, and whose stderr lies beside that unread."""
    summary = f"The job was at work where its stdout ends, but a crash would show only in {unread[0]}."
    step = _with_stderr(job, unread)
    return finding("job.undetermined", job.progress[-1:], summary, step, severity="note", nodes=())


def _with_stderr(job: LoggedJob, unread: list[str]) -> str:
    files = " ".join(map(word, [*job.log.files, *unread])) if len(job.log.files) == 1 else "FOLDER"
    return f"Name the files of stderr too:\n  ringdoctor explain {files}"


def _failure(job: LoggedJob, signs: list[Event]) -> Doubt:
    log = job.log
    check = "Test the network as the job sees it:\n" + check_command(job.members)
    if lead := _lead(job):
        return lead
    if events := failed_connections(job) + log(Kind.GLOO_CONNECT, Kind.GLOO_MESH):
        return _unconnected(job, events, check)
    if events := [event for event in log(Kind.BOOTSTRAP_GARBLED) if event.says("empty-address")]:
        seen = "A rank was to connect to an empty address, as when its peer found no interface."
        return Doubt(seen, ["socket.no-interface", "nccl.version-mismatch"], events, check)
    if events := log(Kind.BOOTSTRAP_GARBLED):
        seen = "A rank received a start-up message that it did not expect."
        return Doubt(
            seen,
            ["nccl.version-mismatch", "rdma.mixed", "env.differs", "job.collective-mismatch"],
            events,
            check,
        )
    if events := log(Kind.COMPLETION):
        seen = (
            "An RDMA transfer failed with a status that follows from an earlier error, here or at the peer."
        )
        return Doubt(
            seen, ["job.rank-failed", "rdma.unreachable", "gpu.p2p"], events, f"Add the peer's log. {check}"
        )
    if events := log(*TIMED_OUT):
        return _timeout(job, events, check)
    if events := log(*CLOSED):
        seen = (
            "A peer closed its connection. That is the echo of a failure elsewhere, and no sign of a "
            "network fault."
        )
        step = "Pass the output of every node, with stderr: the first rank to fail has the reason."
        return Doubt(seen, ["job.rank-failed", "host.oom-killed"], events, step)
    if events := log(Kind.TIME_LIMIT, Kind.CANCELLED, Kind.STOPPED) or _only_terminated(job, signs):
        if log.has(Kind.TIME_LIMIT) and (job.worked or not job.hosts):
            seen = "The scheduler ended the job at its time limit, with no error before that."
            step = "Ask for more time, or resume from a checkpoint. If it fell silent long before, it hung."
            return Doubt(seen, [], events, step)
        if job.worked or not job.hosts:
            seen = "The job was stopped from outside, with no error before that."
            return Doubt(seen, [], events, "" if job.hosts else _DEBUG)
        return _silence(job)._replace(events=events)
    if (events := log(Kind.CRASH)) and not log.has(Kind.NCCL_ERROR):
        seen = "A process crashed, and these lines do not say why."
        return Doubt(seen, [], events, running_job.FAULT_HANDLER)
    step = check if job.hosts else _DEBUG
    return Doubt("The job failed, and these lines do not say why.", [], log(Kind.NCCL_WARNING) + signs, step)


def _unconnected(job: LoggedJob, events: list[Event], check: str) -> Doubt:
    seen = "A rank could not connect to a peer. The peer had already died, or its address leads elsewhere."
    likely = ["job.rank-failed", "socket.wrong-interface", "socket.blocked"]
    if job.log.has(Kind.GLOO_MESH):
        name_it = advice.socket.name_interface("GLOO_SOCKET_IFNAME", "INTERFACE")
        return Doubt(seen, ["rendezvous.loopback", *likely], events, f"{name_it}\n{check}")
    return Doubt(seen, likely, events, check)


def _only_terminated(job: LoggedJob, signs: list[Event]) -> list[Event]:
    """Return the exits by SIGTERM, if nothing else went wrong."""
    terminated = killed_by(job, "SIGTERM")
    return terminated if set(signs) <= set(terminated) else []


def _lead(job: LoggedJob) -> Doubt | None:
    """Return the first warning that the job did not get past, unless it is known to be an echo."""
    warnings = not_outlived(job, job.log(Kind.NCCL_WARNING))
    if not job.log.has(Kind.TIME_LIMIT, Kind.CANCELLED) or job.log.has(Kind.NCCL_ERROR):
        warnings = _with_library_warnings(job, warnings)
    own = [event for event in warnings if not event.is_echo]
    # A warning that follows a timeout or a closed connection is part of the tearing down.
    earlier = job.fatal(job.log(*CLOSED, *TIMED_OUT, Kind.COMPLETION))[:100] + failed_connections(job)[:100]
    leads = [event for event in own[:100] if not any(map(event.follows, earlier))]
    if not leads:
        return None
    meaning = leads[0].message.meaning if leads[0].message else ""
    seen = f"The lead is this warning from {who(leads[:1])}: {leads[0].text.rstrip('.')}. "
    step = "Start from that line: look it up, with the version, in the issues of the library that printed it."
    if not job.hosts:
        step += f"\n{_DEBUG}"
    return Doubt(seen + (meaning or "ringdoctor does not know it."), [], leads, step)


def _with_library_warnings(job: LoggedJob, warnings: list[Event]) -> list[Event]:
    """Put the other libraries' warnings that we know before NCCL's, and the last unknown one after them."""
    below = not_outlived(job, job.log(Kind.LIBRARY_WARNING))
    known = [event for event in below if event.message and event.message.meaning]
    return known + warnings + below[-1:]


def _timeout(job: LoggedJob, events: list[Event], check: str) -> Doubt:
    seen = f"{sentence(who(events))} gave up waiting. A timeout says only that some rank did not take part."
    waited = {event.rank for event in events if event.rank is not None}
    if job.ranks and len(waited) < job.ranks <= 2 * len(waited):
        seen += f" No timeout is logged for {rank_list(set(range(job.ranks)) - waited)}: look there first."
    record = f"To learn which rank, run with this and give `ringdoctor explain` the dumps:\n{RECORDER}"
    if job.worked or any(int(event["seq"] or 0) > 10 for event in events):
        return Doubt(seen, ["job.collective-mismatch", "job.rank-failed", "gpu.hardware"], events, record)
    early = ["gpu.p2p"] if job.spread is False else ["socket.wrong-interface", "socket.mtu", "gpu.p2p"]
    return Doubt(seen, ["job.collective-mismatch", *early], events, f"{record}\n{check}")


def _silence(job: LoggedJob) -> Doubt:
    log = job.log
    check = "If the job hangs here, test the network as it sees it:\n" + check_command(job.members)
    last = sorted(
        log(Kind.INIT, Kind.BOOTSTRAPPED, Kind.CONNECTED, Kind.CHANNEL, Kind.LOCAL_CHANNEL, Kind.BOOTSTRAP),
        key=lambda e: -e.line,
    )
    last = list({event.place: event for event in reversed(last)}.values())
    if losses := ending.diverged(job):
        seen = "The job kept running, but its loss is not a number where the log ends."
        return Doubt(seen, [], losses, running_job.NOT_A_NUMBER)
    if first_steps := ending.only_a_first_step(job):
        seen = "The job reported its first step, and the log shows no error and no second one."
        return Doubt(seen, ["job.collective-mismatch"], first_steps, _IF_IT_HANGS)
    if job.worked and (starts := ending.restarted(job)):
        seen = "The log holds several runs. The last one started, and shows no error and no sign of work."
        return Doubt(seen, [], starts, _DEBUG)
    if bars := ending.standing(job):
        last = bars + last
        if job.worked:
            seen = "The job had worked, and the log ends with a progress bar that has not moved."
            return Doubt(seen, ["job.collective-mismatch"], bars, _IF_IT_HANGS)
    if not job.hosts and len(last) == len(bars):
        seen = (
            "Nothing here shows how a distributed job went: no line from NCCL, and no error from torch or "
            "a launcher."
        )
        return Doubt(seen, [], [], _DEBUG)
    if len(last) == len(bars) and not log.has(Kind.NETWORK, Kind.SOCKETS, Kind.ADAPTERS, Kind.COMMUNICATOR):
        seen = "The log shows no error and no sign of work, and NCCL does not tell how far it got."
        return Doubt(seen, [], bars, _DEBUG)
    if job.spread is False or (not job.spread and log.has(Kind.LOCAL_CHANNEL)):
        step = "If the job hangs here, see whether it runs with:\n  export NCCL_P2P_DISABLE=1"
        seen = "The log ends while NCCL starts or just after, with no error and no sign of work."
        return Doubt(seen, ["gpu.p2p", "job.collective-mismatch"], last, step)
    if job.started or log.has(Kind.CONNECTED, Kind.CHANNEL):
        seen = "NCCL started, and the log ends with no error and no sign that a collective finished."
        return Doubt(
            seen,
            ["job.collective-mismatch", "socket.wrong-interface", "socket.mtu", "rdma.unreachable"],
            last,
            check,
        )
    if log.has(Kind.BOOTSTRAPPED, Kind.COMMUNICATOR):
        seen = "The ranks exchanged their first small messages, and the log ends at the first large one."
        return Doubt(seen, ["socket.mtu", "socket.blocked"], last, check)
    if job.ranks and len(job.steps) == job.ranks:
        seen = "Every rank began NCCL's initialisation, and none got through its first connections."
        return Doubt(seen, ["socket.blocked", "socket.wrong-interface"], last, check)
    seen = "The log ends before NCCL has connected its ranks, with no error."
    return Doubt(seen, ["rendezvous.missing-ranks", "socket.wrong-interface", "socket.blocked"], last, check)
