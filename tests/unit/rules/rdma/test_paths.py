"""Ports that are up and do not reach each other: lost writes, link layers and GIDs."""

import pytest

from ringdoctor.model.rdma import Gid
from tests.support.cli import alarms
from tests.support.rdma.machines import BOTH, by_rail, cluster, everywhere, judged, port, survey, text


def test_one_node_cut_off_is_the_one_named(monkeypatch):
    snapshot = cluster(20, rails=2, gpus=2)
    survey(snapshot, lambda *ends: "lost" if any(end.node == "node07" for end in ends) else "ok", monkeypatch)
    report = judged(snapshot)
    assert alarms(report) == [("rdma.unreachable", ["node07"])]
    assert report["settings"] == everywhere(snapshot, NCCL_IB_DISABLE="1")


def test_a_failure_must_show_twice(monkeypatch):
    outcomes = iter(["lost"])
    snapshot = cluster(rails=1, gpus=1)
    survey(snapshot, lambda *ends: next(outcomes, "ok"), monkeypatch)
    assert judged(snapshot)["findings"] == []


def test_swapped_cables_are_suspected(monkeypatch):
    snapshot = cluster(rails=2, gpus=2)
    survey(snapshot, lambda one, other: "lost" if one.port == other.port else "ok", monkeypatch)
    assert "cables swapped" in text(judged(snapshot)["findings"][0])


def test_link_layers_in_different_orders():
    snapshot = cluster(gpus=2, rails=2, written=False)
    snapshot.facts["node01"].rdma.ports[0] = port(1, 0, "Ethernet")
    snapshot.facts["node02"].rdma.ports[1] = port(2, 1, "Ethernet")
    report = judged(snapshot)
    assert alarms(report) == [("rdma.mixed", BOTH)]
    assert report["settings"] == {"node01": {"NCCL_IB_HCA": "=mlx5_1"}, "node02": {"NCCL_IB_HCA": "=mlx5_0"}}


def test_a_pinned_gid_where_tables_differ_is_unset_and_not_repinned():
    snapshot = cluster(layer="Ethernet", env={"NCCL_IB_GID_INDEX": "3"}, written=False)
    for own in snapshot.facts["node02"].rdma.ports:
        own.gids = [Gid(gid.index + 4, gid.address, gid.version) for gid in own.gids]
    report = judged(snapshot)
    assert [(f["id"], f["nodes"]) for f in report["findings"]] == [("rdma.gid", ["node02"])]
    assert report["settings"] == everywhere(snapshot, NCCL_IB_GID_INDEX=None)


def test_an_old_nccl_needs_the_index(monkeypatch):
    snapshot = cluster(layer="Ethernet")
    for facts in snapshot.facts.values():
        facts.software.nccl = "2.18.5"
    survey(snapshot, lambda one, other: "ok" if one.gid == 3 else "lost", monkeypatch)
    report = judged(snapshot)
    assert (alarms(report), report["settings"]) == (
        [("rdma.gid", BOTH)],
        everywhere(snapshot, NCCL_IB_GID_INDEX="3"),
    )


def test_a_gid_index_on_infiniband_changes_nothing():
    report = judged(cluster(env={"NCCL_IB_GID_INDEX": "3"}))
    assert (alarms(report), report["settings"]) == ([], {})


def test_a_dead_rail_shows_behind_a_wrong_gid(monkeypatch):
    def outcome(one, other):
        return "rejected" if one.gid == 7 else "lost" if one.port == "mlx5_1:1" else "ok"

    snapshot = cluster(gpus=2, rails=2, layer="Ethernet", env={"NCCL_IB_GID_INDEX": "7"})
    survey(snapshot, outcome, monkeypatch)
    report = judged(snapshot)
    assert [(f["id"], f["fixed_by"]) for f in report["findings"]] == [
        ("rdma.gid", ["NCCL_IB_GID_INDEX"]),
        ("rdma.unreachable", ["NCCL_IB_HCA"]),
    ]
    assert "mlx5_0:1" not in text(report["findings"][1])
    assert report["settings"] == everywhere(snapshot, NCCL_IB_GID_INDEX=None, NCCL_IB_HCA="=mlx5_0")


@pytest.mark.parametrize(("second", "repairs"), [("lost", ["4791"]), ("large-lost", ["4791", "MTU"])])
def test_rails_that_fail_in_different_ways_get_a_repair_each(second, repairs, monkeypatch):
    outcomes = {"mlx5_0:1": "lost", "mlx5_1:1": second, "mlx5_2:1": "ok"}
    snapshot = cluster(gpus=3, rails=3, layer="Ethernet")
    survey(snapshot, lambda one, other: outcomes[one.port], monkeypatch)
    report = judged(snapshot)
    assert alarms(report) == [("rdma.unreachable", BOTH)] * len(repairs)
    assert all(word in finding["fix"] for word, finding in zip(repairs, report["findings"], strict=True))


@pytest.mark.parametrize("measured", [False, True])
def test_a_port_without_an_address_gets_link_local_gids_only_where_they_were_tried(measured, monkeypatch):
    snapshot = cluster(3, gpus=2, rails=2, layer="Ethernet", written=False)
    bare = snapshot.facts["node02"].rdma.ports[1]
    bare.gids, bare.netdevs = bare.gids[:2], ["rail1"]
    if measured:
        survey(snapshot, lambda one, other: "ok" if one.gid == other.gid else "rejected", monkeypatch)
    report = judged(snapshot)
    assert alarms(report) == [("rdma.gid", ["node02"])]
    assert "must give one to rail1 on node02" in report["findings"][0]["fix"]
    values = {"NCCL_IB_GID_INDEX": "1"} if measured else {"NCCL_IB_HCA": "=mlx5_0"}
    assert report["settings"] == everywhere(snapshot, **values)


def test_gpus_on_different_rails_are_given_the_same_ports(monkeypatch):
    snapshot = cluster(gpus=2, rails=2)
    for number, facts in enumerate(snapshot.facts.values()):
        facts.env["CUDA_VISIBLE_DEVICES"] = str(number)
    survey(snapshot, by_rail, monkeypatch)
    assert judged(snapshot)["settings"] == everywhere(snapshot, NCCL_IB_HCA="=mlx5_0")
