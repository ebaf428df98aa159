"""What a job gets from `run`, and what becomes of its output. `--exec` spares these a torch import."""

import hashlib
import json
import subprocess
import sys

import pytest

import ringdoctor
from ringdoctor.agent.job import journal
from ringdoctor.launch.ranks import JobRank
from tests.support import cli
from tests.support.jobs import write
from tests.support.labs import target
from tests.system.check.test_nodes import python


def test_exec_gets_the_variables_and_the_directory(pair, run, tmp_path):
    names = "$PWD $NODE_RANK/$NNODES $RANK/$WORLD_SIZE $MASTER_ADDR $PET_MASTER_ADDR $MINE $SET_UP"
    write(tmp_path, "export SET_UP=yes", "activate")
    done = run("--exec", "--env", "MINE=a b", "--setup", ". ./activate", "--", "sh", "-c", f'echo "{names}"')
    assert done.returncode == 0
    assert sorted(done.stdout.splitlines()) == [
        f"[node0{n + 1} rank{n}] {tmp_path} {n}/2 {n}/2 10.77.0.1 10.77.0.1 a b yes" for n in (0, 1)
    ]
    assert "ringdoctor: set " not in done.stderr
    assert {"snapshot.json", "report.json", "run.json", "output.log"} <= {
        path.name for path in (tmp_path / "logs").iterdir()
    }


def test_exec_leaves_ranks_to_a_launcher_that_starts_several(pair, run):
    done = run(
        "--exec", "--nproc-per-node", 4, "--", "sh", "-c", "echo ${RANK-none} $NPROC_PER_NODE $WORLD_SIZE"
    )
    assert sorted(done.stdout.splitlines()) == ["[node01] none 4 8", "[node02] none 4 8"]


def test_exec_finds_the_programs_beside_the_jobs_python(pair, run):
    done = run("--env", "PATH=/nowhere", "--exec", "--", "python3", "-c", "import sys; print(sys.prefix)")
    assert done.stdout.count(f"] {sys.prefix}\n") == 2


def test_python_3_8_is_enough_on_the_nodes(pair, run):
    done = run("--python", python("3.8"), "--exec", "--", "echo", "up")
    assert (done.returncode, done.stdout.count("] up")) == (0, 2)


@pytest.mark.slow
def test_one_failure_among_32_nodes(lab, run):
    lab.wire(lab.add_hosts(32))
    done = run("--timeout", 100, "--exec", "--", "sh", "-c", "[ $RANK = 20 ] && exit 9; sleep 600")
    assert (done.returncode, "Rank 20 on node21 failed first" in done.stdout) == (9, True), done.stdout


def test_the_masters_node_is_node_rank_0(pair, run):
    done = run("--exec", "--master-addr", "node02", "--", "sh", "-c", "echo $MASTER_ADDR:$MASTER_PORT")
    assert "[node02 rank0] node02:29500" in done.stdout


def test_fast_long_native_and_binary_output_loses_nothing(pair, run, tmp_path):
    job = write(
        tmp_path,
        """
        import os, sys
        sys.stdout.write("".join(f"line {n}\\n" for n in range(200_000)) + "x" * 9_000_000 + "\\n")
        os.system("echo native > /dev/stdout")
        os.write(2, bytes(range(256)).replace(b"\\x1b", b"") * 100)
        sys.stdout.write("no newline at the end")
        """,
    )
    argv = [*cli.COMMAND, "run", *target(pair[0].lab), "--run-dir", "logs", "--exec", sys.executable, job]
    done = subprocess.run(argv, capture_output=True, cwd=tmp_path, timeout=200)
    lines = [*(f"line {n}" for n in range(200_000)), "x" * 9_000_000, "native", "no newline at the end"]
    wanted = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    for node, rank in (("node01", "rank0"), ("node02", "rank1")):
        prefix = f"[{node} {rank}] ".encode()
        shown = [line[len(prefix) :] for line in done.stdout.split(b"\n") if line.startswith(prefix)]
        assert hashlib.sha256(b"\n".join(shown)).hexdigest() == wanted
        kept = tmp_path / "logs" / node
        assert hashlib.sha256((kept / f"{rank}.out").read_bytes()).hexdigest() == wanted
        assert (kept / f"{rank}.err").read_bytes() == bytes(range(256)).replace(b"\x1b", b"") * 100


def test_a_reader_that_leaves_does_not_end_the_job(pair, lab, tmp_path):
    argv = [*cli.COMMAND, "run", *target(lab), "--run-dir", "logs", "--exec", "seq", "100000"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        process.stdout.readline()
        process.stdout.close()
    assert process.returncode == 0
    assert (tmp_path / "logs/node02/rank1.out").read_text().endswith("\n100000\n")


def test_with_json_stdout_is_the_report_alone(pair, run):
    done = run("--format", "json", "--exec", "--", "printf", r"\033]0;title\007\033[2J\033[31mred\n")
    assert json.loads(done.stdout)["verdict"] == "healthy"
    assert "[node01 rank0] \x1b[31mred\n" in done.stderr


@pytest.mark.slow
def test_nccl_logs_are_collected_unless_the_user_chose_otherwise(pair, run, lab, tmp_path):
    as_nccl = 'echo "$NCCL_DEBUG" > "$(echo "${NCCL_DEBUG_FILE:-/dev/stdout}" | sed s/%p/7/)"'
    run("--exec", "--", "sh", "-c", as_nccl)
    assert (tmp_path / "logs/node02/nccl.7.log").read_text() == "INFO\n"
    done = run("--run-dir", "own", "--env", "NCCL_DEBUG=WARN", "--exec", "--", "sh", "-c", as_nccl)
    assert "[node02 rank1] WARN" in done.stdout


def test_the_library_call(pair, lab, tmp_path, capfd):
    outcome = ringdoctor.run(
        ["sh", "-c", "echo hello; exit $((NODE_RANK * 3))"],
        exec=True,
        hosts="node[01-02]",
        via=lab.via,
        run_dir=tmp_path / "logs",
    )
    assert (outcome.status, outcome.failed, outcome.report.findings[0].nodes) == (3, True, ["node02"])
    assert "[node01 rank0] hello" in capfd.readouterr().out


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_lines_do_not_depend_on_how_the_bytes_arrive(tmp_path, size):
    data, rank = b"one\r\n\r10%\r20%\n\nlast", JobRank("n1", 0, "rank0", tmp_path)
    parts = [*(data[at : at + size] for at in range(0, len(data), size)), b""]
    shown = b"".join(rank.feed(part, False, 0) for part in parts)
    assert shown.replace(b"[n1 rank0] ", b">") == b">one\n>10%\r>20%\n>\n>last\n"


def test_a_journal_holds_what_a_full_disk_refuses(tmp_path):
    writer = journal.Writer(str(tmp_path))
    (tmp_path / "journal.0").symlink_to("/dev/full")
    writer.add(journal.STDOUT, 0, b"kept")
    assert not writer.flush()
    (tmp_path / "journal.0").unlink()
    assert writer.flush()
    assert [record.data for record in journal.Parser().feed(journal.read(str(tmp_path), 0, 100))] == [b"kept"]


@pytest.mark.parametrize(("start", "alive"), [(b"[epoch 1] ...", True), (b"[W1225 05:", False)])
def test_an_unfinished_line_is_a_sign_of_life_unless_it_is_a_librarys(tmp_path, start, alive):
    rank = JobRank("node01", 0, "rank0", tmp_path)
    assert rank.shows_progress(rank.feed(start, False, 0.0), False, None) is alive
