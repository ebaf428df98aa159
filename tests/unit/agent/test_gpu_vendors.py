"""A GPU vendor is one entry of a registry, and its status codes mean what they did in stored snapshots."""

import subprocess

import msgspec
import pytest

from ringdoctor.agent.facts import gpus, variables
from ringdoctor.agent.gpu import vendors
from ringdoctor.agent.runtime.core import Agent
from ringdoctor.model.facts import Facts, Gpus
from ringdoctor.nccl import devices
from tests.support.needs import need_program

STAND_IN = """
#include <stdlib.h>
const char *nvmlErrorString(int status) { return "as NVML words it"; }
int nvmlInit_v2(void) { return atoi(getenv("DRIVER")); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, void **handle) { return index ? atoi(getenv("GPU")) : 0; }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    build = [need_program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(build, input=STAND_IN, text=True, check=True)
    return folder


def read(folder, driver=0, gpu=0):
    environ = {"LD_LIBRARY_PATH": str(folder), "DRIVER": str(driver), "GPU": str(gpu)}
    return gpus.read(Agent(print, environ), 30, has_fabric=False)


@pytest.mark.parametrize(
    ("driver", "gpu", "faults"),
    [
        (0, 0, [None, None, None]),
        (0, 15, [None, None, "broken"]),
        (0, 999, [None, None, "broken"]),
        (0, 4, [None, None, "unavailable"]),
        (18, 0, ["version-mismatch"]),
        (9, 0, ["unavailable"]),
    ],
)
def test_the_agent_and_an_old_snapshot_give_a_status_one_meaning(folder, driver, gpu, faults):
    found = read(folder, driver, gpu)
    assert [part.pop("fault", None) for part in (found, *found.get("devices", []))] == faults
    old = msgspec.convert(found, Gpus)
    assert [part.fault for part in (old, *old.devices)] == faults


def test_a_registered_vendor_brings_its_own_library_and_variable(folder, monkeypatch):
    (folder / "libother.so").symlink_to("libnvidia-ml.so.1")
    other = vendors.NVIDIA._replace(
        name="other", management_library="libother.so", visibility_variables=("OTHER_GPUS",)
    )
    for module in (gpus, variables):
        monkeypatch.setattr(module, "VENDORS", [other, vendors.NVIDIA])
    env = variables.recorded({"OTHER_GPUS": "1", "CUDA_VISIBLE_DEVICES": "0"})
    facts = msgspec.convert({"hostname": "node", "env": env, "gpus": read(folder)}, Facts)
    assert (facts.gpus.vendor, [gpu.index for gpu in devices.visible(facts)]) == ("other", [1])
