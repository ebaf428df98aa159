"""`ringdoctor.run()`: check, apply, launch, and explain a failure."""

import contextlib
import os
from collections.abc import Sequence

from ringdoctor.connectors.peers.launchers import started_as_peer
from ringdoctor.connectors.target import Target
from ringdoctor.launch import requeue
from ringdoctor.launch.attempt import Attempt
from ringdoctor.launch.connection import connect
from ringdoctor.launch.console import Console
from ringdoctor.launch.job import JobSpec, Outcome
from ringdoctor.launch.run_folder import RunFolder
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import ignoring
from ringdoctor.model.snapshot import Request
from ringdoctor.options.check import request_of
from ringdoctor.options.declare import Unpack, part, validate
from ringdoctor.options.job import JobOptions, RunOptions
from ringdoctor.survey.session import Progress


def run(command: Sequence[str], **options: Unpack[RunOptions]) -> Outcome:
    """Check the nodes, apply the settings, and run `command` under torchrun until it ends.

    `command` is the script and its arguments. The job's lines go to this process's stdout and stderr.
    A job that fails does not raise: see `Outcome.status`.
    """
    options = validate(RunOptions, options)
    job = JobSpec(command, **part(JobOptions, options))
    console = Console(prepare=lambda report: ignoring(report, job.ignore))
    return launch(job, Target.of(options), request_of(options), console).ignoring(job.ignore)


def launch(
    job: JobSpec,
    target: Target,
    request: Request,
    console: Console,
    checking: contextlib.AbstractContextManager[Progress | None] | None = None,
) -> Outcome:
    """Connect to the target's nodes and make run the job there, once or with restarts and spares.

    `checking` is entered for the time of the check, and gives the function that shows its progress.
    """
    _take_torchrun_restarts(job, target, console)
    _require_launchable(job, target)
    console.show_only(job.options["show_ranks"])
    folder = RunFolder.create(_run_dir(job), console.say)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, folder)
        with contextlib.ExitStack() as showing:
            progress = showing.enter_context(checking or contextlib.nullcontext())
            connection = stack.enter_context(connect(job, target, request, progress))
            if job.recovers:
                from ringdoctor.launch.restarts import Restarts  # few runs need it

                return Restarts(job, connection, folder, console, showing.close).run()
            attempt = Attempt(job, connection, connection.nodes, folder, console)
            checked = attempt.check()
        return attempt.run(checked)


def _take_torchrun_restarts(job: JobSpec, target: Target, console: Console) -> None:
    """Take PET_MAX_RESTARTS for `--max-restarts`. Under `--exec` it stays with the command's own torchrun."""
    text = {**os.environ, **(target.options["env"] or {})}.get("PET_MAX_RESTARTS", "0").strip() or "0"
    if job.exec or job.options["max_restarts"] is not None or text == "0":
        return
    if not text.isdecimal():
        raise InputError(f"PET_MAX_RESTARTS={text!r} is not a number of restarts")
    if job.detach:
        console.say("PET_MAX_RESTARTS has no effect: a detached job does not restart")
    else:
        console.say(f"taking PET_MAX_RESTARTS={text} as --max-restarts")
        job.max_restarts = int(text)


def _run_dir(job: JobSpec) -> str | os.PathLike[str] | None:
    """A requeued job runs the same command again, and finds its folder in use."""
    if job.requeue and job.run_dir is not None and (times := requeue.times_requeued()):
        return os.path.join(job.run_dir, f"requeue-{times}")
    return job.run_dir


def _require_launchable(job: JobSpec, target: Target) -> None:
    if job.detach and job.recovers:
        raise InputError(
            "--detach does not go with --max-restarts, --spares or --requeue: this command does the "
            "restarting, so it must keep running. Start it under tmux or nohup, on a machine that stays up."
        )
    if job.requeue:
        requeue.require_batch_job(target)
    if started_as_peer(os.environ) and target.launcher() in ("slurm", "local"):
        raise InputError(
            "`run` starts the ranks on every node itself, and this is one of several copies of it. Call it "
            "once, without srun, mpirun or torchrun."
        )
    if job.detach and target.launcher() in ("slurm", "ray"):
        raise InputError(
            "--detach is for ssh, --via and Kubernetes. A scheduler ends what its job leaves behind: use "
            "`ringdoctor sbatch` or `ray job submit --no-wait`."
        )


def _remove_if_empty(folder: RunFolder) -> None:
    with contextlib.suppress(OSError):
        folder.path.rmdir()
