"""Damaged snapshots and run folders are refused or read. None causes a crash or a hang."""

import json
import shutil
from random import Random

import msgspec
import pytest

from ringdoctor.connectors import command
from ringdoctor.model.snapshot import Attempt, RankResult, Rendezvous
from ringdoctor.report import FORMATS
from tests.support.cli import ringdoctor
from tests.support.mutations import as_file, ends_cleanly, mutated
from tests.support.needs import ROOT
from tests.support.rdma import machines
from tests.support.snapshots import cluster, node

RUN = ROOT / "tests/data/runs/0.1.0"
NOWHERE = ["false", "{host}"]
"""A `via` that reaches nothing, whatever the host is called."""
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))]


def with_gpus():
    snapshot = cluster(node(1, env={"NCCL_SOCKET_IFNAME": "eth0"}), node(2))
    snapshot.rendezvous = Rendezvous("node01", 40000, dict.fromkeys(snapshot.nodes, "node01"), 29500, 29500)
    ranks = [
        RankResult("node01", 0, "done"),
        RankResult("node02", 1, "init", "unhandled system error", ["NCCL WARN x"]),
    ]
    snapshot.attempts = [Attempt("nccl", False, {"node01": {"NCCL_DEBUG": "INFO"}}, ranks, 1.5, True)]
    return json.loads(msgspec.json.encode(snapshot))


def snapshots():
    stored = [*sorted((ROOT / "tests/data/snapshots").iterdir()), RUN / "snapshot.json"]
    built = [machines.cluster(gpus=2, rails=2, layer=layer) for layer in ("InfiniBand", "Ethernet")]
    texts = [*(path.read_text() for path in stored), *map(msgspec.json.encode, built)]
    return [*map(json.loads, texts), with_gpus()]


@pytest.fixture
def started(monkeypatch):
    """The commands that were started to reach nodes. Only `NOWHERE` gets to run."""
    commands, real = [], command.Process

    def only_nowhere(argv, *rest):
        assert argv[0] == NOWHERE[0], argv
        commands.append(argv)
        return real(argv, *rest)

    monkeypatch.setattr(command, "Process", only_nowhere)
    return commands


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_snapshots(tmp_path, seed):
    random, path, originals, taken = Random(seed), tmp_path / "snapshot.json", snapshots(), []
    for _ in range(200):
        path.write_bytes(as_file(mutated(random.choice(originals), random), random))
        taken.append(ends_cleanly("report", path, "--format", random.choice(FORMATS)))
        if taken[-1]:
            ends_cleanly(*random.choice([["report", "--redact"], ["env", "--snapshot"]]), path)
    assert 30 < sum(taken) < 170


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_run_folders(tmp_path, started, seed):
    random, taken = Random(seed), []
    ended = json.loads((RUN / "run.json").read_text())
    way_back = {"hosts": ["node01", "node02"], "setup": "true", "python": "python3"}
    running = {**ended, "detached": True, "status": None, "failed": False, "target": way_back}
    for number in range(40):
        folder = shutil.copytree(RUN, tmp_path / str(number))
        files = {name: json.loads((RUN / name).read_text()) for name in ("report.json", "snapshot.json")}
        files["run.json"] = json.loads(json.dumps(random.choice([ended, running, running])))
        name = random.choice(["run.json", "run.json", *files])
        files[name] = mutated(files[name], random)
        if isinstance(files["run.json"].setdefault("target", {}), dict):
            files["run.json"]["target"]["via"] = NOWHERE
        for name, content in files.items():
            (folder / name).write_bytes(as_file(content, random))
        taken.append(ends_cleanly("follow", folder, "--format", random.choice(FORMATS)))
        ends_cleanly("stop", folder)
        ends_cleanly("explain", folder)
    assert (any(taken), all(taken), bool(started)) == (True, False, True)


@pytest.mark.parametrize(
    ("damage", "sign"),
    [
        (lambda s: s["facts"]["node01"]["gpus"]["devices"][1].update(index=0), "two GPUs have one index"),
        (lambda s: s["facts"]["node01"]["resolved"].update(node01=["10.0.0."]), "'10.0.0.' does not appear"),
        (lambda s: s["probes"][0].update(address="10.0.0.", outcome="timeout"), "'10.0.0.' does not appear"),
        (lambda s: s["probes"][0].update(from_address="10.", outcome="timeout"), "'10.' does not appear"),
        (lambda s: s["facts"]["node01"]["network"]["interfaces"][0].update(speed=10**400), "401 digits"),
    ],
)
def test_a_damaged_snapshot_is_refused_with_the_cause(tmp_path, damage, sign):
    damage(snapshot := with_gpus())
    (tmp_path / "s").write_text(json.dumps(snapshot))
    done = ringdoctor("report", tmp_path / "s")
    assert (done.returncode, sign in done.stderr) == (2, True)


def test_a_number_among_the_hosts_is_refused_with_the_cause(tmp_path):
    record = json.loads((RUN / "run.json").read_text())
    record |= {"detached": True, "status": None, "target": {"hosts": ["node01", 2], "via": NOWHERE}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    done = ringdoctor("stop", tmp_path)
    assert (done.returncode, "is damaged" in done.stderr, "hosts[1]" in done.stderr) == (2, True, True)
