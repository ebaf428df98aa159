import json

from ringdoctor.api.explain import explain
from tests.support.logs.writing import answer
from tests.support.needs import public_data

# This log's rings run over InfiniBand ports and over a RoCE port, as its label's own evidence says.
# The label's `network` has only NCCL's name for both.
CORRECTED_JOBS = {"whole-fail-ib-retry-exceeded-2.4": {"network": "IB+RoCE"}}


def test_labelled_public_logs_get_no_wrong_cause_and_few_shrugs():
    labels = sorted(public_data("data/logs").glob("*/expected.json"))
    missed = {}
    for path in labels:
        label, report = json.loads(path.read_text()), explain(sorted(path.parent.glob("*.log")))
        if answer(report) not in (label["cause"], *label["also_ok"]):
            missed[path.parent.name] = answer(report)
        job = label.get("job", {}) | CORRECTED_JOBS.get(path.parent.name, {})
        assert {key: getattr(report.job, key) for key in job} == job, path
    assert set(missed.values()) <= {"unknown"}, missed
    assert len(missed) <= 0.03 * len(labels), missed
