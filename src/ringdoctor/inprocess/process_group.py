"""`ringdoctor.init_process_group()`: torch's, after a check among the ranks."""

import importlib
import inspect
import os
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from ringdoctor.agent.collectives.rank import apply
from ringdoctor.connectors.peers.channel import PeerChannel
from ringdoctor.connectors.peers.launchers import Launch, read_launch
from ringdoctor.connectors.peers.master import master_port
from ringdoctor.connectors.peers.rank_assignment import Placement
from ringdoctor.connectors.stores import VARIABLE, open_store
from ringdoctor.connectors.stores.base import Store
from ringdoctor.connectors.stores.torch import TorchStore
from ringdoctor.inprocess import devices
from ringdoctor.inprocess.group import place_variables
from ringdoctor.inprocess.join import DEFAULT_WAIT
from ringdoctor.inprocess.meeting import Meeting, explained, open_master
from ringdoctor.inprocess.peers import default_store, launch_title
from ringdoctor.inprocess.preflight import Preflight, seconds
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report, ignoring
from ringdoctor.model.join_errors import ClusterError, faulty
from ringdoctor.model.snapshot import LONGEST_TIMEOUT
from ringdoctor.options.declare import Unpack
from ringdoctor.options.member import ProcessGroupOptions

_NCCL_ONLY = ["gpu", "nccl", "rdma", "plugin", "host.shm"]


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    *,
    wait: float | timedelta | None = None,
    **options: Unpack[ProcessGroupOptions],
) -> Report:
    """Check the network among the ranks, apply the settings, select the GPU, and start torch's process group.

    It takes torch's arguments, and `join`'s options. `store` may also be a URL as for `join`; the ranks then
    need no MASTER_ADDR. `wait` is how long they have to arrive: by default `timeout`, else 300 s. Where torch
    would hang, every rank raises `JoinError` with the diagnosis.
    """
    torch, dist = _import_torch()
    if dist.is_initialized():
        raise InputError("the default process group exists already")
    if init_method is not None and store is not None:
        raise InputError("give init_method or store, not both")
    known = inspect.signature(dist.init_process_group).parameters
    passed: dict[str, Any] = {name: value for name, value in options.items() if name in known}
    ours = {name: value for name, value in options.items() if name not in known}
    if timeout is not None:
        if not isinstance(timeout, timedelta):
            raise InputError(f"timeout must be a datetime.timedelta, as for torch, not {timeout!r}")
        passed["timeout"] = timeout
    usual = min(timeout, timedelta(seconds=LONGEST_TIMEOUT)) if timeout else DEFAULT_WAIT
    limit = seconds(usual if wait is None else wait)
    launch = _launch(init_method, rank, world_size)

    on_gpu = "nccl" in backend.lower() if backend else torch.cuda.is_available() and dist.is_nccl_available()
    preflight = Preflight(limit, ours if on_gpu else {"collective": "none", **ours})
    if not on_gpu:
        preflight.ignore += _NCCL_ONLY
    asked = passed.pop("device_id", None) if on_gpu else passed.get("device_id")
    if preflight.master.get("MASTER_PORT") not in (None, os.environ.get("MASTER_PORT")):
        apply({"TORCHELASTIC_USE_AGENT_STORE": None})  # torchrun's store is not on that port
    apply(preflight.master)
    meeting = Meeting(
        store=_store(store, init_method, launch, limit),
        title=launch_title(launch),
        advice="Every rank must make this call. Read the first lines of the missing ranks' logs.",
        world_size=launch.world_size,
        rank=launch.rank,
        environ={**os.environ, **preflight.env},
        wait=limit,
        patience=preflight.patience,
        masters=preflight.masters,
        tuned=preflight.tuned,
        device=devices.identity(torch, asked, launch.local_rank) if on_gpu else None,
    )

    def on_rank_0(channel: PeerChannel, placement: Placement) -> Any:
        report = ignoring(faulty(*devices.clashes(placement.members)), preflight.ignore)
        if report.findings:
            raise explained("The ranks do not each have a GPU of their own.", report)
        return msgspec.to_builtins(preflight.run(channel, placement, needs_master=not meeting.store.hosted))

    placement, result = meeting.hold(on_rank_0)
    report = meeting.read_report(result, placement, applies=True)
    apply({name: value for name, value in place_variables(placement).items() if name not in os.environ})
    apply(preflight.variables(report, placement, say=placement.local_rank == 0))
    if on_gpu:
        device = devices.select(
            torch, asked, placement.local_rank if launch.local_rank is None else launch.local_rank
        )
        if "device_id" in known:
            passed["device_id"] = device
    native = _native_store(meeting.store, report, launch, limit)
    native.set_timeout(timeout or timedelta(minutes=10 if on_gpu else 30))  # torch's defaults
    # A store can outlive a group, and a rank that read its addresses would wait for peers that are gone.
    prefix = f"default_pg/{placement.first.address}"
    dist.init_process_group(
        backend,
        store=native if native is store else dist.PrefixStore(prefix, native),
        rank=launch.rank,
        world_size=launch.world_size,
        **passed,
    )
    return report


def _import_torch() -> tuple[Any, Any]:
    try:
        return importlib.import_module("torch"), importlib.import_module("torch.distributed")
    except ImportError as error:
        raise InputError(f"init_process_group needs torch: {error}") from None


def _launch(init_method: str | None, rank: int, world_size: int) -> Launch:
    query = dict(parse_qsl(urlsplit(init_method or "").query))

    def given(value: int, name: str) -> int | None:
        if value != -1:
            return value
        return int(query[name]) if query.get(name, "").isdecimal() else None

    launch = read_launch(os.environ, given(rank, "rank"), given(world_size, "world_size"))
    if launch is None:
        raise InputError(
            "this process does not know its rank. Start it with torchrun, srun or mpirun, set RANK and "
            "WORLD_SIZE, pass rank= and world_size=, or use ringdoctor.join"
        )
    return launch


def _store(store: Any, init_method: str | None, launch: Launch, wait: float) -> Store:
    if isinstance(store, str | os.PathLike):
        return open_store(store, launch.run_id)
    if store is not None:
        return TorchStore(store, "that was passed in")
    url = urlsplit(init_method or "env://")
    if url.scheme == "tcp":
        port = url.netloc.rpartition(":")[2]
        if not url.hostname or not port.isdecimal():
            raise InputError(f"init_method must be of the form tcp://HOST:PORT, not {init_method!r}")
        return _reach(url.hostname, master_port(port), launch, wait)
    if url.scheme != "env":
        rendezvous = importlib.import_module("torch.distributed").rendezvous
        return TorchStore(next(rendezvous(init_method, launch.rank, launch.world_size))[0], "of init_method")
    if os.environ.get("MASTER_ADDR") and not os.environ.get(VARIABLE):
        return _reach(os.environ["MASTER_ADDR"], master_port(os.environ.get("MASTER_PORT")), launch, wait)
    return default_store(launch)


def _reach(addr: str, port: int, launch: Launch, wait: float) -> TorchStore:
    try:
        return open_master(addr, port, launch.rank, wait)
    except ClusterError as error:
        assert error.report is not None
        raise explained("The ranks could not meet.", error.report) from None


def _native_store(met_in: Store, report: Report, launch: Launch, wait: float) -> Any:
    """The torch store that the ranks met in, else a new one at the master that they found."""
    if isinstance(met_in, TorchStore):
        return met_in.native
    assert report.master is not None
    addr, port = report.master.addr, report.master.port
    apply({"MASTER_ADDR": addr, "MASTER_PORT": str(port), "TORCHELASTIC_USE_AGENT_STORE": None})
    return _reach(addr, port, launch, wait).native
