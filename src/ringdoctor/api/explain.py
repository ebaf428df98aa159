"""`ringdoctor.explain`."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ringdoctor.logs.diagnosis import diagnose
from ringdoctor.logs.read.inputs import read
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import NotChecked, Report, ignoring
from ringdoctor.options.declare import Unpack, validate
from ringdoctor.options.files import ExplainOptions

PathLike = str | os.PathLike[str]


def explain(*paths: PathLike | Iterable[PathLike], **options: Unpack[ExplainOptions]) -> Report:
    """Find the cause of a job's failure or slowness in its logs.

    A path is a file, a folder, or `-` for standard input, and all of them are taken as one job. Flight
    Recorder dumps and RAS reports may be among them, and a folder of `run` gives that run's own report too.
    Raises `InputError` where there is nothing to read.
    """
    options = validate(ExplainOptions, options)
    baseline = options["baseline"]
    given = [one for path in paths for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not given:
        raise InputError("name a log file, a folder of logs, or - for standard input")
    if baseline is not None and os.fspath(baseline) == "-" and "-" in given:
        raise InputError("standard input cannot be both the job's log and the baseline")

    def from_logs() -> Report:
        if baseline is None:
            return diagnose(read(given))
        return diagnose(read(given, but=baseline), read([baseline]))

    folders = [Path(path) for path in given if _is_run_folder(Path(path))]
    report = _with_run(folders[0], from_logs) if len(folders) == 1 else from_logs()
    return ignoring(report, options["ignore"])


def _is_run_folder(path: Path) -> bool:
    has_record = os.path.isfile(path / "run.json") or os.path.isfile(path / "snapshot.json")
    return has_record and os.path.isfile(path / "report.json")


def _with_run(folder: Path, from_logs: Callable[[], Report]) -> Report:
    """Return the report on a run folder. Where its own files are damaged, the logs still count."""
    from ringdoctor.api.run_report import explain_run  # slow to import

    try:
        logs = from_logs()
    except InputError:
        if (folder / "output.log").is_file() and (folder / "output.log").stat().st_size:
            raise
        return explain_run(folder, None)  # the job printed nothing, or was not started
    try:
        return explain_run(folder, logs)
    except InputError as error:
        logs.not_checked.append(NotChecked("the run's own report", str(error)))
        return logs
