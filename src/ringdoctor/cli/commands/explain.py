"""`ringdoctor explain`."""

import gc
import sys

import click

from ringdoctor.cli.flags import complete_path, flags
from ringdoctor.cli.output import Output, report_options
from ringdoctor.options.files import ExplainOptions
from ringdoctor.options.report import OutputOptions


@click.command("explain")
@click.argument("paths", metavar="PATH...", nargs=-1, shell_complete=complete_path)
@flags(ExplainOptions, "options", without=OutputOptions)
@report_options()
def command(paths: tuple[str, ...], options: ExplainOptions, output: Output) -> int:
    """Find the cause in a job's logs.

    A PATH is a file, a folder, or - for standard input. Give the output of every node: the loudest error
    is usually an echo of another rank's. Compressed logs, Flight Recorder dumps, RAS reports and the launch
    script are read too.
    """
    gc.set_threshold(200_000)  # reading leaves few cycles, so do not keep looking for them
    from ringdoctor.api.explain import explain

    piped = sys.stdin is not None and not sys.stdin.isatty()
    if piped and not paths and options.get("jobid") is None:
        paths = ("-",)
    report = explain(paths, **options)
    gc.freeze()  # nor at exit
    return output.show_reading(report)
