"""The real `check` on lab hosts with a tree over /sys/class/infiniband, and no verbs device behind it."""

import pytest

import ringdoctor
from ringdoctor.agent.facts import libraries
from tests.support.cli import alarms
from tests.support.cli import ringdoctor as command
from tests.support.labs import check, target
from tests.support.needs import need
from tests.support.rdma import trees

BOTH = ["node01", "node02"]


@pytest.fixture
def pair(lab, tmp_path):
    """Give it one function for each host, which fills that host's tree."""
    need(libraries.find("libibverbs.so.1", {}), "libibverbs is not installed; scripts/setup installs it")

    def build(*fillers, **options):
        for host, fill in zip(lab.add_hosts(2), fillers, strict=True):
            fill(tmp_path / host.name)
            trees.mount(host, tmp_path / host.name, **options)
        lab.wire(list(lab.hosts.values()))

    return build


def causes(report):
    """The locked-memory limit is this machine's, and not part of the case."""
    return [alarm for alarm in alarms(report) if alarm[0] != "rdma.memlock"]


def keyed(*pkeys, **options):
    return lambda root: trees.adapter(root, pkeys=pkeys, **options)


def test_a_full_and_a_limited_member(lab, pair):
    pair(keyed(0xFFFF), keyed(0x7FFF), device_files=1)
    report = check(lab, "--require-rdma")
    assert (causes(report), report["settings"], report["job"]["network"]) == ([], {}, "IB")
    assert any(item["what"].startswith("RDMA writes") for item in report["not_checked"])


def test_different_partitions_with_ipoib(lab, pair):
    pair(keyed(0xA001, 0x9001), keyed(0x7FFF, guid=2))
    for number, (host, mtu) in enumerate(zip(lab.hosts.values(), (4092, 2044), strict=True)):
        host.connect(None, f"ibp{6 + number}s0", f"10.9.0.{1 + number}/24", mtu=mtu)
    lab.ready()
    report = check(lab)
    assert causes(report) == [("rdma.pkey", ["node02"]), ("rdma.no-device", BOTH)]
    assert report["settings"] == {
        node: {"NCCL_IB_DISABLE": "1", "NCCL_SOCKET_IFNAME": "=eth0"} for node in BOTH
    }
    assert "0x02005eef10000002" in report["findings"][0]["fix"]


def test_a_shared_key_at_different_indexes_in_a_sparse_tree(lab, pair):
    sparse = {"layer": None, "rate": None, "guid": None}
    pair(keyed(0x7FFF, 0xA001, **sparse), keyed(0x7FFF, 0, 0xA001, **sparse))
    report = check(lab)
    assert causes(report)[0] == ("rdma.pkey", BOTH)
    assert report["settings"] == {"node01": {"NCCL_IB_PKEY": "1"}, "node02": {"NCCL_IB_PKEY": "2"}}


def test_a_real_h100_node_turned_off_and_without_the_library(lab, pair):
    pair(*[lambda root: trees.captured("gpud-h100-9hca", root)] * 2, device_files=9, library=False)
    report = check(lab, "--env", "NCCL_IB_DISABLE=1")
    assert causes(report) == [("rdma.disabled", BOTH), ("rdma.library-missing", BOTH)]
    assert "3,200 Gbit/s" in report["findings"][0]["summary"]
    assert report["settings"] == {node: {"NCCL_IB_DISABLE": None} for node in BOTH}


def test_a_port_down_beside_an_uncabled_spare(lab, pair):
    def states(*each):
        return lambda root: [trees.adapter(root, f"mlx5_{n}", state=state) for n, state in enumerate(each)]

    up, down = "4: ACTIVE", "1: DOWN"
    pair(states(up, up, down), states(up, down, down), device_files=3)
    report = check(lab)
    assert causes(report) == [("rdma.port-down", ["node02"])]
    assert "mlx5_2" not in str(report["findings"][0])


def test_require_rdma_reaches_env_and_the_library(lab):
    lab.wire(lab.add_hosts(2))
    done = command("env", *target(lab), "--collective", "none", "--require-rdma")
    assert (done.returncode, "rdma.no-device" in done.stderr) == (1, True)
    report = ringdoctor.check(BOTH, via=lab.via, collective="none", require_rdma=True)
    assert [finding.id for finding in report.unfixed] == ["rdma.no-device"]


def test_a_tree_of_links_is_judged(lab, pair):
    def limited(root):
        trees.captured("hwloc-mlx4-gids-pkeys", root)
        trees.write(root / "sys/class/infiniband/mlx4_0/ports/1", {"pkeys/0": "0x7fff"})

    pair(limited, limited, device_files=2)
    report = check(lab)
    assert causes(report) == [("rdma.pkey", BOTH)]
    assert "0x0002c90300f9bfa1" in report["findings"][0]["fix"]
