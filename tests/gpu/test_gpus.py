"""`bench --gpus` on a real GPU, which lab hosts share. With -s it prints its figures."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ringdoctor.agent.stress import cublas
from ringdoctor.model import storage
from tests.support.bench.labs import bench
from tests.support.cli import alarms, ringdoctor
from tests.support.gpu import need_gpu
from tests.support.labs import eventually, processes
from tests.support.needs import need_program

pytestmark = pytest.mark.gpu

TORCH = """
import json, statistics, time, torch

def median_seconds(work, seconds):
    batches, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(50):
            work()
        stop.record()
        stop.synchronize()
        batches.append(start.elapsed_time(stop) / 1000 / 50)
    return statistics.median(batches[len(batches) // 2 :])

a, b, c = (torch.randn(8192, 8192, dtype=torch.half, device="cuda") for _ in range(3))
torch.mm(a, b, out=c)
matrix = 2 * 8192**3 / median_seconds(lambda: torch.mm(a, b, out=c), 3.2)
source = torch.randint(1 << 62, (1 << 27,), device="cuda")
target = torch.empty_like(source)
memory = 2 * source.nbytes / median_seconds(lambda: target.copy_(source), 0.4)
print(json.dumps({"matrix": matrix, "memory": memory}))
"""
RIVAL = """
import os
from ringdoctor.agent.gpu import libcuda
from ringdoctor.agent.stress import kernels

parent, cuda = os.getppid(), libcuda.Cuda(0)
work, data = kernels.Kernels(cuda), cuda.allocate(1 << 30)
print("ready", flush=True)
while os.getppid() == parent:
    for _ in range(100):
        work.fill(data, 1 << 30, 0)
    cuda.synchronize()
"""
ONE_BAD_WORD = """
import ctypes
from ringdoctor.agent.gpu import libcuda
from ringdoctor.agent.stress import kernels

cuda, size = libcuda.Cuda(0), 64 << 20
work, data = kernels.Kernels(cuda), cuda.allocate(size)
work.fill(data, size, 5)
clean = work.verify(data, size, 5)
cuda.clear(ctypes.c_void_p(data.value + size - 8), 8)
print(clean, work.verify(data, size, 5), work.verify(data, size, 6))
"""


@pytest.fixture(autouse=True)
def one_gpu(monkeypatch):
    need_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")


@pytest.fixture
def meddled(tmp_path):
    library = tmp_path / "libcublas.so.meddler"
    source = Path(__file__).with_name("meddler.c")
    subprocess.run([need_program("cc"), "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    (tmp_path / "rival.py").write_text(RIVAL)
    rival = "exec " + shlex.join([sys.executable, str(tmp_path / "rival.py")])
    env = {"LD_PRELOAD": library, "MEDDLE_CUBLAS": cublas.find(os.environ), "MEDDLE_RIVAL": rival}
    return [f"--env={name}={value}" for name, value in env.items()]


def examine(lab, tmp_path, *args):
    report = bench(lab, "--collective=none", "--save", tmp_path / "gpus.json", *args)
    print(ringdoctor("report", tmp_path / "gpus.json").stdout)
    snapshot = storage.load(tmp_path / "gpus.json")
    print(*snapshot.gpu_tests or [], sep="\n")
    assert eventually(lambda: not any(processes(host) for host in lab.hosts.values()))
    return report, snapshot


def test_the_pattern_test_counts_exactly_the_words_that_differ():
    done = subprocess.run([sys.executable, "-c", ONE_BAD_WORD], capture_output=True, text=True)
    assert done.stdout.split() == ["0", "1", str(8 << 20)], done.stderr


def test_matrix_and_memory_figures_agree_with_torch(lab, tmp_path):
    lab.wire(lab.add_hosts(1))
    report, snapshot = examine(lab, tmp_path, "--gpus", "--seconds=0.2")
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", TORCH]))
    (test,) = snapshot.gpu_tests
    print(f"bench {test.rates}, torch {theirs}")
    assert (report["verdict"], test.failed) == ("healthy", {})
    assert {name: test.rates[name] for name in theirs} == pytest.approx(theirs, rel=0.05)


def test_a_rival_and_a_wrong_result_are_each_named_on_their_own_host(lab, tmp_path, meddled):
    """The hosts take turns on the GPU, and node01 has it undisturbed."""
    lab.wire(lab.add_hosts(3))
    faults = "--env=MEDDLE_CROWDS=node02", "--env=MEDDLE_SPOILS=node03"
    report, snapshot = examine(lab, tmp_path, "--gpus", "--seconds=0.1", *meddled, *faults)
    assert alarms(report) == [("gpu.hardware", ["node03"]), ("perf.slow-gpu", ["node02"])]
    assert [test.wrong["matrix"] for test in snapshot.gpu_tests] == [0, 0, 1, 0]


def test_a_soak_takes_turns_with_nccl(lab, tmp_path):
    lab.wire(lab.add_hosts(2))
    quick = "--collective=nccl", "--ops=all-reduce", "--min-size=1M", "--max-size=1M", "--seconds=0.1"
    report, snapshot = examine(lab, tmp_path, "--soak=2", *quick)
    assert (snapshot.bench.backend, len(snapshot.soak)) == ("nccl", 6)
    assert all(part.transfers and all(gpu.rates for gpu in part.gpus) for part in snapshot.soak)
    assert [cause for cause, _ in alarms(report) if "gpu" in cause] == []
