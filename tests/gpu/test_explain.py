"""`explain` on the logs of plain torchrun jobs with real NCCL. Each job's exit status is the judge.

The labs can share the GPU: pytest -m gpu -n 4 tests/gpu/test_explain.py
"""

import sys

import pytest

from ringdoctor.api.explain import explain
from tests.support.gpu import need_gpu, torchrun
from tests.support.jobs import write
from tests.support.logs.writing import answer

pytestmark = pytest.mark.gpu

JOB = """
import datetime, os, sys, torch, torch.distributed as dist
torch.cuda.set_device(int(os.environ.get("DEVICE", 0)))
dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=15))
values = torch.ones(1 << 16, device="cuda")
for step in range(1, 5):
    if step == 3 and dist.get_rank() == 1:
        exec(os.environ.get("AT_STEP_3", ""))
    dist.all_reduce(values)
    print(f"step {step} loss {1e3 / values[0].item():.4f}", file=sys.stderr)
dist.destroy_process_group()
"""
LISTENS = "import socket, time; s = socket.create_server(('127.0.0.1', 28028)); time.sleep(40)"

SURVIVED = {
    "plain": "",
    "the port of RAS is taken": f'{sys.executable} -c "{LISTENS}" >/dev/null 2>&1 &',
    "a bad address for RAS": "export NCCL_RAS_ADDR=nowhere",
    "RAS on another host's address": "export NCCL_RAS_ADDR=10.9.9.9:28028",
    "no tuner": "export NCCL_TUNER_PLUGIN=libnccl-tuner-absent.so",
    "no profiler": "export NCCL_PROFILER_PLUGIN=absent",
    "no folder for the topology": "export NCCL_TOPO_DUMP_FILE=/absent/topo.xml",
    "no topology file": "export NCCL_TOPO_FILE=/absent/topo.xml",
    "too many channels": "export NCCL_MIN_NCHANNELS=999 NCCL_MAX_NCHANNELS=2",
    "odd threads": "export NCCL_NTHREADS=100 NCCL_LL128_NTHREADS=7",
    "too many sockets": "export NCCL_SOCKET_NTHREADS=99 NCCL_NSOCKS_PERTHREAD=1 NCCL_MAX_NCHANNELS=1",
    "a word for a number": "export NCCL_MIN_CTAS=many NCCL_P2P_LEVEL=near",
    "IPv6": "export NCCL_SOCKET_FAMILY=AF_INET6",
    "no CollNet": "export NCCL_COLLNET_ENABLE=1",
    "every subsystem": "export NCCL_DEBUG_SUBSYS=ALL",
    "old names": "export NCCL_ASYNC_ERROR_HANDLING=1 NCCL_BLOCKING_WAIT=1",
    "torch's own detail": "export TORCH_CPP_LOG_LEVEL=INFO TORCH_DISTRIBUTED_DEBUG=INFO",
    "torch's checks": "export TORCH_DISTRIBUTED_DEBUG=DETAIL TORCH_NCCL_DESYNC_DEBUG=1 LOGLEVEL=DEBUG",
    "calls that do not block": "export TORCH_NCCL_USE_COMM_NONBLOCKING=1",
    "no plugin of that name": "export NCCL_NET_PLUGIN=none",
    "an error that the job catches": "export AT_STEP_3='import traceback\ntry: 1/0\n"
    "except Exception: traceback.print_exc()'",
}
ONLY_NODE02 = '[ "$(hostname)" = node02 ] && '
FATAL = {
    "no such network": ("export NCCL_NET=Absent", {"plugin.failed", "env.bad-value"}),
    "no adapter for IB": ("export NCCL_NET=IB", {"rdma.no-device", "rdma.library-missing"}),
    "no such algorithm": ("export NCCL_ALGO=Rign", {"env.bad-value"}),
    "an algorithm that needs a switch": ("export NCCL_ALGO=NVLS", {"env.bad-value"}),
    "no such protocol": ("export NCCL_PROTO=Simpel", {"env.bad-value"}),
    "no graph file": ("export NCCL_GRAPH_FILE=/absent/graph.xml", {"host.pci-topology"}),
    "a topology that is no XML": ("export NCCL_TOPO_FILE=/etc/hosts", {"host.pci-topology"}),
    "a word for torch's number": ("export TORCH_NCCL_ASYNC_ERROR_HANDLING=true", {"env.bad-value"}),
    "a word for torch's level": ("export TORCH_DISTRIBUTED_DEBUG=1", {"env.bad-value"}),
    "a bad option of the allocator": (
        "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:1",
        {"env.bad-value"},
    ),
    "protocols that differ": (
        f"export NCCL_PROTO=LL\n{ONLY_NODE02}export NCCL_PROTO=Simple",
        {"env.differs"},
    ),
    "a protocol on one node only": (f"{ONLY_NODE02}export NCCL_PROTO=LL128", {"env.differs"}),
    "few open files": ("ulimit -n 45", {"host.open-files"}),
    "no such interface": ("export NCCL_SOCKET_IFNAME=absent0", {"socket.no-interface"}),
    "loopback": ("export NCCL_SOCKET_IFNAME=lo", {"socket.wrong-interface"}),
    "one host's id": ("export NCCL_HOSTID=same", {"gpu.duplicate"}),
    "a second GPU": (f"{ONLY_NODE02}export DEVICE=1", {"gpu.invalid-ordinal"}),
    "out of memory": ("export AT_STEP_3='torch.ones(1 << 42, device=0)'", {"gpu.out-of-memory"}),
    "an index out of range": (
        "export AT_STEP_3='values[torch.tensor([1 << 20], device=0)].item()'",
        {"job.rank-failed"},
    ),
    "killed": ("export AT_STEP_3='os.kill(os.getpid(), 9)'", {"host.oom-killed"}),
    "a crash": ("export AT_STEP_3='os.kill(os.getpid(), 11)'", {"job.rank-failed"}),
    "a rank leaves early": ("export AT_STEP_3='os._exit(0)'", {"job.rank-failed", "unknown"}),
}


def run(lab, folder, before):
    """Whether the job passed, and each host's output."""
    need_gpu()
    hosts = lab.add_hosts(2)
    lab.wire(hosts)
    ends = torchrun(hosts, write(folder, JOB), before=f"export NCCL_DEBUG=INFO\n{before}", seconds=45)
    return all(status == 0 for status, _ in ends), [output for _, output in ends]


def explained(folder, outputs):
    folder.mkdir()
    for number, output in enumerate(outputs):
        (folder / f"{number}.log").write_text(output)
    return explain(folder)


def as_if_buffered(output):
    """NCCL writes to stdout, which a pipe may deliver only after all of stderr."""
    return "\n".join(sorted(output.splitlines(), key=lambda line: " NCCL " in line)) + "\n"


@pytest.mark.parametrize("before", SURVIVED.values(), ids=SURVIVED)
def test_what_a_job_survives_is_no_fault(lab, tmp_path, before):
    passed, outputs = run(lab, tmp_path, before)
    quiet = ["\n".join(line for line in text.splitlines() if " NCCL INFO " not in line) for text in outputs]
    forms = {"printed": outputs, "buffered": map(as_if_buffered, outputs), "quiet": quiet}
    answers = {name: answer(explained(tmp_path / name, texts)) for name, texts in forms.items()}
    assert (passed, answers) == (True, dict.fromkeys(forms, "healthy"))


@pytest.mark.parametrize(("before", "causes"), FATAL.values(), ids=FATAL)
def test_what_ends_a_job_is_named(lab, tmp_path, before, causes):
    passed, outputs = run(lab, tmp_path, before)
    report = explained(tmp_path / "printed", outputs)
    assert (passed, answer(report) in causes) == (False, True), answer(report)
    if "AT_STEP_3" in before or before.startswith(ONLY_NODE02):
        assert "node01" not in report.findings[0].nodes, report.findings[0].summary
