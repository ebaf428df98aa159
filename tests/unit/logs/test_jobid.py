"""`--jobid` for a job that only the accounting database remembers. A live controller is a system test."""

import pytest

from ringdoctor.api.explain import explain
from ringdoctor.model.errors import InputError
from tests.support.logs.writing import answer, trained


@pytest.fixture
def accounted(tmp_path, monkeypatch):
    """Put a sacct that knows job 71 in this state on the PATH, and no scontrol."""

    def install(state):
        rows = f"71|{state}|0:0|{tmp_path}\n71.batch|CANCELLED|0:15|"
        (sacct := tmp_path / "sacct").write_text(f"#!/bin/sh\n[ $1 = --jobs=71 ] && echo '{rows}'\nexit 0\n")
        sacct.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    (tmp_path / "slurm-71.out").write_text("\n".join(trained(1)))
    (tmp_path / "slurm-710.out").write_text("RuntimeError: GPU is lost")
    return install


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("COMPLETED", "healthy"),
        ("OUT_OF_MEMORY", "host.oom-killed"),
        ("NODE_FAIL", "node.unreachable"),
        ("TIMEOUT", "unknown"),
        ("CANCELLED by 1000", "unknown"),
    ],
)
def test_the_state_is_read_with_the_jobs_own_output(accounted, state, expected):
    accounted(state)
    report = explain(jobid=71)
    assert answer(report) == expected
    assert any("time limit" in finding.summary for finding in report.findings) == (state == "TIMEOUT")


@pytest.mark.parametrize(("jobid", "said"), [(72, "knows no job 72"), ("--all", "not a SLURM job id")])
def test_a_job_that_cannot_be_found_is_refused(accounted, jobid, said):
    accounted("COMPLETED")
    with pytest.raises(InputError, match=said):
        explain(jobid=jobid)
