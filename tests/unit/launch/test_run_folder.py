"""Run folders as each release wrote them."""

import json
import shutil

import pytest

from ringdoctor import follow
from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.jobs import BOTH
from tests.support.needs import ROOT


@pytest.fixture(params=sorted((ROOT / "tests/data/runs").iterdir()), ids=lambda path: path.name)
def folder(request, tmp_path):
    """In each, rank 1 on node02 exited with status 3."""
    return shutil.copytree(request.param, tmp_path / "logs")


def test_follow_gives_the_output_the_status_and_the_diagnosis(folder, capfd):
    outcome = follow(folder)
    assert capfd.readouterr().out.startswith((folder / "output.log").read_text())
    assert (outcome.status, outcome.failed) == (3, True)
    (stored,) = json.loads((folder / "report.json").read_text())["findings"]
    (finding,) = outcome.report.findings
    assert (finding.id, finding.nodes, finding.summary) == ("job.rank-failed", ["node02"], stored["summary"])
    assert [one.text for one in finding.evidence] == [one["text"] for one in stored["evidence"]]


def test_the_snapshot_in_it_opens(folder):
    report = report_of(ringdoctor("report", folder / "snapshot.json", "--format", "json"))
    assert (alarms(report), list(report["nodes"])) == ([], BOTH)


def test_the_folder_itself_is_not_reported_as_healthy(folder):
    done = ringdoctor("report", folder)
    assert (done.returncode, f"is in {folder}/snapshot.json" in done.stderr) == (2, True)
