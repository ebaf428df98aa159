"""Rules and plans for hardware that a lab does not have."""

import pytest

from ringdoctor.model.facts import Gpus, Limit, SharedMemory, Software
from ringdoctor.model.snapshot import Attempt, RankResult, with_placement
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.survey.layout import choose_layout
from tests.support.snapshots import cluster, node

BOTH = ["node01", "node02"]
VIRTUAL = {"speed": 10_000, "kind": "veth"}


def card(speed):
    return {"physical": True, "speed": speed}


def found(snapshot):
    return [(finding.id, finding.severity, finding.nodes) for finding in diagnose(snapshot).findings]


def ran(snapshot, *lines, stage="done", settings=None):
    """Each line is a template for a node's number."""
    ranks = [
        RankResult(name, n - 1, stage, log=[line.format(n=n) for line in lines])
        for n, name in enumerate(BOTH, 1)
    ]
    snapshot.attempts.append(Attempt("nccl", False, settings or {}, ranks, hung=stage != "done"))
    return snapshot


def test_equal_bus_ids_on_different_machines_are_normal():
    assert found(cluster(node(1), node(2))) == []
    assert found(cluster(node(1, hostname="gpu"), node(2, hostname="gpu"))) == []


def test_clones_get_their_own_identity():
    snapshot = cluster(*(node(number, hostname="gpu", boot_id="same") for number in (1, 2)))
    assert found(snapshot) == [("gpu.duplicate", "error", BOTH)]
    assert diagnose(snapshot).settings == {name: {"NCCL_HOSTID": name} for name in BOTH}


def test_a_shared_host_id_is_unset():
    snapshot = cluster(*(node(number, env={"NCCL_HOSTID": "x"}) for number in (1, 2)))
    assert found(snapshot)[0] == ("gpu.duplicate", "error", BOTH)
    assert diagnose(snapshot).settings == {name: {"NCCL_HOSTID": None} for name in BOTH}


@pytest.mark.parametrize(
    ("value", "expected"), [("1,0", []), ("0,1,0", [("gpu.duplicate", "error", ["node02"])])]
)
def test_a_gpu_named_twice(value, expected):
    assert found(cluster(node(1), node(2, env={"CUDA_VISIBLE_DEVICES": value}))) == expected


@pytest.mark.parametrize(
    ("cuda", "library", "broken"),
    [("12.2", "535.1.2", True), ("12.2", "580.1.2", False), ("13.0", "535.1.2", False)],
    ids=["old driver", "compat package", "same major"],
)
def test_driver_against_torch(cuda, library, broken):
    nodes = [node(number, software=Software("2.11.0", "13.1", nccl="2.28.9")) for number in (1, 2)]
    for facts in nodes:
        facts.gpus.driver, facts.gpus.cuda, facts.gpus.libcuda_path = (
            "535.1.2",
            cuda,
            f"/lib/libcuda.so.{library}",
        )
    assert found(cluster(*nodes)) == [("gpu.driver-mismatch", "error", BOTH)] * broken


def test_a_driver_upgraded_without_a_reboot():
    stale = node(2)
    stale.gpus = Gpus(status=18, error="Driver/library version mismatch")
    assert found(cluster(node(1), stale)) == [("gpu.driver-mismatch", "error", ["node02"])]


def test_patch_levels_are_a_note_and_gpu_counts_a_warning():
    patched = node(3)
    patched.gpus.driver = "580.178.04"
    assert found(cluster(node(1), node(2), patched)) == [("node.differs", "note", ["node03"])]
    assert diagnose(cluster(node(1), node(2), patched, collective="none")).verdict == "healthy"
    assert found(cluster(node(1, gpus=1), node(2), node(3))) == [("node.differs", "warning", ["node01"])]


@pytest.mark.parametrize(
    ("free", "severity"), [(0, "error"), (64 << 20, "warning"), (1 << 30, None), (None, None)]
)
def test_shared_memory(free, severity):
    expected = [("host.shm", severity, ["node02"])] if severity else []
    assert found(cluster(node(1), node(2, shm=SharedMemory(free, free)))) == expected


def test_1024_open_files_matter_only_to_a_large_job():
    snapshot = cluster(*(node(number, open_files=Limit(1024, 4096)) for number in (1, 2)))
    assert found(snapshot) == []
    snapshot.request.ranks_per_node = 600
    assert ("host.open-files", "error", BOTH) in found(snapshot)


@pytest.mark.parametrize(
    ("cards", "best"),
    [
        ({"br-1": VIRTUAL, "eno1": card(1000), "ens5": card(100_000)}, "=ens5"),
        ({"br-1": VIRTUAL, "tun0": VIRTUAL, "eno1": card(1000)}, "=eno1"),
    ],
)
def test_the_fastest_wins_and_physical_beats_virtual(cards, best):
    report = diagnose(cluster(node(1, cards), node(2, cards), dead=["br-1"]))
    assert report.settings == {name: {"NCCL_SOCKET_IFNAME": best} for name in BOTH}
    assert "fastest" in report.findings[0].fix


def second_card_dead(speed):
    cards = {"eth0": card(speed), "br-1": VIRTUAL}
    return cluster(
        *(node(n, cards, resolved={f"node{n:02}": [f"10.0.0.{n}"]}) for n in (1, 2)), dead=["br-1"]
    )


def test_a_slower_spare_is_a_note_and_gets_no_settings():
    assert found(second_card_dead(100_000)) == [("socket.wrong-interface", "note", BOTH)]
    assert diagnose(second_card_dead(100_000)).settings == {}
    assert found(second_card_dead(10_000)) == [("socket.wrong-interface", "error", BOTH)]


LISTED = ["NET/Socket : Using [0]eth0:10.0.0.{n}<0> [1]br-1:10.1.0.{n}<0>", "Using network Socket"]


def test_the_log_clears_an_interface_that_went_unused():
    report = diagnose(
        ran(second_card_dead(10_000), *LISTED, "Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0")
    )
    assert (report.verdict, report.settings, report.verified) == ("healthy", {}, "nccl")


def test_the_log_convicts_a_spare_that_was_used():
    used = "Channel 01/0 : 0[0] -> 1[0] [send] via NET/Socket/1"
    snapshot = ran(second_card_dead(100_000), *LISTED, used, stage="all-reduce")
    assert found(snapshot) == [("socket.wrong-interface", "error", BOTH)]
    assert diagnose(snapshot).settings["node01"] == {"NCCL_SOCKET_IFNAME": "=eth0"}


def test_the_log_wins_on_the_bootstrap_interface():
    snapshot = ran(second_card_dead(100_000), "Bootstrap: Using br-1:10.1.0.{n}<0>", stage="init")
    assert found(snapshot) == [("socket.wrong-interface", "error", BOTH)]
    assert any("follows the log" in detail for detail in diagnose(snapshot).details)


def test_the_rank_that_failed_is_named_and_not_its_echo():
    snapshot = ran(cluster(node(1), node(2)), stage="init")
    snapshot.attempts[0].ranks[
        0
    ].error = "ncclCommInitRank: remote process exited or there was a network error"
    snapshot.attempts[0].ranks[1].error = "the process was killed by signal 11"
    assert found(snapshot) == [("job.collective-failed", "error", ["node02"])]


def test_gpus_in_use_are_left_alone():
    busy = node(2)
    busy.gpus.devices[0].processes = 1
    layout, skipped = choose_layout(cluster(node(1), busy))
    assert layout.gpus == {"node01": [0, 1], "node02": [1]}
    assert [item.what for item in skipped] == ["GPU 0 on node02"]


def test_a_network_that_could_not_be_read_is_not_a_pass():
    snapshot = cluster(node(1), node(2))
    snapshot.probes, snapshot.facts["node02"].network = [], None
    snapshot.facts["node02"].unread = {"network": "Permission denied"}
    report = diagnose(snapshot)
    assert (report.verdict, report.verified) == ("unknown", None)
    assert ("interfaces and routes on node02", "Permission denied") in [
        (g.what, g.why) for g in report.not_checked
    ]


@pytest.mark.parametrize(("torch", "broken"), [("2.1.2", True), ("2.13.0", False)])
def test_a_bridge_without_carrier_wins_in_the_nccl_of_an_old_torch(torch, broken):
    cards = {"br-1": {"running": False}, "eth0": {}}
    snapshot = cluster(*(node(n, cards, software=Software(torch, "13.0")) for n in (1, 2)), dead=["br-1"])
    assert found(snapshot) == [("socket.wrong-interface", "error", BOTH)] * broken


@pytest.mark.parametrize(
    ("placed", "gpus", "expected"),
    [
        ((4, 2), (4, 2), []),
        ((8, 8), (1, 1), []),
        ((4, 3), (4, 2), [("gpu.invalid-ordinal", "error", ["node02"])]),
    ],
    ids=["uneven", "each confined to its own GPU", "crowded"],
)
def test_ranks_that_a_scheduler_placed(placed, gpus, expected):
    snapshot = cluster(node(1, gpus=gpus[0]), node(2, gpus=gpus[1]))
    snapshot.request = with_placement(snapshot.request, dict(zip(BOTH, placed, strict=True)))
    assert [finding for finding in found(snapshot) if finding[1] != "note"] == expected
    assert diagnose(snapshot).job.ranks == sum(placed)


def test_rank_0_is_on_the_masters_node():
    snapshot = cluster(node(1), node(2))
    snapshot.rendezvous.host = "node02"
    assert list(choose_layout(snapshot)[0].gpus) == ["node02", "node01"]
