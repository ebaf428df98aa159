"""What the administrator is told, where one fault hides behind another or looks like another."""

import pytest

from ringdoctor.lab import faults
from tests.support.cli import alarms
from tests.support.labs import check, eventually
from tests.support.needs import need_program
from tests.support.scenarios import hold_port, plain

WRONG = "socket.wrong-interface"


@pytest.mark.parametrize("decoy", [faults.container_bridge, faults.management_usb])
def test_a_pulled_cable_behind_an_address_that_every_node_has(lab, decoy):
    hosts = lab.add_hosts(2)
    for host in hosts:
        decoy(host)
    lab.wire(hosts)
    lab.switch(f"link set {hosts[1].ports['eth0']} down")
    assert eventually(lambda: "down" in hosts[1].shell("cat /sys/class/net/eth0/operstate"))
    report = check(lab)
    assert alarms(report) == [(WRONG, ["node01"]), (WRONG, ["node02"])]
    assert (report["settings"], report["verified"]) == ({"node01": {"NCCL_SOCKET_IFNAME": "=eth0"}}, None)
    assert report["findings"][1]["fix"].splitlines()[1:] == [
        "On node02, eth0 has no link. Check the cable and the switch port."
    ]


def test_a_node_without_its_address_is_not_cured_by_link_local_ones(lab):
    plain(lab)[2].ip("address del 10.77.0.3/16 dev eth0")
    report = check(lab)
    assert (alarms(report), report["settings"], report["verified"]) == ([(WRONG, ["node03"])], {}, None)
    assert "which node03 cannot reach" in report["findings"][0]["summary"]
    assert "DHCP" in report["findings"][0]["fix"]


def test_a_stray_address_ahead_of_the_real_one(lab):
    second = plain(lab)[1]
    second.ip("address add 192.168.7.7/24 dev eth0")  # behind it, where it does no harm
    second.ip("address add 169.254.7.7/16 dev eth0 scope link")
    report = check(lab)
    assert alarms(report) == [(WRONG, ["node02"])]
    second.ip(report["findings"][0]["fix"].splitlines()[-1].removeprefix("  ip "))
    assert alarms(check(lab)) == []


def test_firewalls_are_told_only_of_the_ports_that_they_filter(lab):
    need_program("nft")
    hosts = plain(lab)
    faults.firewall(hosts[0], "29500")
    faults.firewall(hosts[2])
    report = check(lab, "--master-addr", "node01")
    assert alarms(report) == [("socket.blocked", ["node03"]), ("rendezvous.unreachable", ["node01"])]
    assert "29500" not in report["findings"][0]["fix"]


def test_a_taken_master_port_behind_a_firewall_is_not_called_filtered(lab):
    need_program("nft")
    first = plain(lab, 2)[0]
    hold_port(first, 29500)
    faults.firewall(first)
    report = check(lab, "--master-addr", "node01")
    assert alarms(report) == [("socket.blocked", ["node01"]), ("rendezvous.port-in-use", ["node01"])]
