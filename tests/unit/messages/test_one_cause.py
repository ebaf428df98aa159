"""Every message in the table gets one cause, whichever command meets it."""

import re

import pytest

from ringdoctor import messages
from ringdoctor.causes import catalogue
from ringdoctor.logs.read.tracebacks import is_about_communication, read_errors
from ringdoctor.messages.table import HARMLESS, NO_CAUSE
from ringdoctor.model.snapshot import Attempt, RankResult
from ringdoctor.rules.diagnose import diagnose
from tests.support import samples
from tests.support.logs.writing import explained
from tests.support.snapshots import cluster, node

# Each command has words of its own for a failure that no message explains.
UNEXPLAINED = {"job.collective-failed", "job.rank-failed", "job.undetermined"}
TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>']


def printed(line):
    """The lines as a rank prints them: NCCL's behind its header, and an exception below its traceback."""
    if re.match(r"(\S+ )?NCCL (INFO|WARN) ", line):
        return [f"node01:701:801 [0] {line}"]
    return [*TRACEBACK, line] if re.match(r"[\w.]*(Error|Exception)(:|$)", line) else [line]


def cause(report):
    errors = [finding.id for finding in report.findings if finding.severity == "error"]
    return None if not errors or errors[0] in UNEXPLAINED else errors[0]


def by_check(lines):
    log, error = (lines[:-3], lines[-1]) if TRACEBACK[0] in lines[:-1] else (lines, "the process exited")
    snapshot = cluster(node(1, gpus=1), node(2, gpus=1))
    error = error.removeprefix("RuntimeError: ")  # as the agent reports it
    ranks = [RankResult("node01", 0, "init", error, log), RankResult("node02", 1, "init")]
    snapshot.attempts.append(Attempt("nccl", False, {}, ranks))
    return cause(diagnose(snapshot))


def by_run(folder, lines):
    (folder / "node01").mkdir(exist_ok=True)
    for name in ("node01/rank0.err", "output.log"):
        (folder / name).write_text("\n".join(lines) + "\n")
    rank = samples.rank(
        0,
        status=1,
        ended=900.1,
        errors=read_errors([(900, line) for line in lines]),
        lost_contact=is_about_communication(lines),
        stderr_file=str(folder / "node01/rank0.err"),
    )
    return cause(samples.replayed(folder, "failure", samples.sample(rank)))


def by_explain(folder, lines):
    return cause(explained(folder, lines))


def answers(folder, lines):
    return {"check": by_check(lines), "run": by_run(folder, lines), "explain": by_explain(folder, lines)}


def one_of_each_meaning():
    """Rules see a row's kind and cause, so rows that share both take the same path."""
    return list({(message.kind, message.cause): message for message in messages.every()}.values())


@pytest.mark.parametrize("rows", [one_of_each_meaning, pytest.param(messages.every, marks=pytest.mark.slow)])
def test_every_message_gets_the_cause_of_its_row_under_check_run_and_explain(tmp_path, rows):
    wrong = []
    for message in rows():
        expected = None if message.cause in NO_CAUSE | UNEXPLAINED else message.cause
        given = answers(tmp_path, printed(message.example))
        if set(given.values()) != {expected}:
            wrong.append(f"{message.example}: {expected} in the table, but {given}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["transport/nvls.cc:254 NCCL WARN Cuda failure 101 'invalid device ordinal'"], "gpu.nvls"),
        (
            [
                "transport/nvls.cc:254 NCCL WARN Cuda failure 101 'invalid device ordinal'",
                "RuntimeError: NCCL error. Last error: Cuda failure 101 'invalid device ordinal'",
            ],
            "gpu.nvls",
        ),
        (["init.cc:254 NCCL WARN Cuda failure 101 'invalid device ordinal'"], "gpu.invalid-ordinal"),
        (["RuntimeError: CUDA error: no kernel image is available for execution"], "gpu.driver-mismatch"),
        (["alloc.h:60 NCCL WARN HIP failure 'out of memory'"], "gpu.out-of-memory"),
        (["transport/nvls.cc:254 NCCL WARN Cuda failure 2 'out of memory'"], "gpu.out-of-memory"),
        (
            ["alloc.h:60 NCCL WARN Failed to CUDA calloc 1024 bytes", "RuntimeError: GPU is lost"],
            "gpu.hardware",
        ),
    ],
)
def test_lines_that_could_be_read_two_ways_get_one_cause(tmp_path, lines, expected):
    given = answers(tmp_path, [part for line in lines for part in printed(line)])
    assert given == dict.fromkeys(("check", "run", "explain"), expected)


def test_a_rank_that_died_explains_the_connections_that_failed_after_it():
    snapshot = cluster(node(1), node(2))
    log = printed("ib.cc:1 NCCL WARN NET/IB: Got completion with error 12, opcode 0, len 0, vendor err 129")
    ranks = [
        RankResult("node01", 0, "all-reduce", "ncclAllReduce: unhandled system error", log),
        RankResult("node02", 1, "all-reduce", "the process was killed by signal 11"),
    ]
    snapshot.attempts.append(Attempt("nccl", False, {}, ranks))
    assert [(found.id, found.nodes) for found in diagnose(snapshot).errors] == [
        ("job.collective-failed", ["node02"])
    ]


def test_every_row_is_complete_and_is_the_one_that_its_example_finds():
    wrong = []
    for message in messages.every():
        if message.cause not in NO_CAUSE:
            catalogue.require_known(message.cause)
        assert message.source, message.expression
        assert (message.cause == HARMLESS) == (message.kind == messages.Kind.HARMLESS), message.expression
        if message not in [found for found, _ in messages.matches(message.example)]:
            wrong.append(f"{message.kind.value}: {message.example}")
    assert not wrong, "\n".join(wrong)


def test_every_kind_has_a_row():
    assert {message.kind for message in messages.every()} == set(messages.Kind) - {messages.Kind.OUTPUT}
