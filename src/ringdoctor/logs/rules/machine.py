"""Faults of one machine: its GPUs and its limits. Their messages leave no doubt."""

import re
from collections.abc import Iterator

from ringdoctor.logs.events import Event
from ringdoctor.logs.job import WORK, LoggedJob
from ringdoctor.logs.rules.exits import killed_by
from ringdoctor.logs.wording import finding, first, who
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import listing, sentence

_ANY_FAILURE = re.compile("Failed to CUDA|Rem Allocator")
"""NCCL says this of an allocation whatever error it ended with."""


def faults(job: LoggedJob) -> Iterator[Finding]:
    for rule in (_hardware, _driver, _placement, _memory, _limits, _nvlink):
        yield from rule(job)


def peer_memory(job: LoggedJob) -> Iterator[Finding]:
    """A GPU whose peer's process died reports this too, so it counts only where none is seen to."""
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
            "Run without that node, and give its administrator the output of:\n"
            "  nvidia-smi -q -d ECC,ROW_REMAPPER; dmesg -T | grep -i xid",
        )


def _driver(job: LoggedJob) -> Iterator[Finding]:
    if events := job.fatal(job.log(Kind.DRIVER)):
        stale = any("mismatch" in event.text.lower() for event in events)
        yield finding(
            "gpu.driver-mismatch",
            events,
            "The NVIDIA driver's libraries and its loaded kernel module are of different versions."
            if stale
            else "The NVIDIA driver that the job sees cannot run the CUDA that torch or NCCL was built for.",
            "Reboot the node, and keep other copies of the driver's libraries out of the container."
            if stale
            else "Install torch and NCCL builds for the driver's CUDA version, or upgrade the driver. "
            "Compare:\n"
            "  nvidia-smi | head -4; python -c 'import torch; print(torch.version.cuda)'",
        )
    elif job.log.has(Kind.NCCL_ERROR) and (events := _built_for_newer_cuda(job)):
        built, driver = events[0]["cuda"], int(events[1]["version"])
        yield finding(
            "gpu.driver-mismatch",
            events,
            f"NCCL was built for CUDA {built}, and the driver supports "
            f"{driver // 1000}.{driver % 1000 // 10}.",
            f"Install torch and NCCL builds for CUDA {driver // 1000}, or have the driver upgraded.",
            context=job.log(Kind.NCCL_ERROR),
        )
    elif events := job.log(Kind.NO_KERNEL):
        yield finding(
            "gpu.driver-mismatch",
            events,
            "torch, NCCL or an extension holds no code that this GPU and driver can run.",
            "Install builds for the GPU's architecture. Compare:\n"
            "  python -c 'import torch; print(torch.cuda.get_device_capability(), "
            "torch.cuda.get_arch_list())'",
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
        cloned = len({event.file for event in events}) > 1 and len({event.host for event in events}) == 1
        yield finding(
            "gpu.duplicate",
            events,
            f"{named} use the same GPU on what NCCL takes for one host.",
            "Start no more ranks on a node than it has GPUs, and before the first collective call:\n"
            '  torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))'
            + "\nIf these logs come from different machines, give each its own host name or NCCL_HOSTID."
            * cloned,
        )
    inside_nccl = _lines(job.log(Kind.NVLS, Kind.P2P))
    if events := [event for event in job.log(Kind.ORDINAL) if (event.file, event.line) not in inside_nccl]:
        if not inside_nccl or any("Cuda failure" not in event.text for event in events):
            yield finding(
                "gpu.invalid-ordinal",
                events,
                f"{sentence(who(events))} asked for a GPU number beyond those that it can see.",
                "Select the GPU by LOCAL_RANK, not RANK, and start no more ranks on a node than this "
                "prints:\n"
                "  python -c 'import torch; print(torch.cuda.device_count())'",
            )
    elif (events := job.log(Kind.NO_GPU)) and not job.log.has(
        Kind.DRIVER, Kind.FABRIC_MANAGER, Kind.HARDWARE
    ):
        yield finding(
            "gpu.invalid-ordinal",
            events,
            f"{sentence(who(events))} sees no GPU at all.",
            "Request GPUs from the scheduler or the container runtime, and look at CUDA_VISIBLE_DEVICES.",
        )


def _memory(job: LoggedJob) -> Iterator[Finding]:
    log = job.log
    events = job.fatal(log(Kind.GPU_MEMORY))  # programs catch this error to find a batch size
    if log.has(Kind.CUDA_ERROR, Kind.HARDWARE, Kind.KERNEL_FAULT, Kind.DRIVER, Kind.ORDINAL):
        events = [event for event in events if not _ANY_FAILURE.search(event.text)]
    if events:
        size = first(events, "size")
        in_nccl = any("NCCL" in event.text or "Failed to CUDA" in event.text for event in events)
        yield finding(
            "gpu.out-of-memory",
            events,
            f"{sentence(who(events))} ran out of GPU memory"
            + (f" when asking for {size}." if size else ".")
            + " NCCL needs room for its own buffers, outside torch's allocator." * in_nccl,
            "Reduce the batch or shard the model. First see whether other processes hold that GPU:\n"
            "  nvidia-smi --query-compute-apps=gpu_bus_id,pid,used_memory --format=csv",
        )
    if events := log(Kind.OOM_KILL):
        yield finding(
            "host.oom-killed",
            events,
            "The node or the job's allocation ran out of main memory, and a process was ended for it.",
            "Request more memory (SLURM's --mem, the pod's limit), use fewer data-loader workers, "
            "or load the checkpoint once for each node and not once for each rank.",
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
            'Raise it in the shell that starts the ranks:\n  ulimit -n "$(ulimit -Hn)"',
        )
        return
    events = job.fatal(log(Kind.SHM))
    if events and all("attaching" in event.text for event in events):
        if not log.has(Kind.GPU_MEMORY, Kind.OOM_KILL, Kind.HARDWARE):
            yield finding(
                "host.shm",
                events,
                "A rank cannot find the shared-memory file that its neighbour made: they see different "
                "/dev/shm folders, or something deleted it.",
                "Let containers on one host share /dev/shm (--ipc=host). Under systemd, ask for "
                "RemoveIPC=no.",
            )
    elif events or (events := log(Kind.BUS_ERROR) + killed_by(job, "SIGBUS")):
        yield finding(
            "host.shm",
            events,
            "There is no room in /dev/shm, through which NCCL and the data loaders pass data."
            if log.has(Kind.SHM)
            else "A process died of a bus error. That nearly always means a full /dev/shm; otherwise, "
            "a mapped file that shrank.",
            "Give the container more (docker run --shm-size=16g; in Kubernetes an emptyDir with medium: "
            "Memory). "
            "See its size where the job runs:\n  df -h /dev/shm",
        )


def _nvlink(job: LoggedJob) -> Iterator[Finding]:
    log = job.log
    if events := log(Kind.FABRIC_MANAGER):
        yield finding(
            "gpu.nvls",
            events,
            "CUDA says that the system is not ready. On NVSwitch machines the fabric manager is not running.",
            "An administrator must start it, in the driver's own version:\n"
            "  systemctl status nvidia-fabricmanager",
        )
    elif events := log(Kind.IMEX):
        yield finding(
            "gpu.nvls",
            events,
            "NVLink between nodes is present, but its IMEX service or channel does not work.",
            "Have `nvidia-imex-ctl -N` and /dev/nvidia-caps-imex-channels checked. To run without it:\n"
            "  export NCCL_MNNVL_ENABLE=0",
        )
    elif events := job.fatal(log(Kind.NVLS)):
        yield finding(
            "gpu.nvls",
            events,
            "NCCL could not set up NVLink SHARP (multicast memory).",
            "Have the fabric manager restarted and the GPUs reset. To run without it, a little slower:\n"
            "  export NCCL_NVLS_ENABLE=0",
        )
    elif events := log.not_followed_by(log(Kind.P2P), *WORK):
        yield finding(
            "gpu.p2p",
            events,
            f"{sentence(who(events))} cannot map the memory of another GPU in its node.",
            "Let every rank see all of the node's GPUs, and look at `nvidia-smi topo -p2p r`. To run without "
            "peer access, more slowly:\n  export NCCL_P2P_DISABLE=1",
            context=log(Kind.HINT),
        )


def _lines(events: list[Event]) -> set[tuple[str, int]]:
    return {(event.file, event.line) for event in events}
