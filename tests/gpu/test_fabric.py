"""`check` and `explain` on the software fabric, each judged by a separate job on the real NCCL.

The labs can share the GPU: pytest -m gpu -n 3 tests/gpu/test_fabric.py
With many more, the driver takes so long to start each rank that the jobs time out.
"""

import shutil

import pytest

from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.gpu import need_gpu
from tests.support.soft_fabric.hosts import own_lab
from tests.support.soft_fabric.scenarios import BROADER, SCENARIOS

pytestmark = pytest.mark.gpu

SOONER = {"NCCL_IB_TIMEOUT": "16"}
"""A dead port then fails after 2 s and not after 30."""


def cases():
    """Those that need no later NCCL than torch's."""
    return [pytest.param(scenario, id=name) for name, scenario in SCENARIOS.items() if not scenario.since]


def explained(job):
    return report_of(ringdoctor("explain", *job.logs, "--format", "json"))


def keep(job, folder, name):
    """Leaves a job's logs in the test's folder, since the lab's goes with the lab."""
    for log in job.logs:
        shutil.copy(log, folder / f"{name}-{log.name}")
    return job


@pytest.mark.parametrize("scenario", cases())
def test_the_verdict_is_what_nccl_does(scenario, tmp_path):
    need_gpu()
    with own_lab(scenario.nodes, SOONER | scenario.settings, real_gpu=True) as fabric:
        options = ["--format", "json", "--timeout", "15", "--save", tmp_path / "snapshot.json"]
        report = report_of(ringdoctor("check", *fabric.flags, *options))
        errors = [finding["id"] for finding in report["findings"] if finding["severity"] == "error"]
        job = keep(fabric.all_reduce(send_receive=True, seconds=15), tmp_path, "plain")
        if errors and job.passed:  # NCCL's tree can hold a port that its ring does not
            job = keep(fabric.all_reduce({"NCCL_ALGO": "Tree"}, seconds=15), tmp_path, "tree")
        from_logs = explained(job)
        own = [report["settings"].get(host.name, {}) for host in fabric.hosts]
        fixed = keep(fabric.all_reduce(own, send_receive=True), tmp_path, "fixed") if any(own) else None
    print(alarms(report), report["settings"], "| explain:", alarms(from_logs))

    assert bool(errors) == (not job.passed)
    assert scenario.passes or not job.passed
    causes = [cause for cause, _ in alarms(report)]
    # The scenarios record an all-reduce alone. A send and receive takes every near port, a dead one too.
    cause = scenario.cause or (None if job.passed else "rdma.unreachable")
    assert causes[:1] == ([cause] if cause else [])
    assert job.passed or scenario.cause or any(nic.dead for nic in scenario.first.nics)
    if job.passed:
        assert all(finding["severity"] != "error" for finding in from_logs["findings"])
        assert {cause for cause, _ in alarms(from_logs)} <= set(causes)
        assert not any("NCCL_IB_DISABLE" in values for values in own)
        return
    assert fixed, "no setting was derived"
    assert (report["verified"], fixed.passed) == ("nccl", True)
    assert from_logs["findings"][0]["id"] in {errors[0], *BROADER.get(errors[0], ())}
    can_keep_rdma = len(scenario.first.names) > 1 or errors[0] in ("rdma.pkey", "rdma.gid", "rdma.gdr-off")
    assert bool(fixed.ports) or not can_keep_rdma, "the fix gives up a fabric that it could have kept"
