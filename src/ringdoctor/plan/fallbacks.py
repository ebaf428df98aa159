"""What to give up after a real collective failed although the probes passed, and when to force GPUDirect."""

from collections.abc import Iterator

from ringdoctor.analysis.reachability import Reach
from ringdoctor.messages.classify import cause_of, messages_in
from ringdoctor.messages.kinds import Kind
from ringdoctor.messages.nccl_choices import read_choices
from ringdoctor.model.plan import Change, Plan
from ringdoctor.model.snapshot import Attempt, Snapshot
from ringdoctor.nccl.rdma.transport import SOCKET

TCP = "tcp"
LEAST_GAIN = 1.1
_STEPS = {
    "no-nvls": (
        {"NCCL_NVLS_ENABLE": "0"},
        "NCCL then reduces on the GPUs and not in the NVSwitch, which slows large all-reduces somewhat.",
    ),
    "no-gdr": (
        {"NCCL_NET_GDR_LEVEL": "LOC"},
        "RDMA then goes through host memory, which adds a copy and shares the CPU's PCI links.",
    ),
    "no-p2p": (
        {"NCCL_P2P_DISABLE": "1"},
        "A node's GPUs then exchange data through host memory, which is several times slower than NVLink.",
    ),
}
_NO_TRANSPORT_CURES = (
    "gpu.duplicate",
    "gpu.out-of-memory",
    "host.open-files",
    "host.shm",
    "nccl.version-mismatch",
)


def steps(attempt: Attempt) -> Iterator[str]:
    """Yield the steps down that could cure this failure, the cheapest first."""
    started = all(rank.stage not in ("lost", "start", "rendezvous") for rank in attempt.ranks)
    if attempt.backend != "nccl" or not started:
        return
    said = [
        message
        for rank in attempt.ranks
        for message in messages_in((line for line in rank.log if " WARN " in line), rank.error)
    ]
    cause, kinds = cause_of(said), {message.kind for message in said}
    fault_is_elsewhere = cause in _NO_TRANSPORT_CURES or (cause is None and Kind.MISUSE in kinds)
    if fault_is_elsewhere and Kind.VERBS_FAILED not in kinds:
        return
    log = read_choices(line for rank in attempt.ranks for line in rank.log)
    shares_a_node = len({rank.node for rank in attempt.ranks}) < len(attempt.ranks)
    if kinds & {Kind.NVLS, Kind.NVLS_WARNING}:
        yield "no-nvls"
    if log.gdr:
        yield "no-gdr"
    if shares_a_node and (attempt.hung or kinds & {Kind.P2P, Kind.P2P_WARNING}):
        yield "no-p2p"
    if log.network not in (None, SOCKET):
        yield TCP


def change(snapshot: Snapshot, step: str) -> Change:
    """Return the settings that take this step down on every node."""
    values, reason = _STEPS[step]
    return Change({node: dict(values) for node in snapshot.alive}, reason, cost=reason)


def forced_gdr(snapshot: Snapshot, reach: Reach, plan: Plan) -> Change | None:
    """Return the setting that forces GPUDirect RDMA, where a trial showed that it pays."""
    trial = snapshot.gdr_trial
    if not (trial and trial.before and trial.after and trial.before >= LEAST_GAIN * trial.after):
        return None
    reason = f"With it, a large all-reduce ran {trial.before / trial.after:.2f} times as fast."
    return Change({node: {"NCCL_NET_GDR_LEVEL": trial.level} for node in snapshot.alive}, reason)
