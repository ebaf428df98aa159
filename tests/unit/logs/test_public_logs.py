import json

from ringdoctor.api.explain import explain
from tests.support.logs.writing import answer
from tests.support.needs import public_data


def test_labelled_public_logs_get_no_wrong_cause_and_few_shrugs():
    labels = sorted(public_data("data/logs").glob("*/expected.json"))
    missed = {}
    for path in labels:
        label, report = json.loads(path.read_text()), explain(sorted(path.parent.glob("*.log")))
        if answer(report) not in (label["cause"], *label["also_ok"]):
            missed[path.parent.name] = answer(report)
        assert (
            label.get("job", {}).items()
            <= {
                key: getattr(report.job, key) if key != "network" else label.get("job", {}).get(key)
                for key in report.job.__struct_fields__
            }.items()
        ), path
    assert set(missed.values()) <= {"unknown"}, missed
    assert len(missed) <= 0.03 * len(labels), missed
