"""Host names that stop torchrun's c10d rendezvous: `check`, `run --exec` and `explain`, against torchrun."""

import sys

import pytest

import ringdoctor
from ringdoctor.lab import faults
from tests.support import cli
from tests.support.judges import Judges
from tests.support.labs import target
from tests.support.needs import need_libnccl, need_module, need_program
from tests.support.scenarios import plain
from tests.support.trials import printed_flags, run_trial

GLOO = {"GLOO_SOCKET_IFNAME": "eth0"}
HOST, ADDRESS = ["--rdzv-conf", "is_host=1"], ["--local-addr", "10.77.0.1"]


@pytest.fixture(scope="module")
def judges():
    need_module("torch")
    need_program("nft")
    with Judges(need_libnccl("2.32.7")) as made:
        yield made


def checked(lab, master, **env):
    env = {**GLOO, **env}
    return ringdoctor.check(list(lab.hosts), via=lab.via, master_addr=master, env=env, collective="none")


def named(report):
    return [(finding.id, finding.severity, finding.nodes) for finding in report.findings]


def unknown_to_its_peer(hosts):
    hosts[1].write_hosts_file({"node02": "10.77.0.2"})


def test_a_host_whose_name_is_loopback(lab, judges):
    hosts = plain(lab, 2)
    assert named(checked(lab, "10.77.0.1")) == []
    faults.own_name_on_loopback(hosts[0])
    assert named(checked(lab, "node01")) == []  # torch compares the names first
    report = checked(lab, "10.77.0.1")
    assert named(report) == [("rendezvous.loopback", "warning", ["node01"])]
    assert printed_flags(report) == {"node01": HOST}

    impatient = {name: ["--rdzv-conf", "read_timeout=1"] for name in lab.hosts}
    works, logs = judges.torchrun(hosts, "10.77.0.1:29500", flags=impatient, seconds=90)
    assert not works
    (lab.folder / "job.log").write_text("".join(logs.values()))
    (finding,) = ringdoctor.explain(lab.folder / "job.log").errors
    assert (finding.id, "--rdzv-conf is_host=1" in finding.fix) == ("rendezvous.unreachable", True)
    works, logs = judges.torchrun(hosts, "10.77.0.1:29500", flags=printed_flags(report), seconds=90)
    assert works, logs


def test_a_first_rank_whose_name_its_peer_lacks(lab, judges):
    unknown_to_its_peer(hosts := plain(lab, 2))
    report = checked(lab, "10.77.0.1")
    assert named(report) == [("rendezvous.unresolvable", "warning", ["node01"])]
    assert printed_flags(report) == {"node01": ADDRESS}
    works, logs = judges.torchrun(hosts, "10.77.0.1:29500", flags=printed_flags(report), seconds=90)
    assert works, logs
    setup = "export PET_LOCAL_ADDR=10.77.0.$(uname -n | tr -d node0)"
    told = ringdoctor.check(list(lab.hosts), via=lab.via, setup=setup, collective="none")
    assert named(told) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subnet", "misnamed", "works"), [("10.77", 1, True), ("192.168", 1, False), ("10.77", 2, False)]
)
def test_what_is_said_of_gloo_on_loopback_is_what_happens(lab, judges, subnet, misnamed, works):
    hosts = lab.add_hosts(2)
    for number, host in enumerate(hosts, 1):
        host.connect("fabric", "eth0", f"{subnet}.0.{number}/24")
    lab.ready()
    for host in hosts[-misnamed:]:
        faults.own_name_on_loopback(host)
    (finding,) = ringdoctor.check(list(lab.hosts), via=lab.via, collective="none").findings
    assert ("works only by luck" if works else "will fail or hang") in finding.summary
    assert judges.torchrun(hosts, "node01:29500", gloo=True, seconds=40)[0] == works


def test_exec_supplies_only_what_is_needed_and_unset(lab, tmp_path):
    def supplied(*options):
        command = ["--exec", "--", "sh", "-c", "echo ${PET_RDZV_CONF-none} ${PET_LOCAL_ADDR-none}"]
        done = cli.ringdoctor("run", *target(lab), *options, *command, cwd=tmp_path)
        return [line.partition("] ")[2] for line in sorted(done.stdout.splitlines())]

    hosts = plain(lab, 2)
    assert supplied() == ["none none", "none none"]
    faults.own_name_on_loopback(hosts[0])
    unknown_to_its_peer(hosts)
    assert supplied() == ["is_host=1 10.77.0.1", "none none"]
    assert supplied("--env", "PET_RDZV_CONF=read_timeout=9")[0] == "read_timeout=9 10.77.0.1"


@pytest.mark.slow
def test_torchrun_under_exec_trains_in_spite_of_the_names(lab, tmp_path):
    need_module("torch")
    hosts = plain(lab, 2)
    faults.own_name_on_loopback(hosts[0])
    unknown_to_its_peer(hosts)
    (tmp_path / "job.py").write_text(
        "import torch.distributed as d\nd.init_process_group('gloo')\nd.barrier()\nprint('trained')\n"
    )
    torchrun = f"{sys.executable} -m torch.distributed.run --rdzv-backend=c10d --rdzv-id=job"
    command = f"{torchrun} --rdzv-endpoint=$MASTER_ADDR:$MASTER_PORT job.py"
    done = cli.ringdoctor("run", *target(lab), "--exec", "--", "sh", "-c", command, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("trained")) == (0, 2), done.stderr


@pytest.mark.parametrize(
    "seed",
    [1, 3, 5, *(pytest.param(seed, marks=pytest.mark.slow) for seed in [*range(6, 20), 35, 55, 116, 174])],
)
def test_a_random_cluster(lab, judges, seed):
    """`python -m benchmarks.random_clusters` runs 200 of them."""
    trial = run_trial(lab, judges, seed)
    assert trial.mistakes == [], trial
