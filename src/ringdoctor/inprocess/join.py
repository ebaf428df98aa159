"""`ringdoctor.join()`: tasks that have only each other and a store become the ranks of one job."""

import contextlib
import socket
from collections.abc import Iterator
from datetime import timedelta

import msgspec

from ringdoctor.connectors.peers.launchers import require_shape
from ringdoctor.connectors.stores import Location, open_store
from ringdoctor.connectors.stores.signed import SignedStore
from ringdoctor.inprocess import environment
from ringdoctor.inprocess.group import Group
from ringdoctor.inprocess.heartbeat import PeerHeartbeat
from ringdoctor.inprocess.meeting import Meeting, log
from ringdoctor.inprocess.preflight import Preflight, seconds
from ringdoctor.model.addresses import with_port
from ringdoctor.model.errors import InputError
from ringdoctor.options.declare import Unpack
from ringdoctor.options.member import MemberOptions

DEFAULT_WAIT = 300.0
_ADVICE = (
    "All members must run at once. Often there are fewer free worker slots than ranks, and the missing "
    "tasks are still queued."
)


@contextlib.contextmanager
def join(
    store: Location | None = None,
    *,
    run_id: str,
    world_size: int,
    rank: int | None = None,
    timeout: float | timedelta = DEFAULT_WAIT,
    **options: Unpack[MemberOptions],
) -> Iterator[Group]:
    """Meet the other tasks of `run_id`, check the network with them, and enter the job's environment.

    `store` is a `redis://`, `rediss://` or `file://` URL; by default $RINGDOCTOR_STORE, else a folder in the
    home directory. `timeout` is how long the members have to arrive. Raises `JoinError` on every member
    when the group cannot form or cannot work.
    """
    if not isinstance(run_id, str) or not run_id.strip():
        raise InputError(f"run_id must be text that all members of this run share, not {run_id!r}")
    require_shape(world_size, rank)
    wait = seconds(timeout)
    preflight = Preflight(wait, options)
    environ = {**environment.unchanged(), **preflight.env}
    if not options.get("master_from_env"):  # a stale name would only cost a look-up
        environ = environment.changed(environ, {"MASTER_ADDR": None, "MASTER_PORT": None})
    meeting = Meeting(
        store=open_store(store, run_id),
        title=f"run {run_id!r}",
        advice=_ADVICE,
        world_size=world_size,
        rank=rank,
        environ=environ,
        wait=wait,
        patience=preflight.patience,
        masters=preflight.masters,
        tuned=preflight.tuned,
        replaceable=True,
    )
    placement, result = meeting.hold(lambda *at: msgspec.to_builtins(preflight.run(*at, needs_master=True)))
    report = meeting.read_report(result, placement, applies=True)
    with contextlib.ExitStack() as stack:
        heartbeat = stack.enter_context(
            contextlib.closing(
                PeerHeartbeat(SignedStore(open_store(store, run_id), environ), placement, max(wait / 2, 2))
            )
        )
        group = Group(placement, report, preflight.variables(report, placement), heartbeat)
        for name, value in preflight.env.items():
            if name not in group.settings and group.env[name] != value:
                log.warning("join sets %s itself, so its value in env is not used.", name)
        if placement.rank == 0:
            stack.enter_context(reserved(group.master_port))
        stack.enter_context(environment.applied(group.env))
        master = with_port(group.master_addr, group.master_port)
        log.info(
            "Rank %d of %d on %s. The master is %s on %s.",
            placement.rank,
            world_size,
            placement.node,
            master,
            placement.first.node,
        )
        try:
            yield group
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                heartbeat.leaving(error)
            raise


@contextlib.contextmanager
def reserved(port: int) -> Iterator[None]:
    """Keeps the kernel from giving the port away while the job loads.

    A socket that is bound and does not listen lets in a server that sets SO_REUSEADDR, as torch's does.
    """
    both = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if both else socket.AF_INET) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if both:
            holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        with contextlib.suppress(OSError):
            holder.bind(("", port))
        yield
