"""Judges the stored samples of a job. A live job's failure takes the same way."""

import contextlib
import os
from pathlib import Path

import msgspec

from ringdoctor.api.explain import explain
from ringdoctor.model import storage
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Finding, JobSummary, Report, with_exclude
from ringdoctor.model.job import SCHEMA, RankSample, Recording
from ringdoctor.model.text import read_text
from ringdoctor.rules.job import failure, running, stall


class FolderLogs:
    """Gives the errors that `explain` finds in the logs of a run folder, wherever it has been moved."""

    def __init__(self, folder: Path, launchers: list[RankSample]) -> None:
        self._folder, self._launchers = folder, launchers

    def of_rank(self, rank: RankSample) -> list[Finding]:
        return _errors_in(self._beside(rank, f"{rank.label}.*", "nccl.*"))

    def of_launcher(self, launcher: RankSample) -> list[Finding]:
        return _errors_in(self._beside(launcher, f"{launcher.label}.err"))

    def of_job(self) -> list[Finding]:
        files = [
            path for one in self._launchers for path in self._beside(one, "*nccl.*", "flight-recorder-*")
        ]
        return _errors_in([*self._folder.glob("output.log"), *sorted(files)])

    def _beside(self, process: RankSample, *patterns: str) -> list[Path]:
        """Find files in the folder of the process's node."""
        if process.stderr_file is None:
            return []
        home = self._folder / Path(process.stderr_file).parent.name
        files = sorted(home.iterdir()) if os.path.isdir(home) else []
        return [path for pattern in patterns for path in files if path.match(pattern)]


def _errors_in(files: list[Path]) -> list[Finding]:
    with contextlib.suppress(InputError):  # nothing was printed
        return explain(files).errors
    return []


def replay(path: Path) -> Report:
    """Judge a file of samples. A failure's logs are read too, if they lie beside it."""
    recording = load_recording(path)
    latest = recording.samples[-1]
    if recording.kind == "failure":
        blame = failure.judge(latest, FolderLogs(path.parent, latest.launchers))
        report = Report(verdict="faulty", findings=blame.findings)
    elif recording.kind == "attach":
        report = running.judge(recording.samples)
    else:
        moved = Report(verdict="unknown", details=["The job moved between these samples."])
        report = stall.judge(recording.samples) or moved
    if recording.job != JobSummary():
        report.job = recording.job
    report.nodes |= {rank.node: [] for rank in latest.ranks} | recording.nodes
    report.measured = recording.measured
    what = "job" if recording.kind == "attach" else recording.kind
    report.details.append(f"This is the {what} that {path.name} recorded.")
    return with_exclude(report)


class _Header(msgspec.Struct):
    schema: int = SCHEMA


def load_recording(path: Path) -> Recording:
    """Read a file of samples. Raises `InputError` for one that is damaged, too large or too new."""
    text = read_text(path, "file of samples", storage.LARGEST)
    try:
        if msgspec.json.decode(text, type=_Header).schema <= SCHEMA:
            return msgspec.json.decode(text, type=Recording)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a whole file of samples: {error}") from None
    raise InputError(f"{path} was written by a newer ringdoctor. Upgrade this one.")
