"""`healthy` needs evidence for what was asked."""

import json
import shutil

import pytest

import ringdoctor
from ringdoctor.model.facts import Gpus, SetupFailure, SharedMemory, Software
from ringdoctor.model.findings import Finding, Report, ignoring, judged, not_started
from ringdoctor.model.snapshot import Attempt, RankResult
from ringdoctor.report.phrases import headline
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.survey.layout import choose_layout
from tests.support.needs import ROOT
from tests.support.snapshots import cluster, node

DEAD = Gpus(status=9, error="Driver Not Loaded")


def cpu(number, **fields):
    facts = node(number, **{"software": Software("2.11.0"), **fields})
    facts.gpus = None
    return facts


def checked(*nodes, collective="auto", launcher="ssh"):
    """The report after whichever collective the check would choose has passed."""
    snapshot = cluster(*nodes, collective=collective)
    snapshot.launcher = launcher
    layout, snapshot.skipped = choose_layout(snapshot)
    if layout:
        ranks = [RankResult(name, rank, "done") for rank, name in enumerate(layout.gpus)]
        snapshot.attempts = [
            Attempt(layout.backend, layout.through_torch, diagnose(snapshot).settings, ranks)
        ]
    return diagnose(snapshot)


def outcome(report):
    return report.verdict, report.exit_status(), report.exit_status(strict=True)


def alarms(report):
    return [(finding.id, finding.nodes) for finding in report.findings if finding.severity != "note"]


def busy(number):
    facts = node(number)
    for gpu in facts.gpus.devices:
        gpu.processes = 1
    return facts


@pytest.mark.parametrize(
    ("nodes", "collective", "why"),
    [
        ([cpu(1), cpu(2)], "nccl", "no free NVIDIA GPU on node[01-02]"),
        ([node(1), busy(2)], "auto", "the GPUs on node02 are in use"),
        ([cpu(n, other_gpus="AMD", granted_gpus=8) for n in (1, 2)], "auto", "AMD GPUs of node[01-02]"),
        ([cpu(n, software=Software("2.11.0", rocm="7.0")) for n in (1, 2)], "torch", "AMD GPUs"),
        ([cpu(n, unread={"gpus": "timed out"}) for n in (1, 2)], "auto", "could not be read"),
        ([cpu(n, granted_gpus=8, gpus_optional=True) for n in (1, 2)], "auto", "no free NVIDIA GPU"),
        ([node(n, software=Software("2.11.0")) for n in (1, 2)], "auto", "no CUDA build of torch"),
    ],
)
def test_without_an_nccl_collective_gpu_nodes_are_unknown(nodes, collective, why):
    report = checked(*nodes, collective=collective)
    assert outcome(report) == ("unknown", 0, 1)
    assert ("No NCCL collective ran: " in headline(report), why in headline(report)) == (True, True)
    assert "Verified" not in headline(report)
    assert outcome(checked(*nodes, collective="none")) == ("healthy", 0, 0)


@pytest.mark.parametrize(("make", "proof"), [(node, "an NCCL"), (cpu, "a Gloo")])
def test_the_collective_that_fits_the_nodes_makes_them_healthy(make, proof):
    report = checked(make(1), make(2))
    assert outcome(report) == ("healthy", 0, 0)
    assert headline(report) == f"no findings. Verified by {proof} all-reduce on 2 nodes."


def test_torch_was_asked_for_and_is_absent():
    nodes = [cpu(n, software=Software()) for n in (1, 2)]
    assert [checked(*nodes, collective=how).verdict for how in ("torch", "auto")] == ["unknown", "healthy"]


def test_a_running_job_is_pointed_out():
    assert "A job is running on node02" in headline(checked(node(1), busy(2), collective="none"))
    assert headline(checked(node(1), busy(2))).endswith("use `ringdoctor attach`.")


@pytest.mark.parametrize(
    ("launcher", "granted", "gpus", "missing"),
    [
        ("slurm", 4, None, True),
        ("slurm", 4, Gpus(), True),
        ("slurm", 4, node(2).gpus, True),
        ("slurm", 2, node(2).gpus, False),
        ("kubernetes", 1, None, True),
        ("ray", 2, None, True),
        ("ray", 4, node(2).gpus, False),
        ("ssh", None, DEAD, True),
        ("slurm", 0, DEAD, False),
    ],
)
def test_missing_gpus(launcher, granted, gpus, missing):
    odd = node(2, granted_gpus=granted)
    odd.gpus = gpus
    found = alarms(checked(node(1), odd, node(3), launcher=launcher))
    assert (found == [("gpu.missing", ["node02"])]) if missing else ("gpu.missing" not in dict(found))


def test_a_failed_setup_is_one_finding_without_secrets():
    failures = [SetupFailure("login --token hunter2", 1, "refused"), SetupFailure("x=$(login)", 1)]
    report = checked(cpu(1), cpu(2, software=Software(), setup_failures=failures))
    assert alarms(report) == [("node.setup-failed", ["node02"])]
    (row,) = report.findings[0].evidence
    assert ("refused" in row.text, "hunter2" in row.text) == (True, False)


def test_ignoring_a_finding_proves_nothing():
    small = SharedMemory(64 << 20, 64 << 20)
    assert ignoring(checked(node(1), node(2, shm=small)), ["host"]).verdict == "healthy"
    assert ignoring(checked(busy(1), node(2, shm=small)), ["host"]).verdict == "unknown"
    failed = judged(Report(findings=[Finding(id="job.rank-failed", severity="error", summary="It raised.")]))
    assert (failed.verdict, ignoring(failed, ["job"]).verdict) == ("faulty", "unknown")


def test_only_proven_settings_are_promised_to_work():
    def twins(make):
        nodes = [make(1), make(2)]
        for facts in nodes:
            facts.env["NCCL_SOCKET_IFNAME"] = "absent"
        return checked(*nodes)

    assert "The job will work" in headline(twins(node))
    assert (bool(twins(busy).settings), "The job will work" in headline(twins(busy))) == (True, False)


def test_a_job_that_was_not_started_is_not_healthy():
    report = not_started(checked(cpu(1), cpu(2)))
    assert (report.verdict, headline(report)) == ("unknown", "no findings. The job was not started.")


def test_one_machine_claims_no_network():
    report = ringdoctor.check(collective="none")
    assert report.verified is None
    assert "This is one machine, so no network between nodes was tested." in headline(report)


@pytest.fixture
def run_folder(tmp_path):
    return shutil.copytree(ROOT / "tests/data/runs/0.1.0", tmp_path / "run")


def end_with(folder, **ending):
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | ending))
    (folder / "report.json").write_text('{"verdict": "healthy"}')
    for log in [folder / "output.log", *folder.glob("node*/*")]:
        log.write_text("step 1\n")


def test_explain_agrees_with_a_failed_run(run_folder):
    own = json.loads((run_folder / "report.json").read_text())["findings"]
    report = ringdoctor.explain(run_folder)
    assert (report.verdict, alarms(report)) == ("faulty", [(found["id"], found["nodes"]) for found in own])


@pytest.mark.parametrize(("status", "verdict"), [(0, "healthy"), (130, "unknown"), (None, "unknown")])
def test_explain_knows_how_a_run_ended(run_folder, status, verdict):
    end_with(run_folder, status=status, failed=False)
    assert ringdoctor.explain(run_folder).verdict == verdict


@pytest.mark.parametrize(("status", "found"), [(130, [("job.stall", ["node10"])]), (0, [])])
def test_explain_gives_the_last_stall_unless_the_job_got_over_it(run_folder, status, found):
    end_with(run_folder, status=status, failed=False)
    for number in (2, 10):
        stall = {"id": "job.stall", "severity": "error", "summary": "It waits.", "nodes": [f"node{number}"]}
        (run_folder / f"stall-{number}.json").write_text(
            json.dumps({"verdict": "faulty", "findings": [stall]})
        )
    assert alarms(ringdoctor.explain(run_folder)) == found


def test_explain_adds_the_fault_that_a_run_was_forced_past(run_folder):
    snapshot = json.loads((run_folder / "snapshot.json").read_text())
    snapshot["facts"]["node02"]["shm"] = {"size": 0, "free": 0}
    (run_folder / "snapshot.json").write_text(json.dumps(snapshot))
    assert ("host.shm", ["node02"]) in alarms(ringdoctor.explain(run_folder))[1:]


def test_explain_on_a_run_that_was_not_started(run_folder):
    end_with(run_folder)
    for path in [run_folder / "run.json", run_folder / "output.log", *run_folder.glob("node*/*")]:
        path.unlink()
    assert headline(ringdoctor.explain(run_folder)) == "no findings. The job was not started."


def test_explain_still_reads_the_logs_beside_a_damaged_report(run_folder):
    (run_folder / "report.json").write_text("{")
    assert "is damaged" in ringdoctor.explain(run_folder).not_checked[-1].why
