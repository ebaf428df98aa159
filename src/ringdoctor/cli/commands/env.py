"""`ringdoctor env`."""

from typing import TYPE_CHECKING

import click

from ringdoctor.cli.flags import complete_path
from ringdoctor.cli.output import Output, echo, progress, report_options
from ringdoctor.cli.target import target_options
from ringdoctor.model.errors import InputError
from ringdoctor.model.text import printable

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
@click.option(
    "--force", is_flag=True, help="Print the settings even where they put the job on a slower network."
)
@click.option(
    "--master",
    is_flag=True,
    help="Also print the verified MASTER_ADDR and MASTER_PORT, for a launcher that would guess them.",
)
@report_options(["shell", "nccl.conf", "ray", "kubernetes", "json"])
def command(
    target: "Target",
    request: "Request",
    path: str | None,
    node: str | None,
    force: bool,
    master: bool,
    output: Output,
) -> int:
    """Print the verified settings, and nothing when none are needed.

    The shell form is right on every node: eval "$(ringdoctor env --hosts ...)".
    Findings go to stderr. Exit status 0 means that what was printed leaves no error.
    With --strict, it also means that NCCL has run with it where there are GPUs.
    """
    from ringdoctor.api.check import measure
    from ringdoctor.model import storage
    from ringdoctor.model.findings import ignoring
    from ringdoctor.model.names import listing
    from ringdoctor.plan import gate
    from ringdoctor.report import render
    from ringdoctor.report.settings import inexpressible, render_settings
    from ringdoctor.rules.claims import paths_measured
    from ringdoctor.rules.diagnose import diagnose

    if path is not None:
        snapshot = storage.load(path)
        snapshot.request.tuned |= request.tuned
    else:
        with progress() as show:
            snapshot = measure(target, request, show)
    if node is not None and node not in snapshot.alive:
        raise InputError(f"--node {node} is not one of the nodes that answered")
    diagnosis = diagnose(snapshot)
    report = ignoring(diagnosis, output.ignore)
    report.settings = gate.wanted_settings(diagnosis, report)
    report.tables, report.details = [], []
    echo(render(output.prepare(report)), err=True)  # --redact is for this part: the settings must stay usable
    policy = gate.GatePolicy(force=force, strict=output.strict)
    if refusal := gate.refuse_slow_way(output.prepare(report), policy):
        echo(f"ringdoctor: no settings were printed: {printable(refusal.text)}", err=True)
        return 1
    nodes = {node: snapshot.alive[node]} if node else snapshot.alive
    optional = set() if output.strict else gate.cures(report.findings) - gate.cures(report.errors)
    omitted = sorted(name for name in optional if inexpressible(report.settings, nodes, output.format, name))
    if omitted and (rest := gate.without_variables(report.settings, omitted)):
        report.settings = rest
        why = f"it cures only a warning, and the {output.format} format cannot express it"
        echo(f"ringdoctor: left out {listing(omitted)}: {why}.", err=True)
    if master:
        if report.master is None:
            echo(
                "ringdoctor: no settings were printed: no master address was reached by every node.", err=True
            )
            return 1
        rendezvous = {"MASTER_ADDR": report.master.addr, "MASTER_PORT": str(report.master.port)}
        report.settings = {name: {**report.settings.get(name, {}), **rendezvous} for name in snapshot.alive}
        echo(f"ringdoctor: the master is {printable(report.master.node)}. Rank 0 must run there.", err=True)
    text = render_settings(report.settings, snapshot.alive, output.format, node)
    if text:
        click.echo(text)
    remaining = [finding for finding in report.findings if not finding.fixed_by]
    failing = ("error", "warning") if output.strict else ("error",)
    nothing_measured = report.verdict == "unknown" and not paths_measured(snapshot)
    too_little_shown = nothing_measured or (output.strict and bool(report.unproven))
    return int(too_little_shown or any(finding.severity in failing for finding in remaining))
