"""The report for nodes on which no job was found, or more than one."""

from collections.abc import Mapping

from ringdoctor.model.findings import Claim, NotChecked, Report, Table, judged
from ringdoctor.model.names import count, fold
from ringdoctor.rules.job.findings import unreachable
from ringdoctor.sampling.jobs import Discovery, RunningJob

_LONGEST_COMMAND = 120
_MOST_ROWS = 50


def no_single_job(found: Discovery, matching: list[RunningJob], lost: Mapping[str, str]) -> Report:
    """List the jobs that there are, and say why none was examined."""
    if matching:
        why = f"{count(len(matching), 'job')} run on these nodes. Choose one with --match."
    elif found.jobs:
        why = "No job matches --match."
    else:
        why = "No job was found."
    report = Report(claims=[Claim("the job's progress", why)], nodes=found.names([*found.hostnames, *lost]))
    if listed := matching or found.jobs:
        columns = ["ranks", "nodes", "rendezvous", "SLURM job", "command"]
        report.tables = [Table("Jobs", columns, [_row(job) for job in listed[:_MOST_ROWS]])]
    elif found.hostnames:
        hint = "they can be seen only by their own user, and in a pod only from their own container"
        report.not_checked = [NotChecked(f"other users' processes on {fold(found.hostnames)}", hint)]
    if lost:
        report.findings = [unreachable(dict(lost), "could not be examined")]
    return judged(report)


def _row(job: RunningJob) -> list[str]:
    command = " ".join(job.command.split())
    if len(command) > _LONGEST_COMMAND:
        command = command[: _LONGEST_COMMAND - 3] + "..."
    return [str(len(job.ranks)), fold(job.members), job.master or "-", job.slurm_job or "-", command]
