import json

import pytest

from ringdoctor.api.explain import explain
from ringdoctor.logs.read import ras
from ringdoctor.model.errors import InputError
from ringdoctor.rules.job.ras import analyse
from tests.support.logs.writing import answer, connected, explained, steps

HEAD = ["NCCL version 2.27.5 compiled with CUDA 12.8", "Errors", "======", "Warnings", "========"]
BEHIND = [
    "#0-0 (00000000005eed00) MISMATCH",
    "  Communicator ranks have different AllReduce operation counts",
    "  7 ranks have launched up to operation 1200",
    "  Rank 5 has launched up to operation 1199 -- GPU 1 managed by process 702 on node 10.0.0.2",
]
DEAD = [
    "DEAD",
    "  1 job process is considered dead (unreachable via the RAS network)",
    "  Process 702 on node 10.0.0.2 managing GPU 1",
    "#0-0 (00000000005eed00) INCOMPLETE",
    "  Missing communicator data from 1 rank",
    "  Rank 5 -- GPU 1 managed by process 702 on node 10.0.0.2",
]


def as_json(counts, missing=()):
    def rank(number):
        return {"rank": number, "host": f"10.0.0.{number + 1}", "pid": 700 + number}

    ranks = [{**rank(number), "collective_counts": {"AllReduce": n}} for number, n in enumerate(counts)]
    communicator = {"ranks": ranks, "missing_ranks": list(map(rank, missing))}
    return json.dumps({"communicators_count": 1, "communicators": [communicator]}, indent=2)


@pytest.mark.parametrize(("lines", "cause"), [(BEHIND, "job.collective-mismatch"), (DEAD, "job.rank-failed")])
def test_text(lines, cause, tmp_path):
    (finding,) = analyse(ras.read_status("\n".join(HEAD + lines)), {"10.0.0.2": "node02"})
    assert (finding.id, finding.nodes, "rank 5" in finding.summary.lower()) == (cause, ["node02"], True)
    from_log = explained(tmp_path, connected(2), [f"0: {line}" for line in HEAD + lines]).findings[0]
    assert (from_log.id, from_log.nodes, from_log.summary) == (cause, ["node02"], finding.summary)


def test_json(tmp_path):
    (tmp_path / "ras.json").write_text(as_json([9, 8, 9]))
    finding = explain(tmp_path).findings[0]
    assert (finding.summary[:17], finding.nodes) == ("Rank 1 launched 8", ["10.0.0.2"])
    assert "--pid 701" in finding.fix
    assert analyse(ras.read_status(as_json([9, 9], missing=[2])))[0].id == "job.rank-failed"


def test_agreement_and_a_passing_difference_are_no_finding(tmp_path):
    assert analyse(ras.read_status("\n".join(HEAD))) == analyse(ras.read_status(as_json([9, 9]))) == []
    assert answer(explained(tmp_path, connected(1) + BEHIND + steps())) == "healthy"


def test_damaged_json():
    with pytest.raises(InputError, match="RAS"):
        ras.read_status(as_json([1, 2])[:-20])
