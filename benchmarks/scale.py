"""`check` on 16 and 160 lab hosts, and `report` on constructed snapshots of 2,048 nodes.

Run it from the checkout: python -m benchmarks.scale [lab] [snapshots]
"""

import gc
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ringdoctor.lab import Lab, faults
from ringdoctor.model import storage
from ringdoctor.report import render
from ringdoctor.rules.diagnose import diagnose
from tests.support.bench.constructed import benched, checked
from tests.support.bench.labs import neighbour_shortage
from tests.support.cli import COMMAND, alarms
from tests.support.labs import check

NODES = 2048
SNAPSHOTS = {
    "healthy": lambda: checked(NODES),
    "one firewalled node": lambda: checked(NODES, blocked=lambda source, target: target == 700),
    "scattered broken paths": lambda: checked(NODES, blocked=lambda a, b: hash((a, b)) % 7 == 0),
    "a container bridge on every node": lambda: checked(NODES, bridge=True),
    "RDMA turned off": lambda: checked(NODES, env={"NCCL_IB_DISABLE": "1"}),
    "bench, three slow nodes": lambda: benched(checked(NODES), slow={5: 0.5, 700: 0.6, 2000: 0.1}),
}


def lab():
    seconds = {}
    for count in (16, 160):
        if why := neighbour_shortage(count):
            sys.exit(why)
        with Lab() as made:
            hosts = made.add_hosts(count)
            made.wire(hosts)
            faults.firewall(hosts[count // 3])
            start = time.perf_counter()
            report = check(made)
            seconds[count] = time.perf_counter() - start
        assert alarms(report) == [("socket.blocked", [hosts[count // 3].name])], report
        print(f"{count:4} hosts: {seconds[count]:.1f} s", flush=True)
    print(f"160 hosts take {seconds[160] / seconds[16]:.1f} times as long as 16")


def snapshots():
    """The whole command: start-up, reading the file, rules, plan and rendering."""
    for name in SNAPSHOTS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "snapshot.json")
            # In a process of its own, because a child's peak memory starts at its parent's.
            subprocess.run([sys.executable, "-m", __spec__.name, "write", name, path], check=True)
            figures = []
            for format in ("text", "json", "html"):
                start = time.perf_counter()
                child = subprocess.Popen(
                    [*COMMAND, "report", path, "--format", format], stdout=subprocess.DEVNULL
                )
                _, status, usage = os.wait4(child.pid, 0)
                assert os.waitstatus_to_exitcode(status) in (0, 1)
                wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
                figures.append(f"{format} {wall:.1f} s (CPU {cpu:.1f}) {usage.ru_maxrss / 1000:.0f} MB")
            alone = subprocess.check_output([sys.executable, "-m", __spec__.name, "judge", path], text=True)
            figures.append(f"rules, plan and the slowest format alone {alone.strip()} s")
            print(f"{name} ({path.stat().st_size / 1e6:.0f} MB file): {', '.join(figures)}", flush=True)


def judge(path):
    """Without start-up and reading the file, as at the end of a live check."""
    gc.set_threshold(100_000)  # as the command does
    snapshot, start = storage.load(path), time.perf_counter()
    report = diagnose(snapshot)
    judged, slowest = time.perf_counter() - start, 0
    for format in ("text", "json", "html"):
        start = time.perf_counter()
        render(report, format)
        slowest = max(slowest, time.perf_counter() - start)
    print(f"{judged + slowest:.1f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        storage.save(SNAPSHOTS[sys.argv[2]](), sys.argv[3])
    elif sys.argv[1:2] == ["judge"]:
        judge(sys.argv[2])
    else:
        for part in sys.argv[1:] or ["lab", "snapshots"]:
            {"lab": lab, "snapshots": snapshots}[part]()
