"""Faults of one machine: its GPUs and its limits. Their messages leave no doubt."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.logs.events import Event
from ringdoctor.logs.job import WORK, LoggedJob
from ringdoctor.logs.rules.exits import killed_by
from ringdoctor.logs.rules.platform import platform_of
from ringdoctor.logs.rules.wording import finding, first, who
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import listing, sentence


def faults(job: LoggedJob) -> Iterator[Finding]:
    """Report the faults of GPUs, drivers and limits that a message states outright."""
    for rule in (_hardware, _driver, _placement, _memory, _limits, _nvlink):
        yield from rule(job)


def peer_memory(job: LoggedJob) -> Iterator[Finding]:
    """Report a failed access to a peer GPU's memory as a hardware fault.

    A GPU whose peer's process died reports this too, so it counts only where none is seen to.
    """
    return _hardware(job, Kind.PEER_MEMORY)


def _hardware(job: LoggedJob, kind: Kind = Kind.HARDWARE) -> Iterator[Finding]:
    if events := job.log(kind):
        yield finding(
            "gpu.hardware",
            events,
            f"The GPU of {who(events)} reported a hardware fault"
            + (
                ". No setting cures it."
                if kind == Kind.HARDWARE
                else ", or lost a peer on NVLink whose rank died."
            ),
            advice.fix("gpu.hardware", platform_of(job)),
        )


def _driver(job: LoggedJob) -> Iterator[Finding]:
    if events := job.fatal(job.log(Kind.DRIVER)):
        stale = any(event.says("module-mismatch") for event in events)
        yield finding(
            "gpu.driver-mismatch",
            events,
            "The NVIDIA driver's libraries and its loaded kernel module are of different versions."
            if stale
            else "The NVIDIA driver that the job sees cannot run the CUDA that torch or NCCL was built for.",
            advice.gpu.half_upgraded() if stale else advice.fix("gpu.driver-mismatch", platform_of(job)),
        )
    elif job.log.has(Kind.NCCL_ERROR) and (events := _built_for_newer_cuda(job)):
        built, driver = events[0]["cuda"], int(events[1]["version"])
        yield finding(
            "gpu.driver-mismatch",
            events,
            f"NCCL was built for CUDA {built}, and the driver supports "
            f"{driver // 1000}.{driver % 1000 // 10}.",
            advice.gpu.old_driver(platform_of(job), driver // 1000),
            context=job.log(Kind.NCCL_ERROR),
        )
    elif events := job.log(Kind.NO_KERNEL):
        yield finding(
            "gpu.driver-mismatch",
            events,
            "torch, NCCL or an extension holds no code that this GPU and driver can run.",
            advice.gpu.ARCHITECTURE,
        )


def _built_for_newer_cuda(job: LoggedJob) -> list[Event]:
    built = max(job.log(Kind.VERSION), key=lambda event: int(event["cuda"] or 0), default=None)
    driver = min(job.log(Kind.CUDA_DRIVER), key=lambda event: int(event["version"]), default=None)
    if built and driver and not job.started and int(built["cuda"] or 0) > int(driver["version"]) // 1000:
        return [built, driver]
    return []


def _placement(job: LoggedJob) -> Iterator[Finding]:
    if events := job.log(Kind.DUPLICATE_GPU):
        ranks = sorted({int(event[key]) for event in events for key in ("one", "other") if event[key]})
        named = f"Ranks {listing(map(str, ranks), 8)}" if ranks else "Several ranks"
        fix = advice.fix("gpu.duplicate")
        cloned = len({event.file for event in events}) > 1 and len({event.host for event in events}) == 1
        yield finding(
            "gpu.duplicate",
            events,
            f"{named} use the same GPU on what NCCL takes for one host.",
            f"{fix}\n{advice.gpu.OWN_IDENTITY}" if cloned else fix,
        )
    inside_nccl = _lines(job.log(Kind.NVLS, Kind.P2P))
    if events := [event for event in job.log(Kind.ORDINAL) if (event.file, event.line) not in inside_nccl]:
        if not inside_nccl or any(not event.says("from-cuda-call") for event in events):
            yield finding(
                "gpu.invalid-ordinal",
                events,
                f"{sentence(who(events))} asked for a GPU number beyond those that it can see.",
                advice.fix("gpu.invalid-ordinal"),
            )
    elif (events := job.log(Kind.NO_GPU)) and not job.log.has(
        Kind.DRIVER, Kind.FABRIC_MANAGER, Kind.HARDWARE
    ):
        yield finding(
            "gpu.missing",
            events,
            f"{sentence(who(events))} sees no GPU at all.",
            advice.gpu.REQUEST_GPUS,
        )


def _memory(job: LoggedJob) -> Iterator[Finding]:
    log = job.log
    events = job.fatal(log(Kind.GPU_MEMORY))  # programs catch this error to find a batch size
    if log.has(Kind.CUDA_ERROR, Kind.HARDWARE, Kind.KERNEL_FAULT, Kind.DRIVER, Kind.ORDINAL):
        events = [event for event in events if not event.says("any-allocation-error")]
    if events:
        size = first(events, "size")
        in_nccl = any(event.says("from-nccl") for event in events)
        summary = f"{sentence(who(events))} ran out of GPU memory"
        summary += f" when asking for {size}." if size else "."
        if in_nccl:
            summary += " NCCL needs room for its own buffers, outside torch's allocator."
        yield finding(
            "gpu.out-of-memory",
            events,
            summary,
            advice.fix("gpu.out-of-memory", platform_of(job)),
        )
    fatal = set(job.fatal(log(Kind.OOM_KILL)))
    if events := [event for event in log(Kind.OOM_KILL) if event in fatal or not event.says("can-be-caught")]:
        yield finding(
            "host.oom-killed",
            events,
            "The node or the job's allocation ran out of main memory, and a process was ended for it.",
            advice.fix("host.oom-killed"),
            context=killed_by(job, "SIGKILL"),
        )


def _limits(job: LoggedJob) -> Iterator[Finding]:
    log = job.log
    if events := job.fatal(log(Kind.OPEN_FILES)):
        yield finding(
            "host.open-files",
            events,
            f"{sentence(who(events, 'a process'))} reached the limit on open files, which counts sockets "
            "too.",
            advice.fix("host.open-files"),
        )
        return
    events = job.fatal(log(Kind.SHM))
    if events and all(event.says("attaching") for event in events):
        if not log.has(Kind.GPU_MEMORY, Kind.OOM_KILL, Kind.HARDWARE):
            yield finding(
                "host.shm",
                events,
                "A rank cannot find the shared-memory file that its neighbour made: they see different "
                "/dev/shm folders, or something deleted it.",
                advice.host.SHARE_SHM,
            )
    elif events or (events := log(Kind.BUS_ERROR) + killed_by(job, "SIGBUS")):
        yield finding(
            "host.shm",
            events,
            "There is no room in /dev/shm, through which NCCL and the data loaders pass data."
            if log.has(Kind.SHM)
            else "A process died of a bus error. That nearly always means a full /dev/shm; otherwise, "
            "a mapped file that shrank.",
            advice.fix("host.shm", platform_of(job)),
        )


def _nvlink(job: LoggedJob) -> Iterator[Finding]:
    log = job.log
    if events := log(Kind.FABRIC_MANAGER):
        yield finding(
            "gpu.nvls",
            events,
            "CUDA says that the system is not ready. On NVSwitch machines the fabric manager is not running.",
            advice.fix("gpu.nvls"),
        )
    elif events := log(Kind.IMEX):
        yield finding(
            "gpu.nvls",
            events,
            "NVLink between nodes is present, but its IMEX service or channel does not work.",
            advice.gpu.IMEX,
        )
    elif events := job.fatal(log(Kind.NVLS)):
        yield finding(
            "gpu.nvls",
            events,
            "NCCL could not set up NVLink SHARP (multicast memory).",
            advice.gpu.WITHOUT_NVLS,
        )
    elif events := log.not_followed_by(log(Kind.P2P), *WORK):
        yield finding(
            "gpu.p2p",
            events,
            f"{sentence(who(events))} cannot map the memory of another GPU in its node.",
            advice.fix("gpu.p2p", platform_of(job)),
            context=log(Kind.HINT),
        )


def _lines(events: list[Event]) -> set[tuple[str, int]]:
    return {(event.file, event.line) for event in events}
