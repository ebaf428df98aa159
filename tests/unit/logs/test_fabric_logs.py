"""`explain` on the real NCCL's logs from the software fabric, against the causes that `check` names."""

import pytest

from ringdoctor.api.explain import explain
from tests.support.needs import public_data
from tests.support.soft_fabric.scenarios import BROADER, SCENARIOS

LOGS = "prototypes/soft-fabric/results/gpu-2.28.9"
CRASHED = "mlx5-without-libmlx5"
"""These logs have no scenario. They end without a word."""


def findings(name):
    return explain(sorted(public_data(f"{LOGS}/{name}").glob("*.log"))).findings


def names(*, passes):
    found = {folder.name for folder in public_data(LOGS).iterdir()} - {CRASHED}
    return sorted(name for name in found if SCENARIOS[name].passes == passes)


def test_a_job_that_passed_gets_no_error_and_no_warning_that_check_would_not_give():
    alarms = {
        name: [(finding.id, finding.severity) for finding in findings(name) if finding.severity != "note"]
        for name in names(passes=True)
    }
    assert len(alarms) >= 20
    assert {name: found for name, found in alarms.items() if found} == {
        name: [(SCENARIOS[name].cause, "warning")] for name in ("ib-no-gdr", "hca-selects-nothing")
    }


def test_a_job_that_failed_gets_its_cause_or_an_honest_broader_one():
    answers = {name: findings(name)[0].id for name in names(passes=False)}
    assert len(answers) >= 17
    for name, answer in answers.items():
        cause = SCENARIOS[name].cause
        assert answer in {cause, *BROADER.get(cause, ())}, name
    assert findings(CRASHED)[0].id == "job.undetermined"


@pytest.mark.parametrize("name", ["ib-phb", "near-slow-far-fast", "near-slow-sys-fast"])
def test_an_adapter_far_from_the_gpu_is_a_note(name):
    assert ("rdma.gdr-off", "note") in [(finding.id, finding.severity) for finding in findings(name)]


def test_advice_on_memlock_is_conditional_where_the_log_shows_no_limit():
    assert "If it is already unlimited" in findings("reg-mr-refused")[0].summary
