"""Ranks that called different collectives, or did not call one at all."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ringdoctor.logs.events import Event
from ringdoctor.logs.job import WORK, LoggedJob
from ringdoctor.logs.rules.wording import finding, first, who
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import rank_list, sentence
from ringdoctor.rules.job.late import Disagreement, behind

RECORDER = "  export TORCH_FR_BUFFER_SIZE=2000 TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1"
_FIX = (
    "Look for a branch, a data loader or a tensor's shape that depends on the rank. "
    "To have each rank's calls recorded, run with this and give `ringdoctor explain` the dumps:\n"
    f"{RECORDER}"
)
# Sizes, and for the first three the very calls, differ from rank to rank by design.
_PAIRWISE = ("SEND", "RECV", "COALESCED")
# Senders do not wait for the receivers in these, so they can be far ahead of one whose data never came.
_ROOTED = ("BROADCAST", "REDUCE", "GATHER", "SCATTER")
_UNEVEN = ("ALLTOALL", "GATHER", "SCATTER")


def stated(job: LoggedJob) -> Iterator[Finding]:
    """Report a mismatch that torch or NCCL found by comparing the ranks itself."""
    log = job.log
    if events := log(Kind.CALLS_DIFFER):
        summary = "The ranks do not agree on the collective, the model or the tensors that they exchange."
        yield finding("job.collective-mismatch", events, summary, _FIX, nodes=())
    elif events := log(Kind.SIZES_DIFFER):
        summary = (
            "A rank received a message of another size than it expected. The ranks called different "
            "collectives or sizes, or have different NCCL_ALGO, NCCL_PROTO or buffer settings."
        )
        yield finding("job.collective-mismatch", events, summary, _FIX, nodes=())
    elif events := log(Kind.WRONG_VALUES):
        fix = "Test each node alone, then pairs, to find the GPU or link that corrupts data."
        yield finding("job.collective-failed", events, "The test's collectives returned wrong values.", fix)


def inferred(job: LoggedJob) -> Iterator[Finding]:
    """Name the ranks that are late or in another collective, from RAS and the watchdogs' messages.

    A rank that died is late too, so these count only where none is seen to.
    """
    log = job.log
    if lines := log.not_followed_by(log(Kind.RAS), *WORK):
        from ringdoctor.logs.read.ras import from_lines  # other logs are answered sooner without
        from ringdoctor.rules.job import ras

        yield from ras.analyse(from_lines(event.quote() for event in lines), addresses(job))
    if events := log.not_followed_by(log(Kind.RANKS_LATE), *WORK) or log(Kind.ID_NEVER_CAME):
        late = [int(rank) for rank in re.findall(r"\d{1,7}", first(events, "late"))]
        yield _late(job, late, events)
    yield from _watchdogs(job)


def addresses(job: LoggedJob) -> dict[str, str]:
    """Return the host that has each address of NCCL's bootstrap."""
    return {host.bootstrap[1]: host.name for host in job.named if host.bootstrap and host.name}


def _late(job: LoggedJob, late: list[int], events: list[Event]) -> Finding:
    name = rank_list(late) if late else "some ranks"
    return finding(
        "job.collective-mismatch",
        events,
        f"{sentence(name)} did not reach a collective in which the others wait: busy with something else, "
        "stuck, or on another branch.",
        f"See where {name} stands with `py-spy dump --pid PID`. If one rank has long work to do alone, raise "
        "the timeout of init_process_group.",
        nodes=(job.host_of.get(rank) for rank in late),
    )


def _watchdogs(job: LoggedJob) -> Iterator[Finding]:
    log = job.log
    groups = {(e.file, e.rank): e["group"] for e in log(Kind.WORK_STATUS) if e["group"]}
    waits: dict[str, dict[int, Event]] = defaultdict(dict)
    for event in log(Kind.WATCHDOG):
        if event.rank is not None and event["op"] and not event["op"].startswith(_PAIRWISE):
            group = groups.get((event.file, event.rank), "")
            if group or not _in_subgroup(event):
                waits[group].setdefault(event.rank, event)
    if len(waits) == 2 and "" in waits:  # an excerpt may lack some ranks' status lines
        waits = {"": {rank: event for ranks in waits.values() for rank, event in ranks.items()}}
    for ranks in waits.values():
        calls: dict[tuple[str, ...], list[Event]] = defaultdict(list)
        for event in ranks.values():
            size = "" if event["op"].startswith(_UNEVEN) else event["input"]
            calls[event["seq"], event["op"], size].append(event)
        if _diverged([events[0] for events in calls.values()]):
            sides = Disagreement(calls.values(), size=len)
            few, most = sides.odd[0], sides.usual
            yield finding(
                "job.collective-mismatch",
                [few[0], most[0]],
                f"{sentence(who(few))} timed out in {_call(few[0])}, but {who(most)} in {_call(most[0])}.",
                _FIX,
                nodes=(event.host for event in few if len(few) < len(most)),
            )
            return
    yield from _idle(job)


def _in_subgroup(event: Event) -> bool:
    """The prefix has the rank in the job, and the message the rank in the group. Groups count apart."""
    return "[Rank " in event.text and f"[Rank {event.rank}]" not in event.text


def _diverged(calls: list[Event]) -> bool:
    """Say whether a network that stalls could not have left ranks in these different calls."""
    if len({event["seq"] for event in calls}) < len(calls):
        return True
    if len(calls) < 2:
        return False
    last, ahead = min(calls, key=_number), max(calls, key=_number)
    if last["op"] in _ROOTED:
        return False
    alike = (last["op"], last["input"]) == (ahead["op"], ahead["input"])
    return not alike or _number(ahead) - _number(last) > 1


def _number(call: Event) -> int:
    return int(call["seq"] or 0)


def _idle(job: LoggedJob) -> Iterator[Finding]:
    """Blame a rank with nothing in flight, while others of its group wait for a later collective."""
    statuses = [event for event in job.log(Kind.WORK_STATUS) if event.rank is not None]
    furthest: dict[str, Event] = {}
    for event in sorted(statuses, key=lambda event: int(event["enqueued"])):
        if event["enqueued"] != event["completed"]:
            furthest[event["group"]] = event
    idle: dict[str, dict[Event, int]] = defaultdict(dict)
    for event in statuses:
        if event["enqueued"] == event["completed"] and event["group"] in furthest:
            idle[event["group"]][event] = int(event["enqueued"])
    missed = {event for group in idle for event in behind(idle[group], int(furthest[group]["enqueued"]))}
    if late := [event for event in statuses if event in missed]:
        ranks = [event.rank for event in late if event.rank is not None]
        yield _late(job, ranks, [*late[:3], furthest[late[0]["group"]]])


def _call(event: Event) -> str:
    number = f" number {event['seq']}" if event["seq"] else ""
    return event["op"] + number + (f" of {int(event['input']):,} elements" if event["input"] else "")
