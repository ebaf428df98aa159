"""`check` on random lab clusters, judged by libnccl, plain TCP and torchrun.

Run it from the checkout: python -m benchmarks.random_clusters [--first N] [--count N] [--jobs N] [SEED...]
It prints a line for each cluster and then the counts, and exits with 1 if `check` made a mistake.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from ringdoctor.lab import Lab
from tests.support.judges import Judges
from tests.support.needs import need_libnccl
from tests.support.trials import run_trial

MISTAKES = ("false pass", "false alarm", "innocent node", "wrong cause", "false fix")


def run_all(seeds):
    """Take seeds from an iterator that all workers share. Most of a trial is waiting."""
    trials = []
    with Judges(need_libnccl("2.32.7")) as judges:
        for seed in seeds:
            with Lab() as lab:
                trial = run_trial(lab, judges, seed)
            print(f"{'WRONG' if trial.mistakes else 'right'} {tuple(trial)}\n", end="", flush=True)
            trials.append(trial)
    return trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("seeds", type=int, nargs="*")
    options = parser.parse_args()
    seeds = iter(options.seeds or range(options.first, options.first + options.count))
    with ThreadPoolExecutor(options.jobs) as pool:
        trials = [trial for part in pool.map(run_all, [seeds] * options.jobs) for trial in part]
    print(len(trials), "clusters")
    print("judges:", dict(Counter(word for trial in trials for word in trial.judged)))
    print("findings:", dict(Counter(alarm[0] for trial in trials for alarm in trial.alarms)))
    for kind in MISTAKES:
        print(f"{kind}:", sum(any(each.startswith(kind) for each in trial.mistakes) for trial in trials))
    return int(any(trial.mistakes for trial in trials))


if __name__ == "__main__":
    sys.exit(main())
