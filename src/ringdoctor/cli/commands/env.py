"""`ringdoctor env`."""

from typing import TYPE_CHECKING

import click

from ringdoctor.cli.flags import complete_path
from ringdoctor.cli.output import Output, echo, progress, report_options
from ringdoctor.cli.target import target_options
from ringdoctor.model.errors import InputError

if TYPE_CHECKING:
    from ringdoctor.connectors.target import Target
    from ringdoctor.model.snapshot import Request


@click.command("env")
@target_options
@click.option(
    "--snapshot",
    "path",
    metavar="FILE",
    shell_complete=complete_path,
    help="Use this snapshot, and measure nothing.",
)
@click.option("--node", metavar="NAME", help="Print the settings of this node alone.")
@report_options(["shell", "nccl.conf", "ray", "kubernetes", "json"])
def command(target: "Target", request: "Request", path: str | None, node: str | None, output: Output) -> int:
    """Print the verified settings, and nothing when none are needed.

    The shell form is right on every node: eval "$(ringdoctor env --hosts ...)".
    Findings go to stderr. Exit status 0 means that the job will work with what was printed.
    """
    from ringdoctor.api.check import measure
    from ringdoctor.model import storage
    from ringdoctor.model.findings import ignoring
    from ringdoctor.report import render
    from ringdoctor.report.settings import render_settings
    from ringdoctor.rules.diagnose import diagnose

    if path is not None:
        snapshot = storage.load(path)
        snapshot.request.tuned |= request.tuned
    else:
        with progress() as show:
            snapshot = measure(target, request, show)
    if node is not None and node not in snapshot.alive:
        raise InputError(f"--node {node} is not one of the nodes that answered")
    report = ignoring(diagnose(snapshot), output.ignore)
    report.tables, report.details = [], []
    echo(render(output.prepare(report)), err=True)  # --redact is for this part: the settings must stay usable
    text = render_settings(report.settings, snapshot.alive, output.format, node)
    if text:
        click.echo(text)
    remaining = [finding for finding in report.findings if not finding.fixed_by]
    failing = ("error", "warning") if output.strict else ("error",)
    return int(report.verdict == "unknown" or any(finding.severity in failing for finding in remaining))
