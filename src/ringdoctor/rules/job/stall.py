"""Which rank a silent job is waiting for, from Flight Recorder dumps, NCCL's RAS and the ranks' stacks."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from ringdoctor.model.findings import Evidence, Finding, NotChecked, Report
from ringdoctor.model.job import JobSample, RankSample, Stack
from ringdoctor.model.names import fold, sentence
from ringdoctor.rules.job import flight_recorder, ras
from ringdoctor.rules.job.errors import fatal_error
from ringdoctor.rules.job.findings import left_early, named, nodes_of, rank_failed, unreachable
from ringdoctor.rules.job.first_failure import Suspect, first_failure
from ringdoctor.rules.job.late import Disagreement

_LAST_STEP_SECONDS = 30
_MOST_GROUPS = 6
_COMMUNICATING = ("/torch/distributed/", "/torch/nn/parallel/distributed.py")
_ASLEEP = ("hrtimer_nanosleep", "do_nanosleep", "common_nsleep")


def judge(samples: Sequence[JobSample]) -> Report | None:
    """Name what a job is waiting for, or return None if it moved between the samples.

    Ranks always differ for a moment, so give it at least two.
    """
    latest = samples[-1]
    progress = _progress(latest)
    if any(_progress(sample) != progress for sample in samples[:-1]):
        return None
    finding = next(_causes(latest), None) or _undetermined()
    evidence = [replace(item, file=None, line=None) for item in finding.evidence]
    finding.evidence = [*_positions(latest), *evidence]
    return Report(verdict="faulty", findings=[finding], not_checked=_gaps(latest))


def _progress(sample: JobSample) -> object:
    """Return something that changes whenever a collective is started, or a slow import gets on."""
    calls = {(dump.rank, group): max(made) for dump in sample.dumps for group, made in dump.calls.items()}
    mismatches = sample.ras.mismatches if sample.ras else []
    launched = sorted(tally.launched for _, tallies in mismatches for tally in tallies)
    importing = {
        stack: len(ranks)
        for stack, ranks in _by_stack(sample).items()
        if any("importlib" in frame.file for frame in stack)
    }
    return calls, launched, importing


def _causes(sample: JobSample) -> Iterator[Finding]:
    """Yield what may hold the job up, from the best founded to the least."""
    if unstarted := [rank for rank in sample.ranks if rank.pid is None]:
        yield _unstarted(sample, nodes_of(unstarted))
    yield from _stuck_after_an_error(sample)
    if frozen := [rank for rank in sample.ranks if rank.state == "T"]:
        yield _awaited(frozen, "was stopped by a signal such as SIGSTOP")
    if sample.unanswered:
        yield unreachable(dict.fromkeys(sample.unanswered, "no answer"), "has stopped answering")
    hosts = {number: node for node, numbers in sample.placement.items() for number in numbers}
    yield from flight_recorder.analyse(sample.dumps, hosts)
    if sample.ras:
        yield from ras.analyse(sample.ras, sample.addresses)
    finished = [rank for rank in sample.ranks if rank.status == 0]
    if finished and any(map(_communicates, sample.stacks)):
        yield left_early(finished)
    yield from _elsewhere(sample)
    yield from _asleep(sample)


def _stuck_after_an_error(sample: JobSample) -> Iterator[Finding]:
    """Blame a rank that raised just before the silence, and hangs on its way out."""
    if sample.silent_since is None:
        return
    suspects = []
    for rank in sample.ranks:
        error, stack = fatal_error(rank), sample.stack_of(rank)
        still_working = stack is not None and stack[-1].function in ("<module>", "_run_module_as_main")
        if error is None or still_working or not rank.running:
            continue
        if error.moment > sample.silent_since - _LAST_STEP_SECONDS:
            suspects.append(Suspect((rank, error), error.echo))
    if cause := first_failure(suspects):
        yield rank_failed(*cause)


def _elsewhere(sample: JobSample) -> Iterator[Finding]:
    """Blame the ranks whose stacks show that they are not where the others wait."""
    seen = [(rank, stack) for rank in sample.ranks if (stack := sample.stack_of(rank))]
    if len(seen) < 2:
        return
    outside = [(rank, stack) for rank, stack in seen if not _communicates(stack)]
    if len(outside) == len(seen):  # NCCL's calls return at once, and the wait comes later
        places = _grouped(sample, _position)
        split = Disagreement(places, size=lambda place: len(places[place]))
        if not split.has_majority:
            return
        outside = [(rank, stack) for rank, stack in seen if _position(stack) != split.usual]
    if outside:
        _, stack = outside[0]
        yield _awaited([rank for rank, _ in outside], f"is at {_position(stack)}")


def _asleep(sample: JobSample) -> Iterator[Finding]:
    """Blame ranks that sleep while at least as many do not. It is the last resort, without stacks."""
    inspected = [rank for rank in sample.ranks if rank.state is not None]
    asleep = [rank for rank in inspected if rank.waits_in.startswith(_ASLEEP)]
    if asleep and not sample.stacks and 2 * len(asleep) <= len(inspected):
        yield _awaited(asleep, "is asleep")


def _positions(sample: JobSample) -> list[Evidence]:
    """Say where the ranks stand, the smallest group first."""
    groups = sorted(_grouped(sample, _position_and_call).items(), key=lambda group: len(group[1]))
    return [Evidence(f"{named(ranks)}: {where}") for where, ranks in groups[:_MOST_GROUPS]]


def _gaps(sample: JobSample) -> list[NotChecked]:
    gaps = list(sample.not_checked)
    if not sample.dumps:
        gaps.append(NotChecked("the Flight Recorder", "no rank wrote a dump. Only NCCL process groups do"))
    if sample.ras is None:
        why = "it does not answer. It needs NCCL 2.24 or newer, and a communicator"
        gaps.append(NotChecked("NCCL's RAS", why))
    return gaps


def _by_stack(sample: JobSample) -> dict[Stack, list[RankSample]]:
    groups: dict[Stack, list[RankSample]] = {}
    for rank in sample.ranks:
        if stack := sample.stack_of(rank):
            groups.setdefault(stack, []).append(rank)
    return groups


def _grouped(sample: JobSample, describe: Callable[[Stack], str]) -> dict[str, list[RankSample]]:
    groups: dict[str, list[RankSample]] = {}
    for stack, ranks in _by_stack(sample).items():
        groups.setdefault(describe(stack), []).extend(ranks)
    return groups


def _communicates(stack: Stack) -> bool:
    """Say whether it is inside torch.distributed, or in a backward pass, where DDP waits for its peers."""
    function, file, _ = stack[0]
    return any(part in file for part in _COMMUNICATING) or function == "_engine_run_backward"


def _position(stack: Stack) -> str:
    """Describe the innermost frame of the user's own code."""
    function, file, line = next((frame for frame in stack if "/lib/python" not in frame.file), stack[0])
    return f"{file}:{line} in {function}"


def _position_and_call(stack: Stack) -> str:
    position = _position(stack)
    if position == _position(stack[:1]):
        return position
    return f"{position}, inside {stack[0].function}"


def _awaited(ranks: list[RankSample], doing: str) -> Finding:
    who = sentence(ranks[0].name) if len(ranks) > 1 else "It"
    return Finding(
        id="job.collective-mismatch",
        severity="error",
        nodes=nodes_of(ranks),
        summary=f"The others are waiting for {named(ranks)}. {who} {doing}.",
        fix="If that is slow work, such as an evaluation or a checkpoint, raise --stall-timeout. Otherwise "
        "make every rank reach the same collectives in the same order.",
    )


def _unstarted(sample: JobSample, nodes: list[str]) -> Finding:
    said = {launcher.node: launcher.last_lines[-1] for launcher in sample.launchers if launcher.last_lines}
    return Finding(
        id="rendezvous.missing-ranks",
        severity="error",
        nodes=nodes,
        summary=f"torchrun has started no rank on {fold(nodes)}: it is still loading, or waiting for a node.",
        evidence=[Evidence(said[node], node) for node in nodes if node in said],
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
