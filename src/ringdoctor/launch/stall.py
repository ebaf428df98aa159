"""Which rank a silent job is waiting for, from Flight Recorder dumps, NCCL's RAS and the ranks' stacks."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ringdoctor.agent.job import inspect
from ringdoctor.launch import failure
from ringdoctor.launch.ranks import JobRank
from ringdoctor.launch.supervisor import Supervisor
from ringdoctor.launch.tracebacks import fatal_error
from ringdoctor.logs.read import flight_recorder, ras
from ringdoctor.logs.wording import sentence
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Evidence, Finding, NotChecked, Report
from ringdoctor.model.names import fold
from ringdoctor.survey.ranks import LOADING_SECONDS

_PAUSE_SECONDS = 1.0
_LAST_STEP_SECONDS = 30
_COMMUNICATING = ("/torch/distributed/", "/torch/nn/parallel/distributed.py")
_ASLEEP = ("hrtimer_nanosleep", "do_nanosleep", "common_nsleep")
Stack = list[list[Any]]


def diagnose(job: Supervisor, name: str, addresses: dict[str, str]) -> Report | None:
    """None when the job turns out to be moving. Ranks always differ for a moment, so it looks twice."""
    heard = job.heard
    first = JobSample(job, name)
    job.wait(lambda: job.heard != heard, _PAUSE_SECONDS)
    if job.heard != heard or not job.running:
        return None
    second = JobSample(job, name)
    if job.heard != heard or job.stopping or first.progress != second.progress:
        return None
    finding = next(second.findings(addresses), None) or _undetermined()
    finding.evidence = [
        *second.positions(),
        *(replace(item, file=None, line=None) for item in finding.evidence),
    ]
    return Report(verdict="faulty", findings=[finding], not_checked=second.gaps())


class JobSample:
    def __init__(self, job: Supervisor, name: str) -> None:
        self._job = job
        self._ranks = [rank for rank in job.ranks.values() if rank.running]
        self.stacks: dict[JobRank, Stack] = {}
        self.states: dict[JobRank, dict[str, str]] = {}
        self.dumps: list[flight_recorder.Dump] = []
        self.status: ras.Status | None = None
        self._reasons: dict[str, str] = {}
        asking = next((rank.node for rank in self._ranks), None)  # RAS answers for the whole job
        each = {
            node: {"spool": place.spool, "folder": name, "ras": place.ras if node == asking else None}
            for node, place in job.places.items()
            if not job.launchers[node].ended
        }
        job.collected.clear()
        call = job.session.submit("job_stall.examine", each)
        job.wait(
            lambda: not call.waiting and all((node, name) in job.collected for node in call.results),
            inspect.SECONDS + 15,
        )
        for node, result in call.results.items():
            self._take(node, name, result)
        self._silent = sorted(call.waiting)

    def _take(self, node: str, name: str, result: dict[str, Any]) -> None:
        job, found = self._job, result["found"]
        home = job.folder.of_node(node) / name
        for local, state in result["states"].items():
            rank = job.ranks[node, int(local)]
            self.states[rank] = state
            if stack := found.get(local):
                self.stacks[rank] = stack
                text = "".join(f"{function} ({file}:{line})\n" for function, file, line in stack)
                job.folder.write(home / f"{rank.label}.stack", text.encode(errors="replace"), anew=True)
            elif local in result["failed"]:
                self._reasons["the ranks' stacks"] = result["failed"][local]
        if found.get("ras"):
            job.folder.write(home / "ras.txt", found["ras"].encode(), anew=True)
            self.status = ras.read_status(found["ras"], str(home / "ras.txt"))
        for path in sorted(home.glob("flight-recorder-*")):
            with contextlib.suppress(InputError, OSError):
                self.dumps.append(flight_recorder.load_file(path))

    @property
    def progress(self) -> object:
        """Something that changes whenever a collective is started, or a slow import gets on."""
        calls = {(d.rank, name): max(made, default=0) for d in self.dumps for name, made in d.calls.items()}
        tallies = [one for _, groups in (self.status.mismatches if self.status else []) for one in groups]
        importing = [stack for stack in self.stacks.values() if any("importlib" in one[1] for one in stack)]
        return calls, sorted(tally.launched for tally in tallies), sorted(importing)

    def findings(self, addresses: dict[str, str]) -> Iterator[Finding]:
        """From the best founded to the least."""
        job = self._job
        if unstarted := [rank for rank in job.ranks.values() if rank.pid is None]:
            yield _unstarted(job, list(dict.fromkeys(rank.node for rank in unstarted)))
        yield from self._stuck_after_an_error()
        if frozen := [rank for rank, state in self.states.items() if state["state"] == "T"]:
            yield _awaited(frozen, "was stopped by a signal such as SIGSTOP")
        if self._silent:
            yield failure.unreachable(dict.fromkeys(self._silent, "no answer"), "has stopped answering")
        nodes = {number: place.node for place in job.places.values() for number in place.ranks}
        yield from flight_recorder.analyse(self.dumps, nodes)
        yield from ras.analyse(self.status, addresses) if self.status else ()
        gone = [rank for rank in job.ranks.values() if rank.status == 0]
        if gone and any(map(_communicates, self.stacks.values())):
            yield failure.left_early(min(gone, key=lambda rank: rank.ended))
        yield from self._from_stacks()
        asleep = [rank for rank, state in self.states.items() if state["waits_in"].startswith(_ASLEEP)]
        if asleep and not self.stacks and 2 * len(asleep) <= len(self.states):
            yield _awaited(asleep, "is asleep")

    def _stuck_after_an_error(self) -> Iterator[Finding]:
        """A rank that raised just before the silence, and hangs on its way out."""
        silent_since = time.time() - (time.monotonic() - self._job.heard)
        for rank in self._ranks:
            error, stack = fatal_error(rank), self.stacks.get(rank)
            working = stack and stack[-1][0] in ("<module>", "_run_module_as_main")
            if error and not error.echo and not working and error.moment > silent_since - _LAST_STEP_SECONDS:
                yield failure.rank_failed(rank, error)

    def _from_stacks(self) -> Iterator[Finding]:
        if len(self.stacks) < 2:
            return
        elsewhere = [rank for rank, stack in self.stacks.items() if not _communicates(stack)]
        if len(elsewhere) == len(self.stacks):  # NCCL's calls return at once, and the wait comes later
            [(usual, many)] = Counter(map(_position, self.stacks.values())).most_common(1)
            odd = [rank for rank, stack in self.stacks.items() if _position(stack) != usual]
            elsewhere = odd if many > len(odd) else []
        if elsewhere:
            yield _awaited(elsewhere, f"is at {_position(self.stacks[elsewhere[0]])}")

    def positions(self) -> list[Evidence]:
        """Where the ranks stand, the smallest group first."""
        groups: dict[str, list[JobRank]] = {}
        for rank, stack in self.stacks.items():
            inside = f", inside {stack[0][0]}" if _position(stack) != _position(stack[:1]) else ""
            groups.setdefault(_position(stack) + inside, []).append(rank)
        ordered = sorted(groups.items(), key=lambda item: len(item[1]))
        return [Evidence(f"{failure.named(ranks)}: {where}") for where, ranks in ordered[:6]]

    def gaps(self) -> list[NotChecked]:
        reasons = dict(self._reasons)
        if not self.dumps:
            reasons["the Flight Recorder"] = "no rank wrote a dump. Only NCCL process groups do"
        if self.status is None:
            reasons["NCCL's RAS"] = "it does not answer. It needs NCCL 2.24 or newer, and a communicator"
        return [NotChecked(what, why) for what, why in reasons.items()]


def _communicates(stack: Stack) -> bool:
    """Inside torch.distributed, or in a backward pass, where DDP waits for its peers."""
    function, file, _ = stack[0]
    return any(part in file for part in _COMMUNICATING) or function == "_engine_run_backward"


def _position(stack: Stack) -> str:
    """The innermost frame of the user's own code."""
    function, file, line = next((frame for frame in stack if "/lib/python" not in frame[1]), stack[0])
    return f"{file}:{line} in {function}"


def _awaited(ranks: list[JobRank], doing: str) -> Finding:
    who = sentence(ranks[0].name) if ranks[1:] else "It"
    return Finding(
        id="job.collective-mismatch",
        severity="error",
        nodes=list(dict.fromkeys(rank.node for rank in ranks)),
        summary=f"The others are waiting for {failure.named(ranks)}. {who} {doing}.",
        fix="If that is slow work, such as an evaluation or a checkpoint, raise --stall-timeout. Otherwise "
        "make every rank reach the same collectives in the same order.",
    )


def _unstarted(job: Supervisor, nodes: list[str]) -> Finding:
    said = [(node, job.launchers[node].last_words) for node in nodes]
    return Finding(
        id="rendezvous.missing-ranks",
        severity="error",
        nodes=nodes,
        summary=f"torchrun has started no rank on {fold(nodes)}: it is still loading, or waiting for a node.",
        evidence=[Evidence(words[-1][1][:300], node) for node, words in said if words],
        fix="Its output is in torchrun.err, in each node's part of the run folder.",
    )


def _undetermined() -> Finding:
    return Finding(
        id="job.undetermined",
        severity="warning",
        summary="No rank stands out from the others. The job may be busy without printing, or every rank may "
        "be waiting for the network or a disk.",
        fix="If it is only quiet, raise --stall-timeout. Otherwise run `ringdoctor check` on these nodes.",
    )


class StallDetector:
    """Reports each silence once."""

    def __init__(self, job: Supervisor, addresses: dict[str, str]) -> None:
        self._job, self._addresses = job, addresses
        self._count = 0
        self._reported: float | None = None
        self._looked = 0.0
        self.killed_for: Report | None = None

    def turn(self) -> None:
        job, limit = self._job, self._job.record.stall_timeout
        if not limit or job.stopping or job.failed_at or job.heard == self._reported:
            return
        if time.monotonic() < max(job.heard, self._looked) + limit:
            return
        started = any(rank.pid for rank in job.ranks.values())
        if not started and time.monotonic() < job.heard + LOADING_SECONDS:
            return
        job.console.say(f"no output for {time.monotonic() - job.heard:.0f} s. Looking at the ranks")
        name, heard = f"stall-{self._count + 1}", job.heard
        report, self._looked = diagnose(job, name, self._addresses), time.monotonic()
        if report is None:
            job.console.say("the job is moving")
            return
        self._count, self._reported = self._count + 1, heard
        job.folder.save_report(report, f"{name}.json")
        if job.record.kill_on_stall:
            job.console.say("stopping the job, as --kill-on-stall asks")
            self.killed_for = report
            job.stop_after_failure()
        else:
            job.console.show(report)
            how = "`ringdoctor stop`" if job.record.detached else "Ctrl-C or SIGTERM"
            job.console.say(f"the job is left running. {how} ends it")
