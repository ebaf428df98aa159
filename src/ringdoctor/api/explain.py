"""`ringdoctor.explain`."""

import os
from collections.abc import Callable, Iterable, Sequence

from ringdoctor.logs.diagnosis import diagnose
from ringdoctor.logs.read.inputs import Inputs, read
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import NotChecked, Report, ignoring
from ringdoctor.options.declare import Unpack, validate
from ringdoctor.options.files import ExplainOptions

PathLike = str | os.PathLike[str]


def explain(*paths: PathLike | Iterable[PathLike], **options: Unpack[ExplainOptions]) -> Report:
    """Find the cause of a job's failure or slowness in its logs.

    A path is a file, a folder, or `-` for standard input, and all of them are taken as one job. Flight
    Recorder dumps, RAS reports and the launch script may be among them, and a folder of `run` gives that
    run's own report too. Raises `InputError` where there is nothing to read.
    """
    options = validate(ExplainOptions, options)
    baseline, jobid = options["baseline"], options["jobid"]
    listed = [one for path in paths for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    given = [os.fspath(path) for path in listed]
    if not given and jobid is None:
        raise InputError("name a log file, a folder of logs, or - for standard input")
    if baseline is not None and os.fspath(baseline) == "-" and "-" in given:
        raise InputError("standard input cannot be both the job's log and the baseline")

    if len(given) == 1 and jobid is None and os.path.isfile(f"{given[0]}/attempts.json"):
        return _with_attempts(given[0], options)

    def from_logs() -> Report:
        inputs = _from_files(given, baseline) if jobid is None else _from_slurm(str(jobid), given, baseline)
        return diagnose(inputs, None if baseline is None else read([baseline]))

    folders = [path for path in given if _is_run_folder(path)]
    report = _with_run(folders[0], from_logs) if len(folders) == 1 else from_logs()
    return ignoring(report, options["ignore"])


def _with_attempts(path: str, options: ExplainOptions) -> Report:
    """Return the report on the last attempt of a run, with the history of all. Each is a job of its own."""
    from pathlib import Path  # both are slow to import

    from ringdoctor.model import attempts

    history = attempts.load(Path(path))
    last = history.last_folder(Path(path)) if history else None
    if history is None or last is None:
        raise InputError(f"the run in {path} made no attempt")
    return history.add_to(explain(last, **options))


def _is_run_folder(path: str) -> bool:
    has_record = os.path.isfile(f"{path}/run.json") or os.path.isfile(f"{path}/snapshot.json")
    return has_record and os.path.isfile(f"{path}/report.json")


def _with_run(path: str, from_logs: Callable[[], Report]) -> Report:
    """Return the report on a run folder. Where its own files are damaged, the logs still count."""
    from pathlib import Path  # both are slow to import

    from ringdoctor.api.run_report import explain_run

    folder = Path(path)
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


def _from_files(given: list[str], baseline: PathLike | None, accounting: Sequence[str] = ()) -> Inputs:
    """Read the logs, and the scripts that are named or else the only one that lies in a named folder."""
    scripts = [path for path in given if _is_script(path)]
    logs = [path for path in given if path not in scripts]
    if not logs and not accounting:
        inputs = read(given, baseline)
        inputs.skipped += [NotChecked(path, "a launch script is for `ringdoctor lint`") for path in scripts]
        return inputs
    inputs = read(logs, baseline, accounting)
    folders = [path for path in logs if os.path.isdir(path) and os.access(path, os.R_OK)]
    beside = [entry.path for folder in folders for entry in os.scandir(folder) if _is_script(entry.path)]
    for script in scripts or (beside if len(beside) == 1 else []):
        from ringdoctor.api.launch_script import add_script  # slow to import

        add_script(inputs, script)
    return inputs


def _from_slurm(jobid: str, given: list[str], baseline: PathLike | None) -> Inputs:
    from ringdoctor.api.launch_script import add_script
    from ringdoctor.api.slurm_job import find_job

    job = find_job(jobid)
    inputs = _from_files([*job.outputs, *given], baseline, job.states)
    if not job.outputs and all(map(_is_script, given)):
        inputs.skipped.append(NotChecked("The job's output", "no file was found; name it beside --jobid"))
    if job.script and not inputs.script:
        add_script(inputs, f"<script of job {jobid}>", job.script)
    return inputs


def _is_script(path: str) -> bool:
    return path.endswith((".sh", ".bash", ".sbatch", ".slurm", ".pbs")) and os.path.isfile(path)
