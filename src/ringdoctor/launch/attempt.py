"""One attempt at a job: check some nodes, start the ranks there, monitor them and conclude.

Attempts share a `Connection` and nothing else, so restarting is a loop, which `restarts` has.
"""

import os
import shlex
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from ringdoctor.agent.job import operations
from ringdoctor.agent.runtime.lease import MARGIN_SECONDS
from ringdoctor.agent.runtime.operation import NoArguments
from ringdoctor.connectors.target import working_directory
from ringdoctor.launch import detached, monitor, plans
from ringdoctor.launch.connection import Connection
from ringdoctor.launch.console import Console
from ringdoctor.launch.job import JobSpec, Outcome
from ringdoctor.launch.run_folder import SCHEMA, SNAPSHOT, RunFolder, RunRecord
from ringdoctor.launch.supervisor import Result, Supervisor
from ringdoctor.model.addresses import with_port
from ringdoctor.model.errors import InputError, RingdoctorError
from ringdoctor.model.exclusion import nodes_to_exclude
from ringdoctor.model.findings import Master, Report, not_started
from ringdoctor.model.names import count, fold, group
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.model.text import printable
from ringdoctor.plan.gate import GatePolicy, LaunchDecision, decide_launch
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.rules.job import disk_full
from ringdoctor.survey.rounds import survey


@dataclass(frozen=True)
class Approved:
    """Holds a check after which the job may start."""

    snapshot: Snapshot
    decision: LaunchDecision
    master: Master
    prepared: dict[str, operations.Prepared]
    """By node, the answer to `job.prepare`."""

    @property
    def report(self) -> Report:
        return self.decision.report


@dataclass(frozen=True)
class Refused:
    """Holds a check after which the job may not start."""

    report: Report
    why: str | None = None
    """A sentence for the user, where the report does not say it all."""


class Attempt:
    """Runs a job once on `nodes`, which are some or all of the connection's, with its logs in `folder`."""

    def __init__(
        self,
        job: JobSpec,
        connection: Connection,
        nodes: Sequence[str],
        folder: RunFolder,
        console: Console,
        restarts: int = 0,
    ) -> None:
        self.restarts = restarts
        """How many attempts came before this one."""
        self.ending_at: float | None = None
        """When a failure, a stall or a signal began to end it."""
        self._spools: dict[str, str] = {}
        self.job, self.nodes, self.folder = job, list(nodes), folder
        self.result: Result | None = None
        """Why the ranks ended, once they have been monitored to their end."""
        self._connection, self._session, self._console = connection, connection.session, console
        self._timeout = connection.request.timeout

    def check(self) -> Approved | Refused:
        """Check the nodes, pass the launch gate, and save the snapshot and the report."""
        job = self.job
        prepared = self._prepare()
        if full := {node: one["full"] for node, one in prepared.items() if not one["spool"]}:
            report = Report(verdict="faulty", findings=[disk_full.no_room_to_start(full)])
            report.exclude = nodes_to_exclude(report.findings, self.nodes, probed=True)
            self.folder.save_report(report)
            return Refused(report)
        request = self._connection.request
        if job.launcher:
            request = job.launcher.asked(request, self.nodes)
        snapshot = survey(self._session, request, self.nodes)
        self.folder.write(self.folder.path / SNAPSHOT, msgspec.json.encode(snapshot) + b"\n")
        policy = GatePolicy(
            ignore=job.ignore,
            override=job.override,
            force=job.force,
            strict=job.strict,
            needs_proof=job.strict,
        )
        decision = decide_launch(snapshot, diagnose(snapshot), policy)
        self.folder.save_report(decision.report)
        if decision.refusal:
            return Refused(decision.report, decision.refusal.text)
        if why := _other_python(job, snapshot) or _without_torch(job, snapshot):
            return Refused(decision.report, why)
        if why := plans.launcher_obstacle(job, snapshot, decision.master):
            return Refused(decision.report, why)
        if decision.master is None:
            raise RingdoctorError("there is no master address")
        return Approved(snapshot, decision, decision.master, prepared)

    def run(self, checked: Approved | Refused) -> Outcome:
        """Start the job if its check allows it, and return once it has ended or is detached."""
        if isinstance(checked, Refused):
            if checked.why:
                self._console.say(f"the job was not started: {checked.why}")
            report = not_started(checked.report)
            self.folder.save_report(report)
            return Outcome(1, report, self.folder.path, launched=False, failed=True)
        record = self._save_record(checked)
        self._announce(checked, record)
        signals: deque[int] = deque()
        with monitor.catching(monitor.PASSED_ON, signals.append):
            started_everywhere = self._start(checked, record)
            if self.job.detach and started_everywhere:
                return self._detach(checked)
            supervisor = Supervisor(
                self._session, record, self.folder, self._console, signals, self._connection.leases
            )
            if self.job.detach:  # a node did not start its ranks, and the others would wait for them
                supervisor.note_failure()
            outcome = monitor.watch(supervisor, lambda: self._on_ending(supervisor.result))
            self.result = supervisor.result
            if self.job.detach and not outcome.unconfirmed:
                detached.remove_spools(supervisor)
            monitor.conclude(supervisor, outcome)
        self.result.signalled |= bool(signals)
        return outcome

    def clear_nodes(self) -> list[str]:
        """Wait until the job's processes are gone and their GPUs free. Returns the nodes where some stay."""
        each = {node: operations.End(spool=spool, grace=0) for node, spool in self._spools.items()}
        left = self._session.ask(operations.END, each, MARGIN_SECONDS + self._timeout)
        return [node for node, pids in left.items() if pids]

    def _on_ending(self, result: Result) -> None:
        """Have the next attempt's torchrun load while this one's ranks stop."""
        self.ending_at = time.time()
        if self.restarts < self.job.max_restarts and not result.signalled:
            self._session.submit(operations.PREPARE, dict.fromkeys(self.nodes, self._preparation()))

    def _preparation(self) -> operations.Prepare:
        job = self.job
        return operations.Prepare(
            directory=working_directory(), file=job.file, program=job.program, torchrun=not job.exec
        )

    def _prepare(self) -> dict[str, operations.Prepared]:
        """Find the command on each node first, so that a typo costs no check and torchrun loads meanwhile."""
        args = self._preparation()
        prepared = self._session.ask(operations.PREPARE, dict.fromkeys(self.nodes, args), self._timeout)
        missing = [node for node in prepared if "missing" in prepared[node]]
        for why, nodes in group(missing, lambda node: prepared[node]["missing"]).items():
            raise InputError(f"{why} on {fold(nodes)}. `run` copies no files: every node needs its own copy.")
        return prepared

    def _save_record(self, checked: Approved) -> RunRecord:
        job, snapshot, prepared = self.job, checked.snapshot, checked.prepared
        places = plans.places(
            snapshot, checked.master, {node: one["spool"] or "" for node, one in prepared.items()}
        )
        clocks = self._clock_offsets(list(snapshot.alive))
        for place in places:
            place.clock = clocks.get(place.node, 0.0)
            place.ras = plans.ras_address(job, snapshot.facts[place.node], prepared[place.node]["port"])
        record = RunRecord(
            schema=SCHEMA,
            command=printable(shlex.join(job.command)),
            places=places,
            exec=job.exec,
            detached=job.detach,
            target=detached.way_back(self._connection.target, list(snapshot.alive)) if job.detach else {},
            timeout=self._timeout,
            grace=job.grace,
            link_timeout=job.link_timeout,
            stall_timeout=job.stall_timeout,
            kill_on_stall=job.kill_on_stall,
            progress=job.options["progress"],
            max_restarts=job.max_restarts,
        )
        if not self.folder.save(record) and job.detach:
            raise InputError(
                f"the job was not started: without its record in {self.folder.path}, `follow` and `stop` "
                "could not find it. Name another folder with --run-dir."
            )
        return record

    def _clock_offsets(self, nodes: list[str]) -> dict[str, float]:
        """Return the least correction that puts each node's time between the question and the last answer."""
        before = time.time()
        answers = self._session.ask(operations.CLOCK, dict.fromkeys(nodes, NoArguments()), self._timeout)
        after = time.time()
        return {node: moment - min(max(moment, before), after) for node, moment in answers.items()}

    def _announce(self, checked: Approved, record: RunRecord) -> None:
        console, decision, prepared = self._console, checked.decision, checked.prepared
        if decision.remaining:
            console.show(Report(verdict="faulty", findings=decision.remaining, nodes=decision.report.nodes))
        for line in decision.messages:
            console.say(line)
        for directory, nodes in group(prepared, lambda node: prepared[node]["elsewhere"]).items():
            if directory:
                console.say(f"the working directory on {fold(nodes)} is {directory}")
        for notice, nodes in group(prepared, lambda node: _other_spool(prepared[node])).items():
            if notice:
                console.say(f"on {fold(nodes)}, {notice}")
        asking = [node for node in prepared if prepared[node]["restarts"] not in (None, "", "0")]
        if asking and not (self.job.exec or self.job.max_restarts or self.job.detach):
            console.say(f"PET_MAX_RESTARTS on {fold(asking)} has no effect. For restarts, add --max-restarts")
        ranks = count(record.places[-1].ranks[-1] + 1, "rank")
        console.say(
            f"starting {ranks} on {fold(place.node for place in record.places)}, "
            f"master {with_port(checked.master.addr, checked.master.port)}, logs in {self.folder.path}"
        )

    def _start(self, checked: Approved, record: RunRecord) -> bool:
        """Start the ranks, and return whether every node took its part."""
        job, master = self.job, checked.master
        if not job.detach:
            self._connection.renew_leases(job.link_timeout, under_srun=bool(job.max_restarts))
        elif apart := detached.connect_keepers(self._session, record, master.addr, self._timeout):
            self._console.say(
                f"{fold(apart)} cannot reach {master.node}, so a failure will not stop every node at once"
            )
        lease = job.link_timeout if self._connection.leases else None
        each = {}
        c10d = plans.c10d_variables(job, checked.snapshot, master)
        added = plans.launcher_additions(job, checked.snapshot, master, record.places, self._console.say)
        for index, place in enumerate(record.places):
            facts, settings = (
                checked.snapshot.facts[place.node],
                {**c10d.get(place.node, {}), **checked.decision.settings.get(place.node, {})},
            )
            plan = plans.plan(job, record.places, index, facts, master, settings, added.get(place.node))
            plan |= {"lease": lease, "grace_when_cut_off": job.grace_when_cut_off}
            if job.max_restarts:  # in each rank's own variables, since torchrun sets the first two itself
                plan["ranks"] = [own | self._restart_variables() for own in plan["ranks"]]
            each[place.node] = operations.Start(plan=plan, traceable=True)
            self._spools[place.node] = place.spool
        self._session.ask(operations.START, each, self._timeout)
        return self._session.lost.keys().isdisjoint(each)

    def _restart_variables(self) -> dict[str, str]:
        return {
            "TORCHELASTIC_RESTART_COUNT": str(self.restarts),
            "TORCHELASTIC_MAX_RESTARTS": str(self.job.max_restarts),
            "RINGDOCTOR_RESTART_COUNT": str(self.restarts),
        }

    def _detach(self, checked: Approved) -> Outcome:
        folder = shlex.quote(str(self.folder.path))
        self._console.say(f"detached. To see its output: ringdoctor follow {folder}")
        self._console.say(f"to end it: ringdoctor stop {folder}")
        return Outcome(0, checked.decision.report, self.folder.path)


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


def _other_spool(prepared: operations.Prepared) -> str | None:
    for path, why in prepared["full"].items():
        return f"cannot write in {path}: {why}. Using {os.path.dirname(prepared['spool'] or '')} instead"
    return None
