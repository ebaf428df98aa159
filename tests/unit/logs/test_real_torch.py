"""What the installed torch really prints and dumps, over Gloo on loopback."""

import os
import socket
import subprocess
import sys

import pytest

from ringdoctor.api.explain import explain
from tests.support.logs.writing import answer
from tests.support.needs import need_module

START = """
import datetime, os, time, torch, torch.distributed as dist
store = os.environ.get("STORE")
place = {"rank": int(os.environ["RANK"]), "world_size": 2} if store else {}
dist.init_process_group("gloo", init_method=store, timeout=datetime.timedelta(seconds=120), **place)
rank = dist.get_rank()
dist.all_reduce(torch.ones(4))
"""
DIES = """
if rank == 1:
    raise KeyError("labels")
dist.all_reduce(torch.ones(4))
"""
SKIPS = """
work = rank == 0 and dist.all_reduce(torch.ones(8), async_op=True)
with open(f"trace_{rank}", "wb") as file:
    file.write(torch._C._distributed_c10d._dump_fr_trace())
while not os.path.exists(f"trace_{1 - rank}"):
    time.sleep(0.05)
os._exit(0)
"""


def run(folder, script, *environments):
    need_module("torch")
    (folder / "job.py").write_text(START + script)
    base = {name: value for name, value in os.environ.items() if name not in ("RANK", "MASTER_ADDR")}
    base |= {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "100"}
    ranks = []
    for number, extra in enumerate(environments):
        with (folder / f"{number}.log").open("w") as log:
            command = [sys.executable, "job.py"]
            ranks.append(subprocess.Popen(command, cwd=folder, env=base | extra, stdout=log, stderr=log))
    try:
        for rank in ranks:
            rank.wait(200)
    finally:
        for rank in ranks:
            rank.kill()
    return explain(folder)


def pair(folder, **extra):
    return [{"STORE": f"file://{folder}/.store", "RANK": str(rank), **extra} for rank in (0, 1)]


def test_a_rank_that_dies(tmp_path):
    finding = run(tmp_path, DIES, *pair(tmp_path)).findings[0]
    assert finding.summary == "Rank 1 failed with an error of its own: KeyError: 'labels'."
    assert finding.evidence[-1].text.startswith("echo: RuntimeError")


def test_a_rank_that_skips_a_collective(tmp_path):
    finding = run(tmp_path, SKIPS, *pair(tmp_path)).findings[0]
    assert finding.summary.startswith(
        "Rank 1 never called collective 2 of process group 0 (all_reduce [8] Float"
    )


@pytest.mark.slow
def test_no_launcher(tmp_path):
    assert answer(run(tmp_path, "", {})) == "rendezvous.env-missing"


@pytest.mark.slow
def test_an_absent_interface(tmp_path):
    assert answer(run(tmp_path, "", *pair(tmp_path, GLOO_SOCKET_IFNAME="nosuch0"))) == "socket.no-interface"


@pytest.mark.slow
def test_a_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as owner:
        port = str(owner.getsockname()[1])
        report = run(
            tmp_path, "", {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        )
    assert (answer(report), port in report.findings[0].fix) == ("rendezvous.port-in-use", True)


def launched(folder, script, *launcher):
    need_module("torch")
    (folder / "job.py").write_text(script)
    command, env = [sys.executable, *launcher, "job.py"], os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with (folder / "job.log").open("w") as log:
        assert subprocess.run(command, cwd=folder, env=env, stdout=log, stderr=log, timeout=200).returncode
    return explain(folder / "job.log").findings[0]


@pytest.mark.slow
def test_a_rank_is_not_blamed_for_a_peer_that_left_with_status_0(tmp_path):
    script = f"{START}\nif rank == 1: os._exit(0)\ndist.all_reduce(torch.ones(4))"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    found = launched(
        tmp_path, script, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"
    )
    assert (found.id, "went away" in found.summary, found.nodes) == ("job.rank-failed", True, [])


@pytest.mark.slow
def test_a_spawned_rank_that_exits(tmp_path):
    script = "import os, torch\ndef main(rank): os._exit(3 * rank)\n"
    script += "if __name__ == '__main__': torch.multiprocessing.spawn(main, nprocs=2)"
    assert launched(tmp_path, script).summary == "Local rank 1 ended first, with status 3."
