"""`bench` on real NCCL, between lab hosts that share a GPU. With -s it prints its figures."""

import os
from pathlib import Path

import pytest

from ringdoctor.model import storage
from ringdoctor.model.bench import KINDS
from tests.support.bench.labs import bench, shape, shaped, yardstick
from tests.support.cli import alarms, ringdoctor
from tests.support.gpu import need_gpu
from tests.support.labs import processes

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def one_gpu(monkeypatch):
    need_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")


@pytest.fixture
def saved(tmp_path, request):
    """Set BENCH_SNAPSHOTS to a folder to keep them."""
    return Path(os.environ.get("BENCH_SNAPSHOTS", tmp_path)) / f"{request.node.name}.json"


def test_five_collectives_give_right_values(lab, saved):
    lab.wire(lab.add_hosts(2))
    report = bench(lab, "--max-size", "256M", "--seconds", "0.5", "--save", saved)
    print(ringdoctor("report", saved).stdout)
    assert (alarms(report), report["verified"]) == ([], "nccl")
    assert [curve["kind"] for curve in report["curves"]] == list(KINDS)
    assert all(curve["points"][-1]["size"] >= 16 << 20 for curve in report["curves"])
    assert not any(processes(host) for host in lab.hosts.values())


def test_all_reduce_agrees_with_torchrun_on_a_shaped_link(lab):
    """Unshaped, the CPUs set the pace, and one launch differs from the next by a quarter."""
    hosts = shaped(lab, 2, mbit=4000)
    (curve,) = bench(lab, "--ops", "all-reduce", "--min-size", "64M", "--max-size", "256M")["curves"]
    ours = {str(point["size"]): point["busbw"] for point in curve["points"]}
    theirs = {size: rate for size, (rate,) in yardstick(hosts)["torch"].items()}
    print(f"bench {ours}, torch {theirs}")
    assert ours == pytest.approx(theirs, rel=0.05)


def test_tuning_keeps_only_repeated_gains(lab, saved):
    lab.wire(lab.add_hosts(2))
    sizes = ("--min-size", "64M", "--max-size", "64M")
    report = bench(lab, "--ops", "all-reduce", *sizes, "--tune-seconds", "60", "--save", saved)
    print(ringdoctor("report", saved).stdout)
    tuning = storage.load(saved).bench.tuning
    assert tuning.trials
    assert all(trial.first > 0 for trial in tuning.trials)
    assert (report["settings"].get("node01", {}), report["verified"]) == (tuning.kept, "nccl")


def test_a_slow_node_is_named(lab, saved):
    shape(shaped(lab, 3, mbit=2000)[1], 500)
    report = bench(lab, "--ops", "all-reduce", "--min-size", "4M", "--max-size", "16M", "--save", saved)
    print(ringdoctor("report", saved).stdout)
    assert alarms(report) == [("perf.slow-node", ["node02"])]
