"""Keeps GPUs and links loaded, and measures both in intervals."""

import math
from collections.abc import Callable

from ringdoctor.agent.runtime.operation import NoArguments
from ringdoctor.agent.stress.operations import LOAD_GPUS, PATIENCE, RELEASE_GPUS
from ringdoctor.model import clock
from ringdoctor.model.bench import Transfer
from ringdoctor.model.gpu_bench import Interval
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.survey.bench.gpus import Gpus
from ringdoctor.survey.session import Session

LoadLinks = Callable[[int, float], list[Transfer]]
"""Loads every link for so many seconds. The interval's number chooses the partners."""

_FEWEST_INTERVALS, _USUAL_INTERVALS = 6, 12
_LONGEST_INTERVAL = 1800
"""A listener ends after an hour without a new connection."""
_GPU_SHARE = 0.7
"""NCCL needs the GPUs too, so it takes turns with the matrix products, and they get this much of the time."""


def soak(session: Session, snapshot: Snapshot, gpus: Gpus, links: LoadLinks | None, seconds: float) -> None:
    """Add the intervals to the snapshot. Loading cuBLAS and starting NCCL add to the time."""
    intervals = max(
        _FEWEST_INTERVALS, min(_USUAL_INTERVALS, int(seconds)), math.ceil(seconds / _LONGEST_INTERVAL)
    )
    turns, length, began = gpus.turns(gpus.ordinals), seconds / intervals, clock.now()
    if not turns and not links:
        return
    take_turns = bool(turns and links and snapshot.bench and snapshot.bench.backend == "nccl")
    on_gpus = length * _GPU_SHARE if take_turns else length
    for number in range(intervals):
        session.progress(f"Soaking: {number * length:.0f} of {seconds:g} s")
        interval = Interval(0)
        for turn in turns:
            call = session.submit(LOAD_GPUS, gpus.requests(turn, on_gpus / len(turns)))
            if links and not take_turns:
                interval.transfers += links(number, length / len(turns))
            interval.gpus += gpus.records(session.collect(call, length + 3 * PATIENCE))
        if links and take_turns:
            interval.transfers = links(number, length - on_gpus)
        elif links and not turns:
            interval.transfers = links(number, length)
        interval.end = round(clock.now() - began, 1)
        snapshot.soak.append(interval)
    session.ask(RELEASE_GPUS, dict.fromkeys(gpus.ordinals, NoArguments()), PATIENCE)
