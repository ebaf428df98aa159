"""The page in Chromium, the Prometheus file in promtool, and the terminal's matrix."""

import re
import subprocess

import click
import pytest

from ringdoctor.model import storage
from ringdoctor.model.findings import Evidence, Finding, Matrix, NotChecked, Report, Table
from ringdoctor.report import FORMATS, render
from ringdoctor.rules.diagnose import diagnose
from tests.support.bench.browser import inspect
from tests.support.bench.constructed import benched, checked
from tests.support.cli import ringdoctor
from tests.support.needs import need_program

MARKUP = '</pre></title><img src="x.png"><script>document.write("é")</script>\\'


def odd_report():
    name = MARKUP + "\x1b[31m"
    evidence = [Evidence(name, name)]
    finding = Finding(id="perf.slow-node", severity="error", nodes=[name], summary=name, evidence=evidence)
    finding.fix = f"{name}\n  {name}"
    nodes = [name, *(f"worker-{number}.a-long-service-name.default.svc" for number in range(40))]
    values = {name: {nodes[1]: 0.0}, nodes[1]: {nodes[2]: 5.0}}
    return Report(
        verdict="faulty",
        findings=[finding, finding],
        settings={name: {name: name}},
        details=[name],
        not_checked=[NotChecked(name, name)],
        tables=[Table(name, [name], [[name]])],
        matrices=[Matrix(name, "tcp", nodes, values, 5, dict.fromkeys(nodes, 5), [(name, nodes[1])])],
    )


def test_pages_in_a_browser(lab):
    reports = {count: diagnose(benched(checked(count), slow={2: 0.4})) for count in (2, 8, 256)}
    reports["blocked"] = diagnose(checked(300, gbit=0, blocked=lambda source, target: target == 77))
    reports["odd"] = odd_report()
    pages = {name: (render(report, "html"), 1100) for name, report in reports.items()}
    seen = inspect(lab, {**pages, "phone": (pages[8][0], 400)})

    for name, page in seen.items():
        assert (page["overflow"], page["loaded"], page["clipped"]) == (0, 0, 0), name
        assert not {"script", "img", "link"} & set(page["tags"]), name
        assert name == "phone" or (page["overlaps"] == 0 and page["smallestLabel"] >= 10), name
    for count in ("2", "8", "256"):
        assert seen[count]["lines"] == [12] * 10
        assert seen[count]["expected"] == ["expected 384 GB/s", "expected 338 GB/s"]
        assert "8 x NVIDIA H100" in seen[count]["text"]
    assert seen["8"]["blamed"] == ["node02"]
    assert len(seen["8"]["cells"]) == sum(map(len, reports[8].matrices[0].values.values()))
    assert "--exclude=node002" in seen["256"]["text"]
    assert (seen["256"]["tiles"], seen["256"]["blamed"]) == (256, ["node002"] * 2)
    assert seen["blocked"]["blamed"] == ["node077"] * 2
    assert "node078 to node077: fails" in seen["blocked"]["cells"]
    assert seen["odd"]["text"].count(MARKUP) >= 12


@pytest.mark.parametrize("command", ["explain", "lint"])
def test_every_report_can_be_a_page(tmp_path, command):
    path = tmp_path / "job.sh"
    path.write_text(
        "export NCCL_SOCKET_IFNAM=eth0\n"
        if command == "lint"
        else "a:1:1 [0] NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000\n"
    )
    page = ringdoctor(command, path, "--format", "html").stdout
    assert page.startswith("<!doctype html>")
    assert f"<code>{'env.unknown' if command == 'lint' else 'gpu.duplicate'}</code>" in page


def test_promtool_accepts_the_metrics():
    text = render(diagnose(benched(checked(8), slow={3: 0.5})), "prometheus")
    for each in (text, render(odd_report(), "prometheus"), render(diagnose(checked(4)), "prometheus")):
        command = [need_program("promtool"), "check", "metrics"]
        done = subprocess.run(command, input=each + "\n", capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")
        series = [line.rpartition(" ")[0] for line in each.splitlines() if line[0] != "#"]
        assert len(series) == len(set(series))
    values = dict(line.removeprefix("ringdoctor_").rsplit(" ", 1) for line in text.splitlines())
    assert values['verdict{verdict="faulty"}'] == values['node_excluded{node="node03"}'] == "1"
    assert values['node_excluded{node="node04"}'] == "0"
    assert (
        values['expected_busbw_bytes_per_second{collective="all-reduce",scope="cluster"}'] == "384000000000"
    )
    assert float(values['node_bytes_per_second{node="node03",method="nccl"}']) == pytest.approx(
        185e9, rel=0.03
    )


@pytest.mark.parametrize(
    ("count", "row"),
    [
        (4, r" 3 node03 +18\d +18\d +\. +18\d"),
        (20, r" 3 node03 [._]{20}"),
        (130, r"##_#{61}  node\[001-064\]"),
    ],
)
def test_the_terminal_matrix_stays_small(count, row):
    text = click.unstyle(render(diagnose(benched(checked(count), slow={3: 0.495}, all_pairs=count == 4))))
    block = next(part for part in text.split("\n\n") if part.startswith("All-gather between")).splitlines()
    assert any(re.fullmatch(f"  {row}", line) for line in block), "\n".join(block)
    assert len(block) <= 24
    assert max(map(len, block)) <= 100


def test_check_shows_its_matrix_only_when_something_fails():
    assert "Connections" not in render(diagnose(checked(4)))
    assert re.search(
        r"1 node01 +\. +# +X +#", click.unstyle(render(diagnose(checked(4, blocked=lambda a, b: b == 3))))
    )


def test_redaction_covers_every_format_and_the_earlier_run(tmp_path):
    storage.save(benched(checked(6)), tmp_path / "then")
    storage.save(benched(checked(5), slow={3: 0.5}), tmp_path / "now")
    for format in FORMATS:
        done = ringdoctor(
            "report", tmp_path / "now", "--compare", tmp_path / "then", "--redact", "--format", format
        )
        assert "host03" in done.stdout
        assert not re.search(r"node\[?0|10\.0\.0\.", done.stdout), format


def test_ignoring_a_slow_node_empties_the_exclude_list(tmp_path):
    storage.save(benched(checked(5), slow={3: 0.5}), tmp_path / "now")
    assert ringdoctor("report", tmp_path / "now", "--strict").returncode == 1
    done = ringdoctor("report", tmp_path / "now", "--strict", "--ignore", "perf", "--format", "json")
    assert (done.returncode, '"exclude": []' in done.stdout) == (0, True)
