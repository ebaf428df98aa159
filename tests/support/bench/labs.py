"""Shaped lab hosts, and running `bench` on them."""

import json
import re
import subprocess
from pathlib import Path

from ringdoctor.lab.hosts import tool
from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.gpu import torchrun
from tests.support.labs import eventually, listening, target
from tests.support.needs import need_program

MBIT = 1e6 / 8


def shape(host, mbit, interface="eth0"):
    """Limits what the host sends."""
    host.shell(
        f"{tool('tc')} qdisc replace dev {interface} root tbf rate {mbit}mbit burst 256kb latency 50ms"
    )


def shape_path(host, peer, mbit):
    """Limits what the host sends to one peer, by giving that traffic a cable of its own."""
    host.connect("fabric", "detour")
    host.shell("for f in /proc/sys/net/ipv4/conf/*/rp_filter; do [ $(cat $f) = 0 ] || echo 0 >$f; done")
    host.lab.ready()
    host.ip("address flush dev detour", f"route add {peer.address}/32 dev detour src {host.address}")
    shape(host, mbit, "detour")


def shaped(lab, count, mbit=200):
    hosts = lab.add_hosts(count)
    lab.wire(hosts)
    for host in hosts:
        shape(host, mbit)
    return hosts


def bench(lab, *args):
    done = ringdoctor("bench", *target(lab), "--format", "json", *args)
    report = report_of(done)
    assert done.returncode == any(finding["severity"] == "error" for finding in report["findings"])
    return report


def assert_benched_both_ways(call, *args):
    """`call` runs ringdoctor under some launcher that has two nodes."""
    report = report_of(call(*args, "--seconds", "0.3", "--format", "json"))
    (first, second), (matrix,) = report["nodes"], report["matrices"]
    assert (alarms(report), matrix["kind"]) == ([], "tcp")
    assert min(matrix["values"][first][second], matrix["values"][second][first]) > 0


def iperf3(source, sink, seconds=2):
    """Bytes per second at the receiver."""
    program = need_program("iperf3")
    with sink.start(program, "--server", "--one-off", "--port", "5201", stdout=subprocess.DEVNULL):
        assert eventually(lambda: 5201 in listening(sink))
        done = source.run(program, "--client", sink.address, "--json", "--omit", "1", "--time", str(seconds))
    return json.loads(done.stdout)["end"]["sum_received"]["bits_per_second"] / 8


def yardstick(hosts, before=""):
    """Bus bandwidths of all-reduce on the hosts' GPU, by who timed it and then by size."""
    (status, output), *_ = torchrun(hosts, Path(__file__).with_name("torch_all_reduce.py"), before=before)
    assert "busbw" in output, (status, output)
    return json.loads(re.search(r"busbw (.*)", output)[1])


def neighbour_shortage(count):
    """Why a lab of that size cannot work here. All namespaces share the kernel's one neighbour table."""
    path, needed = Path("/proc/sys/net/ipv4/neigh/default/gc_thresh3"), count * min(count, 50)
    if not path.exists():
        return (
            "net.ipv4.neigh.default.gc_thresh3 cannot be read here, so the neighbour table may be too small"
        )
    if (size := int(path.read_text())) < needed:
        return f"{count} hosts need net.ipv4.neigh.default.gc_thresh3 of {needed} or more, and it is {size}"
    return None
