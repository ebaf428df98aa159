"""What `healthy` needs: work at the end, from however few ranks, and no word of a failure after it."""

import json
import shlex

import pytest

from ringdoctor import messages
from ringdoctor.api.explain import explain
from tests.support.logs.writing import (
    CRASH,
    ENDED,
    LAUNCHED,
    answer,
    connected,
    exited,
    explained,
    info,
    init,
    losses,
    raised,
    table,
    timeout,
    trained,
    warn,
)

STORE_GONE = "[W301 10:20:30.000 TCPStore.cpp:125] [c10d] recvValue failed on SocketImpl(fd=9)"
NO_NAME = warn(1, "Net : error encountered when getting address info : Name or service not known")
LEFT_OPEN = "WARNING: destroy_process_group() was not called before program exit"
TEST = "# nThread 1 nGpus 1 minBytes 8 maxBytes 1073741824"
LETTERS = "ghjkmnpqrstuvwxyz"
SUMMARY = [f"summary item {one}{two}: fine" for one in LETTERS[:6] for two in LETTERS]


def bar(name, *counts, rest=""):
    """A bar as tqdm redraws it, on one line."""
    moved = [f"{name} 10%|#   | {count}/40 [00:08<01:12,  2.00it/s{rest}]" for count in counts]
    return "\r".join([f"{name}  0%|    | 0/40 [00:00<?, ?it/s]", *moved])


PAIRS = {
    "rank 0 alone reports": (losses(3), losses(2)),
    "a setting is no series": (losses(3), ["aux loss: 0.1"] * 4),
    "other names for the loss": ([f"avg_loss={n}.5" for n in (3, 2, 1)], ["avg_loss=1.5"] * 3),
    "an evaluation": ([f"Test:  [ {n}/90]" for n in (10, 20, 30)], ["Test:  [ 0/90]"]),
    "a result and a farewell": (["loss: 0.5", "Training time 1:02:03"], ["Training time 0:00:00"]),
    "a long bar with a result": ([bar("Epoch 0:", 33, rest=", my_train_loss=2.1")], [bar("Epoch 0:")]),
    "a bare bar counts at the end": ([bar("", 1, 2, 3)], [bar("", 1, 2, 3), *SUMMARY]),
    "a bar that is full at once": ([LAUNCHED, bar("", 4)], [LAUNCHED, "100%|##| 9/9 [00:00<00:00, 900it/s]"]),
    "a lone report counts at the end": ([LAUNCHED, "loss: 0.1"], [LAUNCHED, "loss: 0.1", *SUMMARY]),
    "a bar starts anew on its line": (
        [LAUNCHED, bar("Epoch 1:", 20, 40)],
        [LAUNCHED, bar("Epoch 1:", 20, 40) + "\r" + bar("Epoch 2:")],
    ),
    "the ranks leave under their launcher": (
        [LAUNCHED, LEFT_OPEN],
        [LEFT_OPEN],
    ),
    "a loss in quotes": (
        [f'{{"loss": "{n}.5"}}' for n in (3, 2, 1)],
        [*(f'{{"loss": "{n}.5"}}' for n in (3, 2, 1)), '{"loss": "nan"}'],
    ),
    "torchtitan 0.1 closes its group after a crash too": (
        [LAUNCHED, "[rank0]: Process group destroyed"],
        [LAUNCHED, "[rank0]: Process group destroyed."],
    ),
    "torch only informs": (
        [*losses(), "[I301 10:20:30.000 TCPStoreLibUvBackend.cpp:100] [c10d] closing the loop failed"],
        [*losses(), "[E301 10:20:30.000 TCPStoreLibUvBackend.cpp:100] [c10d] closing the loop failed"],
    ),
    "NCCL's start lands below the steps": (
        [*losses(), NO_NAME, *connected(1), init(1, "COMPLETE").replace("Init C", "Destroy C")],
        [*connected(1), *losses(), NO_NAME],
    ),
    "a rank leaves long after its last report": (
        ["[rank1]: loss: 0.5", *SUMMARY, LEFT_OPEN],
        ["[rank1]: loss: 0.5", *SUMMARY],
    ),
    "the loss recovers": ([*losses(), "loss: nan", "loss: 1.25"], [*losses(), "loss: nan", "loss: nan"]),
    "only the gradient overflows": (
        [*losses(), "{'loss': 1.25, 'grad_norm': nan}"],
        [*losses(), "{'loss': 0.0, 'grad_norm': nan}"],
    ),
    "the best loss starts out infinite": ([*losses(), "best loss: inf"], [*losses(), "train_loss=inf"]),
    "a launcher's buffered greeting": ([*losses(), LAUNCHED], [LAUNCHED, *losses(), LAUNCHED]),
    "verl takes one step": (["step:1 - actor/entropy:0.5", "Final validation metrics: None"], ["step:1"]),
    "the store closes as the ranks leave": (
        [*losses(), LEFT_OPEN, STORE_GONE],
        [*losses(), STORE_GONE],
    ),
    "a second test starts": ([TEST, *table(180.5), TEST, *table(180.5)], [TEST, *table(180.5), TEST]),
    "MLPerf's status": (
        [':::MLLOG {"key": "run_stop", "metadata": {"status": "success"}}'],
        [':::MLLOG {"key": "run_stop", "metadata": {"status": "aborted"}}'],
    ),
    "a tracker's own trouble": (
        [*losses(), "wandb: ERROR the upload failed"],
        [*losses(), "wandb: Waiting for the process to finish... (failed 1)."],
    ),
    "an error that is a measure": (
        [*losses(), "MEAN ERROR: 0.25", *SUMMARY],
        [*losses(), "ERROR no", *SUMMARY],
    ),
}


@pytest.mark.parametrize(("working", "twin"), PAIRS.values(), ids=PAIRS)
def test_work_and_what_only_resembles_it(tmp_path, working, twin):
    assert (answer(explained(tmp_path, working)), answer(explained(tmp_path, twin))) == ("healthy", "unknown")


def test_the_report_says_what_one_rank_cannot_show(tmp_path):
    gaps = [gap.what for gap in explained(tmp_path, losses()).not_checked]
    assert gaps == ["Whether several ranks took part", "NCCL's choice of network"]


def test_a_loss_that_is_not_a_number_is_quoted(tmp_path):
    note = explained(tmp_path, [*trained(1), "step: 4  loss: nan  tps: 7,000"]).findings[0]
    assert ("not a number" in note.summary, "loss: nan" in note.evidence[0].text) == (True, True)


def test_a_bar_for_loading_in_stderr_stands_only_if_it_never_moved(tmp_path):
    assert explained(tmp_path, losses(), [bar("Loading shards:", 40)]).verdict == "healthy"
    assert explained(tmp_path, losses(), [bar("Loading shards:")]).verdict == "unknown"


def test_an_exception_counts_in_a_program_that_trains(tmp_path):
    def failure(frame):
        return ["Traceback (most recent call last):", f'  File "{frame}", line 9, in run', "KeyError: 1"]

    assert answer(explained(tmp_path, [*losses(), *failure("/srv/fit.py")])) == "job.rank-failed"
    assert answer(explained(tmp_path, failure("/lib/torch/nn/module.py"))) == "job.rank-failed"
    assert answer(explained(tmp_path, failure("/lib/flask/app.py"))) == "unknown"


GRAVE = [
    "[ERROR] the shard has no index",
    "2026-03-01 10:20:30 | CRITICAL | giving up",
    "[rank1]:[E301 10:2",
    "E0301 10:20:30.000 701 agent.py:90] something new",
    "E20260301 10:20:30 701 agent.py:90] something new",
    'level=error msg="something new"',
    "[rank0]: Traceback (mo",
    "    raise ValueError(",
    "frame #3: main + 0x80",
    "slurmstepd: error: something new",
    "the main process got SIGTERM",
]


@pytest.mark.parametrize("line", GRAVE)
@pytest.mark.parametrize("before", [[], [ENDED]], ids=["at work", "finished"])
@pytest.mark.parametrize("after", [[], SUMMARY], ids=["last", "above a summary"])
def test_a_failure_in_any_words_counts_after_the_work_only(tmp_path, line, before, after):
    assert explained(tmp_path, [*losses(), *before, line, *after]).verdict == "unknown"
    assert explained(tmp_path, [line, *losses(), *before, *after]).verdict == "healthy"


def test_no_failure_in_the_table_passes_after_the_work(tmp_path):
    quiet = {messages.Kind.HARMLESS, messages.Kind.LIBRARY_WARNING}
    rows = {row.kind: row for row in messages.every() if row.cause != "fact" and row.kind not in quiet}
    verdicts = {kind: explained(tmp_path, [*losses(), row.example]).verdict for kind, row in rows.items()}
    assert [kind for kind, verdict in verdicts.items() if verdict == "healthy"] == []


@pytest.mark.parametrize("failure", [CRASH, [timeout(1)]], ids=["crash", "timeout"])
def test_a_log_that_is_cut_inside_its_failure(tmp_path, failure):
    text = "\n".join(failure)
    for size in range(len("[rank1]: Traceback ("), len(text), 3):
        assert explained(tmp_path, [*losses(), text[:size]]).verdict != "healthy", text[:size]


@pytest.mark.parametrize(
    ("nodes", "size", "verdict"), [(2, 1, "unknown"), (2, 16, "healthy"), (1, 1, "healthy")]
)
def test_one_rank_under_a_script_for_several_nodes(tmp_path, nodes, size, verdict):
    (tmp_path / "job.sh").write_text(f"#!/bin/bash\n#SBATCH --nodes={nodes}\npython train.py\n")
    explained(tmp_path, [f"world_size={size}", *losses()])
    report = explain(tmp_path)
    assert report.verdict == verdict
    assert verdict == "healthy" or report.findings[0].evidence[-1].line == 2


def devices(nodes, gpus, model):
    places = [(node, gpu) for node in range(nodes) for gpu in range(gpus)]
    return [
        f"#  Rank {rank} Group  0 Pid 701 on node0{node} device  {gpu} [0x1b] NVIDIA {model}"
        for rank, (node, gpu) in enumerate(places)
    ]


@pytest.mark.parametrize(
    ("judged", "twin"),
    [
        ([*devices(3, 4, "GH200"), *table(90.5)], [*devices(3, 8, "H100"), *table(90.5)]),
        ([*devices(2, 1, "H100"), *table(23.5)], [*devices(2, 1, "H100"), *table(5.5)]),
        ([*devices(1, 4, "A100 80GB PCIe"), *table(20.5)], [*devices(1, 4, "A100-SXM4-80GB"), *table(20.5)]),
        ([*connected(1), "# Avg bus bandwidth : 28.5"], [*connected(1), "# Avg bus bandwidth : 1.5"]),
    ],
    ids=["an adapter for each GPU", "one GPU on each node", "cards without NVLink", "an average alone"],
)
def test_a_table_is_judged_by_the_hardware_that_the_log_shows(tmp_path, judged, twin):
    assert (answer(explained(tmp_path, judged)), answer(explained(tmp_path, twin))) == ("healthy", "unknown")


@pytest.mark.parametrize("line", ["State: {} (exit code 0)", "7  train  gpu  8  {}  0:0", "7|train|{}|0:0"])
def test_the_state_that_seff_or_sacct_prints(tmp_path, line):
    def report(state):
        return explained(tmp_path, [*losses(), line.format(state)])

    assert "at its time limit" in report("TIMEOUT").findings[0].summary
    answers = [answer(report(state)) for state in ("OUT_OF_MEMORY", "NODE_FAIL", "COMPLETED")]
    assert answers == ["host.oom-killed", "node.unreachable", "healthy"]


def test_a_masked_connection_error_without_the_interfaces(tmp_path):
    line = warn(1, "socketStartConnect: Connect to 10.0.0.2<40100> failed : Software caused connection abort")
    assert answer(explained(tmp_path, [line])) == "socket.wrong-interface"
    assert answer(explained(tmp_path, [*losses(), line])) == "unknown"
    assert answer(explained(tmp_path, CRASH, [line])) == "job.rank-failed"


@pytest.mark.parametrize(
    ("line", "twin"),
    [
        ("Rank 3 timed out", "Timeout: 1800"),
        ("Leaving because of an error", "Completed without error"),
        ("The job was stopped", "Training stopped early"),
        ("Could not save the model", "Cannot count the operations of this layer"),
        ("Job preempted", "preempted: 0"),
        ("return code 137", "return code 0"),
        ("\u8bad\u7ec3\u5931\u8d25", "\u8bad\u7ec3\u5b8c\u6210"),
        ("7  train  gpu  8  CANCELLED+  0:0", "7  train  gpu  8  RUNNING  0:0"),
    ],
)
def test_the_very_last_lines_are_read_strictly(tmp_path, line, twin):
    assert explained(tmp_path, [*losses(), line, "Sunday"]).verdict == "unknown"
    assert explained(tmp_path, [*losses(), twin, "Sunday"]).verdict == "healthy"


def test_an_exception_that_the_job_outlived_before_is_not_its_cause(tmp_path):
    caught = raised(0, "ValueError: no answer in the text")
    assert answer(explained(tmp_path, [*caught, *losses(), *caught])) == "unknown"
    assert answer(explained(tmp_path, [*losses(), *caught])) == "job.rank-failed"
    assert answer(explained(tmp_path, [*caught, *losses(), *caught, exited(1)])) == "job.rank-failed"


def test_a_shell_complaint_in_stderr_is_the_cause_only_of_a_job_that_did_not_work(tmp_path):
    complaint = ["job.sh: line 2: $'\\r': command not found"]
    assert answer(explained(tmp_path, ["starting"], complaint)) == "launch.line-endings"
    assert explained(tmp_path, losses(), complaint).verdict != "faulty"
    assert answer(explained(tmp_path, [*complaint, *losses()])) == "healthy"


def test_a_long_teardown_does_not_excuse_a_traceback(tmp_path):
    closing = [init(1, "COMPLETE", rank, 256).replace("Init C", "Abort C") for rank in range(256)]
    assert explained(tmp_path, [*trained(1), *closing]).verdict == "healthy"
    assert explained(tmp_path, [*trained(1), *raised(0, "KeyError: 1"), *closing]).verdict != "healthy"


def test_one_step_by_every_rank_is_no_progress_until_a_second_follows(tmp_path):
    def step(number):
        return [f"train batch {number} loss {9 - number}.{rank}1 on rank {rank}" for rank in range(4)]

    report = explained(tmp_path, step(0))
    assert report.verdict == "unknown"
    assert "no second one" in report.findings[0].summary
    assert answer(explained(tmp_path, [*step(0), *step(1)])) == "healthy"


def test_a_server_that_decodes_batch_after_batch_is_at_work(tmp_path):
    batches = [
        f"Decode batch. #running-req: 2, #token: {tokens}, token usage: 0.1" for tokens in (10, 50, 90)
    ]
    assert answer(explained(tmp_path, batches)) == "healthy"
    assert answer(explained(tmp_path, batches[:1])) == "unknown"


def test_ssh_that_a_launcher_runs_through_a_shell_names_the_node_as_unreachable(tmp_path):
    failed = "subprocess.CalledProcessError: Command 'ssh node02 true' returned non-zero exit status {}."
    assert answer(explained(tmp_path, [failed.format(255)])) == "node.unreachable"
    assert answer(explained(tmp_path, [failed.format(1)])) != "node.unreachable"


def test_a_missed_heartbeat_that_the_job_outlived_does_not_excuse_a_later_exception(tmp_path):
    missed = "The node 'node01_1_0' has failed to send a keep-alive heartbeat to the rendezvous 'job1'"
    assert answer(explained(tmp_path, [missed, *losses(), *CRASH])) == "job.rank-failed"
    assert answer(explained(tmp_path, [*losses(), missed, *CRASH])) != "job.rank-failed"


@pytest.mark.parametrize("lines", [300, 40_000], ids=["in one block", "blocks later"])
@pytest.mark.parametrize(
    "filler", ["summary item {}: fine", info(1, "closing part {}")], ids=["own", "NCCL's"]
)
@pytest.mark.parametrize("line", GRAVE)
def test_a_failure_counts_however_much_follows_it(tmp_path, line, filler, lines):
    rest = [filler.format(number) for number in range(lines)]
    assert explained(tmp_path, [*losses(), line, *rest]).verdict == "unknown"
    assert explained(tmp_path, [line, *losses(), *rest]).verdict == "healthy"


def records(lines, **fields):
    return [json.dumps({**fields, "message": line}) for line in lines]


@pytest.mark.parametrize("level", [{"level": "error"}, {"levelname": "CRITICAL"}, {"severity": "ERROR"}])
def test_the_level_of_a_json_record_counts(tmp_path, level):
    work, last = records(losses(), level="info"), ["the shard has no index"]
    assert explained(tmp_path, work + records(last, **level)).verdict == "unknown"
    assert explained(tmp_path, work + records(last, level="info")).verdict == "healthy"
    assert explained(tmp_path, work + records(last, **level, logger="task.stderr")).verdict == "healthy"
    assert explained(tmp_path, records(losses() + last, **level)).verdict == "healthy"


def test_the_traceback_in_a_json_record_names_the_error(tmp_path):
    traceback = (
        "Traceback (most recent call last):\n  File \"/srv/fit.py\", line 9, in run\nKeyError: 'labels'"
    )
    report = explained(tmp_path, records(losses()) + records(["giving up"], exc_info=traceback))
    assert (answer(report), "KeyError: 'labels'" in report.findings[0].summary) == ("job.rank-failed", True)


@pytest.mark.parametrize(
    ("stdout", "stderr"),
    [("my job-7.out", "my job-7.err"), ("stdout.log", "stderr.log"), ("train.o71", "train.e71")],
)
def test_stdout_does_not_pass_while_its_stderr_lies_unread(tmp_path, stdout, stderr):
    out, err = tmp_path / stdout, tmp_path / stderr
    out.write_text("\n".join(losses()))
    err.write_text("")
    assert explain(out).verdict == "healthy"
    err.write_text("\n".join(CRASH))
    report = explain(out)
    assert (report.verdict, report.not_checked[0].what) == ("unknown", str(err))
    assert answer(explain(shlex.split(report.findings[0].fix.splitlines()[-1])[2:])) == "job.rank-failed"
    err.write_text(LAUNCHED)
    assert explain(out, err).verdict == "healthy"
    out.write_text("\n".join([*losses(), ENDED]))
    assert explain(out).verdict == "healthy"


def test_a_port_that_ras_cannot_take_is_harmless_wherever_its_line_lands(tmp_path):
    def bind(source):
        return warn(1, "Call to bind failed: Address already in use", source)

    assert answer(explained(tmp_path, [*trained(1), bind("ras/client_support.cc:160")])) == "healthy"
    assert answer(explained(tmp_path, [bind("ras/client_support.cc:160"), *CRASH])) == "job.rank-failed"
    assert answer(explained(tmp_path, [bind("misc/socket.cc:380")])) == "rendezvous.port-in-use"


def test_stdout_without_a_cause_points_to_its_unread_stderr(tmp_path):
    (tmp_path / "job.out").write_text("\n".join(connected(1)))
    (tmp_path / "job.err").write_text("\n".join(CRASH))
    step = explain(tmp_path / "job.out").findings[0].fix.splitlines()[1]
    assert answer(explain(shlex.split(step)[2:])) == "job.rank-failed"


def test_a_bar_that_lands_after_an_exception_does_not_outlive_it_if_the_peer_is_gone(tmp_path):
    lines = [*raised(1, "KeyError: 'labels'"), "Epoch 0/1  5/10 train_loss: 0.056"]
    gone = "RuntimeError: [gloo/transport/tcp/pair.cc:100] Connection closed by peer [10.0.0.2]:4000"
    assert "KeyError" in explained(tmp_path, lines + raised(0, gone)).findings[0].summary
    assert answer(explained(tmp_path, lines + losses())) == "healthy"


def test_echoes_below_a_known_end_are_those_of_ranks_that_leave(tmp_path):
    echo = warn(1, "[Service thread] Could not receive type from localRank 0, res=3, closed=0")
    assert explained(tmp_path, [*trained(1), ENDED, echo]).verdict == "healthy"
    assert explained(tmp_path, [*trained(1), echo]).verdict == "unknown"
    assert explained(tmp_path, [*trained(1), ENDED, echo, exited(1)]).verdict != "healthy"


def test_a_step_that_ray_held_back_does_not_outlive_a_failure(tmp_path):
    failure, step = raised(1, "KeyError: 'labels'"), "(RayTrainWorker pid=70) {'epoch': 2, 'loss': 1.25}"
    held_back = f"{step} [repeated 3x across cluster]"
    assert answer(explained(tmp_path, [*losses(), *failure, held_back])) == "job.rank-failed"
    said = "ray.train.WorkerGroupError: Training failed due to worker errors:"
    assert answer(explained(tmp_path, [*losses(), *failure, said, step])) == "job.rank-failed"
    assert answer(explained(tmp_path, [*losses(), held_back])) == "healthy"


def test_steps_in_the_fields_of_json_records(tmp_path):
    lines = [json.dumps({"event": "train", "step": step, "loss": 9 / step}) for step in range(1, 5)]
    assert explained(tmp_path, lines).verdict == "healthy"
    assert explained(tmp_path, [*lines, '{"event": "train", "step": 5, "loss": NaN}']).verdict == "unknown"


def test_main_memory_that_a_probe_does_not_get(tmp_path):
    refused = "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 640 bytes."
    assert answer(explained(tmp_path, [refused, *losses()])) == "healthy"
    assert answer(explained(tmp_path, [*losses(), refused])) == "host.oom-killed"


def test_an_exception_that_torchrun_does_not_report_was_caught(tmp_path):
    lines = [*raised(0, "ModuleNotFoundError: No module named 'flash_attn'"), "done training"]
    assert answer(explained(tmp_path, [LAUNCHED, *lines])) != "job.rank-failed"
    assert answer(explained(tmp_path, lines)) == "job.rank-failed"
    assert answer(explained(tmp_path, [LAUNCHED, *lines, exited(1)])) == "job.rank-failed"
