"""Five nodes with a 100G fabric and a 1G management network, and what a broken fabric does to a launch."""

import pytest

from ringdoctor.lab import faults
from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.labs import check, target
from tests.support.members import Member, formed, results

SHOW = ("--collective", "none", "--exec", "--", "sh", "-c", "echo started ${NCCL_SOCKET_IFNAME-unset}")
COST = "mgmt0 at 1 Gbit/s in place of fab0 at 100 Gbit/s: 1% of the speed"


def two_networks(lab, size=5, fabric="fabric"):
    hosts = lab.add_hosts(size)
    for number, host in enumerate(hosts, 1):
        host.connect("management", "mgmt0", f"192.168.7.{number}/24")
        host.connect(fabric, "fab0", f"10.77.0.{number}/24")
        faults.link_speeds(host, {"mgmt0": 1000, "fab0": 100_000})
    lab.ready()
    return hosts


def unplug(host):
    host.lab.switch(f"link set {host.ports['fab0']} down")


def started(done, value):
    return done.returncode, done.stdout.count(f"] started {value}")


@pytest.mark.slow
def test_a_sound_fabric_starts_under_strict(lab, run):
    two_networks(lab, 3)
    assert started(run("--strict", *SHOW), "unset") == (0, 3)


@pytest.mark.slow
def test_one_cable_out_stops_the_launch(lab, run):
    unplug(two_networks(lab)[2])
    done = run(*SHOW)
    assert started(done, "") == (1, 0)
    assert "node03 would slow the whole job" in done.stderr
    assert "--exclude=node03" in done.stderr
    assert started(run("--strict", "--exclude=node03", "--run-dir", "four", *SHOW), "unset") == (0, 4)
    done = run("--force", "--run-dir", "forced", *SHOW)
    assert started(done, "=mgmt0") == (0, 5)
    assert COST in " ".join(done.stderr.split())


@pytest.mark.slow
def test_a_fabric_that_is_broken_for_all_falls_back_unless_strict(lab, run):
    two_networks(lab, 3, fabric=None)
    done = run(*SHOW)
    assert started(done, "=mgmt0") == (0, 3)
    assert COST in " ".join(done.stderr.split())
    done = run("--strict", "--run-dir", "strict", *SHOW)
    assert (started(done, ""), "which --strict refuses" in done.stderr) == ((1, 0), True)


def test_a_port_with_no_address_is_to_get_one(lab, tmp_path):
    two_networks(lab)[3].ip("address flush dev fab0")
    report = check(lab, "--save", tmp_path / "saved")
    assert (alarms(report), report["exclude"]) == ([("socket.wrong-interface", ["node04"])], ["node04"])
    finding = report["findings"][0]
    assert finding["summary"].startswith("On node04, fab0 has no address.")
    assert finding["evidence"][0]["node"] == "node04"
    assert finding["fix"].startswith("Give fab0 on node04 an address")
    done = ringdoctor("env", "--snapshot", tmp_path / "saved")
    assert (done.returncode, done.stdout) == (1, "")
    done = ringdoctor("env", "--snapshot", tmp_path / "saved", "--force")
    assert (done.returncode, done.stdout) == (0, "export NCCL_SOCKET_IFNAME='=mgmt0'\n")
    assert alarms(check(lab, "--env", "NCCL_SOCKET_IFNAME=fab0")) == [("socket.no-interface", ["node04"])]
    rest = check(lab, "--exclude", "node04")
    assert (len(rest["nodes"]), alarms(rest), rest["exclude"]) == (4, [], [])


@pytest.mark.slow
@pytest.mark.parametrize("env", [[], ["--env", "NCCL_SOCKET_IFNAME=fab0"]])
def test_bridges_on_all_nodes_do_not_hide_the_one_cable(lab, env):
    hosts = two_networks(lab)
    for host in hosts:
        faults.container_bridge(host)
    unplug(hosts[1])
    assert check(lab, *env)["exclude"] == ["node02"]


@pytest.mark.slow
def test_members_stop_too(lab, tmp_path):
    hosts = two_networks(lab, 3)
    unplug(hosts[2])
    for result in results([Member(host, f"file://{tmp_path}/plain") for host in hosts]):
        assert "node03 would slow the whole job" in str(result)
        assert "force=True" in str(result)
    for result in formed([Member(host, f"file://{tmp_path}/forced", force=True) for host in hosts]):
        assert result["env"]["NCCL_SOCKET_IFNAME"] == "=mgmt0"


@pytest.mark.slow
def test_bench_excludes_the_dead_the_firewalled_and_the_mtu_broken(lab):
    hosts = lab.add_hosts(7)
    lab.wire(hosts, mtu=9000)
    faults.firewall(hosts[1], action="reject")
    faults.mtu_black_hole(hosts, hosts[4])
    report = report_of(ringdoctor("bench", *target(lab), "--hosts", "gone", "--format", "json"))
    assert report["exclude"] == ["gone", "node02", "node05"]
