"""GPUDirect, sick GPUs, and the steps down after a failed collective, on constructed snapshots."""

import pytest

from ringdoctor.model.facts import Gpu
from ringdoctor.model.rdma import GdrTrial, Pci
from ringdoctor.plan import next_step_down
from ringdoctor.survey.gpudirect import level_worth_trying
from tests.support.cli import alarms
from tests.support.rdma.machines import BOTH, attempt, cluster, everywhere, judged, levels, text

OVER_IB = ("Using network IB", "Channel 00/0 : 0[0] -> 2[0] [send] via NET/IB/0")
DIRECT = ("Using network IB", OVER_IB[1] + "/GDRDMA")


@pytest.mark.parametrize(
    ("version", "peermem", "dmabuf", "off"),
    [
        ("2.27.5", [], True, False),
        ("2.27.5", ["nvidia_peermem"], False, False),
        ("2.27.5", [], False, True),
        ("2.22.3", ["nvidia_peermem", "nvidia-peermem"], False, True),
        ("2.12.12", [], True, True),
    ],
)
def test_peermem_or_dmabuf(version, peermem, dmabuf, off):
    snapshot = cluster()
    for facts in snapshot.facts.values():
        facts.software.nccl, facts.rdma.peermem = version, peermem
        for gpu in facts.gpus.devices:
            gpu.dmabuf = dmabuf
    assert levels(judged(snapshot)) == [("rdma.gdr-off", "warning")] * off


def test_gpudirect_turned_off_is_reported_once():
    assert levels(judged(cluster(env={"NCCL_NET_GDR_LEVEL": "0"}))) == [("rdma.gdr-off", "warning")]


def test_gpus_relay_for_each_other_over_nvlink():
    snapshot = cluster(rails=2)
    assert judged(snapshot)["findings"] == []
    for facts in snapshot.facts.values():
        for gpu in facts.gpus.devices:
            gpu.nvlinks = gpu.fabric = None
    assert levels(judged(snapshot)) == [("rdma.gdr-off", "note")]


@pytest.mark.parametrize(("after", "raised"), [(0.5, True), (0.97, False), (2.0, False), (None, False)])
def test_the_level_is_raised_only_for_a_measured_gain(after, raised):
    snapshot = cluster(gpus=1, rails=1)
    for facts in snapshot.facts.values():
        facts.rdma.adapters["mlx5_0"].pci = Pci("0000:f0:00.0", (), 0)
    assert level_worth_trying(snapshot) is None
    attempt(snapshot, {}, *OVER_IB)
    assert (level_worth_trying(snapshot), judged(snapshot)["settings"]) == ("PHB", {})
    snapshot.gdr_trial = GdrTrial("PHB", 1.0, after)
    report = judged(snapshot)
    assert report["settings"] == (everywhere(snapshot, NCCL_NET_GDR_LEVEL="PHB") if raised else {})
    assert levels(report) == [("rdma.gdr-off", "warning" if raised else "note")]


@pytest.mark.parametrize(
    ("failures", "cause", "values"),
    [
        (0, "rdma.gdr-off", {"NCCL_NET_GDR_LEVEL": "LOC"}),
        (1, "gpu.p2p", {"NCCL_P2P_DISABLE": "1"}),
        (2, "rdma.unreachable", {"NCCL_IB_DISABLE": "1"}),
    ],
)
def test_the_plan_steps_down_until_a_collective_passes(failures, cause, values):
    snapshot = cluster()
    attempt(snapshot, {}, *DIRECT, hung=True)
    for _ in range(failures):
        attempt(snapshot, next_step_down(snapshot).settings, *DIRECT, hung=True)
    untried = judged(snapshot)
    assert (levels(untried), untried["settings"]) == ([("job.collective-failed", "error")], {})
    lines = ["Using network Socket"] if "NCCL_IB_DISABLE" in values else OVER_IB if not failures else DIRECT
    attempt(snapshot, next_step_down(snapshot).settings, *lines)
    report = judged(snapshot)
    assert (levels(report), report["verified"]) == ([(cause, "error")], "nccl")
    assert (report["settings"], next_step_down(snapshot)) == (everywhere(snapshot, **values), None)


def test_required_rdma_stops_short_of_tcp():
    snapshot = cluster()
    snapshot.request.require_rdma = True
    attempt(snapshot, {}, *OVER_IB, error="remote process exited")
    assert next_step_down(snapshot) is None


def test_nvls_that_does_not_bind():
    snapshot = cluster()
    attempt(
        snapshot, {}, "WARN Failed to bind NVLink SHARP (NVLS) Multicast memory", error="unhandled cuda error"
    )
    attempt(snapshot, next_step_down(snapshot).settings, *DIRECT)
    report = judged(snapshot)
    assert (levels(report), report["settings"]) == (
        [("gpu.nvls", "error")],
        everywhere(snapshot, NCCL_NVLS_ENABLE="0"),
    )


def test_the_log_outranks_the_model():
    snapshot = cluster()
    attempt(snapshot, {}, "NET/IB : No device found.", "Using network Socket")
    report = judged(snapshot)
    assert levels(report) == [("rdma.no-device", "warning")]
    assert "No device found" in text(report["findings"][0])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"ecc_errors": 2}, ("gpu.hardware", "warning")),
        ({"repair": "failed"}, ("gpu.hardware", "warning")),
        ({"nvlinks": 16}, ("gpu.hardware", "warning")),
        ({"fabric": "waiting"}, ("gpu.nvls", "warning")),
    ],
)
def test_a_sick_gpu(change, expected):
    snapshot = cluster()
    for name, value in change.items():
        setattr(snapshot.facts["node02"].gpus.devices[7], name, value)
    report = judged(snapshot)
    assert (levels(report), report["findings"][0]["nodes"]) == ([expected], ["node02"])
    for facts in snapshot.facts.values():
        facts.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    assert judged(snapshot)["findings"] == []


def test_a_lost_gpu_and_a_stopped_fabric_manager():
    snapshot = cluster()
    snapshot.facts["node01"].gpus.cuda_status = 802
    snapshot.facts["node02"].gpus.devices[7] = Gpu(7, status=15, error="GPU is lost")
    assert alarms(judged(snapshot))[:2] == [("gpu.hardware", ["node02"]), ("gpu.nvls", ["node01"])]


@pytest.mark.parametrize(
    ("visible", "ranks", "severity"),
    [
        ("0,1", 4, "error"),
        ("4,5", None, "error"),
        ("0,1,7", None, "warning"),
        ("0,1", 2, None),
        ("", 2, None),
        ("0,-1", None, None),
    ],
)
def test_ranks_without_a_gpu(visible, ranks, severity):
    snapshot = cluster(gpus=4, rails=0, env={"CUDA_VISIBLE_DEVICES": visible})
    snapshot.request.ranks_per_node = ranks
    assert levels(judged(snapshot)) == [("gpu.invalid-ordinal", severity)] * bool(severity)


def test_an_iommu_is_a_note_until_a_collective_has_passed():
    snapshot = cluster(gpus=2, rails=0)
    for facts in snapshot.facts.values():
        for gpu in facts.gpus.devices:
            gpu.nvlinks, gpu.fabric, gpu.pci = None, None, Pci(gpu.bus_id, translated=True)
    assert levels(judged(snapshot)) == [("gpu.p2p", "note")]
    attempt(snapshot, {}, "Using network Socket")
    assert judged(snapshot)["findings"] == []


@pytest.mark.parametrize(
    ("version", "env", "expected"),
    [
        ("2.27.5", {}, None),
        ("2.29.2", {"NCCL_NET_GDR_LEVEL": "P2C"}, None),
        ("2.28.9", {"NCCL_NET_GDR_LEVEL": "PIX"}, None),
        ("2.29.2", {"NCCL_NET_GDR_LEVEL": "PIX"}, "warning"),
        ("2.26.2", {"NCCL_NET_GDR_C2C": "1"}, None),
        ("2.26.2", {}, "note"),
        ("2.25.1", {"NCCL_NET_GDR_C2C": "1"}, "note"),
    ],
)
def test_gpudirect_through_a_grace_cpu(version, env, expected):
    snapshot = cluster(gpus=1, rails=1, env=env)
    for facts in snapshot.facts.values():
        facts.software.nccl, facts.gpus.devices[0].name = version, "NVIDIA GB200"
        facts.rdma.adapters["mlx5_0"].pci = Pci("0000:f0:00.0", (), 0)
    assert dict(levels(judged(snapshot))).get("rdma.gdr-off") == expected


@pytest.mark.parametrize(("fabric", "guilty"), [("ready", [("gpu.hardware", ["node02"])]), (None, [])])
def test_a_node_without_any_nvlink_unless_its_cards_have_no_bridge(fabric, guilty):
    snapshot = cluster()
    for gpu in snapshot.facts["node02"].gpus.devices:
        gpu.nvlinks, gpu.fabric = 0, fabric
    assert alarms(judged(snapshot)) == guilty


def test_every_node_whose_fabric_manager_failed_is_named():
    snapshot = cluster(3)
    snapshot.facts["node01"].gpus.cuda_status = 802
    snapshot.facts["node02"].gpus.devices[0].fabric = "failed"
    assert alarms(judged(snapshot)) == [("gpu.nvls", BOTH)]
