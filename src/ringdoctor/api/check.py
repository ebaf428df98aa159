"""`ringdoctor.check()`."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, get_args

import msgspec

from ringdoctor.api.tuned import load_tuned
from ringdoctor.connectors.target import Target, connect
from ringdoctor.model import storage
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report
from ringdoctor.model.snapshot import LONGEST_TIMEOUT as LONGEST_TIMEOUT
from ringdoctor.model.snapshot import Collective, Request, Snapshot
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.survey.rounds import survey
from ringdoctor.survey.session import Progress, Session

_KINDS: dict[str, Any] = {
    "hosts": Sequence,
    "via": Sequence,
    "env": Mapping,
    "setup": str,
    "python": (str, os.PathLike),
    "master_addr": str,
    "timeout": (int, float),
}


def check(
    hosts: str | Sequence[str] | None = None,
    *,
    save: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Diagnose a cluster, derive the settings that it needs, and verify them.

    `options` are the command's options with underscores: `hostfile`, `via`, `env` (a dict), `setup`,
    `python`, `master_addr`, `master_port`, `collective`, `timeout` and so on. `progress` is called with a
    description of each step. A fault of the cluster is a finding in the report; only input that cannot be
    used raises, with `InputError`.
    """

    def work(target: Target, request: Request) -> Report:
        if save is not None:
            storage.require_writable(save)
        snapshot = measure(target, request, progress)
        if save is not None:
            storage.save(snapshot, save)
        return diagnose(snapshot)

    return reported(*split_options(hosts=hosts, **options), work)


def reported(target: Target, request: Request, work: Callable[[Target, Request], Report]) -> Report:
    """`work`'s report. With `peers`, every process calls this, rank 0 does the work, and all get it."""
    if not target.among_peers:
        return work(target, request)
    from ringdoctor.api.peers import among_peers

    return msgspec.convert(among_peers(target, request, lambda *at: msgspec.to_builtins(work(*at))), Report)


def load_report(snapshot: str | os.PathLike[str]) -> Report:
    """Judge a saved snapshot, offline."""
    return diagnose(storage.load(snapshot))


def measure(target: Target, request: Request, progress: Progress | None = None) -> Snapshot:
    with open_session(target, request, progress) as session:
        return survey(session, request)


@contextlib.contextmanager
def open_session(target: Target, request: Request, progress: Progress | None = None) -> Iterator[Session]:
    """Agents on the target's nodes, for the length of the block."""
    if progress:
        progress("Connecting to the nodes")
    with contextlib.closing(connect(target, request.timeout, progress)) as channel:
        yield Session(channel, progress)


def split_options(**options: Any) -> tuple[Target, Request]:
    """Where to look and what to do there. An option that is None has its default."""
    for name in options.keys() - {*Target.__dataclass_fields__, *Request.__struct_fields__}:
        raise InputError(f"there is no option called {name!r}")
    given = {name: value for name, value in options.items() if value is not None}
    for name, kind in _KINDS.items():
        if name in given and not isinstance(given[name], kind):
            raise InputError(f"{name} cannot be of type {type(given[name]).__name__}")
    if "python" in given:
        given["python"] = os.fspath(given["python"])
    if "tuned" in given:
        given["tuned"] = load_tuned(given["tuned"], given.get("env", {}))
    request = Request(**{name: value for name, value in given.items() if name in Request.__struct_fields__})
    require_valid(request)
    return Target(
        **{name: value for name, value in given.items() if name in Target.__dataclass_fields__}
    ), request


def require_valid(request: Request) -> None:
    if request.collective not in get_args(Collective):
        raise InputError(
            f"collective must be one of {', '.join(get_args(Collective))}, not {request.collective!r}"
        )
    if not (math.isfinite(request.timeout) and 0 < request.timeout <= LONGEST_TIMEOUT):
        raise InputError(
            f"the timeout must be above 0 and at most {LONGEST_TIMEOUT:,} seconds, not {request.timeout}"
        )
    if request.master_port is not None and not (
        isinstance(request.master_port, int) and 0 < request.master_port < 65536
    ):
        raise InputError(f"the master port must be a number from 1 to 65535, not {request.master_port!r}")
    addr = request.master_addr
    if addr is not None and not _is_bare(addr):
        raise InputError(
            f"the master address {addr!r} must be a bare name or address. The port goes in --master-port."
        )


def _is_bare(addr: str) -> bool:
    return bool(addr) and addr.isprintable() and addr.count(":") != 1 and not any(c in " /[" for c in addr)
