from pathlib import Path

import pytest

from ringdoctor.causes import catalogue
from ringdoctor.model.findings import JobSummary
from tests.support.logs.cases import CASES, TCP
from tests.support.logs.writing import (
    ROCE,
    answer,
    begun,
    both,
    closed,
    connected,
    exited,
    explained,
    info,
    raised,
    second,
    started,
    steps,
    table,
    timeout,
    trained,
    warn,
)

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@every_case
def test_the_fault_is_named_with_the_logs_own_values(case, tmp_path):
    report = explained(tmp_path, *case.fault)
    assert (answer(report), report.verdict) == (case.cause, "faulty")
    finding = report.findings[0]
    assert case.says in finding.summary + finding.fix
    assert case.nodes in (None, finding.nodes)
    assert [other.id for other in report.findings if other.severity != "note"] == [case.cause]


@every_case
def test_the_look_alike_is_not(case, tmp_path):
    assert answer(explained(tmp_path, *case.twin)) == case.twin_is


@every_case
def test_quotes_stand_at_their_file_and_line(case, tmp_path):
    findings = explained(tmp_path, *case.fault).findings
    assert findings[0].evidence
    for finding in findings:
        catalogue.require_known(finding.id)
        for quote in finding.evidence:
            assert (
                quote.text.removeprefix("echo: ") in Path(quote.file).read_text().split("\n")[quote.line - 1]
            )


def test_the_job_is_rebuilt(tmp_path):
    report = explained(tmp_path, *both(trained, adapters=ROCE))
    assert report.job == JobSummary("2.27.5", hosts=2, ranks=2, network="RoCE", gdr=True)
    assert report.tables[0].rows == [["node[01-02]", "0-1", "2.27.5", "eth0", "RoCE", "yes", "finished init"]]
    assert list(report.nodes) == ["node01", "node02"]


def test_one_hosts_log_still_gives_the_jobs_size(tmp_path):
    report = explained(tmp_path, trained(1, **TCP))
    assert report.job == JobSummary("2.27.5", hosts=2, ranks=2, network="Socket", gdr=False)
    assert "1 of the job's 2 hosts" in report.details[0]


def test_gpudirect_is_null_without_network_channels(tmp_path):
    assert explained(tmp_path, trained(1, nodes=1)).job.gdr is None


def test_gpudirect_that_was_never_there_is_a_note(tmp_path):
    report = explained(tmp_path, *both(trained, gdr=False))
    assert (report.findings[0].id, report.findings[0].severity) == ("rdma.gdr-off", "note")


@pytest.mark.parametrize(
    ("files", "likeliest"),
    [
        (both(begun), "socket.blocked"),
        ([[*begun(n), info(n, "Bootstrap timings total 0.01")] for n in (1, 2)], "socket.mtu"),
        (both(started), "job.collective-mismatch"),
        ([[*trained(1), timeout(0)]], "job.collective-mismatch"),
        ([[*trained(1), closed(1)]], "job.rank-failed"),
        ([["# nThread 1 nGpus 2 minBytes 8", *connected(1, nodes=1)]], "gpu.p2p"),
    ],
)
def test_a_log_that_cannot_tell_says_what_is_likely_and_what_to_run(files, likeliest, tmp_path):
    report = explained(tmp_path, *files)
    note = report.findings[0]
    assert (report.verdict, note.id, report.exit_status(strict=True)) == ("unknown", "job.undetermined", 0)
    assert f"in order: {likeliest}" in note.summary
    assert note.evidence
    assert note.fix


def test_a_log_that_ends_with_its_connections_made_says_what_it_cannot_show(tmp_path):
    report = explained(tmp_path, *both(connected))
    assert (report.verdict, report.findings[0].id) == ("unknown", "job.undetermined")
    assert "Whether a collective finished" in [item.what for item in report.not_checked]


def test_slowness_does_not_pass_for_the_cause_of_a_failure(tmp_path):
    slow = CASES["switched off"].fault[0]
    report = explained(tmp_path, [*slow, timeout(0)])
    assert report.verdict == "unknown"
    assert ("rdma.disabled", "note") in [(finding.id, finding.severity) for finding in report.findings]


def test_independent_faults_are_all_reported(tmp_path):
    report = explained(tmp_path, CASES["shm"].fault[1], [warn(1, "Bootstrap : no socket interface found")])
    assert [(f.id, f.nodes) for f in report.errors] == [
        ("host.shm", ["node02"]),
        ("socket.no-interface", ["node01"]),
    ]


def test_the_echo_is_quoted_as_one(tmp_path):
    finding = explained(tmp_path, *CASES["exception"].fault).findings[0]
    assert [quote.text.startswith("echo: ") for quote in finding.evidence] == [False, True, True]


def test_the_earliest_of_several_own_errors_wins(tmp_path):
    late = [f"2026-03-01 10:20:35 {line}" for line in raised(0, "ValueError: second")]
    early = [f"2026-03-01 10:20:31 {line}" for line in raised(1, "KeyError: first")]
    assert "KeyError: first" in explained(tmp_path, late, early).findings[0].summary


def test_buffered_output_after_the_error_does_not_hide_it(tmp_path):
    files = second(*raised(1, "KeyError: 'labels'"), *steps(20), exited(1))
    assert answer(explained(tmp_path, *files)) == "job.rank-failed"


def test_an_error_long_outlived_is_not_blamed_for_a_later_timeout(tmp_path):
    lines = [*connected(1), *raised(0, "OSError: sample unreadable"), *steps(500), timeout(0)]
    assert answer(explained(tmp_path, lines)) == "unknown"


@pytest.mark.parametrize(
    "line",
    [
        info(1, "socketProgress: Connection closed by remote peer 10.0.0.9<40100>"),
        info(1, "Cuda failure 2 'out of memory'"),
        warn(1, "[Service thread] Accept failed Resource temporarily unavailable"),
        "pcieport 0000:00:01.0: PCIe Bus Error: severity=Corrected",
    ],
)
def test_last_words_of_a_job_that_worked(line, tmp_path):
    assert answer(explained(tmp_path, [*trained(1), line])) == "healthy"


def test_an_absurd_allocation_is_a_mismatch_and_not_a_full_gpu(tmp_path):
    error = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory."
    assert answer(explained(tmp_path, raised(0, error))) == "job.collective-mismatch"


def test_harmless_lines_are_listed(tmp_path):
    report = explained(tmp_path, trained(1, nodes=1, **TCP) + table(200.5))
    assert [finding.id for finding in report.findings] == ["job.harmless"]
    assert any("No device found" in quote.text for quote in report.findings[0].evidence)


def test_values_from_the_log_stay_one_word_in_commands(tmp_path):
    line = "[c10d] The IPv4 network addresses of ($x;`reboot`, 1) cannot be retrieved"
    assert explained(tmp_path, [line]).findings[0].fix.endswith("getent hosts '$x;`reboot`'")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "The node 'n2' has failed to send a keep-alive heartbeat to the rendezvous 'a' due to an error "
            "of type RendezvousConnectionError.",
            "unknown",
        ),
        ("NET/OFI Received an invalid tag 0 for device 0", "plugin.failed"),
        ("RuntimeError: ibv_modify_qp failed (errno 19) (Ib failure: No such device)", "rdma.gid"),
        (
            "[mca_btl_tcp_endpoint_complete_connect] connect() to 172.17.0.1 failed: Connection refused",
            "socket.wrong-interface",
        ),
        (
            "[mca_btl_tcp_endpoint_complete_connect] connect() to 10.0.0.1 failed: Connection refused",
            "unknown",
        ),
    ],
)
def test_a_message_on_its_own(line, expected, tmp_path):
    assert answer(explained(tmp_path, [line])) == expected


def test_a_quote_leaves_out_the_folders_in_which_rccl_was_built(tmp_path):
    said = "ibvwrap.cc:278 NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory"
    report = explained(tmp_path, [f"node01:41:52 [0] /build/rccl/hipify/src/misc/{said}"])
    assert (answer(report), report.findings[0].evidence[0].text) == ("rdma.memlock", said)
