"""The GPU path of `bench` end to end, on libraries that stand in for CUDA and NCCL and simulate time."""

import json
import subprocess
from pathlib import Path

import pytest

from ringdoctor.model import storage
from ringdoctor.model.bench import KINDS, Tuning
from tests.support.bench.constructed import benched, checked
from tests.support.bench.labs import bench
from tests.support.cli import COMMAND, alarms, report_of, ringdoctor
from tests.support.labs import check, processes, target
from tests.support.members import as_rank, on_each
from tests.support.needs import need_program


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-in")
    source, library = Path(__file__).with_name("stand_in.c"), folder / "libnccl.so.2"
    subprocess.run(
        [need_program("cc"), "-O2", "-shared", "-fPIC", "-pthread", "-o", library, source], check=True
    )
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        (folder / name).symlink_to(library)
    return folder


@pytest.fixture
def cluster(lab, libraries):
    def build(nodes, gpus=1, **faults):
        lab.wire(lab.add_hosts(nodes))
        env = {f"STAND_IN_{name.upper()}": value for name, value in {**faults, "gpus": gpus}.items()}
        env |= {"LD_LIBRARY_PATH": libraries, "STAND_IN_FOLDER": lab.folder}
        return [f"--env={name}={value}" for name, value in env.items()]

    return build


QUICK = ("--max-size", "1M", "--min-size", "256K", "--seconds", "0.1")


@pytest.mark.parametrize(
    ("fault", "causes"), [("loads_slowly", []), ("never_joins", ["job.collective-failed"])]
)
def test_silence_while_nccl_loads_its_kernels_is_no_hang(lab, cluster, fault, causes):
    report = check(lab, *cluster(2, **{fault: "node02"}), "--timeout", "5", collective="nccl")
    assert ([cause for cause, _ in alarms(report)], report["settings"]) == (causes, {})


def test_five_collectives_within_and_across_nodes(lab, cluster):
    report = bench(lab, *cluster(3, gpus=2), "--max-size", "4M", "--min-size", "4", "--seconds", "0.1")
    assert (alarms(report), report["exclude"], report["verified"]) == ([], [], "nccl")
    shapes = [(curve["scope"], curve["kind"], curve["ranks"]) for curve in report["curves"]]
    assert shapes == [
        (scope, kind, ranks) for scope, ranks in (("node", 2), ("cluster", 6)) for kind in KINDS
    ]
    for curve in report["curves"]:
        last, ranks = curve["points"][-1], curve["ranks"]
        factor = {"all-reduce": 2 * (ranks - 1) / ranks, "broadcast": 1}.get(
            curve["kind"], (ranks - 1) / ranks
        )
        rate = 10e9 if curve["scope"] == "node" else 1e9
        assert last["size"] == pytest.approx(4 << 20, abs=16 * ranks)
        assert last["seconds"] == pytest.approx(1e-5 + last["size"] * factor / rate, rel=1e-4)
        assert last["algbw"] == pytest.approx(last["size"] / last["seconds"])
        assert last["busbw"] == pytest.approx(last["algbw"] * factor)
    assert not any(processes(host) for host in lab.hosts.values())


def test_a_slow_adapter_and_slow_nvlink_are_both_named(lab, cluster):
    args = cluster(4, gpus=2, slow="node02", slow_inside="node04")
    report = bench(lab, *args, *QUICK, "--ops", "all_reduce")
    assert alarms(report) == [("perf.slow-node", ["node02", "node04"])]
    assert "--exclude='node[02,04]'" in report["findings"][0]["fix"]


@pytest.mark.slow
def test_a_node_that_hangs_is_named_and_the_rest_are_measured(lab, cluster):
    report = bench(lab, *cluster(4, hangs="node03"), *QUICK, "--ops", "allreduce", "--timeout", "5")
    assert (alarms(report), report["exclude"]) == ([("perf.slow-node", ["node03"])], ["node03"])
    assert report["findings"][0]["severity"] == "error"
    assert "hung in all-gather" in report["findings"][0]["evidence"][0]["text"]
    assert [curve["ranks"] for curve in report["curves"]] == [3]
    assert not any(processes(host) for host in lab.hosts.values())


def test_wrong_values_are_noticed(lab, cluster):
    report = bench(lab, *cluster(2, gpus=2, corrupts="node02"), *QUICK)
    assert alarms(report) == [("perf.slow-node", ["node02"])]
    assert "wrong values" in report["findings"][0]["evidence"][0]["text"]


def test_tuning_reaches_env(lab, cluster):
    saved, args = lab.folder / "tuned.json", cluster(2)
    report = bench(lab, *args, *QUICK, "--ops", "all-reduce", "--tune", "--save", saved)
    faster = {"NCCL_SOCKET_NTHREADS": "4", "NCCL_NSOCKS_PERTHREAD": "1"}
    assert (report["settings"], report["verified"]) == ({"node01": faster, "node02": faster}, "nccl")
    (kept,) = [trial for trial in storage.load(saved).bench.tuning.trials if trial.outcome == "kept"]
    assert (len(kept.rates), len(kept.against)) == (4, 4)
    assert report_of(ringdoctor("report", saved, "--format", "json")) == report

    own = ("--env", "NCCL_NSOCKS_PERTHREAD=2", "--format", "json")
    done = ringdoctor("env", *target(lab), *args, "--tuned", saved, *own)
    assert json.loads(done.stdout)["node02"] == {"NCCL_SOCKET_NTHREADS": "4"}
    assert (done.returncode, "Verified by an NCCL all-reduce" in done.stderr) == (0, True)


def test_a_failure_on_every_node_excludes_none(lab, cluster):
    report = bench(lab, *cluster(1, gpus=2, corrupts="node01"), *QUICK)
    assert (alarms(report), report["exclude"]) == ([("job.collective-failed", [])], [])


@pytest.mark.slow
def test_tuning_reaches_the_ranks_of_run(lab):
    lab.wire(lab.add_hosts(2))
    snapshot = benched(checked(2))
    snapshot.bench.tuning, snapshot.request.tuned = Tuning("Socket", 1), {"NCCL_MIN_CTAS": "8"}
    storage.save(snapshot, lab.folder / "tuned.json")
    (lab.folder / "job.py").write_text("import os; print('channels', os.environ['NCCL_MIN_CTAS'])")
    done = ringdoctor("run", *target(lab), "--tuned", lab.folder / "tuned.json", "--", lab.folder / "job.py")
    assert (done.returncode, done.stdout.count("channels 8")) == (0, 2), done.stderr


def test_members_of_a_group_serve_every_step_of_a_tuning(lab, cluster):
    options = [*cluster(2), *QUICK, "--ops", "all-reduce", "--tune", "--format", "json"]
    command = [*COMMAND, "bench", "--store", lab.folder / "store", *options]
    first, second = on_each(list(lab.hosts.values()), lambda rank: [*as_rank(rank, 2), *command])
    report = report_of(first)
    assert (alarms(report), report["verified"], second.stderr) == ([], "nccl", "")
    assert report["settings"]["node02"]["NCCL_SOCKET_NTHREADS"] == "4"
