"""Nodes that never reported the job's end: ends what is left there, or says how the user can."""

import os
import shlex

from ringdoctor.agent.job import operations
from ringdoctor.agent.job.keeper import AFTER_FAILURE_SECONDS
from ringdoctor.agent.runtime.lease import MARGIN_SECONDS, surely_ended_after
from ringdoctor.launch.lease_renewal import over_links
from ringdoctor.launch.supervisor import Supervisor
from ringdoctor.model.names import fold


def end(job: Supervisor) -> list[str]:
    """End what is left of the job, and return the nodes on which that could not be confirmed."""
    unsure = [node for node, launcher in job.launchers.items() if not launcher.ended]
    grace = min(AFTER_FAILURE_SECONDS, job.record.grace)
    each = {node: operations.End(spool=job.places[node].spool, grace=grace) for node in unsure}
    call = job.session.submit(operations.END, each)
    job.session.wait(call, grace + MARGIN_SECONDS + job.record.timeout)
    return [node for node in unsure if call.results.get(node) != []]


def warn(job: Supervisor, nodes: list[str]) -> None:
    """Tell the user that processes may be left on these nodes, and how to end them."""
    job.console.say(f"could not confirm that the job's processes on {fold(nodes)} have ended")
    if job.leases:
        grace = job.record.grace
        if job.record.max_restarts:
            grace = min(grace, AFTER_FAILURE_SECONDS)
        seconds = surely_ended_after(job.record.link_timeout, grace)
        job.console.say(f"a node kills them by itself within {seconds:g} s of losing this machine")
    for node in nodes:
        job.console.say(f"to end them on {node}: {_command(job, node)}")


def _command(job: Supervisor, node: str) -> str:
    """Return a command that kills each process whose environment names the spool. The guard does the rest."""
    mark = shlex.quote(os.path.basename(job.places[node].spool) + "/")
    script = f"grep -lsF {mark} /proc/[0-9]*/environ | cut -d/ -f3 | xargs -r kill -9"
    channel = over_links(job.session.channel)
    if channel is None:
        return script
    prefix = ["ssh", node] if channel.launcher == "ssh" else channel.prefixes[node]
    return f"echo {shlex.quote(script)} | {shlex.join(prefix)} /bin/sh"
