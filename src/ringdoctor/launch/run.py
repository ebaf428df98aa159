"""`ringdoctor.run()`: check, apply, launch, and explain a failure."""

import contextlib
import dataclasses
import os
import shlex
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ringdoctor.api.check import open_session, split_options
from ringdoctor.connectors.peers.launchers import started_as_peer
from ringdoctor.connectors.target import Target, working_directory
from ringdoctor.launch import detached, disk_full, monitor, plans
from ringdoctor.launch.console import Console
from ringdoctor.launch.job import JobSpec, Outcome
from ringdoctor.launch.lease_renewal import Heartbeat, over_links
from ringdoctor.launch.run_folder import SCHEMA, SNAPSHOT, RunFolder, RunRecord
from ringdoctor.launch.supervisor import Supervisor
from ringdoctor.model.addresses import with_port
from ringdoctor.model.errors import InputError, RingdoctorError
from ringdoctor.model.findings import Master, Report
from ringdoctor.model.names import count, fold, group
from ringdoctor.model.snapshot import Request, Snapshot
from ringdoctor.model.text import printable
from ringdoctor.plan.gate import GatePolicy, LaunchDecision, decide_launch
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.survey.rounds import survey
from ringdoctor.survey.session import Progress, Session


def run(command: Sequence[str], **options: Any) -> Outcome:
    """Check the nodes, apply the settings, and run `command` under torchrun until it ends.

    `command` is the script and its arguments. `options` are the command line's with underscores. The job's
    lines go to this process's stdout and stderr. A job that fails does not raise: see `Outcome.status`.
    """
    own = {name: options.pop(name) for name in list(options) if name in JobSpec.__dataclass_fields__}
    if isinstance(own.get("ignore"), str):
        own["ignore"] = [own["ignore"]]
    job = JobSpec(command=command, **{name: value for name, value in own.items() if value is not None})
    return launch(job, *split_options(**options), Console())


def launch(
    job: JobSpec,
    target: Target,
    request: Request,
    console: Console,
    checking: contextlib.AbstractContextManager[Progress | None] | None = None,
) -> Outcome:
    """`checking` is entered for the time of the check, and gives the function that shows its progress."""
    if started_as_peer(os.environ) and target.launcher() in ("slurm", "local"):
        raise InputError(
            "`run` starts the ranks on every node itself, and this is one of several copies of it. Call it "
            "once, without srun, mpirun or torchrun."
        )
    if job.detach and target.launcher() in ("slurm", "ray"):
        raise InputError(
            "--detach is for ssh, --via and Kubernetes. A scheduler ends what its job leaves behind: use "
            "`ringdoctor sbatch` or `ray job submit --no-wait`."
        )
    request = replace(request, ahead_of_job=True, ranks_per_node=job.nproc_per_node or request.ranks_per_node)
    target = dataclasses.replace(
        target, for_job=True, gpus_for_job=job.nproc_per_node, patience=job.link_timeout
    )
    folder = RunFolder.create(job.run_dir, console.say)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, folder)
        with checking or contextlib.nullcontext() as progress:
            session = stack.enter_context(open_session(target, request, progress))
            prepared = _prepare(session, job, request.timeout)
            if full := {node: one["full"] for node, one in prepared.items() if not one["spool"]}:
                report = Report(verdict="faulty", findings=[disk_full.no_room_to_start(full)])
                folder.save_report(report)
                return Outcome(1, report, folder.path, launched=False, failed=True)
            snapshot = survey(session, request)
        folder.write(folder.path / SNAPSHOT, msgspec.json.encode(snapshot) + b"\n")
        policy = GatePolicy(ignore=job.ignore, override=job.override, force=job.force, strict=job.strict)
        decision = decide_launch(snapshot, diagnose(snapshot), policy)
        folder.save_report(decision.report)
        gate_refusal = decision.refusal.text if decision.refusal else None
        if refusal := gate_refusal or _other_python(job, snapshot) or _without_torch(job, snapshot):
            console.say(f"the job was not started: {refusal}")
            return Outcome(1, decision.report, folder.path, launched=False, failed=True)
        record = _record(job, target, session, snapshot, decision, prepared)
        if not folder.save(record) and job.detach:
            raise InputError(
                f"the job was not started: without its record in {folder.path}, `follow` and `stop` could "
                "not find it. Name another folder with --run-dir."
            )
        _announce(console, record, folder, decision, prepared)
        signals: deque[int] = deque()
        stack.enter_context(monitor.catching(monitor.PASSED_ON, signals.append))
        heartbeat = None
        if not job.detach and (channel := over_links(session.channel)):
            heartbeat = stack.enter_context(contextlib.closing(Heartbeat(channel, job.link_timeout)))
        _start(session, job, record, snapshot, decision, console, leased=heartbeat is not None)
        if job.detach and not session.lost.keys() - snapshot.lost.keys():
            console.say(f"detached. To see its output: ringdoctor follow {shlex.quote(str(folder.path))}")
            console.say(f"to end it: ringdoctor stop {shlex.quote(str(folder.path))}")
            return Outcome(0, decision.report, folder.path)
        supervisor = Supervisor(session, record, folder, console)
        supervisor.signals, supervisor.heartbeat = signals, heartbeat
        if job.detach:  # a node did not take its part, and the others would wait for it
            supervisor.failed_at = time.monotonic()
        outcome = monitor.watch(supervisor)
        if job.detach and not outcome.unconfirmed:
            detached.remove_spools(supervisor)
        return monitor.conclude(supervisor, outcome)


def _remove_if_empty(folder: RunFolder) -> None:
    with contextlib.suppress(OSError):
        folder.path.rmdir()


def _prepare(session: Session, job: JobSpec, timeout: float) -> dict[str, Any]:
    """Before the check, so that a mistyped path costs nothing and torchrun loads meanwhile."""
    args = {"directory": working_directory(), "file": job.file, "program": job.program}
    args_of = {node: {**args, "torchrun": not job.exec} for node in session.channel.nodes}
    prepared = session.ask("job.prepare", args_of, timeout)
    missing = [node for node in prepared if "missing" in prepared[node]]
    for why, nodes in group(missing, lambda node: prepared[node]["missing"]).items():
        raise InputError(f"{why} on {fold(nodes)}. `run` copies no files: every node needs its own copy.")
    return prepared


def _other_python(job: JobSpec, snapshot: Snapshot) -> str | None:
    wanted = job.python_version
    for node, facts in snapshot.alive.items():
        if wanted and facts.python and not f"{facts.python}.".startswith(f"{wanted}."):
            return (
                f"the command names {job.command[0]}, and the job's Python on {node} is {facts.python}. "
                f"Choose it with --python {job.command[0]}."
            )
    return None


def _without_torch(job: JobSpec, snapshot: Snapshot) -> str | None:
    lacking = {n: f for n, f in snapshot.alive.items() if not f.software.torch and "software" not in f.unread}
    if not lacking or job.exec or job.force:
        return None
    python = next(iter(lacking.values())).python_path
    return f"{python} on {fold(lacking)} has no torch. Choose the job's Python with --python or --setup."


def _master(decision: LaunchDecision) -> Master:
    if decision.master is None:
        raise RingdoctorError("there is no master address")
    return decision.master


def _record(
    job: JobSpec,
    target: Target,
    session: Session,
    snapshot: Snapshot,
    decision: LaunchDecision,
    prepared: dict[str, Any],
) -> RunRecord:
    places = plans.places(snapshot, _master(decision), {node: one["spool"] for node, one in prepared.items()})
    clocks = _clocks(session, list(snapshot.alive), snapshot.request.timeout)
    for place in places:
        place.clock = clocks.get(place.node, 0.0)
        place.ras = plans.ras_address(job, snapshot.facts[place.node], prepared[place.node]["port"])
    return RunRecord(
        schema=SCHEMA,
        command=printable(shlex.join(job.command)),
        places=places,
        exec=job.exec,
        detached=job.detach,
        target=detached.way_back(target, list(snapshot.alive)) if job.detach else {},
        timeout=snapshot.request.timeout,
        grace=job.grace,
        link_timeout=job.link_timeout,
        stall_timeout=job.stall_timeout,
        kill_on_stall=job.kill_on_stall,
    )


def _clocks(session: Session, nodes: list[str], timeout: float) -> dict[str, float]:
    """The smallest correction that puts each node's answer between the question and the last answer."""
    before = time.time()
    answers = session.ask("job.clock", {node: {} for node in nodes}, timeout)
    after = time.time()
    return {node: moment - min(max(moment, before), after) for node, moment in answers.items()}


def _announce(
    console: Console, record: RunRecord, folder: RunFolder, decision: LaunchDecision, prepared: dict[str, Any]
) -> None:
    report, master = decision.report, _master(decision)
    if decision.remaining:
        console.show(Report(verdict="faulty", findings=decision.remaining, nodes=report.nodes))
    for line in decision.messages:
        console.say(line)
    for directory, nodes in group(prepared, lambda node: prepared[node]["elsewhere"]).items():
        if directory:
            console.say(f"the working directory on {fold(nodes)} is {directory}")
    for refusal, nodes in group(prepared, lambda node: _other_spool(prepared[node])).items():
        if refusal:
            console.say(f"on {fold(nodes)}, {refusal}")
    ranks = count(record.places[-1].ranks[-1] + 1, "rank")
    console.say(
        f"starting {ranks} on {fold(place.node for place in record.places)}, "
        f"master {with_port(master.addr, master.port)}, logs in {folder.path}"
    )


def _other_spool(prepared: dict[str, Any]) -> str | None:
    for path, why in prepared["full"].items():
        return f"cannot write in {path}: {why}. Using {os.path.dirname(prepared['spool'])} instead"
    return None


def _start(
    session: Session,
    job: JobSpec,
    record: RunRecord,
    snapshot: Snapshot,
    decision: LaunchDecision,
    console: Console,
    *,
    leased: bool,
) -> None:
    master, timeout = _master(decision), snapshot.request.timeout
    if job.detach and (apart := detached.introduce(session, record, master.addr, timeout)):
        console.say(
            f"{fold(apart)} cannot reach {master.node}, so a failure will not stop every node at once"
        )
    each = {
        place.node: {
            "plan": plans.plan(
                job,
                record.places,
                index,
                snapshot.facts[place.node],
                master,
                decision.settings.get(place.node, {}),
            )
            | {"lease": job.link_timeout if leased else None},
            "traceable": job.stall_timeout is not None,
        }
        for index, place in enumerate(record.places)
    }
    session.ask("job.start", each, timeout)
