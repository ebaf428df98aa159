"""What the agent makes of the driver's answers, with a stand-in for NVML and libcuda."""

import subprocess

import msgspec
import pytest

from ringdoctor.agent.facts import gpus
from ringdoctor.agent.runtime.core import Agent
from ringdoctor.model.facts import Facts, Gpu
from ringdoctor.nccl import devices
from tests.support.needs import need_program

STAND_IN = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static int knob(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }
struct process { unsigned pid; unsigned long long memory; unsigned instance[2]; };
struct fabric { unsigned char cluster[16]; int status; unsigned clique; unsigned char state; };
const char *nvmlErrorString(int status) { return ""; }
int nvmlInit_v2(void) { sleep(knob("NVML_SECONDS")); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, long *handle) { *handle = index; return 0; }
int nvmlDeviceGetName(long gpu, char *to) { strcpy(to, gpu && knob("MIXED") ? "fast" : "slow"); return 0; }
int nvmlDeviceGetPciInfo_v3(long gpu, char *info) { sprintf(info + 36, "00000000:E%ld:00.0", gpu); return 0; }
int nvmlDeviceGetNvLinkState(long gpu, int link, unsigned *up) { *up = 1; return link < 36 ? 0 : 2; }
int nvmlDeviceGetGpuFabricInfo(long gpu, struct fabric *info) {
    memset(info->cluster, knob("CLUSTER"), 16); info->clique = 7; info->state = 3; return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v2(long gpu, unsigned *count, struct process *all) {
    *count = 1; all[0].pid = 5; return 0;
}
int nvmlSystemGetProcessName(unsigned pid, char *name) {
    strcpy(name, knob("MPS") ? "/usr/bin/nvidia-cuda-mps-server" : "python"); return 0;
}
int nvmlDeviceGetMPSComputeRunningProcesses_v2(long gpu, unsigned *count, struct process *all) {
    *count = gpu; all[0].pid = 6; return 0;
}
int cuInit(int flags) { sleep(knob("CUDA_SECONDS")); return 0; }
int cuDeviceGetCount(int *count) { *count = getenv("CUDA_VISIBLE_DEVICES") ? 1 : 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = knob("MIXED") ? 1 - ordinal : ordinal; return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { sprintf(id, "0000:E%d:00.0", device); return 0; }
int cuDeviceGetAttribute(int *value) { *value = 1; return 0; }
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    build = [need_program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(build, input=STAND_IN, text=True, check=True)
    (folder / "libcuda.so.1").symlink_to("libnvidia-ml.so.1")

    def facts(timeout=30, has_fabric=False, **env):
        found = gpus.read(Agent(print, {"LD_LIBRARY_PATH": str(folder), **env}), timeout, has_fabric)
        return msgspec.convert({"hostname": "node", "env": env, "gpus": found}, Facts)

    return facts


@pytest.mark.parametrize(
    ("env", "order"),
    [({}, [0, 1]), ({"MIXED": "1"}, [1, 0]), ({"MIXED": "1", "CUDA_VISIBLE_DEVICES": "0"}, [1])],
)
def test_mixed_gpus_are_in_the_order_of_cuda(read, env, order):
    assert [gpu.index for gpu in devices.visible(read(**env))] == order


@pytest.mark.parametrize(("mps", "busy"), [("0", [True, True]), ("1", [False, True])])
def test_an_mps_server_keeps_a_gpu_busy_only_with_clients(read, mps, busy):
    assert [devices.is_busy(gpu) for gpu in read(MPS=mps).gpus.devices] == busy


@pytest.mark.parametrize(("name", "busy"), [("NVIDIA H200", True), ("NVIDIA GH200 480GB", False)])
def test_pages_that_stay_in_coherent_memory_are_no_user(name, busy):
    assert devices.is_busy(Gpu(0, name, memory_used=20 << 30, processes=0)) == busy
    assert devices.is_busy(Gpu(0, name, memory_used=20 << 30, processes=1))


@pytest.mark.parametrize(("byte", "cluster", "clique"), [("0", None, None), ("94", "5e" * 16, 7)])
def test_the_nvlink_cluster(read, byte, cluster, clique):
    found = read(CLUSTER=byte).gpus
    assert (found.devices[0].cluster, found.devices[0].clique, found.devices[0].nvlinks) == (
        cluster,
        clique,
        36,
    )
    assert (found.imex_channels is None) == (cluster is None)


@pytest.mark.slow
@pytest.mark.parametrize(("cuda_seconds", "status"), [("6", 0), ("60", None)])
def test_a_slow_driver_costs_no_inventory(read, cuda_seconds, status):
    found = read(10, has_fabric=True, NVML_SECONDS="6", CUDA_SECONDS=cuda_seconds).gpus
    assert (len(found.devices), found.cuda_status) == (2, status)
