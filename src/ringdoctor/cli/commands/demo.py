"""`ringdoctor demo`."""

import os
from collections.abc import Callable

import click

from ringdoctor.cli.output import Output, echo, progress, report_options
from ringdoctor.model.errors import RingdoctorError

_STORY = """Three nodes, in namespaces on this machine, with two faults that real clusters have:
every node runs a Docker Compose project, and node02's own name resolves to 127.0.1.1.
Their network cards are called enp5s0, eno1 and eth0."""


@click.command("demo")
@report_options()
def command(output: Output) -> int:
    """Build a small broken cluster in namespaces, without root, then diagnose and fix it.

    Nothing leaves this machine, and nothing stays on it. Exit status 0 means that the fix worked.
    """
    from ringdoctor.lab import Lab, LabError, faults

    def say(text: str) -> None:
        echo(text, err=output.format != "text")

    try:
        with Lab() as lab:
            hosts = lab.add_hosts(3)
            for host in hosts:
                faults.container_bridge(host)
            lab.wire(hosts, ["enp5s0", "eno1", "eth0"])
            faults.own_name_on_loopback(hosts[1])
            say(_STORY)
            return _diagnose_and_fix(list(lab.hosts), lab.via, output, say)
    except LabError as error:
        raise RingdoctorError(f"the demo cannot run: {error}") from None


def _diagnose_and_fix(hosts: list[str], via: str, output: Output, say: Callable[[str], None]) -> int:
    from ringdoctor.agent.facts.variables import travelling
    from ringdoctor.api.check import measure, split_options
    from ringdoctor.report.phrases import headline
    from ringdoctor.report.settings import render_settings
    from ringdoctor.rules.diagnose import diagnose

    for name in travelling(os.environ):  # they describe the caller's own cluster
        del os.environ[name]
    say(click.style("\n$ ringdoctor check --hosts 'node[01-03]'\n", bold=True))
    with progress() as show:
        snapshot = measure(*split_options(hosts=hosts, via=via), show)
    before = diagnose(snapshot)
    output.show(before)

    script = render_settings(before.settings, snapshot.alive, "shell")
    say(click.style("\n$ ringdoctor env --hosts 'node[01-03]'\n", bold=True) + f"\n{script}")
    say(click.style("\nThe same check, after each node has evaluated that:\n", bold=True))
    with progress() as show:
        after = diagnose(measure(*split_options(hosts=hosts, via=via, setup=script, collective="none"), show))
    say(f"{after.verdict}: {headline(after)}")
    return int(not before.errors or bool(after.errors or after.settings))
