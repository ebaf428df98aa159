"""`ringdoctor attach`."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from ringdoctor.cli.flags import flags
from ringdoctor.cli.output import Output, progress, report_options
from ringdoctor.model.findings import Report
from ringdoctor.options.attach import NODE_FLAGS, AttachOptions, LookOptions
from ringdoctor.options.declare import validate
from ringdoctor.options.launchers import TargetOptions


@click.command("attach")
@flags(TargetOptions, "given", only=NODE_FLAGS)
@flags(LookOptions, "given")
@click.option("--watch", is_flag=True, help="Keep looking, until the job ends or Ctrl-C.")
@report_options()
def command(given: dict[str, Any], watch: bool, output: Output) -> int:
    """Name the rank, line and node that hold up a running job.

    The job needs no preparation, and gets no signal. Without a way of naming nodes it looks at this machine,
    or at the SLURM allocation around it.
    Exit status: 0 no error found, 1 an error found, 2 bad usage or input.
    """
    from ringdoctor.api.attach import examine, save

    hosts = given.pop("hosts", None)
    options = validate(AttachOptions, given)
    if watch:
        report, recording = examine(hosts, options, on_report=_live_view(output))
    else:
        with progress() as step:
            report, recording = examine(hosts, options, step)
    if output.redact:  # one redaction serves the report and the samples, so their stand-ins agree
        from ringdoctor.report.redact import Redactor

        redact = Redactor(report.nodes)
        report, recording = redact(report), redact(recording) if recording else None
    try:
        return replace(output, redact=False).show(report)
    finally:
        save(recording, options["save"])


def _live_view(output: Output) -> Callable[[Report], None]:
    """Return what shows a watched job's reports. Unless the format is text, stdout is for the last one."""
    from ringdoctor.report.watch import Watch

    view = Watch(sys.stdout if output.format == "text" else sys.stderr)
    return lambda report: view.show(output.prepare(report), time.time())
