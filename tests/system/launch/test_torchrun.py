"""Real torchrun and Gloo."""

import json
import os
import signal

import pytest

from tests.support.cli import COMMAND
from tests.support.gpu import torchrun
from tests.support.jobs import CHECKPOINTING, DDP, ODD_RANK, Running, debian_names, write
from tests.support.labs import eventually, target
from tests.support.needs import need_module, need_program
from tests.support.sshd import start_sshd


@pytest.fixture(autouse=True)
def _torch():
    need_module("torch")


@pytest.mark.slow
def test_ddp_over_ssh_on_debian_names(lab, tmp_path):
    nodes, client = lab.add_hosts(2), lab.add_host("client")
    debian_names(lab, nodes, [client])
    start_sshd(lab, nodes, client)
    done = client.run(*COMMAND, "run", "--hosts", "node[01-02]", "--", DDP, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("of 2 trained")) == (0, 2), done.stderr


@pytest.mark.slow
def test_ddp_fails_on_debian_names_without_ringdoctor(lab):
    nodes = lab.add_hosts(2)
    debian_names(lab, nodes)
    ends = torchrun(nodes, DDP, seconds=60)
    assert all(status != 0 and "trained" not in output for status, output in ends)
    assert any("127.0.1.1" in output for _, output in ends)


def test_arguments_arrive_exactly_and_signals_reach_every_rank(pair, lab, tmp_path):
    args = [
        "a b",
        "",
        "$$",
        "${local_rank}",
        "--n",
        "--",
        "--nnodes=9",
        "'\"\\*",
        "é\n",
        os.fsdecode(b"\xff"),
    ]
    job = write(
        tmp_path, "import json, os, sys\nprint(json.dumps([os.getcwd(), *sys.argv[1:]]))" + CHECKPOINTING
    )
    running = Running(tmp_path, "run", *target(lab), "--nproc-per-node", 2, "--", "python", job.name, *args)
    assert eventually(lambda: running.output.count("] training") == 4, 120), running.output
    running.process.send_signal(signal.SIGTERM)
    assert running.wait() == 0
    for place in ("node01 rank0", "node01 rank1", "node02 rank2", "node02 rank3"):
        own = [
            line.partition("] ")[2] for line in running.output.splitlines() if line.startswith(f"[{place}]")
        ]
        assert own == [json.dumps([str(tmp_path), *args]), "training", "got SIGTERM", "saved"]


def test_the_output_ends_with_the_rank_that_raised(pair, lab, tmp_path):
    running = Running(tmp_path, "run", *target(lab), write(tmp_path, ODD_RANK), "raise")
    assert running.wait() == 1
    ending = running.output.rpartition("ringdoctor: ")[2]
    assert "job.rank-failed  node02" in ending
    assert "Rank 1 on node02 failed first: ValueError: batch 7 has no labels" in ending
    assert "Connection" not in ending


def test_a_rank_that_cleans_up_before_it_prints_outlives_its_siblings_echo(pair, run, tmp_path):
    program = """
    import time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    try:
        dist.barrier()
        if rank == 3:
            raise ValueError("batch 7 has no labels")
        dist.all_reduce(torch.ones(4))
    finally:
        dist.destroy_process_group()
        time.sleep(4 * (rank == 3))
    """
    done = run("--nproc-per-node", 2, write(tmp_path, program))
    assert done.returncode == 1
    assert "Rank 3 on node02 failed first: ValueError: batch 7 has no labels" in done.stdout


def test_a_stall_names_the_sleeping_rank_and_leaves_the_job_running(pair, lab, tmp_path):
    need_program("py-spy")
    args = ["--stall-timeout", 3, "--run-dir", "logs", write(tmp_path, ODD_RANK), "sleep"]
    running = Running(tmp_path, "run", *target(lab), *args)
    assert eventually(lambda: "waiting for rank 1 on node02" in running.output, 150), running.output
    assert "job.py:11" in running.output
    assert any("all_reduce" in path.read_text() for path in tmp_path.glob("logs/node01/stall-*/rank0.stack"))
    assert running.process.poll() is None
    running.process.terminate()
    assert running.wait() == 143


def test_a_torch_that_cannot_be_imported(pair, run, tmp_path):
    (tmp_path / "site/torch").mkdir(parents=True)
    write(tmp_path / "site/torch", "__version__ = '2.8.0'", "version.py")
    write(tmp_path / "site/torch", "raise ImportError('libcudnn.so.9 is missing')", "__init__.py")
    done = run("--env", f"PYTHONPATH={tmp_path}/site", write(tmp_path, ""))
    assert done.returncode == 1
    assert "failed first: ImportError: libcudnn.so.9 is missing" in done.stdout
