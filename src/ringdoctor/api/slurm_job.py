"""Finds a SLURM job's output, script and accounting by its id."""

import glob
import os
import re
from typing import NamedTuple

from ringdoctor.connectors.tools import ask
from ringdoctor.model.errors import InputError

_SECONDS = 30
_PATH = re.compile(r"^ *(StdOut|StdErr|WorkDir)=(.+)$", re.MULTILINE)
_STATE = re.compile(r"^ *JobState=(\w+)", re.MULTILINE)
_EXIT = re.compile(r" ExitCode=(\d+:\d+)")
_OUTPUT_ENDINGS = (".out", ".err", ".log")


class PastJob(NamedTuple):
    """What SLURM still knows of a job."""

    outputs: list[str]
    """The files that exist."""
    states: list[str]
    """A line for the job and for each of its steps, in scontrol's words."""
    script: bytes | None


def find_job(jobid: str) -> PastJob:
    """Ask the controller, which forgets a job some minutes after its end, and the accounting database."""
    if not re.fullmatch(r"\d{1,10}(?:[_+]\d{1,10})?", jobid, re.ASCII):
        raise InputError(f"{jobid!r} is not a SLURM job id. Write it like 1234 or 1234_7.")
    refusals: list[str] = []

    def answer(*argv: str) -> str:
        try:
            return ask(argv, _SECONDS)
        except InputError as error:
            refusals.append(str(error))
            return ""

    sacct = ("sacct", f"--jobs={jobid}", "--noheader", "--parsable2")
    shown = answer("scontrol", "show", "job", jobid)
    accounted = answer(*sacct, "--format=JobID,State,ExitCode,WorkDir")
    rows = [row.split("|", 3) for row in accounted.splitlines() if row.count("|") >= 3]
    states = [f"JobId={step} JobState={state.split(' ')[0]} ExitCode={code}" for step, state, code, _ in rows]
    if len(_STATE.findall(shown)) > 1 and "ArrayTaskId=" in shown:
        raise InputError(f"job {jobid} is an array. Name one of its tasks, like {jobid}_1.")
    if (state := _STATE.search(shown)) and (code := _EXIT.search(shown)):
        states = [f"JobId={jobid} JobState={state[1]} ExitCode={code[1]}", *states[1:]]
    if not states:
        raise InputError(f"SLURM knows no job {jobid}. {'; '.join(refusals)}".strip())
    paths = dict(_PATH.findall(shown))
    folder = paths.get("WorkDir") or (rows[0][3] if rows else "")
    named = [paths[key] for key in ("StdOut", "StdErr") if os.path.isfile(paths.get(key, ""))]
    if shown:
        script = answer("scontrol", "write", "batch_script", jobid, "-")
    else:
        script = answer(*sacct, "--batch-script")
    _heading, mark, body = script.partition("#!")
    outputs = list(dict.fromkeys([*named, *_named_after(jobid, folder)]))
    return PastJob(outputs, states, (mark + body).encode() or None)


def _named_after(jobid: str, folder: str) -> list[str]:
    """Return the logs with the job's id in their name, in its working folder and one level below."""
    if not folder:
        return []
    whole_id = re.compile(rf"(?<![A-Za-z\d]){re.escape(jobid)}(?!\d)")
    found = [path for depth in ("", "*/") for path in glob.glob(f"{glob.escape(folder)}/{depth}*{jobid}*")]
    logs = [path for path in found if path.endswith(_OUTPUT_ENDINGS) and os.path.isfile(path)]
    return sorted(path for path in logs if whole_id.search(os.path.basename(path)))
