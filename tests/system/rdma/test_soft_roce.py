"""The real `check` over real verbs, between two guests with Soft-RoCE."""

import contextlib
import os
import subprocess

import pytest

from ringdoctor.agent.facts import libraries
from ringdoctor.model import storage
from tests.support.cli import COMMAND, alarms, report_of, ringdoctor, without_crash
from tests.support.needs import need
from tests.support.rdma.guests import NAMES, PYTHON, booted

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("guests")]
TCP = {name: {"NCCL_IB_DISABLE": "1"} for name in NAMES}
FIREWALL = (
    "nft 'add table inet t; add chain inet t in {{ type filter hook input priority 0; }}; add "
    "rule inet "
    "t in {} drop'"
)


@pytest.fixture(scope="module")
def guests():
    need(libraries.find("libibverbs.so.1", {}), "libibverbs is not installed; scripts/setup installs it")
    with booted() as running:
        yield running


@pytest.fixture
def change(guests):
    """Changes the guests for one test."""
    with contextlib.ExitStack() as stack:

        def apply(script, undo, names=NAMES):
            stack.callback(guests.shell, undo, names)
            guests.shell(script, names)

        yield apply


def check(guests, *args, wrapper=()):
    target = [
        "--hosts",
        ",".join(NAMES),
        "--via",
        guests.via(*wrapper),
        "--python",
        PYTHON,
        "--timeout",
        "90",
    ]
    saved = guests.folder / "snapshot.json"
    # The rails are for RDMA alone, as on a real cluster.
    options = [
        "--env",
        "NCCL_SOCKET_IFNAME=eth0",
        "--collective",
        "none",
        "--format",
        "json",
        "--save",
        saved,
    ]
    argv = [*COMMAND, "check", *target, *map(str, options), *args]
    report = report_of(without_crash(subprocess.run(argv, capture_output=True, text=True, timeout=500)))
    assert report_of(ringdoctor("report", saved, "--format", "json")) == report
    return report, storage.load(saved).writes


def test_healthy(guests):
    report, writes = check(guests, "--require-rdma")
    assert (report["findings"], report["settings"], report["job"]["network"]) == ([], {}, "IB")
    assert [(write.one.gid, write.other.gid, write.outcome) for write in writes] == [(1, 1, "ok")]
    assert guests.shell("rdma resource show qp | grep -w RC || true") == ""


def test_gid_index_of_an_empty_slot(guests):
    report, writes = check(guests, "--env", "NCCL_IB_GID_INDEX=3")
    assert alarms(report) == [("rdma.gid", NAMES)]
    assert report["settings"] == {name: {"NCCL_IB_GID_INDEX": None} for name in NAMES}
    assert {(write.one.gid, write.outcome) for write in writes} >= {(3, "rejected"), (1, "ok")}


def test_the_gid_that_nccl_prefers_leads_nowhere(guests, change):
    first = "ip addr flush dev eth1 scope global; ip addr add 10.$NUMBER.0.1/24 dev eth1"
    usual = "ip addr add 198.51.100.$NUMBER/24 dev eth1"
    change(f"{first}; {usual}", f"ip addr flush dev eth1 scope global; {usual}")
    change(FIREWALL.format("ip daddr 10.0.0.0/8"), "nft flush ruleset")
    report, _ = check(guests)
    assert alarms(report) == [("rdma.gid", NAMES)]
    assert report["settings"] == {name: {"NCCL_IB_GID_INDEX": "2"} for name in NAMES}
    after, _ = check(guests, "--env", "NCCL_IB_GID_INDEX=2")
    assert (alarms(after), after["settings"]) == ([], {})


def test_roce_port_dropped(guests, change):
    change(FIREWALL.format("udp dport 4791"), "nft flush ruleset", ["node2"])
    report, _ = check(guests)
    assert (alarms(report), report["settings"]) == ([("rdma.unreachable", NAMES)], TCP)
    assert "4791" in report["findings"][0]["fix"]


def test_mtu_black_hole(guests, change):
    change("ip link set eth1 mtu 9000", "ip link set eth1 mtu 1500")
    change(FIREWALL.format("iifname eth1 meta length gt 1500"), "nft flush ruleset")
    report, _ = check(guests)
    assert (alarms(report), report["settings"]) == ([("rdma.unreachable", NAMES)], TCP)
    finding = report["findings"][0]
    assert "4096 bytes, are lost. With 1024 bytes they arrive" in finding["summary"]
    assert "ip link set eth1 mtu 1500" in finding["fix"]


def test_unequal_mtus_are_no_fault(guests, change):
    change("ip link set eth1 mtu 9000", "ip link set eth1 mtu 1500", ["node1"])
    report, writes = check(guests)
    assert (report["findings"], [write.outcome for write in writes]) == ([], ["ok"])


def test_low_memlock(guests):
    limit = ["--setup", '[ "$NUMBER" = 1 ] || ulimit -l 64']
    report, writes = check(guests, *limit, wrapper=["setpriv", "--bounding-set", "-ipc_lock"])
    assert (alarms(report), report["settings"]) == ([("rdma.memlock", ["node2"])], TCP)
    assert [(write.outcome, write.at) for write in writes] == [("memlock", "node2")]
    privileged, _ = check(guests, *limit)
    assert privileged["findings"] == []


def test_missing_provider(guests, change):
    folder = os.path.dirname(os.path.realpath(libraries.find("libibverbs.so.1", {}))) + "/libibverbs"
    change(f"mount -t tmpfs none {folder}", f"umount {folder}", ["node1"])
    report, _ = check(guests)
    assert (alarms(report), report["settings"]) == ([("rdma.library-missing", ["node1"])], TCP)
    assert "no provider for rxe" in report["findings"][0]["evidence"][0]["text"]


def test_hidden_device_files_and_rdma_turned_off(guests, change):
    change("mount -t tmpfs none /dev/infiniband", "umount /dev/infiniband")
    report, _ = check(guests, "--env", "NCCL_IB_DISABLE=1")
    assert alarms(report) == [("rdma.disabled", NAMES), ("rdma.no-device", NAMES)]
    assert report["job"]["network"] == "Socket"


def test_link_down(guests, change):
    change("ip link set eth1 down", "ip link set eth1 up", ["node2"])
    report, _ = check(guests)
    assert (alarms(report), report["settings"]) == ([("rdma.port-down", ["node2"])], TCP)


def test_two_rails_and_one_of_them_filtered(guests, change):
    change("rdma link add rxe1 type rxe netdev eth2", "rdma link delete rxe1")
    report, writes = check(guests)
    assert (report["findings"], [write.outcome for write in writes]) == ([], ["ok", "ok"])
    change(FIREWALL.format("iifname eth1 udp dport 4791"), "nft flush ruleset")
    report, _ = check(guests, "--require-rdma")
    assert alarms(report) == [("rdma.unreachable", NAMES)]
    assert report["settings"] == {name: {"NCCL_IB_HCA": "=rxe1"} for name in NAMES}
