"""The time of `check --local --collective none --expect`, as a SLURM prolog runs it, on a lab host.

Run it from the checkout: python -m benchmarks.node_check
"""

import resource
import statistics

from benchmarks.check import timed
from ringdoctor.lab import Lab
from tests.support.cli import COMMAND

RUNS = 15


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    with Lab() as lab:
        lab.wire(hosts := lab.add_hosts(1))
        check, accepted = [*COMMAND, "check", "--local", "--collective=none"], lab.folder / "accepted.json"
        hosts[0].run(*check, "--save", accepted)
        before, times = processor_seconds(), []
        for _ in range(RUNS):
            seconds, done = timed(lambda: hosts[0].run(*check, "--expect", accepted, "--format=line"))
            assert done.stdout.startswith("healthy"), done.stdout + done.stderr
            times.append(seconds)
        print(f"median {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
        print(f"{(processor_seconds() - before) / RUNS:.2f} s of processor time")


if __name__ == "__main__":
    main()
