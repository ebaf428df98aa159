"""`ringdoctor stop`."""

import click

from ringdoctor.cli.flags import complete_path, flags
from ringdoctor.options.job import StopOptions
from ringdoctor.options.report import OutputOptions


@click.command("stop")
@click.argument("folder", required=False, shell_complete=complete_path)
@flags(StopOptions, "options", without=OutputOptions)
def command(folder: str | None, options: StopOptions) -> int:
    """End a detached job, and collect its logs.

    FOLDER is the run's folder, by default the newest in ./ringdoctor-runs.
    """
    from ringdoctor.launch.detached import stop

    stop(folder, **options)
    return 0
