"""The findings that a failed job and a stalled one have in common."""

import contextlib
import signal

from ringdoctor.causes.advice import running_job
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.job import RaisedError, RankSample
from ringdoctor.model.names import count, fold, rank_list, sentence

_CRASHES = (-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGILL, -signal.SIGFPE)


def rank_failed(rank: RankSample, error: RaisedError | None) -> Finding:
    """Blame a rank for the job's failure, by its exception or else by the way it ended."""
    name = rank.name
    if error and error.rank is not None:
        name = f"rank {error.rank} on {rank.node}"
    if not name.startswith("torchrun"):
        name = sentence(name)
    fix = "Fix that first. What the other ranks printed after it is its echo."
    if error:
        summary = f"{name} failed first: {error.text[:400]}"
        evidence = [Evidence(f"raised at {error.where}")] if error.where else []
    else:
        summary = f"{name} failed first: {_ending(rank)}."
        evidence = [Evidence(text) for text in rank.last_lines if text]
        if rank.status == -signal.SIGKILL:
            fix = running_job.killed(rank.node)
        elif rank.status in _CRASHES:
            fix = running_job.FAULT_HANDLER
    if rank.last_lines and rank.stderr_file:
        evidence.append(Evidence(f"its stderr is in {rank.stderr_file}"))
    return Finding(
        id="job.rank-failed", severity="error", nodes=[rank.node], summary=summary, evidence=evidence, fix=fix
    )


def left_early(ranks: list[RankSample]) -> Finding:
    """Blame the first of these ranks, which ended without an error while the others went on."""
    rank = min(ranks, key=lambda rank: rank.ended)
    return Finding(
        id="job.collective-mismatch",
        severity="error",
        nodes=[rank.node],
        summary=f"{sentence(rank.name)} ended with status 0 while the others still needed it.",
        fix="Every rank must make the same collective calls. Often one has fewer batches, or returns early.",
    )


def unreachable(reasons: dict[str, str], what_happened: str) -> Finding:
    """Blame the nodes in `reasons` for going out of reach."""
    return Finding(
        id="node.unreachable",
        severity="error",
        nodes=list(reasons),
        summary=f"{fold(reasons)} {what_happened}.",
        evidence=[Evidence(why, node) for node, why in reasons.items()],
        fix="See whether the node restarted, ran out of memory or was taken back by the scheduler.",
    )


def named(ranks: list[RankSample]) -> str:
    """Return words such as `ranks 2-3 on node02`."""
    numbers = [rank.number for rank in ranks if rank.number is not None]
    who = rank_list(numbers)
    if not numbers:
        who = "the command" if ranks[0].label == "exec" else count(len(ranks), "rank")
    return f"{who} on {fold(nodes_of(ranks))}"


def nodes_of(ranks: list[RankSample]) -> list[str]:
    """Return the nodes of these ranks, each once."""
    return list(dict.fromkeys(rank.node for rank in ranks))


def _ending(rank: RankSample) -> str:
    with contextlib.suppress(ValueError):
        return f"it was killed by {signal.Signals(-(rank.status or 0)).name}"
    return f"it exited with status {rank.exit_status}"
