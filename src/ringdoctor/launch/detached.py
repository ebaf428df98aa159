"""Jobs that outlive the command that started them: `ringdoctor.follow()` and `ringdoctor.stop()`."""

import contextlib
import os
import secrets
import signal
from collections.abc import Iterator
from typing import Any

from ringdoctor.api.check import open_session
from ringdoctor.connectors.target import Target
from ringdoctor.launch import monitor
from ringdoctor.launch.console import Console
from ringdoctor.launch.job import Outcome, require_valid_times
from ringdoctor.launch.run_folder import OUTPUT, RECORD, RunFolder, RunRecord
from ringdoctor.launch.supervisor import Supervisor
from ringdoctor.model.errors import InputError, RingdoctorError
from ringdoctor.model.names import fold
from ringdoctor.model.snapshot import Request
from ringdoctor.survey.session import Session

_WAY_BACK = ("via", "setup", "python", "kubernetes", "namespace", "container", "context")
PathLike = str | os.PathLike[str]


def way_back(target: Target, nodes: list[str]) -> dict[str, Any]:
    """Return the options that reach the same nodes again. The job's variables are not kept."""
    kept = {name: getattr(target, name) for name in _WAY_BACK if getattr(target, name) is not None}
    return kept if target.launcher() == "local" else {**kept, "hosts": nodes}


def connect_keepers(session: Session, record: RunRecord, address: str, timeout: float) -> list[str]:
    """Connect each node to the first, so that a failure stops all. Returns the nodes that cannot connect."""
    first, *others = (place.node for place in record.places)
    if not others:
        return []
    args = {"token": secrets.token_hex(16), "address": address, "port": None}
    port = session.ask("job.meet", {first: args}, timeout).get(first)
    if not port:
        return others
    met = session.ask("job.meet", {node: {**args, "port": port} for node in others}, timeout + 10)
    return [node for node in others if not met.get(node)]


def follow(
    folder: PathLike | None = None,
    *,
    stall_timeout: float | None = None,
    kill_on_stall: bool = False,
    console: Console | None = None,
) -> Outcome:
    """Show a detached job's output from its start until it ends, and fill its run folder.

    Without `folder` it is the newest run of this directory. Interrupting this leaves the job running.
    """
    console = console or Console()
    home = RunFolder.find(folder, console.say)
    record = home.load()
    record.stall_timeout = record.stall_timeout if stall_timeout is None else stall_timeout
    record.kill_on_stall |= kill_on_stall
    require_valid_times(record.stall_timeout, record.kill_on_stall, None)
    if record.status is not None:
        with contextlib.suppress(FileNotFoundError), (home.path / OUTPUT).open("rb") as file:
            while lines := file.readlines(1 << 20):
                console.lines(b"".join(lines), from_stderr=False)
        return _ended(home, record, console)
    with _reconnected(home, record) as session, home.lock() as alone:
        if not alone:
            raise InputError(
                f"{home.path} is being followed already. Read it with: tail -f {home.path / OUTPUT}"
            )
        return _to_the_end(Supervisor(session, record, home, console))


def stop(
    folder: PathLike | None = None, *, grace: float | None = None, console: Console | None = None
) -> Outcome:
    """Send a detached job's ranks SIGTERM, kill them after `grace` seconds, and fill the run folder."""
    require_valid_times(None, False, grace)
    console = console or Console(quiet=True)
    home = RunFolder.find(folder, console.say)
    record = home.load()
    if record.status is not None:
        return _ended(home, record, console)
    record.grace, record.stall_timeout = record.grace if grace is None else grace, None
    details = {"number": signal.SIGTERM, "grace": record.grace, "asked": True}
    with _reconnected(home, record) as session, home.lock() as alone:
        each = {
            place.node: {"spool": place.spool, "order": "stop", "details": details} for place in record.places
        }
        session.ask("job.tell", each, record.timeout)
        if alone:
            outcome = _to_the_end(Supervisor(session, record, home, console))
            _require_reached(dict.fromkeys(outcome.unconfirmed, "no confirmation that its processes ended"))
            return outcome
        _require_reached(session.lost)
    console.say("told the job to stop. The `ringdoctor follow` that is running collects its logs")
    return Outcome(0, home.load_report(), home.path)


def remove_spools(job: Supervisor) -> None:
    each = {node: {"spool": place.spool} for node, place in job.places.items()}
    job.session.ask("job.remove", each, job.record.timeout)


def _ended(home: RunFolder, record: RunRecord, console: Console) -> Outcome:
    console.say(f"the job ended with status {record.status}. Its logs are in {home.path}")
    return Outcome(record.status or 0, home.load_report(), home.path, failed=record.failed)


@contextlib.contextmanager
def _reconnected(home: RunFolder, record: RunRecord) -> Iterator[Session]:
    if not record.detached:
        raise InputError(f"the run in {home.path} was not detached: it ends with the command that started it")
    if (home.path / RECORD).stat().st_uid != os.geteuid():  # it holds commands, which would run as this user
        raise InputError(f"the run in {home.path} is another user's")
    options = {name: value for name, value in record.target.items() if name in (*_WAY_BACK, "hosts")}
    local = {} if "hosts" in options else {"via": ["env"], "hosts": [record.places[0].node]}
    target = Target(**options, **local, patience=record.link_timeout)  # type: ignore[arg-type]
    with open_session(target, Request(timeout=record.timeout)) as session:
        yield session


def _to_the_end(job: Supervisor) -> Outcome:
    outcome = monitor.watch(job)
    if job.result.failed_at is None:
        _require_reached(job.session.lost)
    if job.folder.complete:
        if not outcome.unconfirmed:
            remove_spools(job)
        return monitor.conclude(job, outcome)
    return outcome  # the nodes keep their copy for another try


def _require_reached(lost: dict[str, str]) -> None:
    if lost:
        raise RingdoctorError(
            f"cannot reach {fold(lost)}: {next(iter(lost.values()))}. The job may still be running there. "
            "Try again."
        )
