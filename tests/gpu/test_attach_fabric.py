"""`attach` beside a plain torchrun job that runs over two rails of the software fabric."""

import pytest

from tests.support.attach.stage import Stage, assert_named
from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.gpu import need_gpu
from tests.support.soft_fabric.hosts import own_lab
from tests.support.soft_fabric.layouts import Nic, node

pytestmark = pytest.mark.gpu
PATIENT = {"NCCL_IB_TIMEOUT": "24"}
"""NCCL then waits eight minutes for a dead port, so the job hangs instead of failing."""


def test_a_rail_that_dies_under_a_job(tmp_path):
    need_gpu()
    with own_lab(
        2 * [node(Nic(card="a", rate=200), Nic(card="a", rate=200))], PATIENT, real_gpu=True
    ) as fabric:
        job = Stage(tmp_path, 2)
        job.torchrun(fabric.hosts, env={**fabric.env, "NCCL_DEBUG": "INFO"})
        job.reach("even")
        attach = ["attach", "--hosts", "node[01-02]", "--via", fabric.lab.via, "--format", "json"]
        before = report_of(ringdoctor(*attach, "--seconds", 3))
        assert "via NET/IB" in (tmp_path / "job.log").read_text()
        assert (alarms(before), before["state"]) == ([], "moving")

        counters = "/sys/class/infiniband/mlx5_1/ports/1/counters"  # the software adapter keeps none
        fabric.hosts[1].shell(f"mkdir -p {counters}; echo 1000000 >{counters}/port_xmit_data")
        fabric.cut("node02", "mlx5_1", link_down=True)
        after = report_of(ringdoctor(*attach, "--save", tmp_path / "samples"))
    assert_named(after, "rdma.port-down", "mlx5_1")
