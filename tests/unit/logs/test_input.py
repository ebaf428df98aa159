"""What can be given to the command, good and bad."""

import bz2
import gzip
import json
import random
import re

import pytest

from ringdoctor import messages
from ringdoctor.api.explain import explain
from ringdoctor.logs import events
from ringdoctor.logs.read import scan, sources
from ringdoctor.logs.read.blocks import LONGEST_QUOTE
from ringdoctor.model import storage
from ringdoctor.model.errors import InputError
from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.logs.cases import CASES
from tests.support.logs.writing import answer, both, connected, explained, info, steps, timeout, trained, warn
from tests.support.snapshots import cluster, node

FAULT = warn(2, "Bootstrap : no socket interface found")


def test_stdin_and_exit_status():
    done = ringdoctor("explain", "-", "--format", "json", input=FAULT)
    assert (done.returncode, alarms(report_of(done))) == (1, [("socket.no-interface", ["node02"])])
    assert report_of(done)["findings"][0]["evidence"][0]["file"] == "<stdin>"
    assert ringdoctor("explain", input="\n".join(trained(1))).returncode == 0


def test_redaction_leaves_no_name_or_address(tmp_path):
    extra = [
        "  host      : login7.cluster.example.org",
        "head7: hello, world_size=2",
        "ssh: connect to host far9 port 22: x",
    ]
    explained(tmp_path, *CASES["firewall"].fault, extra, CASES["name"].fault[0])
    (tmp_path / "0.log").rename(tmp_path / "node01.log")
    done = ringdoctor("explain", ".", "--redact", "--format", "json", cwd=tmp_path)
    assert alarms(report_of(done))
    assert not re.search(r"node0|node\[|10\.0\.0\.|login7|cluster\.example|far9|\bhead", done.stdout)


def test_terminal_escapes_from_the_log_are_not_printed(tmp_path):
    explained(tmp_path, [FAULT + " \x1b]0;title\x07\x1b[2J"])
    assert "\x1b" not in ringdoctor("explain", tmp_path).stdout


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"", "empty"),
        (b" \r\n\n", "empty"),
        (gzip.compress(b""), "empty"),
        (random.Random(1).randbytes(5000), "binary"),
        (b"\x7fELF\x02\x01\x01\0\0\0\x03\0>\0" * 99, "binary"),
        (b"\x1f\x8bnot gzip at all", "cannot be unpacked"),
    ],
    ids=["empty", "blank", "empty gzip", "random", "program", "false gzip"],
)
def test_an_unusable_file_is_refused_with_the_reason(content, why, tmp_path):
    (tmp_path / "job.log").write_bytes(content)
    for path in (tmp_path / "job.log", tmp_path):
        with pytest.raises(InputError, match=f"job.log: it .*{why}"):
            explain(path)


def test_missing_paths_and_empty_folders(tmp_path):
    done = ringdoctor("explain", tmp_path / "absent.log")
    assert (done.returncode, done.stdout) == (2, "")
    assert "no such file" in done.stderr
    with pytest.raises(InputError, match="No log file is in"):
        explain(tmp_path)
    with pytest.raises(InputError, match="name a log"):
        explain()


@pytest.mark.parametrize(
    "lines",
    [
        ["Preheat the oven.", "Step 1: mix"],
        ["epoch 3 loss 0.25"],
        ["Traceback (most recent call last):", "KeyError: 1"],
    ],
    ids=["prose", "one process", "some program"],
)
def test_unrelated_text_is_never_healthy_or_faulty(lines, tmp_path):
    report = explained(tmp_path, lines)
    assert report.verdict == "unknown"
    assert "Nothing here" in report.findings[0].summary


def test_a_run_folder(tmp_path):
    explained(tmp_path / "ranks", *both(trained))
    (tmp_path / "snapshot.json").write_text(json.dumps({"schema": 1, "warnings": [FAULT]}))
    (tmp_path / "train.py").write_text('retry_on = "CUDA out of memory"')
    (tmp_path / "core").write_bytes(bytes(range(256)))
    (tmp_path / "empty.log").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    report = explain(tmp_path, tmp_path / "ranks" / "0.log")
    assert (report.verdict, report.not_checked) == ("healthy", [])
    assert "in 2 files" in report.details[0]


def test_a_named_file_that_is_unusable_is_listed_beside_the_result(tmp_path):
    explained(tmp_path, [FAULT])
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"hello\n" * 99)[:-6])
    (tmp_path / "empty").touch()
    report = explain(tmp_path / "0.log", tmp_path / "empty", tmp_path / "cut.gz")
    assert answer(report) == "socket.no-interface"
    assert [item.what for item in report.not_checked[:2]] == [
        f"{tmp_path}/empty",
        f"the end of {tmp_path}/cut.gz",
    ]


def test_a_long_line_keeps_its_start_its_end_and_its_number(tmp_path):
    filler = "y" * 3 * sources.BLOCK
    for line in (f"{FAULT} {filler}", f"{filler} {FAULT}"):
        (quote,) = explained(tmp_path, ["bar 1\rbar 2\rbar 3", line]).findings[0].evidence
        assert (quote.line, len(quote.text) <= LONGEST_QUOTE) == (2, True)


def test_a_late_host_and_a_late_fault_are_found_behind_repetitions(tmp_path):
    channel = connected(1)[-2]
    lines = [*connected(1), *[channel] * 30_000, *connected(2, gdr=False), *[channel] * 9, *steps(20_000)]
    assert explained(tmp_path, lines).findings[0].nodes == ["node02"]
    (quote,) = explained(tmp_path, [*lines, FAULT]).findings[0].evidence
    assert quote.line == len(lines) + 1


def test_floods_are_bounded_and_declared(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MOST_OF_A_SHAPE", 900)
    monkeypatch.setattr(events, "MOST_EVENTS", 10)
    lines = [timeout(rank) for rank in range(2000)]
    scanner = scan.Scanner()
    scanner.read("flood", ["\n".join([*lines, ""]).encode()])
    log = scanner.log
    assert (len(log("watchdog")), log("watchdog")[-1].rank) == (500, 1999)
    assert "repetitions" in explained(tmp_path, lines).not_checked[-1].what


def test_every_repetition_in_a_pattern_is_bounded():
    """With lines of bounded length, that keeps the time linear."""
    for message in messages.every():
        bare = re.sub(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", "x", message.expression)
        assert not re.search(r"[*+]|\{\d*,\}", bare), message.expression
        assert len(message.anchor) > 3, message.expression
        assert message.pattern.flags & re.IGNORECASE


@pytest.mark.parametrize("seed", range(4))
def test_mangled_logs_never_crash(seed, tmp_path):
    chance = random.Random(seed)
    pool = [line for case in CASES.values() for lines in case.fault for line in lines] + [info(1, "x")]
    for _ in range(40):
        lines = []
        for line in chance.sample(pool, 30):
            cut = chance.randrange(len(line))
            digits = re.sub(r"\d+", lambda _: chance.choice(["0", "1", "9999999", "9" * 30]), line)
            lines.append(
                chance.choice([line, digits, line[:cut], line[cut:], line[:cut] + chance.choice(pool)])
            )
        assert explained(tmp_path, lines).verdict in ("healthy", "faulty", "unknown")


@pytest.mark.parametrize("level", range(1, 10))
def test_bzip2_of_every_level(tmp_path, level):
    (tmp_path / "job.log.bz2").write_bytes(bz2.compress(b"step 1\n", level))
    with sources.opened(*sources.find([tmp_path])) as stream:
        assert list(stream.blocks()) == [b"step 1\n"]


def test_quoted_lines_hold_no_secret(tmp_path):
    line = warn(1, "Could not open XML topology file https://me:hunter2@x/t.xml?sig=hunter2 DB_PASS=hunter2")
    (tmp_path / "job.log").write_text(f"{line} : No such file or directory\n")
    shown = repr(explain(tmp_path))
    assert "DB_PASS=*******" in shown
    assert "hunter2" not in shown


@pytest.mark.parametrize(
    ("line", "excluded"),
    [
        (warn(2, "Cuda failure 'uncorrectable ECC error encountered'"), ["node02"]),
        ("srun: error: Node failure on node02", ["node02"]),
        # SLURM names the node that ran the script here, and not the one that failed.
        ("slurmstepd: error: *** JOB 7 ON node01 CANCELLED AT 2026-03-01T10:20 DUE TO NODE FAILURE ***", []),
        ("slurmstepd-node01: error: *** JOB 7 ON node01 CANCELLED AT 10:20 DUE TO NODE FAILURE ***", []),
        (FAULT, []),
    ],
)
def test_only_a_fault_of_the_machine_excludes_its_node(line, excluded, tmp_path):
    report = explained(tmp_path, [*trained(1), *trained(2), line])
    assert (report.verdict, report.exclude) == ("faulty", excluded)


def test_a_file_for_another_command_names_that_command(tmp_path):
    storage.save(cluster(node(1)), tmp_path / "cluster.json")
    with pytest.raises(InputError, match="`ringdoctor report` reads it"):
        explain(tmp_path / "cluster.json")
    (tmp_path / "job.sbatch").write_text("srun torchrun train.py\n")
    assert "`ringdoctor lint`" in explain(tmp_path / "job.sbatch").not_checked[0].why
