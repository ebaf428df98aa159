"""`ringdoctor.run()`: check, apply, launch, and explain a failure."""

import contextlib
import os
from collections.abc import Sequence

from ringdoctor.connectors.peers.launchers import started_as_peer
from ringdoctor.connectors.target import Target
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
    """Connect to the target's nodes and make one attempt at the job on all of them.

    `checking` is entered for the time of the check, and gives the function that shows its progress.
    """
    _require_launchable(job, target)
    folder = RunFolder.create(job.run_dir, console.say)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, folder)
        with checking or contextlib.nullcontext() as progress:
            connection = stack.enter_context(connect(job, target, request, progress))
            attempt = Attempt(job, connection, connection.nodes, folder, console)
            checked = attempt.check()
        return attempt.run(checked)


def _require_launchable(job: JobSpec, target: Target) -> None:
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
