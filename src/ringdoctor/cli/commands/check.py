"""`ringdoctor check`."""

from typing import TYPE_CHECKING

import click

from ringdoctor.cli.output import Output, progress, report_options
from ringdoctor.cli.target import target_options

if TYPE_CHECKING:
    from ringdoctor.connectors.target import Target
    from ringdoctor.model.snapshot import Request


@click.command("check")
@target_options
@click.option("--save", metavar="FILE", help="Write the snapshot, for `ringdoctor report`.")
@report_options()
def command(target: "Target", request: "Request", save: str | None, output: Output) -> int:
    """Diagnose a cluster, derive the settings that it needs, and verify them.

    It changes nothing on the nodes, and needs only Python 3.8 or newer there.
    Exit status: 0 no error found, 1 an error found, 2 bad usage or input.
    """
    from ringdoctor.api.check import measure
    from ringdoctor.model import storage

    if save is not None:
        storage.require_writable(save)
    with progress() as show:
        snapshot = measure(target, request, show)
    return output.conclude(snapshot, save)
