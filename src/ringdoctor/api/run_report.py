"""Joins what `run` left in its folder with what `explain` reads in the logs there."""

from pathlib import Path
from typing import TypeVar

import msgspec

from ringdoctor.model import storage
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import SEVERITIES, Claim, Finding, NotChecked, Report, judged, not_started
from ringdoctor.model.text import read_text

Stored = TypeVar("Stored")


class _Ending(msgspec.Struct):
    """The part of `run.json` that says how the job ended."""

    status: int | None = None
    failed: bool = False


def explain_run(folder: Path, from_logs: Report | None) -> Report:
    """Return the run's own report, with what its stalls, its snapshot and its logs add.

    Raises `InputError` where the report or the record of the run cannot be read.
    """
    report = _load(folder / "report.json", Report)
    if not (folder / "run.json").exists():
        return not_started(report)
    ending = _load(folder / "run.json", _Ending)
    report.details.append(f"This is the report of the run in {folder}, with what its logs add.")
    if ending.failed:
        _add(report, _left_unfixed(folder, report))
    elif ending.status == 0:
        report.claims.append(Claim("the job's normal end"))
    else:
        how = "The job was stopped." if ending.status else "The run folder records no end of the job."
        report.claims.append(Claim("the job's normal end", how))
    if ending.status != 0 and not ending.failed:
        report.findings[:0] = _last_stall(folder, report)
    if from_logs:
        # `run` has read the logs of a failure, and knew besides which rank failed first.
        _add(report, [f for f in from_logs.findings if not (ending.failed and f.severity == "error")])
        report.tables += from_logs.tables
        report.not_checked += from_logs.not_checked
        report.nodes = from_logs.nodes | report.nodes
    report.findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return judged(report)


def _add(report: Report, findings: list[Finding]) -> None:
    known = {"job.undetermined", *(finding.id for finding in report.findings)}
    report.findings += [finding for finding in findings if finding.id not in known]


def _left_unfixed(folder: Path, report: Report) -> list[Finding]:
    """Return the errors and warnings of the check with which the job was started all the same."""
    from ringdoctor.rules.diagnose import diagnose  # slow to import

    try:
        check = diagnose(storage.load(folder / "snapshot.json"))
    except InputError as error:
        report.not_checked.append(NotChecked("the check before the job", str(error)))
        return []
    return [finding for finding in check.findings if finding.severity != "note" and not finding.fixed_by]


def _last_stall(folder: Path, report: Report) -> list[Finding]:
    stalls = [path for path in folder.glob("stall-*.json") if path.stem.removeprefix("stall-").isdecimal()]
    if not stalls:
        return []
    try:
        return _load(max(stalls, key=lambda path: (len(path.name), path.name)), Report).findings
    except InputError as error:
        report.not_checked.append(NotChecked("the job's last stall", str(error)))
        return []


def _load(path: Path, kind: type[Stored]) -> Stored:
    try:
        return msgspec.json.decode(read_text(path, "file of a run", storage.LARGEST), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
