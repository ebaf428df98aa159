"""`ringdoctor lint`."""

import sys

import click

from ringdoctor.cli.flags import complete_path, flags
from ringdoctor.cli.output import Output, echo, report_options
from ringdoctor.model.errors import InputError
from ringdoctor.model.text import printable
from ringdoctor.options.files import LintOptions
from ringdoctor.options.report import OutputOptions
from ringdoctor.report import FORMATS


@click.command("lint")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, shell_complete=complete_path)
@flags(LintOptions, "options", without=OutputOptions)
@click.option(
    "--diff", is_flag=True, help="Print the safe rewrites as a patch, and exit with 1 if there are any."
)
@report_options((*FORMATS, "github"))
def command(paths: tuple[str, ...], options: LintOptions, diff: bool, output: Output) -> int:
    """Find mistakes in launch files without running them.

    Reads shell, sbatch and PBS scripts, Kubernetes, Compose, Ray, SkyPilot and accelerate YAML, Python,
    Dockerfiles, host files, .env files and nccl.conf. A PATH is a file, a folder or - for standard input.
    """
    from ringdoctor.api.lint import examine
    from ringdoctor.report import by_file

    options["fix"] = options.get("fix", False) and not diff
    options["ignore"] = output.ignore
    if options["fix"] and "-" in paths:
        raise InputError("--fix cannot rewrite standard input. Use --diff.")
    if diff and (output.redact or output.format != "text"):
        raise InputError("--diff prints a patch, so it takes neither --format nor --redact.")
    outcome = examine(paths, **options)
    if diff:
        if sys.stdout.isatty():
            click.echo(outcome.preview(), nl=False)
        else:
            click.echo(outcome.diff(), nl=False)
            for place in outcome.left_out():
                why = "it holds a secret or a terminal control. --fix rewrites it"
                echo(f"ringdoctor: the patch leaves out {printable(place)}: {why}.", err=True)
        return int(bool(outcome.rewrites))
    if output.format not in ("text", "github"):
        return output.show_reading(outcome.report)
    report = output.prepare(outcome.report)
    shown = by_file.text(report) if output.format == "text" else by_file.github(report)
    if shown:
        echo(shown)
    return report.exit_status(strict=output.strict)
