"""Why a job failed: the first rank to fail for a reason of its own, and what its logs add."""

import contextlib
import re
import signal
import socket
from pathlib import Path

from ringdoctor.api.explain import explain
from ringdoctor.launch.lease_renewal import over_links
from ringdoctor.launch.ranks import JobRank
from ringdoctor.launch.run_folder import OUTPUT
from ringdoctor.launch.supervisor import ECHO_SECONDS, Supervisor
from ringdoctor.launch.tracebacks import Error, Suspect, fatal_error, is_about_communication, suspects_among
from ringdoctor.logs.wording import rank_list, sentence
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import count, fold

_WAITED = re.compile(r"gloo|timed out|timeout", re.IGNORECASE)
"""Echoes that every rank in the same collective has too. After another NCCL error, its peers just hang."""


def diagnose(job: Supervisor) -> tuple[int, list[Finding]]:
    """The job's exit status, and the findings."""
    suspects = sorted(suspects_among(job.ranks.values()), key=lambda suspect: suspect.moment)
    # A rank that had to be stopped may have outlived an old traceback. One that ended is better evidence.
    if ended := [one.moment for one in suspects if not one.echo and not _was_stopped(one.rank)]:
        suspects = [one for one in suspects if not _was_stopped(one.rank) or one.moment >= ended[0]]
    prompt = [one for one in suspects if one.moment < suspects[0].moment + ECHO_SECONDS]
    # torchrun ends a failed rank's siblings with SIGTERM, so that signal is a cause only when it comes first.
    own = [
        one for one in prompt if not one.echo and (one.error or one is prompt[0] or not _terminated(one.rank))
    ]
    if job.lost and not (own and own[0].error):
        return 1, [_lost(job)]
    if own:
        finding = rank_failed(own[0].rank, own[0].error)
        if alike := [one for one in own[1:] if one.error and finding.summary.endswith(one.error.text)]:
            finding.evidence.append(Evidence(f"{count(len(alike), 'other rank')} then failed the same way"))
        status = 1 if _was_stopped(own[0].rank) else own[0].rank.exit_status
        return status, [*_specific(own[0].rank), finding]
    broken = [rank for rank in job.launchers.values() if rank.status and not _has_failed_rank(job, rank.node)]
    if any(not suspects or rank.ended < suspects[0].moment for rank in broken):
        first = min(broken, key=lambda rank: rank.ended)
        return first.exit_status, [
            *_explained([first.file(True)], [first.node]),
            rank_failed(first, fatal_error(first)),
        ]
    return (suspects[0].rank.exit_status if suspects else 1), _among_echoes(job, suspects)


def _was_stopped(rank: JobRank) -> bool:
    return rank.told_to_stop or rank.status is None or (_terminated(rank) and bool(fatal_error(rank)))


def _terminated(rank: JobRank) -> bool:
    return rank.exit_status == 128 + signal.SIGTERM


def _has_failed_rank(job: Supervisor, node: str) -> bool:
    return any(rank.status and not rank.told_to_stop for rank in job.ranks.values() if rank.node == node)


def _lost(job: Supervisor) -> Finding:
    """Nodes seldom all fail together, so then the link that they share is the suspect: this machine's."""
    here = socket.gethostname().partition(".")[0]
    remote = [node for node in job.places if node.partition(".")[0] not in (here, "localhost")]
    all_cut_off = bool(remote) and set(remote) == job.lost.keys() <= job.session.lost.keys()
    finding = unreachable(job.lost, "was lost while the job ran")
    if not (all_cut_off and over_links(job.session.channel)):
        return finding
    advice = "See to this machine's network, VPN, jump host or sleep. With --detach a job needs none of them."
    if len(remote) == 1:
        finding.summary += " The fault may as well be in this machine's own link."
        finding.fix = f"{finding.fix}\n{advice}"
    else:
        finding.summary = (
            f"This machine lost its connections to all of {fold(remote)}, so the fault is most likely in its "
            "own link and not in the nodes."
        )
        finding.nodes, finding.fix = [], advice
    return finding


def unreachable(lost: dict[str, str], what: str) -> Finding:
    return Finding(
        id="node.unreachable",
        severity="error",
        nodes=list(lost),
        summary=f"{fold(lost)} {what}.",
        evidence=[Evidence(why, node) for node, why in lost.items()],
        fix="See whether the node restarted, ran out of memory or was taken back by the scheduler.",
    )


def rank_failed(rank: JobRank, error: Error | None) -> Finding:
    name = (
        f"rank {error.rank} on {rank.node}"
        if error and rank.number is None and error.rank is not None
        else rank.name
    )
    name = name if name.startswith("torchrun") else sentence(name)
    fix = "Fix that first. What the other ranks printed after it is its echo."
    evidence = [Evidence(f"raised at {error.where}")] if error and error.where else []
    if error:
        summary = f"{name} failed first: {error.text[:400]}"
    else:
        summary = f"{name} failed first: {_ending(rank)}."
        evidence += [Evidence(text[:300]) for _, text in list(rank.last_words)[-4:] if text]
        if rank.status == -signal.SIGKILL:
            fix = (
                "Nearly always it is the kernel that sends SIGKILL, when main memory runs out. On the node:\n"
                "  dmesg -T | grep -i -E 'killed process|oom'"
            )
        elif rank.status in (-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGILL, -signal.SIGFPE):
            fix = "Run it again with Python's fault handler, which shows where:\n  --env PYTHONFAULTHANDLER=1"
    if rank.last_words:
        evidence.append(Evidence(f"its stderr is in {rank.file(True)}"))
    return Finding(
        id="job.rank-failed", severity="error", nodes=[rank.node], summary=summary, evidence=evidence, fix=fix
    )


def _ending(rank: JobRank) -> str:
    with contextlib.suppress(ValueError):
        return f"it was killed by {signal.Signals(-(rank.status or 0)).name}"
    return f"it exited with status {rank.exit_status}"


def _specific(rank: JobRank) -> list[Finding]:
    """A cause that `explain` knows behind the rank's error, such as a GPU that is out of memory."""
    files = [*rank.folder.glob(f"{rank.label}.*"), *rank.folder.glob("nccl.*")]
    return _explained(files, [rank.node])


def _explained(files: list[Path], nodes: list[str]) -> list[Finding]:
    found = [finding for finding in _errors_in(files) if not finding.id.startswith("job.")]
    for finding in found:
        finding.nodes = nodes
    return found


def _errors_in(files: list[Path]) -> list[Finding]:
    with contextlib.suppress(InputError):  # nothing was printed
        return explain(files).errors
    return []


def _among_echoes(job: Supervisor, suspects: list[Suspect]) -> list[Finding]:
    """Every failure is one of communication. Then a rank has left early, or the logs and dumps must tell."""
    first = suspects[0] if suspects else None
    left = [
        r for r in job.ranks.values() if first and r.status == 0 and r.ended < first.moment + ECHO_SECONDS
    ]
    if left := [rank for rank in left if not rank.told_to_stop]:
        rank = min(left, key=lambda rank: rank.ended)
        return [left_early(rank)]
    homes = [launcher.folder for launcher in job.launchers.values()]
    files = [path for home in homes for kind in ("*nccl.*", "flight-recorder-*") for path in home.glob(kind)]
    found = _errors_in([path for path in [job.folder.path / OUTPUT, *sorted(files)] if path.exists()])
    # `explain` takes a peer that went away for one whose log it was not given. Here it has them all.
    if found := [finding for finding in found if finding.nodes or finding.id != "job.rank-failed"]:
        return found
    said = [Evidence(one.error.text[:300], one.rank.name) for one in suspects[:4] if one.error]
    if absent := _absent(job, suspects):
        return [
            Finding(
                id="job.collective-mismatch",
                severity="error",
                nodes=list(dict.fromkeys(rank.node for rank in absent)),
                summary=f"The others failed while they waited for {named(absent)}, which ran on without an "
                "error.",
                evidence=said,
                fix="It was busy elsewhere, or cleaning up after an error that it had not printed yet. To "
                "see where a rank stands, set --stall-timeout below the job's own timeout.",
            )
        ]
    return [
        Finding(
            id="job.undetermined",
            severity="error",
            summary="The ranks lost touch with each other, and none had an error of its own."
            + (f" The first to say so was {first.rank.name}." if first else ""),
            evidence=said,
            fix="Run it again with --stall-timeout below the job's own timeout, to see who keeps the others "
            "waiting.",
        )
    ]


def _absent(job: Supervisor, suspects: list[Suspect]) -> list[JobRank]:
    """The few ranks that had the time to fail like the others and did not, so were in no collective."""
    if not any(one.error and _WAITED.search(one.error.text) for one in suspects):
        return []
    failed = {one.rank for one in suspects}
    quiet = [
        rank
        for rank in job.ranks.values()
        if rank not in failed and not is_about_communication([text for _, text in rank.last_words])
    ]
    had_time = all(rank.running or rank.ended >= suspects[0].moment + ECHO_SECONDS for rank in quiet)
    return quiet if had_time and len(quiet) <= len(failed) else []


def named(ranks: list[JobRank]) -> str:
    numbers = [rank.number for rank in ranks if rank.number is not None]
    return f"{rank_list(numbers) if numbers else 'the command'} on {fold(rank.node for rank in ranks)}"


def left_early(rank: JobRank) -> Finding:
    return Finding(
        id="job.collective-mismatch",
        severity="error",
        nodes=[rank.node],
        summary=f"{sentence(rank.name)} ended with status 0 while the others still needed it.",
        fix="Every rank must make the same collective calls. Often one has fewer batches, or returns early.",
    )
