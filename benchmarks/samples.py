"""`report` on the constructed samples of a job of 16,384 ranks, each with two connections.

Run it from the checkout: python -m benchmarks.samples
"""

import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.cli import COMMAND, alarms
from tests.support.running_jobs import ALL_REDUCE, at, series, stepping, still
from tests.support.samples import store

RANKS, ODD, NODE = 16384, 9001, "node1126"
CASES = {
    "a hang, 4 samples": ("job.collective-mismatch", 4),
    "a straggler, 11 samples of 25 stacks": ("perf.straggler", 11),
}


def write(folder, cause, count):
    """Build the samples in a process of its own, whose memory the command does not inherit."""
    if cause == "perf.straggler":
        ranks = [stepping(0.03 if n == ODD else 0.75, looks=25, seed=n) for n in range(RANKS)]
    else:
        ranks = [still(at(7), "sleep") if n == ODD else still(ALL_REDUCE) for n in range(RANKS)]
    store(folder, "attach", *series(*ranks, count=count, per_node=8))


def main():
    for name, (cause, count) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            writer = multiprocessing.Process(target=write, args=(Path(folder), cause, count))
            writer.start()
            writer.join()
            (path,) = Path(folder).iterdir()
            start = time.perf_counter()
            with subprocess.Popen(
                [*COMMAND, "report", path, "--format=json"], stdout=subprocess.PIPE
            ) as process:
                report = json.load(process.stdout)
                usage = os.wait4(process.pid, 0)[2]
            seconds = time.perf_counter() - start
            assert alarms(report) == [(cause, [NODE])], alarms(report)
            print(
                f"{name}: {seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
                f"{usage.ru_maxrss >> 10} MiB of memory, a file of {path.stat().st_size >> 20} MiB"
            )


if __name__ == "__main__":
    main()
