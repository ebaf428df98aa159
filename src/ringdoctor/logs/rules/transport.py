"""The network that the job ended up on, where a faster one was there to be had."""

import re
from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.logs.events import Event
from ringdoctor.logs.job import WORK, Host, LoggedJob
from ringdoctor.logs.rules.addresses import odd_interface
from ringdoctor.logs.rules.platform import SLINGSHOT_INTERFACE, platform_of
from ringdoctor.logs.rules.wording import finding, first, with_check, word
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding, Severity
from ringdoctor.model.names import listing
from ringdoctor.nccl.filters import integer

_INFINIBAND = re.compile(r"ib(?:[\d_-]|[psoP]\d|bond)|.*ipoib|bond\d?[_.-]?ib|rdma|roce|mlx")
_SERVER_PORT = re.compile(r"\dnp\d")  # how the drivers of RDMA-capable Ethernet adapters name their ports
_TCP_PROVIDERS = ("tcp", "sockets", "udp")
_BELOW_THE_DEFAULT_LEVEL = ("0", "1", "LOC", "NVL", "NVB", "PIX")


def faults(job: LoggedJob) -> Iterator[Finding]:
    """Report a network that was demanded or chosen, and does not work."""
    log = job.log
    if (events := log(Kind.NO_NETWORK)) and not log.has(Kind.NO_INTERFACE):
        name = first(events, "name") or job.value("NCCL_NET")
        demanded = f"NCCL_NET demands {name or 'a network'}, so the job stops."
        # NCCL tries only the network that is demanded, so an attempt at verbs shows which that is.
        tried_verbs = log.has(Kind.NO_VERBS, Kind.NO_ADAPTER) and not log.has(Kind.PLUGIN_START)
        if name.lower().startswith("ib") or (not name and tried_verbs):
            yield _no_rdma(job, events, demanded, "error")
        else:
            yield finding(
                "plugin.failed",
                events,
                f"No network plugin{f' named {name}' if name else ''} could be started. {demanded}",
                advice.plugin.DEMANDED,
                context=[
                    job.setting("NCCL_NET"),
                    *log(Kind.PLUGIN_START, Kind.PLUGIN_UNUSABLE, Kind.NO_PLUGIN),
                ],
            )
    elif not log.has(Kind.PLUGIN_START, Kind.MEMLOCK, Kind.GPU_MEMORY, Kind.OPEN_FILES):
        events = _plugin_errors(job)
        if any(not event.says("transfer") for event in events):
            yield _plugin_broke(job, events)


def plugin_transfers(job: LoggedJob) -> Iterator[Finding]:
    """Report a plugin whose transfers failed.

    Requests also fail when a peer dies, so this counts only where none is seen to.
    """
    if (events := _plugin_errors(job)) and not job.log.has(Kind.PLUGIN_START):
        yield _plugin_broke(job, events)
    elif (
        job.log.has(Kind.PLUGIN_START)
        and job.log.has(Kind.NCCL_ERROR)
        and not job.log.has(Kind.NETWORK, Kind.SOCKETS)
    ):
        yield _plugin_broke(job, job.log(Kind.PLUGIN_START) + events)


def _plugin_errors(job: LoggedJob) -> list[Event]:
    events = job.log(Kind.PLUGIN_ERROR)
    during = [event for event in events if event.says("transfer")]
    return job.fatal(during) or job.log.not_followed_by(
        events, *WORK, Kind.NETWORK, Kind.READY, *[Kind.OUTPUT] * (not job.failed)
    )


def _plugin_broke(job: LoggedJob, events: list[Event]) -> Finding:
    provider = first(job.log(Kind.PROVIDER), "name")
    name = first(events, "name", "OFI")
    return finding(
        "plugin.failed",
        events,
        f"The {name} network plugin{f' ({provider})' if provider else ''} reported an error of its own.",
        advice.plugin.reported_error(platform_of(job), libfabric=name == "OFI"),
        context=job.log(Kind.PROVIDER)[:1],
    )


def slowdowns(job: LoggedJob) -> Iterator[Finding]:
    """Report a job that ran on TCP, or without GPUDirect RDMA, where it may have had better."""
    if job.spread is False or (job.spread is None and job.log.has(Kind.LOCAL_CHANNEL)):
        return
    # NCCL 2.4 lists its sockets whatever network it goes on to choose.
    undecided = "" if job.log.has(Kind.ADAPTERS, Kind.NETWORK) else "Socket"
    tcp = [
        host for host in job.hosts.values() if (host.network or undecided * _may_use_tcp(host)) == "Socket"
    ]
    unseen = not any(host.network for host in job.hosts.values())
    if unseen and _switched_off(job):
        tcp = list(job.hosts.values())
    off_in_a_quiet_job = unseen and job.worked and _switched_off(job)
    if (
        tcp
        or off_in_a_quiet_job
        or (unseen and job.log.has(Kind.PLUGIN_START, Kind.NO_PROVIDER, Kind.ADAPTER_CLOSED))
    ):
        yield from _fallback(job, tcp)
    elif events := [e for e in job.log(Kind.PROVIDER) if e["name"].partition(";")[0] in _TCP_PROVIDERS]:
        yield finding(
            "plugin.failed",
            events,
            f"The OFI plugin runs on libfabric's {events[0]['name']} provider, and not on a fast fabric.",
            advice.plugin.SLOW_PROVIDER,
            severity="warning",
        )
    else:
        yield from _gpudirect(job)


def _may_use_tcp(host: Host) -> bool:
    return bool(host.sockets or host(Kind.NO_ADAPTER) or host(Kind.NO_VERBS))


def _fallback(job: LoggedJob, tcp: list[Host]) -> Iterator[Finding]:
    log = job.log
    lines = [
        event
        for host in tcp
        for event in (host(Kind.SOCKETS) or host(Kind.NETWORK) or host(Kind.CHANNEL))[:1]
    ]
    names = [name for host in tcp for name, _ in [*host.sockets, *filter(None, [host.bootstrap])]]
    interfaces = listing(name for host in tcp for name, _ in host.sockets)
    over = f" over {interfaces}" if interfaces else ""
    outcome = f"Traffic between nodes goes through TCP{over}, often several times slower."
    hardware = (
        any(map(_INFINIBAND.match, names))
        or log.has(Kind.ADAPTER_CLOSED, Kind.NO_PROVIDER, Kind.ADAPTERS)
        or bool(
            job.value("NCCL_IB_HCA")
            .lstrip("=")
            .startswith(("mlx", "hfi", "bnxt", "irdma", "ib", "roce", "ionic"))
        )
    )
    own_fabric = any(map(SLINGSHOT_INTERFACE.match, names)) or log.has(Kind.FABRIC_SETTING, Kind.PLATFORM)
    excerpt = _asks_about_tcp(job, tcp, names)
    if not log.has(Kind.PLUGIN_START) and (switch := _switched_off(job)):
        name = switch["name"] or f"NCCL_{switch['short']}"
        yield finding(
            "rdma.disabled",
            [switch],
            f"{name}={job.value(name)} turns RDMA off. {outcome}" + _unless(hardware or own_fabric),
            advice.rdma.switched_off(name),
            context=lines,
            # NCCL then looks for no adapters, so the log cannot show them. The setting is useless or costly.
            severity="warning"
            if hardware or own_fabric or excerpt or (job.spread and job.started)
            else "note",
        )
    elif own_fabric or log.has(Kind.PLUGIN_START, Kind.PLUGIN_UNUSABLE):
        events = log(Kind.PLUGIN_START, Kind.PLUGIN_UNUSABLE)
        yield finding(
            "plugin.failed",
            events or log(Kind.NO_PLUGIN) or lines,
            (
                "The network plugin could not start. "
                if events
                else "The nodes have a fabric that needs a plugin, and none was loaded. "
            )
            + outcome,
            advice.plugin.install(platform_of(job)),
            context=lines,
            severity="warning",
        )
    elif job.spread and log.has(Kind.NO_PLUGIN) and (named := _named_plugin(job)):
        yield finding(
            "plugin.failed",
            log(Kind.NO_PLUGIN),
            f"NCCL_NET_PLUGIN names {named}, and NCCL cannot find it. {outcome}",
            advice.plugin.DEMANDED,
            context=[job.setting("NCCL_NET_PLUGIN"), *lines],
            severity="warning",
        )
    elif hardware:
        may_be_alone = job.worked and not job.spread and not tcp and len(log.names) == 1
        if may_be_alone:
            outcome = "That matters only if the job has other nodes, and the log shows none."
        yield _no_rdma(job, lines, outcome, "note" if may_be_alone else "warning")
    elif log.has(Kind.NO_VERBS, Kind.NO_ADAPTER) and (job.spread or excerpt):
        yield _no_rdma(job, lines, outcome + _unless(False), "warning" if excerpt else "note")


def _named_plugin(job: LoggedJob) -> str:
    name = job.value("NCCL_NET_PLUGIN")
    return "" if name.lower() == "none" else name


def _asks_about_tcp(job: LoggedJob, tcp: list[Host], names: list[str]) -> bool:
    """Whether this is only an excerpt of NCCL's choice of TCP, with a sign that the choice matters."""
    log = job.log
    if job.worked or log.has(Kind.INIT, Kind.COMMUNICATOR, Kind.CONNECTED):
        return False
    if any(odd_interface(*host.bootstrap) for host in tcp if host.bootstrap):
        return False
    spares = any(odd_interface(*end) for host in tcp for end in host.sockets)
    processes = {event.pid for event in log(Kind.NO_VERBS)}
    on_one_host = len(processes) > 1 and len(job.hosts) == 1 and not job.spread
    warned = not spares and not on_one_host and any(event.says("warning") for event in log(Kind.NO_VERBS))
    wanted = job.value("NCCL_IB_DISABLE") == "0" or bool(job.setting("NCCL_IB_GID_INDEX"))
    refused = bool(job.spread and _switched_off(job))
    return warned or wanted or refused or any(map(_SERVER_PORT.search, names))


def _unless(hardware: bool) -> str:
    return (
        ""
        if hardware
        else " That is as it should be if the nodes have no RDMA adapters, and the log shows none."
    )


def _switched_off(job: LoggedJob) -> Event | None:
    if integer(job.value("NCCL_IB_DISABLE"), 0) and not job.log.has(Kind.NO_ADAPTER, Kind.NO_VERBS):
        return job.setting("NCCL_IB_DISABLE")
    return job.setting("NCCL_NET") if job.value("NCCL_NET").lower() == "socket" else None


def _no_rdma(job: LoggedJob, lines: list[Event], outcome: str, severity: Severity) -> Finding:
    log = job.log
    if events := log(Kind.NO_VERBS, Kind.NO_PROVIDER):
        lacking = "libibverbs" if log.has(Kind.NO_VERBS) else "the adapter's provider for libibverbs"
        return finding(
            "rdma.library-missing",
            events,
            f"NCCL cannot load {lacking}. {outcome}",
            advice.fix("rdma.library-missing", platform_of(job)),
            context=lines,
            severity=severity,
        )
    chosen = job.value("NCCL_IB_HCA")
    reason = f"finds no active RDMA port{f' that NCCL_IB_HCA={chosen} selects' if chosen else ''}"
    if log.has(Kind.ADAPTER_CLOSED):
        reason = f"sees {first(log(Kind.ADAPTER_CLOSED), 'device')} but cannot open it"
    return finding(
        "rdma.no-device",
        log(Kind.ADAPTER_CLOSED, Kind.NO_ADAPTER) or lines,
        f"NCCL {reason}. {outcome}",
        with_check(
            advice.fix("rdma.no-device", platform_of(job)),
            job.members,
            f" --env {word(f'NCCL_IB_HCA={chosen}')}" if chosen else "",
        ),
        context=[job.setting("NCCL_IB_HCA"), *lines],
        severity=severity,
    )


def _gpudirect(job: LoggedJob) -> Iterator[Finding]:
    log = job.log
    hosts = [
        host
        for host in job.hosts.values()
        if host.gdr is False and "socket" not in (host.network or "").lower()
    ]
    refused = log(Kind.GDR_REFUSED)
    far = [event for event in refused if event["distance"]]
    if job.gdr is None:  # no channel is logged, so only NCCL's reasons tell
        unused = bool(refused) and not any(event["what"] == "GPU" for event in log(Kind.GDR_POSSIBLE))
    else:
        unused = (bool(hosts) and (job.started or not job.gdr)) or (not job.gdr and log.has(Kind.ADAPTERS))
    if not unused:
        return
    level, possible = job.setting("NCCL_NET_GDR_LEVEL"), log.has(Kind.GDR_POSSIBLE)
    if level and job.value("NCCL_NET_GDR_LEVEL") in ("0", "LOC"):
        reason, fix = "NCCL_NET_GDR_LEVEL turns it off", advice.rdma.ALLOW_GPUDIRECT
    elif far:
        reason = "the GPU is farther from the adapter than NCCL allows"
        fix = advice.rdma.FAR_FROM_GPU
    elif log.has(Kind.GDR_LACKING) and not job.gdr:
        level, possible = None, False
        reason = "the OFI plugin does not offer it here"
        fix = with_check(advice.rdma.NO_GPUDIRECT_HERE, job.members)
    else:
        level = None
        reason = "the GPUs support it" if possible else "the log does not show that it is available"
        if job.gdr:
            reason = "the other nodes use it"
        fix = with_check(
            advice.rdma.FIND_THE_ADAPTER if possible else advice.rdma.GPUDIRECT_NEEDS, job.members
        )
    # As for `check`, it is a loss only where the hardware would have allowed it.
    is_too_far = bool(far) and job.value("NCCL_NET_GDR_LEVEL") not in _BELOW_THE_DEFAULT_LEVEL
    avoidable = bool(far or level or job.gdr or possible) and not is_too_far
    yield finding(
        "rdma.gdr-off",
        [host(Kind.CHANNEL)[0] for host in hosts] or refused or log(Kind.CONNECTED),
        f"Data between nodes is copied through main memory, without GPUDirect RDMA; {reason}.",
        fix,
        context=[level, *(far or log(Kind.GDR_LACKING) or refused)[:1], *log(Kind.GDR_POSSIBLE)[:1]],
        severity="warning" if avoidable else "note",
    )
