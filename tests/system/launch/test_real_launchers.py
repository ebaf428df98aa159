"""The commands in docs/launchers, on hosts with a compose bridge and their own names on loopback."""

import json
import re
import shlex
import sys

import pytest

from ringdoctor.lab import faults
from tests.support.cli import alarms, ringdoctor
from tests.support.jobs import DDP, debian_names, write
from tests.support.labs import check, target
from tests.support.needs import ROOT, cached, need

# On CPUs DeepSpeed would first compile an all-reduce through shared memory, which Gloo does not need.
NOTHING_COMPILED = "import deepspeed; deepspeed.ops.__compatible_ops__.clear()\n"
CONFIG = """\
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config: {deepspeed_multinode_launcher: pdsh, zero_stage: 1}
num_machines: 1
num_processes: 8
machine_rank: 0
"""
# It stands in for a server, which needs GPUs, and only tells what it was given.
SERVER = """\
#!/bin/sh
echo "$VLLM_HOST_IP $*"
"""


@pytest.fixture
def nodes(lab, spools):
    hosts = lab.add_hosts(2)
    for host in hosts:
        faults.container_bridge(host)
    debian_names(lab, hosts)
    return hosts


def python_with_launchers():
    need(
        cached("launchers/ready").exists(),
        "the launchers are not installed; scripts/setup-launchers does that",
    )
    return cached("launchers/bin/python")


def documented(page):
    """Return the first `ringdoctor run` of a page, without its choice of nodes."""
    text = (ROOT / "docs/launchers" / page).read_text()
    return shlex.split(re.search(r"^ringdoctor run --hosts \S+ (.*)", text, re.MULTILINE)[1])


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", ["accelerate.md", "lightning.md", "deepspeed.md"])
def test_four_ranks_train_one_model(lab, nodes, tmp_path, page):
    script = documented(page)[-1]
    (tmp_path / "examples").mkdir()
    write(
        tmp_path, (NOTHING_COMPILED if page == "deepspeed.md" else "") + (ROOT / script).read_text(), script
    )
    (tmp_path / "hosts").write_text("node01 slots=2\nnode02 slots=2\n")
    where = ["--hostfile", "hosts", "--via", lab.via, "--python", python_with_launchers()]
    quick = ["--env", "OMP_NUM_THREADS=1", "--env", "DS_ACCELERATOR=cpu", "--setup", f"HOME={tmp_path}"]
    done = ringdoctor("run", *where, *quick, *documented(page), cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "starting 4 ranks on node[01-02], master 10." in done.stderr
    ends = re.findall(r"\[(node0\d).*?rank (\d) of 4: weights (\S+)", done.stdout)
    assert sorted(end[:2] for end in ends) == [
        ("node01", "0"),
        ("node01", "1"),
        ("node02", "2"),
        ("node02", "3"),
    ]
    assert len({end[2] for end in ends}) == 1


@pytest.mark.slow
def test_deepspeed_in_accelerates_config_file_needs_no_pdsh(nodes, run, tmp_path):
    python = python_with_launchers()
    write(tmp_path, CONFIG, "config.yaml")
    launch = ["accelerate", "launch", "--config_file", "config.yaml", DDP]
    done = run("--python", python, "--setup", f"HOME={tmp_path}", "--", *launch)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "--num_machines=2 --num_processes=2" in done.stderr
    assert "[node02 rank1]" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_the_users_torchrun_makes_one_job(nodes, run, backend):
    done = run("--", "torchrun", f"--rdzv-backend={backend}", DDP)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "added to torchrun: --nnodes=2 --nproc_per_node=1" in done.stderr


def test_a_server_gets_addresses_that_its_peers_reach(nodes, run, tmp_path):
    write(tmp_path, SERVER, "vllm").chmod(0o755)
    done = run("--setup", f"PATH={shlex.quote(str(tmp_path))}:$PATH", *documented("serving.md"))
    assert done.returncode == 0, done.stdout + done.stderr
    first, second = sorted(done.stdout.splitlines())
    assert re.fullmatch(r"\[node01.*\] 10.77.0.1 serve .* --node-rank=0 --master-addr=10.77.0.1 .*\d", first)
    assert re.fullmatch(
        r"\[node02.*\] 10.77.0.2 serve .* --node-rank=1 --master-addr=10.77.0.1 .*--headless", second
    )


def test_a_master_on_the_bridge_is_refused_before_the_launcher_starts(nodes, run):
    done = run("--python", sys.executable, "--", "torchrun", "--master-addr=172.18.0.1", DDP)
    assert (done.returncode, "you set MASTER_ADDR" in done.stderr) == (1, True), done.stderr


def test_env_prints_the_master_and_check_judges_a_servers_address(lab, nodes):
    done = ringdoctor("env", *target(lab), "--collective=none", "--master", "--format=json")
    assert {values["MASTER_ADDR"] for values in json.loads(done.stdout).values()} == {"10.77.0.1"}
    report = check(lab, "--env", "VLLM_HOST_IP=172.18.0.1")
    assert ("rendezvous.unreachable", ["node01", "node02"]) in alarms(report)
