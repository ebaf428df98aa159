"""`ringdoctor check`."""

from typing import TYPE_CHECKING

import click

from ringdoctor.cli.flags import flags
from ringdoctor.cli.output import Output, progress, report_options
from ringdoctor.cli.target import target_options
from ringdoctor.options.check import ExpectOptions, SaveOptions

if TYPE_CHECKING:
    from ringdoctor.connectors.target import Target
    from ringdoctor.model.snapshot import Request


@click.command("check")
@target_options
@flags(ExpectOptions, "accepted")
@flags(SaveOptions, "options")
@report_options()
def command(
    target: "Target", request: "Request", accepted: ExpectOptions, options: SaveOptions, output: Output
) -> int:
    """Diagnose a cluster, derive the settings that it needs, and verify them.

    It changes nothing on the nodes, and needs only Python 3.8 or newer there.
    Exit status: 0 no error found, 1 an error found, 2 bad usage or input.
    """
    from ringdoctor.api.check import measure
    from ringdoctor.model import storage

    save = options.get("save")
    if save is not None:
        storage.require_writable(save)
    with progress() as show:
        snapshot = measure(target, request, show, accepted.get("expect"))
    return output.conclude(snapshot, save)
