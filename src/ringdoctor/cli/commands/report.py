"""`ringdoctor report`."""

import click

from ringdoctor.cli.output import Output, report_options


@click.command("report")
@click.argument("snapshot")
@click.option(
    "--compare", metavar="SNAPSHOT", help="Show what changed since that earlier `check` or `bench`."
)
@report_options()
def command(snapshot: str, compare: str | None, output: Output) -> int:
    """Judge and render a saved check or job, offline.

    SNAPSHOT is what `check`, `bench` or `attach` wrote with --save, the folder of a run that stalled or
    failed, or a file of samples from one.
    """
    from ringdoctor.api.bench import load_comparison
    from ringdoctor.api.check import load_report

    if compare is not None:
        return output.show(load_comparison(snapshot, compare))
    return output.show(load_report(snapshot))
