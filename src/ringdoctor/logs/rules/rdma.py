"""RDMA that was tried and failed."""

import re
from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.logs.events import Event
from ringdoctor.logs.job import WORK, Host, LoggedJob
from ringdoctor.logs.rules.platform import platform_of
from ringdoctor.logs.rules.wording import exactly, finding, first, who, with_check
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import fold, listing, sentence
from ringdoctor.nccl import version

_PINNING = ("ibv_reg_mr", "ibv_reg_dmabuf_mr", "ibv_create_cq", "ibv_create_qp", "ibv_alloc_pd")
_NO_PATH = ("connection timed out", "network is unreachable", "no route to host")
_NO_ROOM = ("", "cannot allocate memory", "resource temporarily unavailable", "operation not permitted")
_LOCAL_PROTECTION, _REMOTE_OPERATION, _RETRY_EXCEEDED = "4", "11", "12"
_EFA = re.compile(r"rdmap\d|efa")


def faults(job: LoggedJob) -> Iterator[Finding]:
    """Report the failures of verbs calls, ports and GIDs that a message states outright."""
    calls = job.fatal(job.log(Kind.VERBS_FAILED))
    if calls and (efa := [host(Kind.ADAPTERS)[0] for host in job.hosts.values() if _only_efa(host)]):
        summary = "NCCL tries to drive EFA adapters itself, and they work only through the OFI plugin."
        fix = advice.plugin.install(advice.Platform(fabric="efa"))
        yield finding("plugin.failed", calls, summary, fix, context=efa)
        return
    moves = [event for event in calls if event["call"] == "ibv_modify_qp"]
    if mixed := _mixed(job, moves):
        yield mixed
    elif missing := job.log(Kind.PKEY_MISSING):
        yield _pkey(job, missing, f"The port is no member of partition {missing[0]['key']}.")
    elif job.log.has(Kind.GID_CHANGED) and job.log.has(Kind.COMPLETION) and not job.log.has(Kind.PORT_ERROR):
        summary = (
            "The port's GID table changed under the running job, and its connections lost their address."
        )
        fix = advice.rdma.STEADY_ADDRESSES
        yield finding("rdma.gid", job.log(Kind.GID_CHANGED), summary, fix, context=job.log(Kind.COMPLETION))
    elif moves:
        yield _queue_pair(job, moves)
    elif unread := job.fatal(job.log(Kind.GID_UNREADABLE)) + [e for e in calls if "gid" in e["call"]]:
        yield _gid(job, unread)
    yield from _memory(job, [event for event in calls if event["call"].startswith(_PINNING)])
    if events := [event for event in job.log(Kind.COMPLETION) if event["status"] == _LOCAL_PROTECTION]:
        yield finding(
            "rdma.gdr-off",
            events,
            "The adapter was refused access to GPU memory (a local protection error). PCIe ACS or the IOMMU "
            "usually does that to GPUDirect RDMA.",
            _gpudirect_advice(job),
            context=job.log(Kind.HINT),
        )
    if events := job.fatal(job.log(Kind.PORT_ERROR)):
        yield finding(
            "rdma.unreachable",
            events,
            f"The link of {first(events, 'device', 'an RDMA adapter')} went down under "
            f"{who(events, 'the job')}, "
            "so its traffic stopped arriving.",
            advice.rdma.LINK_LOST,
            context=job.log(Kind.COMPLETION),
        )


def _only_efa(host: Host) -> bool:
    return bool(host.adapters) and all(_EFA.match(name) for name, _ in host.adapters.values())


def _mixed(job: LoggedJob, moves: list[Event]) -> Finding | None:
    log = job.log
    fix = with_check(advice.fix("rdma.mixed"), job.members)
    tcp = [host for host in job.hosts.values() if host.network == "Socket"]
    other = [host for host in job.hosts.values() if host.network not in ("Socket", None)]
    names_of = [{event["name"] for event in host(Kind.NETWORK)} for host in job.hosts.values()]
    if job.failed and (split := [names for names in names_of if "Socket" in names and len(names) > 1]):
        summary = f"Ranks of one host chose different networks: {listing(sorted(split[0]))}."
        return finding("rdma.mixed", log(Kind.NETWORK), summary, fix, context=log(Kind.PLUGIN_START))
    if log.has(Kind.TRANSPORTS_DIFFER) or (tcp and other and not job.worked and _distinct(tcp, other)):
        names = [fold(host.name for host in side if host.name) for side in (tcp, other)]
        told = f"{names[0]} chose TCP sockets and {names[1]} chose {other[0].fabric}" if all(names) else ""
        lines = [
            e
            for host in tcp[:1] + other[:1]
            for e in (host(Kind.NETWORK) or host(Kind.CHANNEL) or host(Kind.ADAPTERS))[:1]
        ]
        return finding(
            "rdma.mixed",
            lines + log(Kind.TRANSPORTS_DIFFER),
            f"{told or 'Some ranks chose TCP sockets and others RDMA'}. Each process picks its network "
            "alone, "
            "and these cannot talk to each other.",
            f"{fix}\n{advice.rdma.TCP_MEANWHILE}",
            context=[e for host in tcp for e in host(Kind.NO_VERBS) + host(Kind.NO_ADAPTER)],
            nodes=(host.name for host in tcp),
        )
    listed = [host for host in job.hosts.values() if host.adapters]
    links = {link for host in listed for _, link in host.adapters.values()}
    blamed = [event for event in moves if event["why"].lower() in ("invalid argument", "", *_NO_PATH)]
    if events := job.fatal(log(Kind.LINKS_DIFFER)) or (blamed if len(links) > 1 else []):
        return finding(
            "rdma.mixed",
            events,
            "NCCL pairs an InfiniBand port with a RoCE port, and those cannot talk to each other.",
            _one_link(listed) or fix,
            context=[host(Kind.ADAPTERS)[0] for host in listed],
        )
    if events := log.not_followed_by(log(Kind.COUNTS_DIFFER), *WORK, Kind.CONNECTED):
        return finding(
            "rdma.mixed", events, "The nodes have different numbers of usable adapters.", fix, nodes=()
        )
    return None


def _distinct(tcp: list[Host], other: list[Host]) -> bool:
    """Lines without a host may be a copy of another host's."""
    return len({host.name is None for host in tcp + other}) == 1 or all(
        any(host.name for host in side) for side in (tcp, other)
    )


def _one_link(hosts: list[Host]) -> str:
    adapters = [adapter for host in hosts for adapter in host.adapters.values()]
    if len({link for _, link in adapters}) < 2:
        return ""
    names = dict.fromkeys(name for name, link in adapters if link == "IB")
    return advice.rdma.infiniband_alone(exactly(names))


def _queue_pair(job: LoggedJob, events: list[Event]) -> Finding:
    why = first(events, "why").lower()
    link_local = first(events, "local").startswith("fe80") or first(job.log(Kind.GID), "prefix") == "80FE"
    if why == "network is down":
        summary = f"The port of {first(events, 'device', 'an adapter')} is down."
        return finding("rdma.port-down", events, summary, advice.fix("rdma.port-down"))
    if why == "invalid argument" and job.setting("NCCL_IB_PKEY") and not events[0].says("ready-to-receive"):
        value = job.value("NCCL_IB_PKEY")
        return _pkey(
            job, events, f"NCCL_IB_PKEY={value} is refused. It is an index into the port's table, not a key."
        )
    if why == "cannot allocate memory":
        return _memlock(job, events)
    if why not in _NO_PATH or link_local:
        return _gid(job, events)
    ends = [first(events, key).removeprefix("::ffff:") for key in ("local", "remote")]
    return finding(
        "rdma.unreachable",
        events,
        f"{sentence(first(events, 'device', 'an RDMA adapter')).replace('Mlx', 'mlx')} finds no path to "
        "its peer"
        + (f" (from {ends[0]} to {ends[1]})." if all(ends) else ".")
        + " The two are on networks that are not connected or not routed.",
        with_check(advice.rdma.SEPARATE_RAILS, job.members),
        context=job.log(Kind.HINT),
    )


def _pkey(job: LoggedJob, events: list[Event], summary: str) -> Finding:
    fix = advice.fix("rdma.pkey")
    return finding("rdma.pkey", events, summary, fix, context=[job.setting("NCCL_IB_PKEY")])


def _gid(job: LoggedJob, events: list[Event]) -> Finding:
    pinned = job.value("NCCL_IB_GID_INDEX")
    index = first(events, "index") or pinned or first(job.log(Kind.GID), "index")
    return finding(
        "rdma.gid",
        events,
        f"{sentence(who(events))} cannot connect over RoCE with "
        f"{f'GID index {index}' if index else 'the GID in use'}: "
        "that entry is empty, has no routable address, or belongs to an interface outside the container.",
        _gid_advice(job, events),
        context=[job.setting("NCCL_IB_GID_INDEX"), *job.log(Kind.GID)[:1], *job.log(Kind.HINT)],
    )


def _gid_advice(job: LoggedJob, events: list[Event]) -> str:
    """Advise pinning an index only where NCCL cannot choose one by itself."""
    release = job.summary().nccl_version
    # Only releases that choose by themselves name the index in their error.
    chooses = version.parse(release) >= (2, 21, 5) if release else bool(first(events, "index"))
    if not chooses:
        return advice.rdma.gid_index()
    chose_no_address = first(events, "local").startswith("fe80") and job.log.has(Kind.BOOTSTRAP)
    if chose_no_address and job.value("NCCL_IB_GID_INDEX") in ("", "-1"):
        return f"NCCL found only a link-local entry, so no other index will do. {advice.rdma.gid_address()}"
    return advice.rdma.gid_index(needless_pin=True)


def _gpudirect_advice(job: LoggedJob) -> str:
    return advice.rdma.without_gpudirect(platform_of(job))


def _memory(job: LoggedJob, calls: list[Event]) -> Iterator[Finding]:
    full = [event for event in calls if event["why"].lower() in _NO_ROOM]
    if events := full + job.log.not_followed_by(job.log(Kind.MEMLOCK), *WORK, Kind.CONNECTED):
        yield _memlock(job, events)
    elif events := [event for event in calls if "_mr" in event["call"]]:
        yield finding(
            "rdma.gdr-off",
            events,
            f"The adapter cannot register memory ({events[0]['why']}). "
            "Usually that is GPU memory, and the module behind GPUDirect RDMA does not fit the driver.",
            _gpudirect_advice(job),
        )


def _memlock(job: LoggedJob, events: list[Event]) -> Finding:
    limit = first(events, "limit")
    failing = {event.host for event in events}
    unlimited = [
        event for event in job.log(Kind.NO_LOCK_LIMIT) if event.host is None or event.host in failing
    ]
    if unlimited and not limit:
        summary = f"{sentence(who(events))} cannot pin memory for RDMA, although locked memory is unlimited."
        fix = advice.fix("host.kernel-pinning")
        return finding("host.kernel-pinning", events, summary, fix, context=unlimited[:1])
    return finding(
        "rdma.memlock",
        events,
        f"{sentence(who(events))} cannot pin memory for RDMA. "
        + (
            f"The locked-memory limit is {int(limit):,} bytes."
            if limit
            else "The locked-memory limit is the usual reason, and the log does not show it. If it is "
            "already unlimited where the ranks run, the cause is host.kernel-pinning instead."
        ),
        advice.fix("rdma.memlock", platform_of(job)),
    )


def refused(job: LoggedJob) -> Iterator[Finding]:
    """Report first data that an adapter could not deliver as broken GPUDirect RDMA.

    The other end of a protection error. A peer that frees its buffers as it dies causes it too.
    """
    events = [event for event in job.log(Kind.COMPLETION) if event["status"] == _REMOTE_OPERATION]
    if events and not job.worked:
        summary = (
            "An adapter could not deliver its first data. PCIe ACS or the IOMMU usually does that "
            "to GPUDirect RDMA."
        )
        yield finding("rdma.gdr-off", events, summary, _gpudirect_advice(job), nodes=())


def unanswered(job: LoggedJob) -> Iterator[Finding]:
    """Report RDMA writes that were never acknowledged.

    A peer that died stops acknowledging too, so this counts only where none is seen to.
    """
    events = [event for event in job.log(Kind.COMPLETION) if event["status"] == _RETRY_EXCEEDED]
    if not events:
        return
    peers = listing(event["address"] for event in events if event["address"])
    listed = [host for host in job.hosts.values() if host.adapters]
    fix = _one_link(listed)
    if not fix and first(events, "local").startswith("fe80"):
        chooses = version.parse(job.summary().nccl_version or "2.0") >= (2, 21, 5)
        fix = _gid_advice(job, events) if chooses else advice.rdma.LINK_LOCAL_GID
    yield finding(
        "rdma.unreachable",
        events,
        f"RDMA writes from {who(events)} to {peers or 'a peer'} were never acknowledged (retries exceeded). "
        + (
            "The job had been working, so look for a link that flapped, loss, or a peer that died."
            if job.worked
            else "The adapters have no working path: separate rails, a wrong GID or partition, or a filter."
        ),
        with_check(fix, job.members),
        context=[*job.log(Kind.GID_CHANGED)[:1], *job.log(Kind.HINT)],
    )
