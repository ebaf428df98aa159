"""What `run`, `follow` and `stop` share."""

from typing import TYPE_CHECKING

import click

from ringdoctor.cli.output import Callback, Output

if TYPE_CHECKING:
    from ringdoctor.launch.console import Console
    from ringdoctor.launch.job import Outcome


def stall_options(function: Callback) -> Callback:
    function = click.option("--kill-on-stall", is_flag=True, help="End the job after that report.")(function)
    return click.option(
        "--stall-timeout",
        metavar="SECONDS",
        type=float,
        help="After this long without output, report which rank the others wait for.",
    )(function)


def console_for(output: Output) -> "Console":
    """In any format but text, stdout carries the report alone."""
    from ringdoctor.launch.console import Console

    return Console(stdout_is_taken=output.format != "text", prepare=output.prepare)


def finish(outcome: "Outcome", output: Output) -> int:
    """A job that went well ends without a report, unless a program is waiting for one."""
    if output.format != "text" or outcome.failed:
        output.show(outcome.report)
    return outcome.status
