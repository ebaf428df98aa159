import json

import pytest

from ringdoctor.api.explain import explain
from ringdoctor.model.errors import InputError
from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.logs.cases import TCP
from tests.support.logs.writing import answer, connected, explained, steps, table, trained
from tests.support.needs import public_data


def titan(ranks, rate, word="wps"):
    lines = [f"Building 1-D device mesh with ['dp'], [{ranks}]", *steps(1, 90), *steps(4, rate)]
    return [line.replace("tps: ", f"\x1b[34m{word}: ") for line in lines]


def megatron(ranks, rate):
    line = f" iteration  7/ 100 | throughput per GPU (TFLOP/s/GPU): {rate} | lm loss: 8.1E+00 |"
    return [f"using world size: {ranks}, data-parallel size: {ranks}", line, line]


def compared(folder, ours, theirs):
    (folder / "one.log").write_text("\n".join(theirs))
    return explained(folder, ours, baseline=folder / "one.log")


@pytest.mark.parametrize("word", ["wps", "tps"])
def test_poor_scaling(word, tmp_path):
    (finding,) = compared(tmp_path, titan(32, 1786, word), titan(8, 7357, word)).findings
    assert (finding.id, finding.severity) == ("perf.poor-scaling", "warning")
    assert finding.summary.startswith(
        "1,786 tokens/s per GPU on 32 GPUs is 24% of the baseline's 7,357 on 8 GPUs."
    )
    assert [quote.file[-7:] for quote in finding.evidence] == [f"{tmp_path}/0.log"[-7:], "one.log"]


def test_good_scaling_is_a_detail(tmp_path):
    report = compared(tmp_path, megatron(32, 380.5), megatron(8, 410.0))
    assert report.verdict == "healthy"
    assert "380.5 TFLOP/s per GPU on 32 GPUs is 93%" in report.details[-1]


def test_poor_scaling_is_tied_to_the_transport_and_follows_its_cause(tmp_path):
    ours = connected(1, first="ib0:10.1.0.1", **TCP) + megatron(2, 100.0)
    report = compared(tmp_path, ours, megatron(8, 410.0))
    assert [finding.id for finding in report.findings[:2]] == ["rdma.no-device", "perf.poor-scaling"]
    assert "TCP" in report.findings[1].summary


def test_a_baseline_inside_the_jobs_folder_is_not_part_of_the_job(tmp_path):
    compared(tmp_path, titan(32, 1786), titan(8, 7357) * 9)
    done = ringdoctor("explain", tmp_path, "--baseline", tmp_path / "one.log", "--format=json", "--strict")
    assert (done.returncode, alarms(report_of(done))) == (1, [("perf.poor-scaling", [])])


def test_nothing_to_compare(tmp_path):
    with pytest.raises(InputError, match="baseline holds no throughput"):
        compared(tmp_path, trained(1), connected(1))
    report = compared(tmp_path, megatron(32, 380.5), titan(8, 7357))
    assert "no tokens/s per GPU" in report.not_checked[0].why


def test_a_network_is_not_expected_to_match_nvlink(tmp_path):
    assert answer(compared(tmp_path, table(43.8), table(235.2))) == "healthy"
    assert answer(compared(tmp_path, table(3.1), table(235.2))) == "perf.poor-scaling"


def test_a_table_with_old_mac_line_ends(tmp_path):
    (tmp_path / "job.log").write_text("\r".join(table(10.5)[:1] + table(20.5)), newline="")
    assert explain(tmp_path).tables[0].rows == [["nccl-tests", "2", "20.50", "1,073,741,824"]]


def test_public_nccl_tests_tables():
    folder = public_data("data/nccl-tests")
    for known in json.loads((folder / "index.json").read_text()):
        report = explain(folder / known["file"])
        rows = report.tables[-1].rows
        _, sizes, peak, size = next((row for row in rows if "all_reduce" in row[0]), rows[0])
        assert (report.job.ranks, int(sizes)) == (known["ranks"], known["rows"]), known
        not_judged = any("speed was not judged" in finding.summary for finding in report.findings)
        assert report.verdict == ("unknown" if not_judged else "healthy"), known
        assert not (not_judged and float(peak) >= 100), known
        assert (float(peak), int(size.replace(",", ""))) == (
            known["peak_busbw_GBps"],
            known["peak_at_bytes"],
        ), known
