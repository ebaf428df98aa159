"""What keeps a job from adapters that work: settings, libraries, device files and memlock."""

import pytest

from ringdoctor.model.facts import ConfigFile, Limit
from tests.support.cli import alarms
from tests.support.rdma.machines import (
    BOTH,
    add_adapter,
    applied,
    attempt,
    cluster,
    everywhere,
    judged,
    text,
    unload,
)


def test_turned_off_in_a_container_without_libibverbs():
    snapshot = cluster(4, env={"NCCL_IB_DISABLE": "1"}, written=False)
    for facts in snapshot.facts.values():
        facts.container = "docker"
        unload(facts)
    report = judged(snapshot)
    assert alarms(report) == [("rdma.disabled", snapshot.nodes), ("rdma.library-missing", snapshot.nodes)]
    assert "3,200 Gbit/s per node, and TCP on eth0 at most 25 Gbit/s: 0.78% of the speed" in text(
        report["findings"][0]
    )
    assert "RUN apt-get update && apt-get install -y libibverbs1 ibverbs-providers" in text(
        report["findings"][1]
    )
    assert report["settings"] == everywhere(snapshot, NCCL_IB_DISABLE=None)
    assert alarms(applied(snapshot, report)) == [("rdma.library-missing", snapshot.nodes)]


@pytest.mark.parametrize(
    ("name", "value", "neutral"), [("NCCL_IB_DISABLE", "1", "0"), ("NCCL_NET", "Socket", "IB")]
)
def test_a_switch_in_a_configuration_file_is_overridden(name, value, neutral):
    snapshot = cluster()
    for facts in snapshot.facts.values():
        facts.config_files["system"] = ConfigFile("/etc/nccl.conf", {name: value})
    report = judged(snapshot)
    assert (alarms(report), report["settings"]) == (
        [("rdma.disabled", BOTH)],
        everywhere(snapshot, **{name: neutral}),
    )
    assert "/etc/nccl.conf" in text(report["findings"][0])
    assert applied(snapshot, report)["findings"] == []


def test_a_switch_on_one_node_is_one_error():
    snapshot = cluster(3)
    snapshot.facts["node02"].env["NCCL_IB_DISABLE"] = "1"
    report = judged(snapshot)
    assert [(f["id"], f["severity"], f["nodes"]) for f in report["findings"]] == [
        ("rdma.disabled", "error", ["node02"])
    ]
    assert report["settings"] == {"node02": {"NCCL_IB_DISABLE": None}}


@pytest.mark.parametrize("env", [{"NCCL_IB_DISABLE": "1"}, {"NCCL_NET": "Socket"}])
def test_a_switch_without_adapters_is_no_fault(env):
    assert alarms(judged(cluster(rails=0, env=env))) == []


def test_a_switch_stays_where_removing_it_would_split_the_job():
    snapshot = cluster(env={"NCCL_IB_DISABLE": "1"}, written=False)
    unload(snapshot.facts["node02"])
    report = judged(snapshot)
    assert (alarms(report), report["settings"]) == (
        [("rdma.disabled", BOTH), ("rdma.library-missing", ["node02"])],
        {},
    )


def test_demanding_ib_turns_a_missing_library_into_an_error():
    snapshot = cluster(env={"NCCL_NET": "IB"}, written=False)
    for facts in snapshot.facts.values():
        unload(facts)
    report = judged(snapshot)
    assert [(f["id"], f["severity"]) for f in report["findings"]] == [("rdma.library-missing", "error")]
    assert report["settings"] == everywhere(snapshot, NCCL_NET=None)


def test_a_node_without_adapters_among_nodes_with_them():
    snapshot = cluster(3, written=False)
    snapshot.facts["node03"].rdma = None
    report = judged(snapshot)
    assert (alarms(report), report["settings"]) == (
        [("rdma.mixed", ["node03"])],
        everywhere(snapshot, NCCL_IB_DISABLE="1"),
    )


def test_a_filter_that_selects_nothing():
    snapshot = cluster(env={"NCCL_IB_HCA": "ib0"})
    report = judged(snapshot)
    assert [f["id"] for f in report["findings"]] == ["rdma.no-device"]
    assert report["settings"] == everywhere(snapshot, NCCL_IB_HCA=None)


@pytest.mark.parametrize(
    ("value", "mended"),
    [("mlx5_0,mlx5_1", "=mlx5_0,mlx5_1"), ("^mlx5_1", "=mlx5_0,mlx5_10"), ("mlx5", None), ("^=mlx5_1", None)],
)
def test_the_prefix_trap(value, mended):
    snapshot = cluster(gpus=0, rails=2, env={"NCCL_IB_HCA": value}, written=False)
    for facts in snapshot.facts.values():
        add_adapter(facts, "mlx5_10", rate=400.0)
        facts.rdma.ports[-1].pkeys = {0: 0xFFFF}
    report = judged(snapshot)
    assert [f["id"] for f in report["findings"]] == ["env.bad-value"] * bool(mended)
    assert report["settings"] == (everywhere(snapshot, NCCL_IB_HCA=mended) if mended else {})


@pytest.mark.parametrize(
    ("launcher", "container", "hard", "advice"),
    [
        ("ssh", None, None, "ulimit -l unlimited"),
        ("ssh", None, 65536, "limits.conf"),
        ("via", "docker", 65536, "--ulimit memlock=-1"),
        ("kubernetes", None, 65536, "IPC_LOCK"),
        ("slurm", None, 65536, "PropagateResourceLimitsExcept=MEMLOCK"),
    ],
)
def test_the_memlock_fix_fits_the_place(launcher, container, hard, advice):
    snapshot = cluster(written=False)
    snapshot.launcher, facts = launcher, snapshot.facts["node02"]
    facts.container, facts.memlock = container, Limit(65536, hard)
    report = judged(snapshot)
    assert alarms(report) == [("rdma.memlock", ["node02"])]
    assert advice in report["findings"][0]["fix"]
    facts.locks_freely = True
    assert judged(snapshot)["findings"] == []


def test_a_pod_is_judged_on_the_adapters_that_it_was_given():
    snapshot = cluster(gpus=1, written=False)
    for given, facts in zip(["mlx5_0", "mlx5_5"], snapshot.facts.values(), strict=True):
        facts.container, facts.gpus.devices[0].pci = "kubernetes", facts.rdma.adapters[given].pci
        for name, adapter in facts.rdma.adapters.items():
            adapter.listed, adapter.file_error = (True, None) if name == given else (False, "ENOENT")
    assert judged(snapshot)["findings"] == []
    for facts in snapshot.facts.values():
        for adapter in facts.rdma.adapters.values():
            adapter.listed, adapter.file_error = False, "ENOENT"
    report = judged(snapshot)
    assert alarms(report) == [("rdma.no-device", BOTH)]
    assert "resources: {limits: {rdma/" in report["findings"][0]["fix"]


def test_a_filter_that_fits_only_some_nodes_goes_from_all():
    snapshot = cluster(gpus=2, rails=2, env={"NCCL_IB_HCA": "mlx5_0"}, written=False)
    rdma = snapshot.facts["node02"].rdma
    rdma.adapters["ibp6s0"], rdma.ports[0].device = rdma.adapters.pop("mlx5_0"), "ibp6s0"
    report = judged(snapshot)
    assert alarms(report) == [("rdma.no-device", ["node02"])]
    assert report["settings"] == everywhere(snapshot, NCCL_IB_HCA=None)


def test_adapters_that_could_not_be_read_do_not_pass_for_required_rdma():
    snapshot = cluster(written=False)
    snapshot.facts["node02"].rdma, snapshot.facts["node02"].unread = None, {"rdma": "no answer in 30 s"}
    assert alarms(judged(snapshot)) == []
    snapshot.request.require_rdma = True
    assert alarms(judged(snapshot)) == [("rdma.no-device", ["node02"])]
    attempt(snapshot, {}, "Using network IB")
    assert alarms(judged(snapshot)) == []
