"""A command that a launcher started many times runs once, on rank 0. Every process gets its exit status."""

import os
from typing import Any

import click

from ringdoctor.cli.flags import Callback
from ringdoctor.cli.output import Output, echo
from ringdoctor.connectors.peers.launchers import started_as_peer
from ringdoctor.connectors.target import Target
from ringdoctor.model.errors import InputError, RingdoctorError
from ringdoctor.model.join_errors import JoinError
from ringdoctor.model.snapshot import Request
from ringdoctor.model.text import printable
from ringdoctor.options.declare import changed
from ringdoctor.options.launchers import StartupOptions, TargetOptions, in_slurm_hook
from ringdoctor.report import FORMATS, render

_COMMANDS = ("check", "env", "bench")


def dispatch(command: Callback, target: Target, request: Request, values: dict[str, Any]) -> Any:
    """Run the command: here, or on rank 0 where this process is one of several peers."""
    name = click.get_current_context().info_name
    if target.among_peers and name not in _COMMANDS:
        raise InputError(
            f"`{name}` cannot use --peers or --store. In a job, call ringdoctor.init_process_group"
        )
    measures = name in _COMMANDS and not values.get("path")  # `env --snapshot` reaches no node
    if not (measures and (target.among_peers or _detected(target))):
        return command(target=target, request=request, **values)
    from ringdoctor.inprocess.peers import among_peers

    def on_rank_0(target: Target, request: Request) -> int:
        # It must print before the others exit, because launchers end a job at its first failure.
        try:
            return int(command(target=target, request=request, **values) or 0)
        except RingdoctorError as error:
            echo(f"ringdoctor: {printable(str(error))}", err=True)
            return error.exit_status

    try:
        return among_peers(target, request, on_rank_0)
    except JoinError as error:
        if error.report is None:
            raise
        # Without a rendezvous there is no common report, so each process prints its own.
        as_report = name != "env" and values.get("format") in FORMATS
        report = Output(redact=values.get("redact", False)).prepare(error.report)
        echo(render(report, values["format"] if as_report else "text"), err=not as_report)
        return error.exit_status


def _detected(target: Target) -> bool:
    """Tell whether this is one of a launcher's processes, and no option names other nodes.

    Alone, each such process would find the job's master broken.
    """
    names_nodes = changed(TargetOptions, target.options) != changed(StartupOptions, target.options)
    return started_as_peer(os.environ) and not names_nodes and not in_slurm_hook()
