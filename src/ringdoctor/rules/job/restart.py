"""Whether a job that has failed starts again, when, and without which nodes."""

import re
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ringdoctor.model.findings import Report
from ringdoctor.model.names import count

LONG_ENOUGH_SECONDS = 600
"""An attempt that lasts this long has made progress, where its output shows no steps."""
_LONGEST_PAUSE = 60
_KILLED = (128 + signal.SIGKILL, 128 + signal.SIGTERM)
_WARNED = (128 + signal.SIGUSR1, 128 + signal.SIGUSR2)
_OF_THE_CLUSTER = ("node.", "link.", "socket.", "rdma.", "gpu.hardware")
_VARYING = re.compile(r"0x[0-9a-f]+|\d+")
_EPOCH = re.compile(r"\bepoch\W{0,3}(\d{1,12})", re.IGNORECASE)
_STEP = re.compile(r"(?:step|\biter(?:ation)?)s?\W{0,3}(\d{1,12})", re.IGNORECASE)

Position = tuple[int, int]
"""An epoch and a step."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Describes an attempt that failed or was killed for a stall."""

    nodes: Sequence[str]
    report: Report
    status: int = 1
    stalled: bool = False
    signalled: bool = False
    """The user or the scheduler sent a signal around its end."""
    seconds: float = 0.0
    position: Position | None = None

    @property
    def blamed(self) -> list[str]:
        """The nodes at fault. A finding about all of several nodes singles out none."""
        named = {node for finding in self.report.errors for node in finding.nodes}
        blamed = [node for node in self.nodes if node in named]
        return [] if len(blamed) == len(self.nodes) > 1 else blamed

    @property
    def error(self) -> str | None:
        """What is equal when the job's own error comes again. None for a fault from outside the job."""
        findings = self.report.findings
        if self.status in _KILLED or any(one.id.startswith(_OF_THE_CLUSTER) for one in self.report.errors):
            return None
        if self.stalled:  # a spare takes the place of the node that it replaces
            return f"a stall at {[self.nodes.index(node) for node in self.blamed]}"
        texts = [one.summary.partition(" failed first: ")[2] for one in findings]
        places = [item.text for one in findings for item in one.evidence if item.text.startswith("raised at")]
        return " ".join([*(one.id for one in findings), _VARYING.sub("N", " ".join(texts)), *places])


@dataclass(frozen=True)
class Decision:
    """Says what follows a failure."""

    give_up: str | None = None
    """The sentence on why the run ends."""
    replace: dict[str, str] = field(default_factory=dict)
    """The nodes to replace as far as there are spares, the worst first, each with the reason."""
    pause: float = 0.0


def decide(failures: Sequence[Failure], *, max_restarts: int, spares: int) -> Decision:
    """Decide from all of a run's failures, oldest first, and the number of spares that are left."""
    last, repeats = failures[-1], _repeats(failures)
    if last.signalled or last.status in _WARNED:
        return Decision("A signal from the user or the scheduler ends the run.")
    if repeats >= 3 or (repeats == 2 and not last.stalled and not (spares and last.blamed)):
        return Decision(f"It failed in the same way {repeats} times, with no progress in between.")
    if len(failures) > max_restarts:
        return Decision(f"--max-restarts allows {count(max_restarts, 'restart')}.")
    replace = {node: reason(last.report, node) for node in last.report.exclude if node in last.nodes}
    faults = Counter(node for failure in failures for node in failure.blamed)
    for node in last.blamed:
        if repeats == 2:
            replace.setdefault(node, "the job failed in the same way twice")
        elif faults[node] >= 2:
            replace.setdefault(node, f"it was at fault {faults[node]} times")
    return Decision(replace=replace, pause=_pause(failures))


def reason(report: Report, node: str) -> str:
    """Return the causes for which a report excludes a node."""
    ids = (one.id for one in report.findings if one.severity != "note" and node in (*one.nodes, *one.exclude))
    return ", ".join(dict.fromkeys(ids))


def position_in(output: str) -> Position | None:
    """Return the last epoch and step that the slowest rank printed, from lines as `output.log` has them."""
    epochs: dict[str, int] = {}
    steps: dict[str, int] = {}
    for line in output.splitlines():
        speaker, _, text = line[:400].partition("] ")
        for pattern, latest in ((_EPOCH, epochs), (_STEP, steps)):
            if found := pattern.search(text):
                latest[speaker] = int(found[1])
    return min(((epochs.get(one, 0), steps.get(one, 0)) for one in {*epochs, *steps}), default=None)


def _got_further(before: Failure, after: Failure) -> bool:
    """One step more is no progress: a rank may or may not print it before it is stopped."""
    if after.position is None:
        return after.seconds >= LONG_ENOUGH_SECONDS
    return before.position is None or after.position > (before.position[0], before.position[1] + 1)


def _fruitless(failures: Sequence[Failure]) -> list[Failure]:
    """Return the latest failures between which the job made no progress, the newest first."""
    found = [failures[-1]]
    for before in reversed(failures[:-1]):
        if _got_further(before, found[-1]):
            break
        found.append(before)
    return found


def _repeats(failures: Sequence[Failure]) -> int:
    error = failures[-1].error
    return 0 if error is None else sum(one.error == error for one in _fruitless(failures))


def _pause(failures: Sequence[Failure]) -> float:
    in_vain = len(_fruitless(failures)) - 1
    return min(2**in_vain, _LONGEST_PAUSE) if in_vain else 0
