"""`ringdoctor report` on the samples of a job."""

import json

import pytest

from ringdoctor import InputError
from ringdoctor.api.replay import replay
from ringdoctor.model import recordings
from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.needs import ROOT
from tests.support.samples import LOADING, rank, sample, store

FROZEN = sample(rank(0, stack=0), rank(1, state="T"), stacks=[LOADING])


def test_report_replays_the_stall_in_a_run_folder(tmp_path):
    store(tmp_path, "stall", FROZEN, FROZEN)
    done = ringdoctor("report", tmp_path, "--format", "json")
    assert (done.returncode, alarms(report_of(done))) == (1, [("job.collective-mismatch", ["node02"])])


def test_a_folder_stands_for_its_failure_or_else_its_last_stall(tmp_path):
    assert recordings.find(tmp_path) is None
    for name in ("stall-9", "stall-10", "failure"):
        (tmp_path / f"{name}.samples.json").touch()
        assert recordings.find(tmp_path).name == f"{name}.samples.json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_was_saved_again_gives_the_same_findings(tmp_path, encoding):
    path = store(tmp_path, "stall", FROZEN, FROZEN)
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    (tmp_path / "copy").write_text(text, encoding=encoding, newline="\r\n")
    assert replay(recordings.find(tmp_path / "copy")).findings == replay(path).findings


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"schema":1', '"schema":2', "newer ringdoctor"),
        ('"stack":0', '"stack":5', "a stack that is not there"),
        ("]}]}", "", "not a whole file of samples"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, old, new, said):
    path = store(tmp_path, "stall", FROZEN)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=said):
        replay(path)


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        (
            "asleep",
            "The others are waiting for rank 1 on node02. It is at /home/me/job.py:11 in <module>, "
            "asleep. Seen for 1.3 s, in 2 samples.",
        ),
        ("raised", "Rank 1 on node02 failed first: ValueError: batch 7 has no labels"),
    ],
)
def test_samples_of_real_jobs_replay(name, summary):
    """`run` stored these for torchrun and Gloo on two lab hosts. Only their paths were shortened."""
    (finding,) = replay(ROOT / f"tests/data/samples/gloo-rank-{name}.samples.json").findings
    assert (finding.nodes, finding.summary) == (["node02"], summary)
