"""`ringdoctor run`."""

from typing import TYPE_CHECKING, Any

import click

from ringdoctor.cli.jobs import console_for, finish, stall_options
from ringdoctor.cli.output import Output, progress, report_options
from ringdoctor.cli.target import target_options

if TYPE_CHECKING:
    from ringdoctor.connectors.target import Target
    from ringdoctor.model.snapshot import Request


def _ranks(context: click.Context, option: click.Parameter, value: str | None) -> int | None:
    if value is None or value in ("auto", "gpu"):
        return None
    if not value.isdecimal():
        raise click.BadParameter(f"{value!r} is neither a number nor `gpu`")
    return int(value)


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- SCRIPT [ARGS]...", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--nproc-per-node",
    "--nproc_per_node",
    metavar="N",
    callback=_ranks,
    help="Ranks on each node. Default: one per GPU, else one.",
)
@click.option("--exec", is_flag=True, help="Run any command once per node, without torchrun.")
@click.option("--no-python", is_flag=True, help="The ranks run a program, and not a Python script.")
@click.option("--override", is_flag=True, help="Replace values that you set and that are proven broken.")
@click.option("--force", is_flag=True, help="Start in spite of errors that no setting fixes.")
@stall_options
@click.option(
    "--grace", metavar="SECONDS", type=float, default=60, help="Time to end after a signal. Default: 60."
)
@click.option(
    "--link-timeout",
    metavar="SECONDS",
    type=float,
    default=120,
    help="Silence after which a node counts as lost, and ends its ranks. Default: 120.",
)
@click.option("--detach", is_flag=True, help="Leave the job running. See `follow` and `stop`.")
@click.option("--run-dir", metavar="FOLDER", help="Where the logs go. Default: ./ringdoctor-runs/TIME.")
@target_options
@report_options()
def command(target: "Target", request: "Request", output: Output, **options: Any) -> int:
    """Check, apply the settings, launch with torchrun, and explain a failure or a stall.

    Example: ringdoctor run --hosts 'node[01-04]' -- train.py --lr 0.1

    Exit status: the job's. 1 when the check stops the launch, 2 for bad usage, 124 after --kill-on-stall.
    """
    from ringdoctor.launch.job import JobSpec
    from ringdoctor.launch.run import launch

    job = JobSpec(**options, ignore=output.ignore, strict=output.strict)
    return finish(launch(job, target, request, console_for(output), progress()), output)
