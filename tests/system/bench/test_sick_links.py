"""Links that work but are sick, on lab hosts. Only what `reported_hardware` says is constructed."""

import threading

import pytest

from ringdoctor.lab import faults
from tests.support.bench.labs import bench, shape, shaped
from tests.support.cli import COMMAND, alarms, report_of, ringdoctor
from tests.support.labs import target
from tests.support.needs import need_program
from tests.support.slurm import Slurm

QUICK = ("--seconds", "0.3")


def check(lab, *args):
    return report_of(ringdoctor("check", *target(lab), "--collective", "none", "--format", "json", *args))


def evidence(report):
    return "\n".join(row["text"] for finding in report["findings"] for row in finding["evidence"])


def railed(lab, count, subnets):
    """Hosts with one card of 100 Mbit/s in each of these subnets."""
    hosts = lab.add_hosts(count)
    for number, host in enumerate(hosts, 1):
        for rail, subnet in enumerate(subnets):
            host.connect(f"rail{subnet}", f"eth{rail}", f"10.77.{subnet}.{20 * rail + number}/24")
            shape(host, 100, f"eth{rail}")
    lab.ready()
    return hosts


@pytest.mark.parametrize("percent", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_a_node_that_drops_packets(lab, percent):
    faults.packet_loss(shaped(lab, 4)[2], percent)
    report = bench(lab, *QUICK)
    assert (alarms(report), report["exclude"]) == ([("link.lossy", ["node03"])], ["node03"])


def test_a_long_round_trip(lab):
    need_program("vde_switch", "wirefilter")
    hosts = lab.add_hosts(4)
    lab.wire(hosts)
    before, after = lab.folder / "before.json", lab.folder / "after.json"
    assert check(lab, "--save", before)["findings"] == []
    faults.delay(hosts[1], 13)
    assert alarms(check(lab, "--save", after)) == [("perf.slow-link", ["node02"])]
    drift = report_of(ringdoctor("report", after, "--compare", before, "--format", "json"))
    ((what, _, now, _),) = drift["tables"][-1]["rows"]
    assert what == "round trip to node02"
    assert float(now.removesuffix(" ms")) >= 25


def test_a_port_that_has_flapped(lab):
    hosts = lab.add_hosts(3)
    lab.wire(hosts)
    faults.flap(hosts[0], 2)
    lab.ready()
    assert check(lab)["findings"] == []
    faults.flap(hosts[1], 16)
    lab.ready()
    report = check(lab)
    assert alarms(report) == [("link.flapping", ["node02"])]
    assert "34 carrier changes" in evidence(report)


@pytest.mark.slow
def test_a_port_that_flaps_under_load_gets_no_partner_accused(lab):
    victim, over = shaped(lab, 6)[3], threading.Event()

    def flap_once_loaded():
        while not over.wait(0.4):
            if int(victim.shell("cat /sys/class/net/eth0/statistics/rx_bytes")) > 1e6:
                faults.flap(victim, down_seconds=0.6)

    flapper = threading.Thread(target=flap_once_loaded)
    flapper.start()
    try:
        report = bench(lab, *QUICK)
    finally:
        over.set()
        flapper.join()
    assert (alarms(report), report["exclude"]) == ([("link.flapping", ["node04"])], ["node04"])


def test_a_lower_speed_fewer_lanes_and_a_lost_bond_member(lab):
    hosts = lab.add_hosts(6)
    lab.wire(hosts)
    for host in hosts:
        for member in ("slave0", "slave1"):
            host.connect(None, member)
            host.ip(f"link set {member} addrgenmode none", f"address flush dev {member}")
        faults.reported_hardware(host, {"speed": 200_000, "bonding/slaves": "slave0 slave1"})
        faults.reported_hardware(host, {"speed": 100_000, "device/current_link_width": 16}, "slave0")
    lab.ready()
    assert check(lab)["findings"] == []
    hosts[1].shell("echo 25000 >/sys/class/net/eth0/speed")
    hosts[2].shell("echo 4 >/sys/class/net/slave0/device/current_link_width")
    hosts[4].shell("echo 100000 >/sys/class/net/eth0/speed")
    hosts[4].ip("link set slave1 down")
    report = check(lab)
    assert alarms(report) == [("perf.slow-link", ["node02", "node03", "node05"])]
    assert evidence(report).splitlines() == [
        "eth0\truns at 25 Gbit/s, not 200",
        "slave0\thas 4 PCIe lanes, not 16",
        "eth0\thas lost slave1, and runs at 100 Gbit/s, not 200",
    ]


@pytest.mark.slow
def test_one_of_four_rails_at_a_tenth(lab):
    hosts = railed(lab, 4, range(4))
    assert bench(lab, *QUICK)["findings"] == []
    shape(hosts[2], 10, "eth1")
    report = bench(lab, *QUICK)
    assert alarms(report) == [("perf.slow-node", ["node03"])]
    assert " on eth1 " in report["findings"][0]["summary"]


@pytest.mark.slow
def test_two_cards_in_one_subnet(lab):
    railed(lab, 3, [0, 0])
    assert [(finding["id"], finding["severity"]) for finding in check(lab)["findings"]] == [
        ("link.unused", "note")
    ]
    assert alarms(bench(lab, *QUICK)) == [("link.unused", ["node01", "node02", "node03"])]


@pytest.mark.slow
def test_a_rack_behind_a_slow_uplink_is_named_and_compared(lab):
    hosts, before = shaped(lab, 9), lab.folder / "before.json"
    assert bench(lab, *QUICK, "--save", before)["findings"] == []
    faults.rack(hosts[3:6], 40)
    report, rack = bench(lab, *QUICK, "--compare", before), ["node04", "node05", "node06"]
    assert (alarms(report), report["exclude"]) == ([("perf.slow-group", rack)], rack)
    changes = {row[0]: row[3] for row in report["tables"][-1]["rows"]}
    assert int(changes["pairs between node[04-06] and the rest"][:-1]) < -75


@pytest.mark.slow
def test_even_oversubscription_and_its_congestion_are_a_note(lab):
    hosts = shaped(lab, 8)
    faults.rack(hosts[:4], 300)
    faults.rack(hosts[4:], 300)
    assert [finding["severity"] for finding in bench(lab, *QUICK)["findings"]] == ["note"]


@pytest.mark.slow
def test_a_rack_has_the_name_of_its_switch_in_slurms_topology(lab):
    nodes, login = lab.add_hosts(6), lab.add_host("login")
    lab.wire([*nodes, login])
    for node in nodes:
        shape(node, 200)
    faults.rack(nodes[4:], 30)
    switches = "SwitchName=leaf1 Nodes=node[01-04]\nSwitchName=leaf2 Nodes=node[05-06]\n"
    slurm = Slurm(lab, nodes, login, topology=switches + "SwitchName=spine Switches=leaf[1-2]\n")
    report = report_of(slurm.run(*COMMAND, "bench", "--slurm", "--nodes", "6", *QUICK, "--format", "json"))
    assert alarms(report) == [("perf.slow-group", ["node05", "node06"])]
    assert "node[05-06] (switch leaf2)" in report["findings"][0]["summary"]
