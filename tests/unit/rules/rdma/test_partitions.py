"""InfiniBand partitions, and the step down to TCP where none is shared."""

import msgspec
import pytest

from ringdoctor.model.rdma import Pci
from ringdoctor.report.redact import Redactor
from tests.support.cli import alarms
from tests.support.rdma.machines import (
    BOTH,
    add_interface,
    applied,
    cluster,
    everywhere,
    judged,
    keyed,
    probe,
    survey,
    text,
)


def pods_in_different_partitions():
    snapshot = keyed([0xA001, 0x9001], [0x7FFF])
    snapshot.launcher = "kubernetes"
    add_interface(snapshot, ["ibp6s0", "ibp7s0"], 100_000, mtus=[4092, 2044])
    for facts in snapshot.facts.values():
        facts.rdma.ports[0].netdevs = [facts.network.interfaces[-1].name]
        facts.rdma.adapters["mlx5_0"].pci = Pci("0000:f0:00.0", (), 1)
    probe(snapshot, dead=["ib"])
    return snapshot


def test_pods_in_different_partitions():
    snapshot = pods_in_different_partitions()
    report = judged(snapshot)
    assert alarms(report) == [("rdma.pkey", ["node02"])]
    said = text(report["findings"][0])
    for part in ("0x02005eef00000100", "0x02005eef00000200", "0:0xa001 1:0x9001", "0:0x7fff", "MTU 2044"):
        assert part in said
    assert report["settings"] == everywhere(snapshot, NCCL_IB_DISABLE="1", NCCL_SOCKET_IFNAME="=eth0")
    assert report["verified"] == "probes"
    after = applied(snapshot, report)
    assert (after["settings"], [f["id"] for f in after["findings"] if f["severity"] == "error"]) == ({}, [])


def test_those_pods_once_repaired_are_only_too_far_from_their_adapters():
    snapshot = pods_in_different_partitions()
    snapshot.facts["node02"].rdma.ports[0].pkeys = {0: 0xA001}
    probe(snapshot)
    report = judged(snapshot)
    assert [(f["id"], f["severity"]) for f in report["findings"]] == [("rdma.gdr-off", "note")]
    assert report["settings"] == {}


def test_redaction_hides_guids_and_gids_and_keeps_the_findings(monkeypatch):
    roce = cluster(layer="Ethernet", env={"NCCL_IB_GID_INDEX": "1"})
    survey(roce, lambda one, other: "ok" if one.gid == 3 else "lost", monkeypatch)
    for snapshot in (pods_in_different_partitions(), roce):
        hidden = Redactor(snapshot.names())(snapshot)
        for secret in (b"02005eef", b"10.100.0.1", b"fe80::1:0"):
            assert secret not in msgspec.json.encode(hidden)
        before, after = judged(snapshot), judged(hidden)
        assert [f["id"] for f in before["findings"]] == [f["id"] for f in after["findings"]] != []
        assert list(before["settings"].values()) == list(after["settings"].values())


@pytest.mark.parametrize(
    ("tables", "guilty", "indexes"),
    [
        (([0xFFFF], [0x7FFF]), None, {}),
        (([0xA001], [0x2001], [0xA001]), None, {}),
        (([None], [0x7FFF]), None, {}),
        (([0x7FFF], [0x7FFF]), BOTH, None),
        (([0xFFFF], [0x7FFF], [0x7FFF]), ["node02", "node03"], None),
        (([0xA001], [0x9001], [0xA001]), ["node02"], None),
        (([0xA001, 0x9001], [0x7FFF, 0, 0xA001]), ["node02"], {"node02": "2"}),
        (([0x7FFF, 0x9001], [0x7FFF, 0, 0x1001]), BOTH, {"node01": "1", "node02": "2"}),
        (([0, 0xFFFF], [0xFFFF]), ["node01"], {"node01": "1"}),
    ],
)
def test_partitions(tables, guilty, indexes):
    snapshot = keyed(*tables)
    report = judged(snapshot)
    assert alarms(report) == ([("rdma.pkey", guilty)] if guilty else [])
    if indexes is None:
        assert report["settings"] == everywhere(snapshot, NCCL_IB_DISABLE="1")
    else:
        assert report["settings"] == {node: {"NCCL_IB_PKEY": index} for node, index in indexes.items()}
        assert alarms(applied(snapshot, report)) == []


def test_a_key_where_an_index_belongs():
    report = judged(keyed([0xA001], [0xA001], env={"NCCL_IB_PKEY": "0xa001"}))
    assert alarms(report) == [("rdma.pkey", BOTH)]
    assert report["settings"]["node01"] == {"NCCL_IB_PKEY": "0"}


def test_writes_that_pass_outrank_the_tables(monkeypatch):
    snapshot = keyed([0x7FFF], [0x7FFF])
    survey(snapshot, lambda *ends: "ok", monkeypatch)
    assert judged(snapshot)["findings"] == []


def test_a_partition_that_the_switches_do_not_carry(monkeypatch):
    snapshot = keyed([0xFFFF, 0xA001], [0xFFFF, 0xA001])
    survey(snapshot, lambda one, other: "ok" if one.pkey == 1 else "lost", monkeypatch)
    report = judged(snapshot)
    assert (alarms(report), report["settings"]) == (
        [("rdma.pkey", BOTH)],
        everywhere(snapshot, NCCL_IB_PKEY="1"),
    )


def test_required_rdma_is_never_given_up():
    snapshot = keyed([0x7FFF], [0x7FFF])
    snapshot.request.require_rdma = True
    report = judged(snapshot)
    assert (report["settings"], report["findings"][0]["fixed_by"], report["verified"]) == ({}, [], None)
    bare = cluster(rails=0)
    assert judged(bare)["findings"] == []
    bare.request.require_rdma = True
    assert [(f["id"], f["severity"]) for f in judged(bare)["findings"]] == [("rdma.no-device", "error")]


def test_tcp_moves_from_the_management_network_to_the_fastest():
    snapshot = keyed([0x7FFF], [0x7FFF], env={"NCCL_SOCKET_IFNAME": "eth0"})
    add_interface(snapshot, ["ens1", "ens1"], 100_000)
    probe(snapshot)
    report = judged(snapshot)
    assert report["settings"] == everywhere(snapshot, NCCL_IB_DISABLE="1", NCCL_SOCKET_IFNAME="=ens1")
    assert "TCP on ens1 at most 100 Gbit/s: 25% of the speed" in report["findings"][0]["fix"]
