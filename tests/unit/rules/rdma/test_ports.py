"""Ports that are down, missing or slow, and those that are no concern of the job."""

import pytest

from ringdoctor.model.rdma import Pci
from tests.support.cli import alarms
from tests.support.rdma.machines import (
    BOTH,
    add_adapter,
    applied,
    by_rail,
    cluster,
    everywhere,
    judged,
    levels,
    survey,
    take_down,
    text,
    unload,
)


@pytest.mark.parametrize("layer", ["InfiniBand", "Ethernet"])
@pytest.mark.parametrize("size", [1, 2, 40])
def test_healthy(layer, size):
    snapshot = cluster(size, layer=layer)
    snapshot.request.require_rdma = True
    report = judged(snapshot)
    assert (report["findings"], report["settings"], report["job"]["network"]) == ([], {}, "IB")
    tables = {table["title"].partition(" on ")[0]: table["rows"] for table in report["tables"]}
    assert len(tables["RDMA ports"]) == 1
    assert tables["GPU-to-adapter distances"][1] == ["GPU 1", "PHB", "PIX", "PHB", "PHB", *["SYS"] * 4]


def test_spares_and_storage_adapters_are_no_fault():
    snapshot = cluster(3)
    for facts in snapshot.facts.values():
        add_adapter(facts, "mlx5_8", rate=10.0, state="DOWN")
        add_adapter(facts, "mlx5_9", rate=400.0)
        add_adapter(facts, "mlx5_bond_0", rate=200.0, layer="Ethernet")
    take_down(snapshot.facts["node02"].rdma.ports[9])
    report = judged(snapshot)
    assert (report["findings"], report["settings"]) == ([], {})


@pytest.mark.parametrize("gpus", [0, 8])
@pytest.mark.parametrize("how", ["down", "gone"])
def test_fewer_ports_than_the_peers(gpus, how):
    snapshot = cluster(3, gpus=gpus)
    ports = snapshot.facts["node02"].rdma.ports
    take_down(ports[3]) if how == "down" else ports.pop(3)
    report = judged(snapshot)
    assert (alarms(report), report["settings"]) == ([("rdma.port-down", ["node02"])], {})
    assert "7 of 8 ports work\tmlx5_3:1 is" in text(report["findings"][0])


def test_a_missing_port_on_separate_rails_takes_its_rail_out(monkeypatch):
    snapshot = cluster(gpus=4, rails=4)
    survey(snapshot, by_rail, monkeypatch)
    assert judged(snapshot)["findings"] == []
    take_down(snapshot.facts["node02"].rdma.ports[1])
    survey(snapshot, by_rail, monkeypatch)
    report = judged(snapshot)
    assert alarms(report) == [("rdma.port-down", ["node02"])]
    assert report["settings"] == everywhere(snapshot, NCCL_IB_HCA="=mlx5_0,mlx5_2,mlx5_3")
    assert "1,200 Gbit/s per node in place of 1,600" in report["findings"][0]["fix"]


def test_no_subnet_manager():
    snapshot = cluster(rails=1, written=False)
    for facts in snapshot.facts.values():
        take_down(facts.rdma.ports[0], "INIT")
    report = judged(snapshot)
    assert alarms(report) == [("rdma.port-down", BOTH)]
    assert "subnet manager" in report["findings"][0]["fix"]


def test_uncabled_ethernet_cards_are_no_alarm():
    snapshot = cluster(rails=2, layer="Ethernet", written=False)
    for facts in snapshot.facts.values():
        unload(facts)
        for own in facts.rdma.ports:
            take_down(own)
    assert alarms(judged(snapshot)) == []


@pytest.mark.parametrize("gpus", [0, 8])
def test_a_port_slower_than_its_peers(gpus):
    snapshot = cluster(3, gpus=gpus)
    snapshot.facts["node03"].rdma.ports[2].rate = 100.0
    report = judged(snapshot)
    assert alarms(report) == [("perf.slow-link", ["node03"])]


def test_a_port_that_is_down_is_blamed_and_not_the_one_that_stands_in():
    snapshot = cluster(gpus=0, rails=1, written=False)
    for facts in snapshot.facts.values():
        add_adapter(facts, "mlx5_1", rate=100.0, layer="Ethernet")
    take_down(snapshot.facts["node02"].rdma.ports[0])
    report = judged(snapshot)
    assert [(f["id"], f["severity"], f["nodes"]) for f in report["findings"]] == [
        ("rdma.port-down", "error", ["node02"])
    ]
    assert report["settings"] == everywhere(snapshot, NCCL_IB_HCA="=mlx5_1")


def bonded(size=3, **shape):
    """Four rails, and a slower RoCE bond for storage."""
    snapshot = cluster(size, gpus=4, rails=4, written=False, **shape)
    for facts in snapshot.facts.values():
        add_adapter(facts, "mlx5_bond_0", rate=200.0, layer="Ethernet")
    return snapshot


def ports_of(snapshot, node):
    return snapshot.facts[node].rdma.ports


@pytest.mark.parametrize("layer", ["InfiniBand", "Ethernet"])
def test_a_node_left_with_its_bond_moves_everyone_there_at_a_stated_cost(layer, monkeypatch):
    snapshot = bonded(layer=layer)
    for own in ports_of(snapshot, "node02")[:4]:
        take_down(own)
    survey(snapshot, by_rail, monkeypatch)
    report = judged(snapshot)
    assert [(f["id"], f["nodes"]) for f in report["findings"]] == [("rdma.port-down", ["node02"])]
    said = text(report["findings"][0])
    for part in ("0 of 4 ports work", "200 Gbit/s per node in place of 1,600", "leave node02 out"):
        assert part in said
    assert report["settings"] == everywhere(snapshot, NCCL_IB_HCA="=mlx5_bond_0")


def test_the_rails_that_are_left_come_before_the_bond(monkeypatch):
    snapshot = bonded()
    take_down(ports_of(snapshot, "node02")[0])
    survey(snapshot, by_rail, monkeypatch)
    assert judged(snapshot)["settings"] == everywhere(snapshot, NCCL_IB_HCA="=mlx5_1,mlx5_2,mlx5_3")
    survey(snapshot, lambda *ends: "lost" if ends[0].port == "mlx5_1:1" else by_rail(*ends), monkeypatch)
    report = judged(snapshot)
    assert levels(report) == [("rdma.port-down", "error"), ("rdma.unreachable", "error")]
    assert report["settings"] == everywhere(snapshot, NCCL_IB_HCA="=mlx5_2,mlx5_3")


@pytest.mark.parametrize(
    ("state", "rails", "alarm"), [("INIT", 4, True), ("INIT", 1, True), ("DOWN", 4, True), ("DOWN", 1, False)]
)
def test_ports_that_are_out_on_every_node(state, rails, alarm):
    snapshot = bonded(2)
    for node in BOTH:
        for own in ports_of(snapshot, node)[:rails]:
            own.state = state
    assert alarms(judged(snapshot)) == [("rdma.port-down", BOTH)] * alarm
    for facts in snapshot.facts.values():
        facts.env["NCCL_IB_HCA"] = "mlx5_bond_0"
    assert alarms(judged(snapshot)) == []


def test_a_storage_port_without_a_subnet_manager_is_no_fault():
    snapshot = cluster()
    for facts in snapshot.facts.values():
        add_adapter(facts, "mlx5_9", rate=400.0, state="INIT")
    assert judged(snapshot)["findings"] == []


def test_no_node_is_whole(monkeypatch):
    snapshot = cluster(gpus=4, rails=4)
    for rail, node in enumerate(BOTH):
        take_down(ports_of(snapshot, node)[rail])
    survey(snapshot, by_rail, monkeypatch)
    report = judged(snapshot)
    assert alarms(report) == [("rdma.port-down", BOTH)]
    assert report["settings"] == everywhere(snapshot, NCCL_IB_HCA="=mlx5_2,mlx5_3")


def test_the_other_port_of_the_same_card_is_as_good():
    snapshot = cluster(gpus=4, rails=4, written=False)
    for unused, facts in zip((3, 4), snapshot.facts.values(), strict=True):
        add_adapter(facts, "mlx5_4", rate=400.0)
        card = facts.rdma.adapters["mlx5_3"].pci
        facts.rdma.adapters["mlx5_4"].pci = Pci(card.bus_id[:-1] + "1", card.switches)
        take_down(facts.rdma.ports[unused])
    assert judged(snapshot)["findings"] == []


@pytest.mark.parametrize(("size", "slow"), [(2, (0, 1)), (3, (2, 2))])
def test_slow_ports_on_most_nodes(size, slow):
    snapshot = cluster(size)
    for node, rail in zip(BOTH, slow, strict=True):
        ports_of(snapshot, node)[rail].rate = 200.0
    assert alarms(judged(snapshot)) == [("perf.slow-link", BOTH)]


def test_a_port_that_is_up_is_not_called_missing():
    snapshot = cluster(4)
    snapshot.facts["node01"].env["NCCL_IB_HCA"] = "^mlx5_7"
    adapter = snapshot.facts["node02"].rdma.adapters["mlx5_3"]
    adapter.listed, adapter.file_error = False, "EACCES"
    (finding,) = (finding for finding in judged(snapshot)["findings"] if finding["id"] == "rdma.port-down")
    assert [row["text"].partition("\t")[2] for row in finding["evidence"]] == [
        "NCCL_IB_HCA=^mlx5_7 leaves out mlx5_7:1",
        "the job cannot open mlx5_3:1",
    ]
    assert "administrator" not in finding["fix"]


@pytest.mark.parametrize("nodes", [["node02"], BOTH])
def test_a_filter_that_names_only_a_dead_port_gives_way_to_the_others(nodes):
    snapshot = cluster(env={"NCCL_IB_HCA": "=mlx5_0"})
    for node in nodes:
        take_down(ports_of(snapshot, node)[0])
    report = judged(snapshot)
    assert alarms(report) == [("rdma.port-down", nodes)]
    assert report["settings"] == everywhere(snapshot, NCCL_IB_HCA=None)
    assert applied(snapshot, report)["job"]["network"] == "IB"


@pytest.mark.parametrize(("rail", "guilty"), [(1, [("rdma.port-down", ["node01"])]), (3, []), (5, [])])
def test_a_job_on_part_of_a_node_does_not_miss_the_ports_of_other_gpus(rail, guilty, monkeypatch):
    snapshot = cluster()
    for facts, visible in zip(snapshot.facts.values(), ("0,1,2", "1,2,3"), strict=True):
        facts.env["CUDA_VISIBLE_DEVICES"] = visible
    take_down(ports_of(snapshot, "node01")[rail])
    survey(snapshot, lambda *ends: "ok", monkeypatch)
    assert alarms(judged(snapshot)) == guilty


def test_a_pod_with_fewer_adapters_and_enough_for_its_gpu():
    snapshot = cluster(gpus=1, written=False)
    for given, facts in zip((["mlx5_0", "mlx5_5"], ["mlx5_5"]), snapshot.facts.values(), strict=True):
        facts.gpus.devices[0].pci = facts.rdma.adapters[given[0]].pci
        for name in facts.rdma.adapters.keys() - given:
            facts.rdma.adapters[name].listed, facts.rdma.adapters[name].file_error = False, "ENOENT"
    assert judged(snapshot)["findings"] == []
