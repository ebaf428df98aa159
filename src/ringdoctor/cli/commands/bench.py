"""`ringdoctor bench`."""

from typing import TYPE_CHECKING

import click

from ringdoctor.cli.flags import flags
from ringdoctor.cli.output import Output, progress, report_options
from ringdoctor.cli.target import target_options
from ringdoctor.options.bench import MeasureOptions
from ringdoctor.options.check import SaveOptions

if TYPE_CHECKING:
    from ringdoctor.connectors.target import Target
    from ringdoctor.model.snapshot import Request


@click.command("bench")
@target_options
@flags(MeasureOptions, "own")
@flags(SaveOptions, "saving")
@report_options()
def command(
    target: "Target", request: "Request", own: MeasureOptions, saving: SaveOptions, output: Output
) -> int:
    """Measure bandwidth, judge it against the links, and find slow nodes.

    With GPUs it times NCCL collectives. Without them, or with --collective none, it measures the links over
    TCP. It fills the network while it runs. Slow nodes are warnings: add --strict to exit with 1 on them.
    --gpus tests each free GPU's matrix products, memory and copies instead.
    """
    from ringdoctor.api.bench import measure, read_options
    from ringdoctor.model import storage

    options, compare, save = read_options(**own), own.get("compare"), saving.get("save")
    if save is not None:
        storage.require_writable(save)
    with progress() as show:
        snapshot = measure(target, request, options, compare, show)
    return output.conclude(snapshot, save)
