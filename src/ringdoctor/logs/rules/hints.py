"""Messages that point to one cause without proving it. They count only where no rank failed by itself."""

from collections.abc import Iterator
from typing import NamedTuple

from ringdoctor.causes import advice
from ringdoctor.logs.job import WORK, LoggedJob
from ringdoctor.logs.rules.platform import platform_of
from ringdoctor.logs.rules.wording import finding, with_check
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding


class Hint(NamedTuple):
    """The cause that a message points to, and how to say so."""

    cause: str
    summary: str
    fix: str | None = None
    """In place of the cause's general advice."""

    def advice_for(self, job: LoggedJob) -> str:
        return self.fix or advice.fix(self.cause, platform_of(job))


_BY_KIND = {
    Kind.STORE_FOREIGN: Hint(
        "rendezvous.port-in-use",
        "The answer from the master port was not meant for this job. Usually another job or program has it.",
    ),
    Kind.MPI_STRAY: Hint(
        "socket.wrong-interface",
        "Open MPI, not NCCL, reached the wrong process: it uses an interface that does not lead to its peer.",
        advice.socket.OPEN_MPI_INTERFACE,
    ),
    Kind.MPI_FILTERED: Hint(
        "socket.blocked",
        "Open MPI started on a node, and could not connect back from there. Usually a firewall does that.",
    ),
    Kind.NO_COMMON_INTERFACE: Hint(
        "socket.wrong-interface",
        "Horovod found no interface, by one name on all nodes, over which they reach each other.",
        advice.socket.HOROVOD_INTERFACE,
    ),
}
_BY_TRANSPORT = {
    "nvls": Hint(
        "gpu.nvls",
        "A CUDA call failed while NCCL set up NVLink SHARP (multicast memory).",
        advice.gpu.WITHOUT_NVLS,
    ),
    "p2p": Hint(
        "gpu.p2p",
        "A CUDA call failed while NCCL set up direct access between two GPUs of a node.",
    ),
    "shm": Hint(
        "host.shm",
        "A system call failed while NCCL set up shared memory.",
    ),
}


def messages(job: LoggedJob) -> Iterator[Finding]:
    """Report the causes that messages of the store, Open MPI and Horovod point to."""
    for kind, hint in _BY_KIND.items():
        if events := job.log.not_followed_by(job.log(kind), *WORK, Kind.CONNECTED):
            fix = with_check(hint.advice_for(job), job.members)
            yield finding(hint.cause, events, hint.summary, fix, nodes=())


def call_stacks(job: LoggedJob) -> Iterator[Finding]:
    """Report the transport that NCCL was setting up when a call failed.

    NCCL logs each source line that an error passes through, which shows the transport at work.
    """
    log = job.log
    for event in log.not_followed_by(log(Kind.UNWOUND), *WORK, Kind.CONNECTED, Kind.READY):
        if hint := _BY_TRANSPORT.get(event["transport"].lower()):
            yield finding(
                hint.cause, [event], hint.summary, hint.advice_for(job), context=log(Kind.NCCL_WARNING)[:1]
            )
            return
