"""`ringdoctor run`."""

from typing import TYPE_CHECKING

import click

from ringdoctor.cli.flags import complete_path, flags
from ringdoctor.cli.jobs import console_for, finish
from ringdoctor.cli.output import Output, progress, report_options
from ringdoctor.cli.target import target_options
from ringdoctor.options.job import JobOptions
from ringdoctor.options.report import OutputOptions

if TYPE_CHECKING:
    from ringdoctor.connectors.target import Target
    from ringdoctor.model.snapshot import Request


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument(
    "command", metavar="-- SCRIPT [ARGS]...", nargs=-1, type=click.UNPROCESSED, shell_complete=complete_path
)
@flags(JobOptions, "options", without=OutputOptions)
@target_options
@report_options()
def command(
    command: tuple[str, ...], options: JobOptions, target: "Target", request: "Request", output: Output
) -> int:
    """Check, apply the settings, launch with torchrun, and explain a failure or a stall.

    Example: ringdoctor run --hosts 'node[01-04]' -- train.py --lr 0.1

    Exit status: the job's. 1 when the check stops the launch, 2 for bad usage, 124 after --kill-on-stall.
    """
    from ringdoctor.launch.job import JobSpec
    from ringdoctor.launch.run import launch

    options["ignore"], options["strict"] = output.ignore, output.strict
    job = JobSpec(command, **options)
    return finish(launch(job, target, request, console_for(output), progress()), output)
