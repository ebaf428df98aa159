"""`ringdoctor follow`."""

import click

from ringdoctor.cli.flags import complete_path, flags
from ringdoctor.cli.jobs import console_for, finish
from ringdoctor.cli.output import Output, report_options
from ringdoctor.options.job import FollowOptions
from ringdoctor.options.report import OutputOptions


@click.command("follow")
@click.argument("folder", required=False, shell_complete=complete_path)
@flags(FollowOptions, "options", without=OutputOptions)
@report_options()
def command(folder: str | None, options: FollowOptions, output: Output) -> int:
    """Show a detached job's output until it ends, and explain a failure.

    FOLDER is the run's folder, by default the newest in ./ringdoctor-runs. Ctrl-C leaves the job running.
    Exit status: the job's.
    """
    from ringdoctor.launch.detached import follow

    return finish(follow(folder, console=console_for(output), **options), output)
