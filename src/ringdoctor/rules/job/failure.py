"""Why a job failed: the first rank to fail for a reason of its own, and what its logs add."""

from typing import NamedTuple, Protocol

from msgspec.structs import replace

from ringdoctor.messages.rank_output import reaches_every_waiting_rank
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.job import JobSample, RankSample
from ringdoctor.model.names import count, fold
from ringdoctor.rules.job.errors import RankFailure, fatal_error, suspects_in, was_stopped
from ringdoctor.rules.job.findings import left_early, named, nodes_of, rank_failed, unreachable
from ringdoctor.rules.job.first_failure import ECHO_SECONDS, Suspect, in_order, own_failures


class JobLogs(Protocol):
    """Gives the errors that `explain` finds in a job's logs. Only the logs that matter are asked for."""

    def of_rank(self, rank: RankSample) -> list[Finding]: ...

    def of_launcher(self, launcher: RankSample) -> list[Finding]: ...

    def of_job(self) -> list[Finding]: ...


class Blame(NamedTuple):
    """The exit status that a failed job should have, and its causes."""

    status: int
    findings: list[Finding]


def judge(sample: JobSample, logs: JobLogs) -> Blame:
    """Name the cause of a failure, from a sample that was taken after the job had ended."""
    suspects = in_order(suspects_in(sample))
    own = own_failures(suspects)
    if sample.lost and not (own and own[0].error):
        return Blame(1, [_lost(sample)])
    if own:
        return _own_failure(own, logs)
    if launcher := _broken_launcher(sample, suspects):
        causes = _specific(logs.of_launcher(launcher), launcher.node)
        return Blame(launcher.exit_status, [*causes, rank_failed(launcher, fatal_error(launcher))])
    status = suspects[0].subject.rank.exit_status if suspects else 1
    return Blame(status, _among_echoes(sample, suspects, logs))


def _own_failure(own: list[RankFailure], logs: JobLogs) -> Blame:
    first, *later = own
    finding = rank_failed(first.rank, first.error)
    if alike := [other for other in later if other.error and finding.summary.endswith(other.error.text)]:
        finding.evidence.append(Evidence(f"{count(len(alike), 'other rank')} then failed the same way"))
    status = 1 if was_stopped(first) else first.rank.exit_status
    return Blame(status, [*_specific(logs.of_rank(first.rank), first.rank.node), finding])


def _specific(explained: list[Finding], node: str) -> list[Finding]:
    """Keep the causes that say more than that a rank failed, such as a GPU that is out of memory."""
    own = [replace(finding, nodes=[node]) for finding in explained if not finding.id.startswith("job.")]
    # The rank that notices a mismatch need not be the one that differs, so that finding keeps its nodes.
    return own + [finding for finding in explained if finding.id == "job.collective-mismatch"]


def _broken_launcher(sample: JobSample, suspects: list[Suspect[RankFailure]]) -> RankSample | None:
    """Find a torchrun that failed before any rank did, and not because of one of its own."""
    with_failed_rank = {rank.node for rank in sample.ranks if rank.failed}
    broken = [one for one in sample.launchers if one.status and one.node not in with_failed_rank]
    first = min(broken, key=lambda launcher: launcher.ended, default=None)
    if first is None or (suspects and first.ended >= suspects[0].moment):
        return None
    return first


def _lost(sample: JobSample) -> Finding:
    """Blame the lost nodes, or where all went together the link that they share: the observer's."""
    finding = unreachable(sample.lost, "was lost while the job ran")
    all_cut_off = set(sample.linked) == set(sample.lost) <= set(sample.disconnected)
    if not all_cut_off:
        return finding
    advice = "See to this machine's network, VPN, jump host or sleep. With --detach a job needs none of them."
    if len(sample.linked) == 1:
        summary = f"{finding.summary} The fault may as well be in this machine's own link."
        return replace(finding, summary=summary, fix=f"{finding.fix}\n{advice}")
    summary = (
        f"This machine lost its connections to all of {fold(sample.linked)}, so the fault is most likely in "
        "its own link and not in the nodes."
    )
    return replace(finding, summary=summary, nodes=[], fix=advice)


def _among_echoes(sample: JobSample, suspects: list[Suspect[RankFailure]], logs: JobLogs) -> list[Finding]:
    """Explain failures that are all of communication: a rank left early, the logs tell, or one was absent."""
    if suspects:
        finished = [rank for rank in sample.ranks if rank.status == 0 and not rank.told_to_stop]
        if left := [rank for rank in finished if rank.ended < suspects[0].moment + ECHO_SECONDS]:
            return [left_early(left)]
    # `explain` takes a peer that went away for one whose log it was not given. Here it has them all.
    if found := [finding for finding in logs.of_job() if finding.nodes or finding.id != "job.rank-failed"]:
        return found
    failures = [suspect.subject for suspect in suspects]
    evidence = [Evidence(error.text[:300], rank.name) for rank, error in failures[:4] if error]
    if absent := _absent(sample, suspects):
        return [_waited_for(absent, evidence)]
    return [_undetermined(failures, evidence)]


def _absent(sample: JobSample, suspects: list[Suspect[RankFailure]]) -> list[RankSample]:
    """Find the few ranks that had the time to fail like the others and did not, so were in no collective."""
    failures = [suspect.subject for suspect in suspects]
    if not any(error and reaches_every_waiting_rank(error.text) for _, error in failures):
        return []
    failed = {rank.name for rank, _ in failures}
    quiet = [rank for rank in sample.ranks if rank.name not in failed and not rank.lost_contact]
    had_time = all(rank.running or rank.ended >= suspects[0].moment + ECHO_SECONDS for rank in quiet)
    return quiet if had_time and len(quiet) <= len(failed) else []


def _waited_for(absent: list[RankSample], evidence: list[Evidence]) -> Finding:
    return Finding(
        id="job.collective-mismatch",
        severity="error",
        nodes=nodes_of(absent),
        summary=f"The others failed while they waited for {named(absent)}, which ran on without an error.",
        evidence=evidence,
        fix="It was busy elsewhere, or cleaning up after an error that it had not printed yet. To "
        "see where a rank stands, set --stall-timeout below the job's own timeout.",
    )


def _undetermined(failures: list[RankFailure], evidence: list[Evidence]) -> Finding:
    summary = "The ranks lost touch with each other, and none had an error of its own."
    if failures:
        summary += f" The first to say so was {failures[0].rank.name}."
    return Finding(
        id="job.undetermined",
        severity="error",
        summary=summary,
        evidence=evidence,
        fix="Run it again with --stall-timeout below the job's own timeout, to see who keeps the others "
        "waiting.",
    )
