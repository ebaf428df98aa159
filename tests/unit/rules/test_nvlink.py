"""NVLink between nodes, on constructed snapshots."""

import pytest

from ringdoctor.plan import next_step_down
from tests.support.cli import alarms
from tests.support.rdma.machines import BOTH, attempt, cluster, everywhere, judged, levels, text, unload


def racks(*cliques, channels=1, env=None):
    """One node for each number in `cliques`."""
    snapshot = cluster(len(cliques), gpus=4, rails=4, env=env)
    for facts, clique in zip(snapshot.facts.values(), cliques, strict=True):
        facts.gpus.imex_channels = channels
        for gpu in facts.gpus.devices:
            gpu.name, gpu.cluster, gpu.clique = "NVIDIA GB200", "5e" * 16, clique
    return snapshot


def test_one_clique_uses_no_network():
    snapshot = racks(7, 7)
    attempt(snapshot, {}, "Using network IB")
    report = judged(snapshot)
    assert (report["findings"], report["job"]["network"]) == ([], "NVLink")
    assert "NCCL summed 16 MiB correctly on 4 ranks over NVLink." in report["details"]


def test_a_channel_over_the_network_in_the_log_overrules_the_facts():
    snapshot = racks(7, 7)
    attempt(snapshot, {}, "Using network IB", "Channel 00/0 : 0[0] -> 4[0] [send] via NET/IB/0/GDRDMA")
    assert judged(snapshot)["job"]["network"] == "IB"


def test_a_collective_over_nvlink_does_not_vouch_for_a_dead_port():
    snapshot = racks(7, 7, 7)
    for write in snapshot.writes:
        if ("node02", "mlx5_1:1") in ((end.node, end.port) for end in (write.one, write.other)):
            write.outcome = "lost"
    attempt(snapshot, {}, "Using network IB")
    report = judged(snapshot)
    assert (levels(report), report["settings"]) == ([("rdma.unreachable", "note")], {})
    assert (report["findings"][0]["nodes"], report["verdict"]) == (["node02"], "healthy")
    assert not any("NCCL moved data over" in detail for detail in report["details"])


def test_the_network_joins_two_cliques():
    report = judged(racks(7, 7, 8, 8))
    assert (report["findings"], report["job"]["network"]) == ([], "IB")
    assert any("2 NVLink cliques: node[01-02] and node[03-04]" in detail for detail in report["details"])


def test_a_node_without_an_imex_channel_is_named():
    snapshot = racks(7, 7)
    snapshot.facts["node02"].gpus.imex_channels, snapshot.facts["node02"].container = 0, "kubernetes"
    report = judged(snapshot)
    assert (levels(report), alarms(report)) == ([("gpu.nvls", "error")], [("gpu.nvls", ["node02"])])
    assert "ComputeDomain" in text(report["findings"][0])


def test_a_failure_of_imex_gives_up_only_nvlink_between_nodes():
    snapshot = racks(7, 7)
    warning = "WARN MNNVL (cliqueSize 8) is available but not working on this system."
    attempt(snapshot, {}, "Using network IB", warning, error="unhandled system error")
    attempt(snapshot, next_step_down(snapshot).settings, "Using network IB")
    report = judged(snapshot)
    assert (levels(report), report["job"]["network"]) == ([("gpu.nvls", "error")], "IB")
    assert report["settings"] == everywhere(snapshot, NCCL_MNNVL_ENABLE="0")
    assert "nvidia-imex" in text(report["findings"][0])


@pytest.mark.parametrize(
    "env", [{"NCCL_MNNVL_ENABLE": "0"}, {"NCCL_CUMEM_ENABLE": "0"}, {"NCCL_P2P_DISABLE": "1"}]
)
def test_no_channel_is_needed_where_it_is_turned_off(env):
    report = judged(racks(7, 7, channels=0, env=env))
    assert report["job"]["network"] == "IB"
    assert "gpu.nvls" not in dict(levels(report))


def test_one_gpu_outside_any_cluster_turns_it_off_for_all():
    snapshot = racks(7, 7, channels=0)
    snapshot.facts["node02"].gpus.devices[3].cluster = None
    report = judged(snapshot)
    assert (report["findings"], report["job"]["network"]) == ([], "IB")


@pytest.mark.parametrize(
    ("cliques", "required", "alarming"), [((7, 7), False, False), ((7, 7), True, True), ((7, 8), False, True)]
)
def test_missing_rdma_matters_only_to_a_job_that_leaves_its_clique(cliques, required, alarming):
    snapshot = racks(*cliques)
    snapshot.writes, snapshot.request.require_rdma = [], required
    for facts in snapshot.facts.values():
        unload(facts)
    report = judged(snapshot)
    assert [finding["id"] for finding in report["findings"]] == ["rdma.library-missing"]
    assert alarms(report) == ([("rdma.library-missing", BOTH)] if alarming else [])
