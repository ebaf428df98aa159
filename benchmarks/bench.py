"""How well `bench` measures: against iperf3, on even hosts, and with a GPU against torch.

Run it from the checkout: python -m benchmarks.bench [iperf3] [even] [torch] [torchrun] [picture]
`torch` and `torchrun` need a GPU, and `picture` rewrites docs/bench.png. The default is the first two.
"""

import os
import sys
import time
from statistics import median

from ringdoctor.lab import Lab
from tests.support.bench.browser import screenshot
from tests.support.bench.labs import MBIT, bench, iperf3, shape, shaped, yardstick
from tests.support.cli import ringdoctor
from tests.support.labs import target
from tests.support.needs import ROOT


def against_iperf3(lab):
    hosts = shaped(lab, 2)
    for mbit in (80, 200, 1000):
        shape(hosts[0], mbit)
        ours, theirs = bench(lab)["matrices"][0]["values"]["node01"]["node02"], iperf3(*hosts, seconds=3)
        rates = f"bench {ours / MBIT:.1f}, iperf3 {theirs / MBIT:.1f}"
        print(f"{mbit:5} Mbit/s link: {rates} ({ours / theirs - 1:+.1%})", flush=True)


def even_hosts(lab):
    shaped(lab, 8)
    for _ in range(10):
        start, report = time.perf_counter(), bench(lab)
        rates = [rate / MBIT for row in report["matrices"][0]["values"].values() for rate in row.values()]
        spread = f"{min(rates):.0f} to {max(rates):.0f} Mbit/s in {time.perf_counter() - start:.1f} s"
        print(f"{len(report['findings'])} findings, {spread}, load {os.getloadavg()[0]:.0f}", flush=True)


def against_torch(lab):
    """Unshaped, with bench's driver and torch taking turns in the same processes."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    lab.wire(hosts := lab.add_hosts(2))
    found = yardstick(hosts, "export ALTERNATE=1")
    for size in found["torch"]:
        for name, rates in ((name, found[name][size]) for name in found):
            spread = f"{min(rates) / 1e9:.2f} to {max(rates) / 1e9:.2f}"
            print(f"{int(size) >> 20:4} MiB  {name}  median {median(rates) / 1e9:.3f} GB/s ({spread})")


def against_torchrun(lab):
    """Unshaped, in separate launches."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    lab.wire(hosts := lab.add_hosts(2))
    for _ in range(4):
        (curve,) = bench(lab, "--ops", "all-reduce", "--min-size", "64M", "--max-size", "256M")["curves"]
        theirs = yardstick(hosts)["torch"]
        for point in curve["points"]:
            rates = f"bench {point['busbw'] / 1e9:.3f}, torch {theirs[str(point['size'])][0] / 1e9:.3f} GB/s"
            print(f"{point['size'] >> 20:4} MiB  {rates}", flush=True)


def picture(lab):
    shape(shaped(lab, 8)[5], 80)
    page = ringdoctor("bench", *target(lab), "--all-pairs", "--format", "html").stdout
    screenshot(lab, page, ROOT / "docs" / "bench.png", 1110)


if __name__ == "__main__":
    parts = {
        "iperf3": against_iperf3,
        "even": even_hosts,
        "torch": against_torch,
        "torchrun": against_torchrun,
        "picture": picture,
    }
    for part in sys.argv[1:] or ["iperf3", "even"]:
        with Lab() as made:
            parts[part](made)
