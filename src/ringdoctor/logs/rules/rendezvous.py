"""Faults before the first collective: starting the ranks, and their meeting at the store."""

from collections import Counter
from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.logs.events import Event
from ringdoctor.logs.job import WORK, LoggedJob
from ringdoctor.logs.rules.addresses import is_loopback
from ringdoctor.logs.rules.wording import finding, first, who, with_check, word
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import rank_list, sentence

# NCCL starts only after the rendezvous, so any of these shows that it ended well.
_MET = (
    *WORK,
    Kind.MET,
    Kind.BOOTSTRAP,
    Kind.INIT,
    Kind.NETWORK,
    Kind.CHANNEL,
    Kind.WATCHDOG,
    Kind.NCCL_ERROR,
    Kind.GLOO_CONNECT,
)
_EPHEMERAL = 32768


def faults(job: LoggedJob) -> Iterator[Finding]:
    """Report the faults of starting ranks and their store that a message states outright."""
    log = job.log
    if events := job.fatal(log(Kind.VARIABLE_MISSING)):
        yield finding(
            "rendezvous.env-missing",
            events,
            f"The program needs {first(events, 'name', 'its rank and the world size')}, which its launcher "
            "did not set.",
            advice.fix("rendezvous.env-missing"),
        )
    yield from _port(job)
    yield from _names(job)
    if events := job.fatal(log(Kind.BAD_SETTING)):
        names = [
            event for name in ("NCCL_ALGO", "NCCL_PROTO", "NCCL_COMM_ID") if (event := job.setting(name))
        ]
        unset = " ".join(event["name"] for event in names) or "NCCL_ALGO NCCL_PROTO"
        summary = "NCCL cannot work with the value of one of its variables."
        yield finding("env.bad-value", events, summary, advice.host.default_of(unset), context=names)
    if events := log(Kind.RANK_CLASH):
        yield finding(
            "launch.shape",
            events,
            "Two processes claim the same rank, or they disagree about how many ranks there are.",
            advice.rendezvous.OWN_NODE_RANK,
            nodes=(),
        )
    if events := log(Kind.NODE_FAILED):
        is_rays = events[0].message and events[0].message.source == "Ray"
        fix = advice.host.LOST_BY_RAY if is_rays else advice.host.LOST_BY_SCHEDULER
        lost = [event["host"] for event in events]  # a node that printed such a line was alive
        yield finding(
            "node.unreachable", events, "The scheduler lost one of the job's nodes.", fix, nodes=lost
        )
    elif (events := log.not_followed_by(log(Kind.LOGIN_FAILED, Kind.NO_DAEMON), *_MET)) and not log.has(
        Kind.UNRESOLVED, Kind.MPI_FILTERED
    ):
        node = first(events, "address")
        yield finding(
            "node.unreachable",
            events,
            f"The launcher could not log in to {node or 'a node'}, so its ranks never started.",
            advice.host.login(word(node or "NODE")),
            nodes=[node],
        )


def _port(job: LoggedJob) -> Iterator[Finding]:
    log = job.log
    events = _fatal(job, log(Kind.PORT_TAKEN))
    if not events and not log.has(Kind.PORT_TAKEN) and log.has(Kind.STORE_FRAME, Kind.NCCL_ERROR):
        events = _fatal(job, log(Kind.ADDRESS_TAKEN))
    events = events or job.fatal([event for event in log(Kind.ADDRESS_TAKEN) if event.says("bind-by-nccl")])
    if events and not log.has(Kind.OPEN_FILES):
        port = first(events, "port")
        yield finding(
            "rendezvous.port-in-use",
            events,
            f"The store cannot listen on {f'port {port}' if port else 'the master port'}. "
            "An earlier run may still hold it, or two processes both take themselves for the master.",
            advice.rendezvous.port_in_use(port or 29500),
        )


def _names(job: LoggedJob) -> Iterator[Finding]:
    log = job.log
    events = _fatal(job, log(Kind.UNRESOLVED))
    events += _fatal(job, [event for event in log(Kind.STORE_RETRY) if event["address"].startswith("0.")])
    if not log.has(Kind.DOWNLOAD):
        events += _fatal(job, log(Kind.LOOKUP_FAILED))
    if events:
        name = first(events, "address")
        numeric = name.startswith("0.")
        yield finding(
            "rendezvous.unresolvable",
            events,
            f"This node's name resolves to {name}, which none of its interfaces has."
            if numeric or events[0].says("no-interface-for-address")
            else f"{sentence(who(events, 'a process'))} cannot resolve "
            f"{name or 'a host name that the job needs'}.",
            advice.rendezvous.NUMERIC_NAME
            if numeric
            else advice.rendezvous.unresolvable(word(name or "NAME")),
        )


def _fatal(job: LoggedJob, events: list[Event]) -> list[Event]:
    """c10d retries, and warns each time. The warnings count only where the job got no further."""
    warned = [] if job.started or job.worked else [event for event in events if not event.says("raised")]
    later = (Kind.EXCEPTION, Kind.GPU_MEMORY, Kind.RANKS_MISSING, Kind.STORE_CLOSED, Kind.AGENTS_MET)
    return job.fatal([event for event in events if event.says("raised")]) + job.log.not_followed_by(
        warned, *_MET, *later
    )


def unreached(job: LoggedJob) -> Iterator[Finding]:
    """Report a master that a rank could not connect to.

    A master that died looks the same, so these count only where no rank has an error of its own.
    """
    log = job.log
    events = _fatal(job, log(Kind.STORE_UNREACHABLE))
    if not events and log.has(Kind.STORE_FRAME):
        events = log(Kind.BARE_CONNECT_ERROR)
    if not events and not log.has(
        Kind.STORE_CLOSED, Kind.STORE_TIMEOUT, Kind.RANKS_MISSING, Kind.WATCHDOG, Kind.EXIT
    ):
        events = (
            log.not_followed_by(log(Kind.RENDEZVOUS_LOST, Kind.STORE_RETRY), *_MET) if not job.worked else []
        )
    if not events:
        return
    address, port = (first(events + log(Kind.STORE_RETRY), key) for key in ("address", "port"))
    # A launcher for one node picks a free port on loopback, and that is no mistake.
    own_choice = not job.spread and not log.names and port.isdigit() and int(port) >= _EPHEMERAL
    if is_loopback(address) and job.spread is not False and not (own_choice and address != "127.0.1.1"):
        yield finding(
            "rendezvous.loopback",
            events,
            f"{sentence(who(events, 'a process'))} looks for the master at {address}, which is its own "
            "machine, "
            "and no store listens there.",
            f"{advice.fix('rendezvous.loopback')} {advice.rendezvous.ON_ONE_NODE}",
        )
        return
    fix = advice.fix("rendezvous.unreachable")
    if log.has(Kind.RENDEZVOUS_LOST):  # only c10d says this, and it ignores --master-addr
        fix = advice.rendezvous.c10d_flags()
    target = f"{address}:{port}" if address and port else "its address"
    options = f" --master-addr {word(address)} --master-port {word(port)}" if address and port else ""
    yield finding(
        "rendezvous.unreachable",
        events,
        f"{sentence(who(events, 'a process'))} could not connect to the master at {target}. "
        "The address is not one that it can reach, the port is filtered, or no store was started there.",
        with_check(fix, job.members, options),
    )


def absentees(job: LoggedJob) -> Iterator[Finding]:
    """Report ranks that never came to the rendezvous."""
    log = job.log
    fix = advice.fix("rendezvous.missing-ranks")
    events = job.fatal(log(Kind.RANKS_MISSING)) or log.not_followed_by(log(Kind.RANKS_AWAITED), *_MET)[-1:]
    if not events and log.has(Kind.STORE_FRAME) and not log.has(Kind.ID_NEVER_CAME, Kind.STORE_CLOSED, *_MET):
        events = log(Kind.STORE_TIMEOUT)
    if (
        len({event["id"] for event in log(Kind.RANDOM_RUN_ID)}) > 1
        and not log.has(*_MET)
        and log.has(Kind.TRACEBACK)
    ):
        yield finding(
            "rendezvous.missing-ranks",
            log(Kind.RANDOM_RUN_ID),
            "Each node made up its own run id, so they wait in different rendezvous and never meet.",
            advice.rendezvous.SAME_RUN_ID,
            context=events,
        )
    elif events:
        joined, expected = first(events, "joined"), first(events, "expected")
        if joined and int(joined) > int(expected):
            summary = (
                f"{joined} processes joined a job of {expected}: ranks of an earlier attempt were counted "
                "too."
            )
        else:
            summary = (
                f"Only {joined} of {expected} joined" if joined else "Not all of the job's processes joined"
            )
            summary += " the rendezvous in time. The others never started, failed earlier, or look elsewhere."
        yield finding("rendezvous.missing-ranks", events, summary, fix, nodes=())
    elif members := _unregistered(job):
        ranks = [int(event["rank"]) for event in members]
        twice = [rank for rank, times in Counter(ranks).items() if times > 1]
        summary = (
            f"Of {members[0]['ranks']} ranks, these logs show only {rank_list(ranks)} joining, and they wait."
        )
        if len(twice) == len(set(ranks)):
            summary += " Each appears twice, so two nodes have the same node rank."
        yield finding("rendezvous.missing-ranks", members, summary, fix, nodes=())
    elif absent := _never_arrived(job):
        hosts = Counter(job.host_of.values())
        yield finding(
            "rendezvous.missing-ranks",
            job.world,
            f"{sentence(rank_list(absent))} never began NCCL's initialisation, and the other "
            f"{len(job.steps)} wait.",
            advice.rendezvous.absent_ranks(rank_list(absent)),
            nodes=[host for host, ranks in hosts.items() if ranks < max(hosts.values())],
        )


def _unregistered(job: LoggedJob) -> list[Event]:
    """Lightning announces each rank, and then that all have joined."""
    members = job.log(Kind.MEMBER)
    complete = not members or len({event["rank"] for event in members}) >= int(members[0]["ranks"])
    return [] if complete or job.log.has(*_MET, Kind.EXIT, Kind.WRAPPER) else members


def _never_arrived(job: LoggedJob) -> list[int]:
    """Only where every host's log is at hand, and holds most of its ranks."""
    hosts = Counter(job.host_of.values())
    if not hosts or not job.ranks or job.log.sampled or set(job.steps.values()) != {"Init START"}:
        return []
    if job.log.has(
        Kind.BOOTSTRAPPED,
        Kind.COMMUNICATOR,
        Kind.CHANNEL,
        Kind.LOCAL_CHANNEL,
        Kind.CONNECT_FAILED,
        Kind.NCCL_WARNING,
    ):
        return []
    if len(hosts) * max(hosts.values()) != job.ranks or len(hosts) < 2 or len(job.steps) < 0.75 * job.ranks:
        return []
    return [rank for rank in range(job.ranks) if rank not in job.steps]
