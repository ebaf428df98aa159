"""Messages that point to one cause without proving it. They count only where no rank failed by itself."""

from collections.abc import Iterator
from typing import NamedTuple

from ringdoctor.logs.job import WORK, LoggedJob
from ringdoctor.logs.wording import check_command, finding
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding


class Hint(NamedTuple):
    cause: str
    summary: str
    fix: str
    """`{check}` stands for the command that tests the job's hosts."""


_BY_KIND = {
    Kind.STORE_FOREIGN: Hint(
        "rendezvous.port-in-use",
        "The answer from the master port was not meant for this job. Usually another job or program has it.",
        "Choose another --master-port, and end what is left of earlier runs.",
    ),
    Kind.MPI_STRAY: Hint(
        "socket.wrong-interface",
        "Open MPI, not NCCL, reached the wrong process: it uses an interface that does not lead to its peer.",
        "Name the interface that leads to the other nodes:\n  export OMPI_MCA_btl_tcp_if_include=INTERFACE",
    ),
    Kind.MPI_FILTERED: Hint(
        "socket.blocked",
        "Open MPI started on a node, and could not connect back from there. Usually a firewall does that.",
        "Allow TCP between the nodes on all of net.ipv4.ip_local_port_range. To test:\n{check}",
    ),
    Kind.NO_COMMON_INTERFACE: Hint(
        "socket.wrong-interface",
        "Horovod found no interface, by one name on all nodes, over which they reach each other.",
        "Pass horovodrun --network-interface. To measure which one works:\n{check}",
    ),
}
_BY_TRANSPORT = {
    "nvls": Hint(
        "gpu.nvls",
        "A CUDA call failed while NCCL set up NVLink SHARP (multicast memory).",
        "Have the fabric manager checked. To run without it, a little slower:\n  export NCCL_NVLS_ENABLE=0",
    ),
    "p2p": Hint(
        "gpu.p2p",
        "A CUDA call failed while NCCL set up direct access between two GPUs of a node.",
        "See whether the job runs, more slowly, with:\n  export NCCL_P2P_DISABLE=1",
    ),
    "shm": Hint(
        "host.shm",
        "A system call failed while NCCL set up shared memory.",
        "See whether the job can write to /dev/shm, and has room there:\n  df -h /dev/shm",
    ),
}


def messages(job: LoggedJob) -> Iterator[Finding]:
    for kind, hint in _BY_KIND.items():
        if events := job.log.not_followed_by(job.log(kind), *WORK, Kind.CONNECTED):
            fix = hint.fix.format(check=check_command(job.members))
            yield finding(hint.cause, events, hint.summary, fix, nodes=())


def call_stacks(job: LoggedJob) -> Iterator[Finding]:
    """NCCL logs each source line that an error passes through, which shows the transport at work."""
    log = job.log
    for event in log.not_followed_by(log(Kind.UNWOUND), *WORK, Kind.CONNECTED, Kind.READY):
        if hint := _BY_TRANSPORT.get(event["transport"].lower()):
            yield finding(hint.cause, [event], hint.summary, hint.fix, context=log(Kind.NCCL_WARNING)[:1])
            return
