"""Notices that a job is silent, samples its ranks on the nodes, and has the samples judged."""

import contextlib
import time
from pathlib import Path

from ringdoctor.agent.job import inspect
from ringdoctor.agent.job.operations import EXAMINE, Examine, Inspected
from ringdoctor.launch.sampling import take_sample
from ringdoctor.launch.supervisor import State, Supervisor
from ringdoctor.logs.read import flight_recorder, ras
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import NotChecked, Report
from ringdoctor.model.job import Dump, Frame, JobSample, Recording, Stack
from ringdoctor.rules.job import stall
from ringdoctor.survey.ranks import LOADING_SECONDS

_PAUSE_SECONDS = 1.0


def diagnose(job: Supervisor, name: str, addresses: dict[str, str]) -> Report | None:
    """Sample a silent job twice and say what it waits for. Return None if it turns out to be moving."""
    heard = job.heard
    first = _inspect(job, name, addresses)
    job.wait(lambda: job.heard != heard, _PAUSE_SECONDS)
    if job.heard != heard or not job.running:
        return None
    second = _inspect(job, name, addresses)
    if job.heard != heard or job.stopping:
        return None
    report = stall.judge([first, second])
    if report is not None:
        job.folder.save_samples(Recording(kind="stall", samples=[first, second]), name)
    return report


def _inspect(job: Supervisor, name: str, addresses: dict[str, str]) -> JobSample:
    """Take a sample with all that the nodes can see. Their raw answers go to `NODE/name/`."""
    answers, unanswered = _ask_nodes(job, name)
    sample = take_sample(job)
    sample.addresses, sample.unanswered = addresses, unanswered
    ranks = dict(zip(job.ranks, sample.ranks, strict=True))
    stacks: dict[Stack, int] = {}
    for node, answer in answers.items():
        home = job.folder.of_node(node) / name
        for local, process in answer["processes"].items():
            rank = ranks[node, int(local)]
            rank.state, rank.waits_in = process["state"], process["waits_in"]
            if stack := tuple(Frame(*frame) for frame in process["stack"]):
                rank.stack = stacks.setdefault(stack, len(stacks))
                text = "".join(f"{function} ({file}:{line})\n" for function, file, line in stack)
                job.folder.write(home / f"{rank.label}.stack", text.encode(errors="replace"), anew=True)
            elif process["why_no_stack"]:
                sample.not_checked = [NotChecked("the ranks' stacks", process["why_no_stack"])]
        if answer["ras"]:
            job.folder.write(home / "ras.txt", answer["ras"].encode(), anew=True)
            sample.ras = ras.read_status(answer["ras"], str(home / "ras.txt"))
        sample.dumps += _dumps_in(home)
    sample.stacks = list(stacks)
    flight_recorder.drop_agreed_calls(sample.dumps)
    return sample


def _ask_nodes(job: Supervisor, name: str) -> tuple[dict[str, Inspected], list[str]]:
    """Return each node's answer once its dumps have arrived, and the nodes that gave none."""
    running = (rank.node for rank in job.ranks.values() if rank.running)
    asking = next(running, None)  # RAS answers for the whole job
    each: dict[str, Examine] = {
        node: {"spool": place.spool, "folder": name, "ras": place.ras if node == asking else None}
        for node, place in job.places.items()
        if not job.launchers[node].ended
    }
    job.collected.clear()
    call = job.session.submit(EXAMINE, each)
    job.wait(
        lambda: not call.waiting and all((node, name) in job.collected for node in call.results),
        inspect.SECONDS + 15,
    )
    return call.results, sorted(call.waiting)


def _dumps_in(folder: Path) -> list[Dump]:
    dumps = []
    for path in sorted(folder.glob("flight-recorder-*")):
        with contextlib.suppress(InputError, OSError):
            dumps.append(flight_recorder.load_file(path))
    return dumps


class StallDetector:
    """Examines a job that has been silent for its stall timeout, and reports each silence once."""

    def __init__(self, job: Supervisor, addresses: dict[str, str]) -> None:
        self._job, self._addresses = job, addresses
        self._count = 0
        self._reported: float | None = None
        self._looked = 0.0
        self.killed_for: Report | None = None

    def turn(self) -> None:
        job, limit = self._job, self._job.record.stall_timeout
        if not limit or job.state is not State.RUNNING or job.heard == self._reported:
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
