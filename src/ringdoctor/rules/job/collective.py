"""What the real collective showed."""

import re
from collections.abc import Iterator

from ringdoctor.messages.nccl_choices import read_choices
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import count, fold, group, listing
from ringdoctor.model.snapshot import Attempt, RankResult
from ringdoctor.rules.context import Result, RuleContext, rule

_STAGES = ("lost", "start", "rendezvous", "init", "barrier", "all-reduce", "destroy", "done")
_ECHO = re.compile(r"remote process exited|[Cc]onnection (closed|reset)|Broken pipe")
_KNOWN = {
    r"Duplicate GPU|using the same GPU": ("gpu.duplicate", "Give every rank a GPU of its own."),
    r"Mismatched NCCL version": ("nccl.version-mismatch", "Install the same torch build on every node."),
    r"driver version is insufficient|driver on your system is too old|unsupported display driver": (
        "gpu.driver-mismatch",
        "Install a torch that was built for the driver's CUDA version, or have the driver upgraded.",
    ),
    r"/dev/shm|shared memory segment": (
        "host.shm",
        "Make room in /dev/shm, or start the container with --shm-size=16g.",
    ),
    r"invalid device ordinal": ("gpu.invalid-ordinal", "Start no more ranks than a node has visible GPUs."),
    r"uncorrectable (ECC|NVLink)|GPU is lost": ("gpu.hardware", "Leave the node out, and have it examined."),
    r"system not yet initialized": ("gpu.nvls", "The administrator must start nvidia-fabricmanager."),
    r"ibv_(reg_mr|create_cq|create_qp).*Cannot allocate memory": (
        "rdma.memlock",
        "Raise `ulimit -l` to unlimited.",
    ),
    r"Too many open files": ("host.open-files", "Raise `ulimit -n`."),
    r"CUDA error 2\b|(CUDA|Cuda)\b.{0,40}out of memory": (
        "gpu.out-of-memory",
        "End what else holds the GPU's memory.",
    ),
}
_NEXT_STEPS = (
    "Check each node alone, to tell a local fault from a network one. If it was only slow, raise --timeout. "
    "`--save FILE --redact` keeps NCCL's log lines for a bug report."
)


def _complaints(rank: RankResult) -> list[str]:
    return [*read_choices(rank.log).warnings[:3], *([rank.error] if rank.error else [])]


def _position(rank: RankResult) -> int:
    return _STAGES.index(rank.stage) if rank.stage in _STAGES else 0


def at_fault(attempt: Attempt) -> list[RankResult]:
    """Those that failed by themselves, else those that failed at all, else those furthest behind."""
    failed = [rank for rank in attempt.ranks if rank.error]
    own = [rank for rank in failed if not _ECHO.search(" ".join(_complaints(rank)))]
    earliest = min(map(_position, attempt.ranks))
    return own or failed or [rank for rank in attempt.ranks if _position(rank) == earliest]


def evidence_of(attempt: Attempt, culprits: list[RankResult]) -> list[Evidence]:
    said = {
        (text.splitlines() or [""])[0][:300]: rank
        for rank in reversed(culprits)
        for text in _complaints(rank)
    }
    lines = [Evidence(f"rank {rank.rank}: {text}", rank.node) for text, rank in list(said.items())[:6]]
    for stage in sorted({rank.stage for rank in attempt.ranks}):
        ranks = [rank for rank in attempt.ranks if rank.stage == stage]
        who = f"{'rank' if len(ranks) == 1 else 'ranks'} {listing((str(rank.rank) for rank in ranks), 8)}"
        state = "finished" if stage == "done" else f"stopped in {stage}"
        lines.append(Evidence(f"{who} on {fold(rank.node for rank in ranks)} {state}"))
    return lines


@rule
def failed(context: RuleContext) -> Iterator[Result]:
    attempt = context.attempt
    if attempt is None or attempt.passed or any(rank.stage == "lost" for rank in attempt.ranks):
        return
    culprits = at_fault(attempt)
    text = "\n".join(complaint for rank in culprits for complaint in _complaints(rank))
    cause, fix = next((known for sign, known in _KNOWN.items() if re.search(sign, text)), (None, _NEXT_STEPS))
    how = f"hung in {culprits[0].stage} and was cut off" if attempt.hung else f"failed in {culprits[0].stage}"
    yield Finding(
        id=cause or "job.collective-failed",
        severity="error",
        nodes=list(dict.fromkeys(rank.node for rank in culprits)),
        summary=f"A real {'NCCL' if attempt.backend == 'nccl' else 'Gloo'} all-reduce on "
        f"{count(len(attempt.ranks), 'rank')} {how}"
        + (", with the settings of this report." if attempt.settings else ".")
        + ("" if cause else " The probes found no reason for it."),
        evidence=evidence_of(attempt, culprits),
        fix=fix,
    )


@rule
def passed(context: RuleContext) -> Iterator[Result]:
    attempt = context.attempt
    if attempt is None or not attempt.passed:
        return
    network = read_choices(line for rank in attempt.ranks for line in rank.log).network
    over = f" over {network}" if network and len(context.facts) > 1 else ""
    library = "NCCL" if attempt.backend == "nccl" else "Gloo"
    yield f"{library} summed 16 MiB correctly on {count(len(attempt.ranks), 'rank')}{over}."


@rule
def log_against_model(context: RuleContext) -> Iterator[Result]:
    surprises = {}
    for node in context.networks:
        logged, expected = context.select.logged(node), context.select.predicted(node).bootstrap
        if logged and logged.bootstrap and logged.bootstrap != expected:
            surprises[node] = logged.bootstrap[0], expected.interface if expected else "none"
    for (used, expected_name), nodes in group(surprises, surprises.__getitem__).items():
        yield (
            f"On {fold(nodes)} NCCL's log shows {used} where {expected_name} was predicted. This "
            "report follows the log."
        )
