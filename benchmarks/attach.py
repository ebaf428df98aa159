"""`attach` beside a real job on lab hosts: the time to name a hang and a straggler, and what --watch costs.

Run it from the checkout: python -m benchmarks.attach [--nodes N] [--runs N] [--watch-seconds S]
The times are the whole command's. The job has one rank on each host, with NCCL where there is a GPU.
"""

import argparse
import os
import signal
import statistics
import tempfile
import time
from pathlib import Path

from ringdoctor.lab import Lab
from tests.support.attach.stage import Stage, assert_named
from tests.support.cli import report_of, ringdoctor
from tests.support.jobs import Running
from tests.support.labs import eventually, target


def time_to_name(lab, stage, act, cause):
    with stage.acting(act):
        start = time.perf_counter()
        report = report_of(ringdoctor("attach", *target(lab), "--format", "json"))
        seconds = time.perf_counter() - start
    assert_named(report, cause, stage.line(act))
    return seconds


def step_time(stage, seconds):
    start = time.monotonic()
    time.sleep(seconds)
    ends = [end for end in stage.steps() if end >= start]
    return 1000 * (ends[-1] - ends[0]) / (len(ends) - 1)


def watched_step_time(lab, stage, seconds):
    watch = Running(stage.folder, "attach", *target(lab), "--watch")
    assert eventually(lambda: watch.output, 60)
    try:
        return step_time(stage, seconds)
    finally:
        watch.process.send_signal(signal.SIGINT)
        watch.wait()


def show(title, unit, values):
    median = statistics.median(values)
    print(f"{title:28} median {median:.2f} {unit} ({min(values):.2f} to {max(values):.2f})", flush=True)
    return median


def measure(lab, stage, options):
    runs = range(options.runs)
    for title, *fault in (
        ("hang", "asleep", "job.collective-mismatch"),
        ("straggler", "slow", "perf.straggler"),
    ):
        show(f"a {title} on {options.nodes} nodes", "s", [time_to_name(lab, stage, *fault) for _ in runs])
    seconds = options.watch_seconds
    stage.reach(options.step)
    rounds = [(step_time(stage, seconds), watched_step_time(lab, stage, seconds)) for _ in runs]
    alone, watched = zip(*rounds, strict=True)
    alone, watched = show("a step", "ms", alone), show("a step under --watch", "ms", watched)
    print(f"--watch adds {watched / alone - 1:+.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=8)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--watch-seconds", type=float, default=15)
    parser.add_argument(
        "--step",
        choices=["even", "compute"],
        default="even",
        help="even waits 50 ms, as for a GPU. compute multiplies matrices, and needs a core for each rank.",
    )
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        lab.wire(lab.add_hosts(options.nodes))
        stage = Stage(Path(folder), options.nodes)
        stage.bare(list(lab.hosts.values()))
        measure(lab, stage, options)
