"""Which ranks are dead or out of step, by NCCL's RAS service."""

from collections.abc import Mapping

from ringdoctor.causes.advice import running_job
from ringdoctor.model.findings import Finding
from ringdoctor.model.job import RasProcess, RasStatus
from ringdoctor.model.names import count, rank_list, sentence
from ringdoctor.rules.job.late import Disagreement


def analyse(status: RasStatus, hosts: Mapping[str, str] | None = None) -> list[Finding]:
    """Name the ranks that do not answer or are out of step, in at most one finding.

    `hosts` gives the node's name for an address. A running job's counts differ for a moment at every step,
    so ask only about a job that stands still.
    """
    if status.incomplete:
        cause, odd = "job.rank-failed", status.missing
        summary = f"NCCL's RAS service gets no answer from {_named(odd)}: dead or frozen. The others wait."
        fix = running_job.DEAD
    elif called_differently(status):
        cause, fix = "job.collective-mismatch", running_job.SAME_COLLECTIVES
        odd, summary = _different_calls(status)
    elif status.mismatches:
        name, tallies = status.mismatches[0]
        sides = Disagreement(tallies, size=lambda tally: tally.size, progress=lambda tally: tally.launched)
        few, most = sides.odd[0], sides.usual
        cause, odd = "job.collective-mismatch", few.members
        summary = (
            f"{sentence(_named(odd, count(few.size, 'rank')))} launched {few.launched:,} {name} operations, "
            f"and {count(most.size, 'other rank')} {most.launched:,}. If that stays so, "
            "the ranks have diverged."
        )
        fix = (
            "See where a rank of each group stands:\n" + f"  py-spy dump --pid {odd[0].pid if odd else 'PID'}"
        )
    else:
        return []
    nodes = list(dict.fromkeys((hosts or {}).get(process.node, process.node) for process in odd))
    evidence = status.evidence[:12]
    return [Finding(id=cause, severity="error", nodes=nodes, summary=summary, evidence=evidence, fix=fix)]


def only_behind(status: RasStatus) -> set[tuple[str, int]]:
    """Return the address and pid of each process that lags in some count, and leads in none."""
    behind, ahead = _sides(status)
    return behind - ahead


def called_differently(status: RasStatus) -> bool:
    """Say whether ranks lag in one kind of collective only because they launched another in its place."""
    behind, ahead = _sides(status)
    return bool(behind) and behind <= ahead and len({name for name, _ in status.mismatches}) > 1


def _sides(status: RasStatus) -> tuple[set[tuple[str, int]], set[tuple[str, int]]]:
    behind: set[tuple[str, int]] = set()
    ahead: set[tuple[str, int]] = set()
    for _, tallies in status.mismatches:
        most = max(tally.launched for tally in tallies)
        for tally in tallies:
            side = ahead if tally.launched == most else behind
            side.update((one.node, one.pid) for one in tally.members)
    return behind, ahead


def _different_calls(status: RasStatus) -> tuple[list[RasProcess], str]:
    """Return the ranks that may be at fault, and a summary. Without a majority that is all of them."""
    name, tallies = status.mismatches[0]
    other = next(other for other, _ in status.mismatches if other != name)
    sides = Disagreement(tallies, size=lambda tally: tally.size, progress=lambda tally: tally.launched)
    few, most = sides.odd[0], sides.usual
    own, usual = (name, other) if few.launched > most.launched else (other, name)
    summary = (
        f"The ranks are in different collectives: {_named(few.members, count(few.size, 'rank'))} launched "
        f"{own} where {count(most.size, 'other rank')} launched {usual}."
    )
    return few.members if sides.has_majority else [*few.members, *most.members], summary


def _named(processes: list[RasProcess], otherwise: str = "some ranks") -> str:
    if ranks := [process.rank for process in processes if process.rank is not None]:
        return rank_list(ranks)
    return f"process {processes[0].pid} on {processes[0].node}" if processes else otherwise
