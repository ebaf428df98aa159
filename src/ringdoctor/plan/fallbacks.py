"""What to give up after a real collective failed although the probes passed, and when to force GPUDirect."""

import re
from collections.abc import Iterator

from ringdoctor.analysis.reachability import Reach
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
_NVLS = re.compile(r"NVLS|nvls\.cc|[Mm]ulticast")
_P2P = re.compile(r"p2p\.cc|peer access|P2P")
# No transport is to blame for these.
_ELSEWHERE = re.compile(
    r"Duplicate GPU|same GPU|Mismatched NCCL|out of memory|/dev/shm|open files|invalid (usage|argument)"
)


def steps(attempt: Attempt) -> Iterator[str]:
    """The steps down that could cure this failure, the cheapest first."""
    log = read_choices(line for rank in attempt.ranks for line in rank.log)
    lines = (line for rank in attempt.ranks for line in rank.log if " WARN " in line)
    said = "\n".join([*lines, *(rank.error or "" for rank in attempt.ranks)])
    started = all(rank.stage not in ("lost", "start", "rendezvous") for rank in attempt.ranks)
    if attempt.backend != "nccl" or not started or (_ELSEWHERE.search(said) and "ibv_" not in said):
        return
    shares_a_node = len({rank.node for rank in attempt.ranks}) < len(attempt.ranks)
    if _NVLS.search(said):
        yield "no-nvls"
    if log.gdr:
        yield "no-gdr"
    if shares_a_node and (attempt.hung or _P2P.search(said)):
        yield "no-p2p"
    if log.network not in (None, SOCKET):
        yield TCP


def change(snapshot: Snapshot, step: str) -> Change:
    values, reason = _STEPS[step]
    return Change({node: dict(values) for node in snapshot.alive}, reason)


def forced_gdr(snapshot: Snapshot, reach: Reach, plan: Plan) -> Change | None:
    trial = snapshot.gdr_trial
    if not (trial and trial.before and trial.after and trial.before >= LEAST_GAIN * trial.after):
        return None
    reason = f"With it, a large all-reduce ran {trial.before / trial.after:.2f} times as fast."
    return Change({node: {"NCCL_NET_GDR_LEVEL": trial.level} for node in snapshot.alive}, reason)
