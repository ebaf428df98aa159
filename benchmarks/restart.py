"""From a rank's death to the next attempt's first step, against a cold torchrun start on the same lab hosts.

Run it from the checkout: python -m benchmarks.restart [--runs N]
With a GPU both sides use NCCL, and the restart's check has an all-reduce. Without one they use Gloo.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.run import by_run, by_torchrun
from ringdoctor.lab import Lab
from tests.support.jobs import write

JOB = """
import os, signal, sys, time, torch, torch.distributed as dist
device = "cuda" if torch.cuda.is_available() else "cpu"
dist.init_process_group("nccl" if device == "cuda" else "gloo")
values = torch.ones(4, device=device)
dist.all_reduce(values)
values[0].item()
if sys.argv[1] == "die" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    if dist.get_rank() == 1:
        print("death at", time.time(), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(values)
    values[0].item()
    time.sleep(600)
print("step at", time.time(), flush=True)
dist.destroy_process_group()
"""


def moment(what, output):
    return max(map(float, re.findall(rf"{what} at (\d+\.\d+)", output)))


def cold_start(lab, script):
    started = time.time()
    return moment("step", by_torchrun(lab, script, "live")) - started


def restart(lab, script):
    output = by_run(lab, script, "die", options=["--max-restarts=1"])
    return moment("step", output) - moment("death", output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        lab.wire(lab.add_hosts(2))
        script = write(Path(folder), JOB)
        cold_start(lab, script)  # to fill the caches
        colds, restarts = zip(
            *((cold_start(lab, script), restart(lab, script)) for _ in range(runs)), strict=True
        )
    for name, values in (("cold torchrun", colds), ("restart", restarts)):
        print(f"{name:14} median {statistics.median(values):.2f} s ({min(values):.2f} to {max(values):.2f})")
    print(f"a restart takes {statistics.median(restarts) - statistics.median(colds):+.2f} s")
