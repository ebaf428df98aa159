"""`--peers`: the processes that a launcher started together stand in for ssh."""

import dataclasses
import importlib.util
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from ringdoctor.connectors.peers.channel import PeerChannel
from ringdoctor.connectors.peers.launchers import Launch, read_launch, with_pod_variables
from ringdoctor.connectors.peers.master import launcher_hosts_store, master_port
from ringdoctor.connectors.peers.rank_assignment import Placement
from ringdoctor.connectors.stores import VARIABLE, open_store
from ringdoctor.connectors.stores.base import Store
from ringdoctor.connectors.target import Target
from ringdoctor.inprocess.meeting import Meeting, open_master
from ringdoctor.model.errors import InputError
from ringdoctor.model.snapshot import DEFAULT_TIMEOUT, Request, with_placement
from ringdoctor.options.declare import changed
from ringdoctor.options.launchers import TargetOptions
from ringdoctor.survey.rendezvous import TORCHRUN_PORT

_START_SECONDS = 60
"""Processes start far apart when each imports torch from a cold network disk."""


def other_options(target: Target) -> list[str]:
    """Return the given flags that name other nodes, or another way to start on them."""
    harmless = {"peers", "store", "env"}
    python = target.options["python"]
    if python is not None and os.fspath(python) == sys.executable:
        harmless.add("python")
    return [one.spelling for one in changed(TargetOptions, target.options) if one.name not in harmless]


def among_peers(target: Target, request: Request, work: Callable[[Target, Request], Any]) -> Any:
    """Run `work` on rank 0, with a target that leads to every peer. All call this and get the result."""
    if others := other_options(target):
        message = f"--peers checks the processes that the launcher started, so {others[0]} cannot apply"
        if others[0] in ("--python", "--setup"):
            message += ". Start ringdoctor with the job's Python, in the job's environment"
        raise InputError(message)
    own = with_pod_variables(os.environ)
    launch = read_launch(own)
    if launch is None:
        raise InputError(
            "--peers needs a launcher that starts this command on every node: torchrun, srun, mpirun, "
            "Kubeflow, an Indexed Job, or one that sets RANK and WORLD_SIZE"
        )
    environ = {**os.environ, **target.env}
    wait = _START_SECONDS if request.timeout == DEFAULT_TIMEOUT else request.timeout
    in_torch = _meets_in_torch(target, own)
    if in_torch or launcher_hosts_store(environ):
        request = _beside_the_store(request, own)
    store = _torch_store(launch, wait, own) if in_torch else _other_store(target, launch)

    def on_rank_0(channel: PeerChannel, placement: Placement) -> Any:
        # One process on a node stands for all of its GPUs.
        placed = ranks_by_node(placement)
        shaped = with_placement(request, placed) if max(placed.values()) > 1 else request
        return work(dataclasses.replace(Target.of({"env": target.env}), channel=channel), shaped)

    meeting = Meeting(
        store=store,
        title=launch_title(launch),
        advice="Every process of the job must run this command. If they are only slow, raise --timeout.",
        world_size=launch.world_size,
        rank=launch.rank,
        environ=environ,
        wait=wait,
        patience=request.timeout,
        masters=[request.master_addr] if request.master_addr else [],
        tuned=request.tuned,
        needs_all=False,
    )
    placement, result = meeting.hold(on_rank_0)
    if not isinstance(result, int):  # a command gives its exit status, and a function its report
        meeting.read_report(result, placement, applies=False)
    return result


def _beside_the_store(request: Request, environ: Mapping[str, str]) -> Request:
    """Return the request without a test of the job's own rendezvous, whose port is in use."""
    held, asked = master_port(environ.get("MASTER_PORT")), request.master_addr
    port = request.master_port
    if asked and not port:
        port = TORCHRUN_PORT
    if port != held:
        return replace(request, master_from_env=False)
    if asked not in (None, environ.get("MASTER_ADDR")):
        raise InputError(
            f"this job's own store holds port {held}. To test the address {asked}, give another --master-port"
        )
    return replace(request, master_from_env=False, master_addr=None, master_port=None)


def ranks_by_node(placement: Placement) -> dict[str, int]:
    return dict(Counter(member.node for member in placement.members))


def launch_title(launch: Launch) -> str:
    return f"the ranks that {launch.launcher} started"


def default_store(launch: Launch) -> Store:
    if not (launch.run_id or os.environ.get(VARIABLE)):  # in the home folder it could meet any other job
        raise InputError(
            "the ranks have nowhere to meet. Set MASTER_ADDR, name a store, or set RINGDOCTOR_RUN_ID to meet "
            "in a shared home folder"
        )
    return open_store(None, launch.run_id)


def _meets_in_torch(target: Target, environ: Mapping[str, str]) -> bool:
    named = target.options["store"] is not None or os.environ.get(VARIABLE)
    return bool(environ.get("MASTER_ADDR") and not named and importlib.util.find_spec("torch"))


def _torch_store(launch: Launch, wait: float, environ: Mapping[str, str]) -> Store:
    port = master_port(environ.get("MASTER_PORT"))
    return open_master(environ["MASTER_ADDR"], port, launch.rank, wait)


def _other_store(target: Target, launch: Launch) -> Store:
    location = target.options["store"]
    return default_store(launch) if location is None else open_store(location, launch.run_id)
