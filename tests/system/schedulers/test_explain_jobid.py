"""`explain --jobid` against a real SLURM controller."""

import pytest

from tests.support.cli import COMMAND, alarms, report_of, without_crash
from tests.support.labs import eventually
from tests.support.logs.writing import trained
from tests.support.slurm import one_node_cluster


@pytest.fixture(scope="module")
def slurm():
    with one_node_cluster() as cluster:
        yield cluster


def explained(slurm, job):
    return without_crash(slurm.run(*COMMAND, "explain", "--jobid", job, "--format", "json"))


def test_the_output_and_the_script_are_found(slurm, tmp_path):
    (tmp_path / "said").write_text("\n".join(trained(1, adapters=None, lacks=None)) + "\n")
    script = "#!/bin/bash\nexport NCCL_IB_DISABLE=1\nsrun cat said\n"
    job = slurm.submit(tmp_path, script, "--output=train.txt")
    assert eventually(lambda: job not in slurm.queue(), 60)
    report = report_of(explained(slurm, job))
    assert [cause for cause, _ in alarms(report)] == ["rdma.disabled"]
    assert "NCCL_IB_DISABLE=1 on line 2" in report["findings"][0]["summary"]


def test_a_node_that_failed_is_known_from_the_state_alone(slurm, tmp_path):
    job = slurm.submit(tmp_path, "#!/bin/bash\nsleep 60\n", "--no-requeue", "--output=/dev/null")
    assert eventually(lambda: slurm.queue().get(job) == "RUNNING", 60)
    slurm.run("scontrol", "update", f"NodeName={slurm.nodes[0].name}", "State=DOWN", "Reason=test")
    assert eventually(lambda: slurm.queue().get(job) != "RUNNING", 60)
    report = report_of(explained(slurm, job))
    assert [cause for cause, _ in alarms(report)] == ["node.unreachable"]
    assert "The job's output" in [gap["what"] for gap in report["not_checked"]]


def test_an_unknown_job_is_refused(slurm):
    done = explained(slurm, "999")
    assert (done.returncode, "knows no job 999" in done.stderr) == (2, True)
