"""`check`, `explain` and `lint` against an earlier commit, side by side and start-up included.

Run it from the checkout: python -m benchmarks.release COMMIT [--runs N]
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import explain, lint
from ringdoctor.lab import Lab
from tests.support.cli import COMMAND
from tests.support.labs import target
from tests.support.needs import ROOT


def seconds(source: Path, arguments: list[str], folder: Path) -> float:
    environ = {**os.environ, "PYTHONPATH": str(source), "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    start = time.perf_counter()
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, env=environ)
    taken = time.perf_counter() - start
    assert done.returncode in (0, 1), done.stderr
    return taken


def compare(title: str, arguments: list[str], folder: Path, runs: int) -> None:
    """Prints both medians, and the median change within a round. The first round only fills the caches."""
    sources = (folder / "src", ROOT / "src")
    rounds = [[seconds(source, arguments, folder) for source in sources] for _ in range(runs + 1)]
    before, now = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
    change = statistics.median(new / old - 1 for old, new in rounds[1:])  # a shared machine's speed drifts
    print(f"| {title} | {before:.3f} | {now:.3f} | {change:+.0%} |", flush=True)


def main(commit: str, runs: int) -> None:
    print(f"| Command | {commit}, s | This tree, s | Change |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary, Lab() as lab:
        folder = Path(temporary)
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "src"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        lab.wire(lab.add_hosts(2))
        compare("check, two hosts", ["check", *target(lab), "--collective", "none"], folder, runs)
        for megabytes in (1, 30):
            explain.write(folder / "job.log", explain.communicators, megabytes * 10**6)
            compare(f"explain, {megabytes} MB", ["explain", str(folder / "job.log")], folder, runs)
        for name, text in lint.SAMPLES.items():
            (folder / name).write_text(text)
            compare(f"lint {name}", ["lint", str(folder / name)], folder, runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--runs", type=int, default=31)
    options = parser.parse_args()
    main(options.commit, options.runs)
