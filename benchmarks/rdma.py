"""Time and memory to plan, judge and render a constructed cluster with 8 GPUs and 8 adapters on each node.

Run it from the checkout: python -m benchmarks.rdma [--nodes N]
"""

import argparse
import resource
import time

from ringdoctor.report import text
from ringdoctor.rules.diagnose import diagnose
from tests.support.rdma.machines import cluster


def limited_members(size):
    snapshot = cluster(size, written=False)
    for facts in list(snapshot.facts.values())[::2]:
        for port in facts.rdma.ports:
            port.pkeys = {0: 0x7FFF}
    return snapshot


def dead_rail(size):
    snapshot = cluster(size, layer="Ethernet")
    for write in snapshot.writes:
        write.outcome = "lost" if write.one.port == "mlx5_3:1" else "ok"
    return snapshot


CASES = {
    "healthy": cluster,
    "NCCL_IB_DISABLE=1": lambda size: cluster(size, env={"NCCL_IB_DISABLE": "1"}),
    "half are limited members": limited_members,
    "one RoCE rail is dead": dead_rail,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2048)
    size = parser.parse_args().nodes
    for name, build in CASES.items():
        snapshot = build(size)
        start = time.process_time()
        report = diagnose(snapshot)
        text.render(report)
        seconds, megabytes = (
            time.process_time() - start,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
        )
        print(f"{name:26} {seconds:4.1f} s of CPU  {megabytes} MB at most  {[f.id for f in report.findings]}")


if __name__ == "__main__":
    main()
