"""Jobs that outlive the command that started them: `ringdoctor.follow()` and `ringdoctor.stop()`."""

import contextlib
import dataclasses
import os
import secrets
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ringdoctor.agent.job import operations
from ringdoctor.api.check import open_session
from ringdoctor.connectors.target import Target
from ringdoctor.launch import monitor
from ringdoctor.launch.console import Console
from ringdoctor.launch.job import Outcome, require_stall_timeout
from ringdoctor.launch.run_folder import OUTPUT, RECORD, RunFolder, RunRecord
from ringdoctor.launch.supervisor import Supervisor
from ringdoctor.model import attempts
from ringdoctor.model.errors import InputError, RingdoctorError
from ringdoctor.model.findings import ignoring
from ringdoctor.model.names import fold
from ringdoctor.model.snapshot import Request
from ringdoctor.options.declare import Unpack, validate
from ringdoctor.options.job import FollowOptions, StopOptions
from ringdoctor.survey.session import Session

_WAY_BACK = ("via", "setup", "python", "kubernetes", "namespace", "container", "context")
PathLike = str | os.PathLike[str]


def way_back(target: Target, nodes: list[str]) -> dict[str, Any]:
    """Return the options that reach the same nodes again. The job's variables are not kept."""
    kept = {name: value for name, value in target.options.items() if name in _WAY_BACK and value is not None}
    return kept if target.launcher() == "local" else {**kept, "hosts": nodes}


def connect_keepers(session: Session, record: RunRecord, address: str, timeout: float) -> list[str]:
    """Connect each node to the first, so that a failure stops all. Returns the nodes that cannot connect."""
    first, *others = (place.node for place in record.places)
    if not others:
        return []
    args = operations.Meet(token=secrets.token_hex(16), address=address, port=None)
    port = session.ask(operations.MEET, {first: args}, timeout).get(first)
    if not port:
        return others
    joining: operations.Meet = {**args, "port": port}
    met = session.ask(operations.MEET, dict.fromkeys(others, joining), timeout + 10)
    return [node for node in others if not met.get(node)]


def follow(
    folder: PathLike | None = None,
    *,
    console: Console | None = None,
    **options: Unpack[FollowOptions],
) -> Outcome:
    """Show a detached job's output from its start until it ends, and fill its run folder.

    Without `folder` it is the newest run of this directory. Interrupting this leaves the job running.
    """
    options = validate(FollowOptions, options)
    console = console or Console(prepare=lambda report: ignoring(report, options["ignore"]))
    console.show_only(options["show_ranks"])
    outcome = _follow(folder, options, console)
    return outcome.ignoring(options["ignore"])


def _follow(folder: PathLike | None, options: FollowOptions, console: Console) -> Outcome:
    home = RunFolder.find(folder, console.say)
    if history := attempts.load(home.path):
        for attempt in history.attempts:
            _show_output(home.path / attempt.folder, console)
        return _all_ended(home, history, console)
    record = home.load()
    record.stall_timeout = options["stall_timeout"] or record.stall_timeout
    record.kill_on_stall |= options["kill_on_stall"]
    record.progress = options["progress"] or record.progress
    require_stall_timeout(record.stall_timeout, record.kill_on_stall)
    if record.status is not None:
        _show_output(home.path, console)
        return _ended(home, record, console)
    with _reconnected(home, record) as session, home.lock() as alone:
        if not alone:
            raise InputError(
                f"{home.path} is being followed already. Read it with: tail -f {home.path / OUTPUT}"
            )
        return _to_the_end(Supervisor(session, record, home, console))


def stop(
    folder: PathLike | None = None, *, console: Console | None = None, **options: Unpack[StopOptions]
) -> Outcome:
    """Send a detached job's ranks SIGTERM, kill them after `grace` seconds, and fill the run folder."""
    options = validate(StopOptions, options)
    return _stop(folder, options["grace"], console or Console(quiet=True)).ignoring(options["ignore"])


def _stop(folder: PathLike | None, grace: float | None, console: Console) -> Outcome:
    home = RunFolder.find(folder, console.say)
    if history := attempts.load(home.path):
        return _all_ended(home, history, console)
    record = home.load()
    if record.status is not None:
        return _ended(home, record, console)
    record.grace, record.stall_timeout = record.grace if grace is None else grace, None
    details = {"number": signal.SIGTERM, "grace": record.grace, "asked": True}
    with _reconnected(home, record) as session, home.lock() as alone:
        each = {
            place.node: operations.Tell(spool=place.spool, order="stop", details=details)
            for place in record.places
        }
        session.ask(operations.TELL, each, record.timeout)
        if alone:
            outcome = _to_the_end(Supervisor(session, record, home, console))
            _require_reached(dict.fromkeys(outcome.unconfirmed, "no confirmation that its processes ended"))
            return outcome
        _require_reached(session.lost)
    console.say("told the job to stop. The `ringdoctor follow` that is running collects its logs")
    return Outcome(0, home.load_report(), home.path)


def remove_spools(job: Supervisor) -> None:
    each = {node: operations.InSpool(spool=place.spool) for node, place in job.places.items()}
    job.session.ask(operations.REMOVE, each, job.record.timeout)


def _show_output(folder: Path, console: Console) -> None:
    with contextlib.suppress(FileNotFoundError), (folder / OUTPUT).open("rb") as file:
        if console.shows_some_ranks:
            console.note_places(RunFolder(folder, console.say).load().places)
        while lines := file.readlines(1 << 20):
            console.lines(b"".join(lines), from_stderr=False)
    console.end_bar()


def _all_ended(home: RunFolder, history: attempts.History, console: Console) -> Outcome:
    for line in history.summary(home.path):
        console.say(line)
    if history.status is None:
        raise _not_detached(home)
    return Outcome(
        history.status, home.load_report(), home.path, launched=bool(history.attempts), failed=history.failed
    )


def _not_detached(home: RunFolder) -> InputError:
    return InputError(f"the run in {home.path} was not detached: it ends with the command that started it")


def _ended(home: RunFolder, record: RunRecord, console: Console) -> Outcome:
    console.say(f"the job ended with status {record.status}. Its logs are in {home.path}")
    return Outcome(record.status or 0, home.load_report(), home.path, failed=record.failed)


@contextlib.contextmanager
def _reconnected(home: RunFolder, record: RunRecord) -> Iterator[Session]:
    if not record.detached:
        raise _not_detached(home)
    if (home.path / RECORD).stat().st_uid != os.geteuid():  # it holds commands, which would run as this user
        raise InputError(f"the run in {home.path} is another user's")
    options = {name: value for name, value in record.target.items() if name in (*_WAY_BACK, "hosts")}
    local = {} if "hosts" in options else {"via": ["env"], "hosts": [record.places[0].node]}
    target = dataclasses.replace(Target.of({**options, **local}), patience=record.link_timeout)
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
