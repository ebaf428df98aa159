"""`run` against plain torchrun on the same healthy lab hosts: a trivial job's wall time, and a training step.

Run it from the checkout: python -m benchmarks.run [--runs N] [--steps N]
With a GPU both sides use NCCL, and `run` verifies with an all-reduce first. Without one they use Gloo.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time

from ringdoctor.lab import Lab
from tests.support.cli import COMMAND
from tests.support.jobs import DDP
from tests.support.labs import target
from tests.support.needs import ROOT


def by_torchrun(lab, *job):
    hosts = list(lab.hosts.values())
    shared = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        f"--master-addr={hosts[0].address}",
    ]
    started = [
        host.start(*shared, f"--node-rank={rank}", *job, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        for rank, host in enumerate(hosts)
    ]
    output = "".join(process.communicate()[0] for process in started)
    assert not any(process.returncode for process in started), output
    return output


def by_run(lab, *job, options=()):
    with tempfile.TemporaryDirectory() as folder:
        argv = [*COMMAND, "run", *target(lab), "--run-dir", folder, *options, "--", *job]
        done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wall_time(launch, lab):
    start = time.perf_counter()
    launch(lab, ROOT / "examples" / "all_reduce.py")
    return time.perf_counter() - start


def step_time(launch, lab, steps):
    return float(re.search(r"([\d.]+) ms a step", launch(lab, DDP, f"--steps={steps}"))[1])


def compare(title, unit, runs, measure):
    """In turns, so that both sides meet the same load."""
    rounds = [(measure(by_torchrun), measure(by_run)) for _ in range(runs)]
    medians = []
    for name, values in zip(("torchrun", "run"), zip(*rounds, strict=True), strict=True):
        medians.append(statistics.median(values))
        print(f"{title}, {name:8}  median {medians[-1]:.3f} {unit} ({min(values):.3f} to {max(values):.3f})")
    print(f"{title}: run adds {medians[1] / medians[0] - 1:+.1%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--steps", type=int, default=3000)
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    with Lab() as lab:
        lab.wire(lab.add_hosts(2))
        wall_time(by_run, lab)  # to fill the caches
        compare("trivial job", "s", options.runs, lambda launch: wall_time(launch, lab))
        if options.steps:
            compare("training step", "ms", options.runs, lambda launch: step_time(launch, lab, options.steps))
