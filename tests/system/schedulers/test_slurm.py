"""A real SLURM cluster, whose nodes have their own names on 127.0.1.1 and differ in their interface names."""

import shlex
import sys

import pytest

from ringdoctor.connectors import allocation
from ringdoctor.lab import faults
from ringdoctor.model import storage
from tests.support.bench.labs import assert_benched_both_ways
from tests.support.cli import COMMAND, alarms, report_of, ringdoctor, without_crash
from tests.support.jobs import BOTH, CHECKPOINTING, DDP, debian_names, make_lab, write
from tests.support.labs import eventually, processes
from tests.support.needs import ROOT, need_module
from tests.support.slurm import CPUS, GPUS, Slurm
from tests.support.sshd import start_sshd

NO_REAL_GPUS = "--ignore=gpu.missing"  # the cluster hands out device files with nothing behind them
CHECK = ["check", "--collective", "none", "--format", "json", NO_REAL_GPUS]
EIGHT_TASKS = ["--nodes=2", "--ntasks-per-node=8", "--gpus-per-task=1"]
SHARE = ["run", NO_REAL_GPUS, "--exec", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES on $SLURM_CPUS_ON_NODE"]
WHOLE = f"] {','.join(map(str, range(GPUS)))} on {CPUS}\n"


@pytest.fixture(scope="module")
def cluster():
    with make_lab() as lab:
        nodes, login = lab.add_hosts(2), lab.add_host("login")
        debian_names(lab, nodes, [login])
        yield Slurm(lab, nodes, login)


@pytest.fixture
def slurm(cluster):
    """With sound names, unless a test breaks them. No test may leave a job or an agent."""
    cluster.login.lab.ready()
    yield cluster
    left = not eventually(lambda: not cluster.queue(), 10)
    cluster.run("scancel", "--user=root")
    assert not left
    assert eventually(lambda: not any("python" in line for node in cluster.nodes for line in processes(node)))


def break_names(slurm):
    for node in slurm.nodes:
        faults.own_name_on_loopback(node)


def call(slurm, *args, **options):
    return without_crash(slurm.run(*COMMAND, *args, **options))


def batch(*args):
    return f"#!/bin/bash\nexec {shlex.join([*COMMAND, *map(str, args)])}\n"


def in_salloc(slurm, *args, **options):
    return without_crash(slurm.run("salloc", "--quiet", *EIGHT_TASKS, *COMMAND, *args, **options))


def test_a_bare_check_in_an_allocation(slurm, tmp_path):
    report = report_of(in_salloc(slurm, *CHECK, "--save", tmp_path / "snapshot"))
    assert (alarms(report), report["settings"], list(report["nodes"])) == ([], {}, BOTH)
    assert storage.load(tmp_path / "snapshot").launcher == "slurm"
    break_names(slurm)
    report = report_of(in_salloc(slurm, *CHECK))
    assert alarms(report) == [("rendezvous.loopback", BOTH)]
    assert "GLOO_SOCKET_IFNAME=eno1" in in_salloc(slurm, "env", "--collective", "none").stdout


def test_bench_in_an_allocation(slurm):
    assert_benched_both_ways(in_salloc, slurm, "bench", NO_REAL_GPUS)


def test_the_step_takes_each_nodes_whole_share(slurm, tmp_path):
    status, output = slurm.finish(tmp_path, slurm.submit(tmp_path, batch(*SHARE), *EIGHT_TASKS))
    assert (status, output.count(WHOLE)) == (0, 2), output


@pytest.mark.slow
def test_joining_a_busy_job_by_its_id(slurm, tmp_path):
    job = slurm.submit(tmp_path, "#!/bin/sh\nsrun sh -c 'echo up; sleep 600'\n", *EIGHT_TASKS)
    assert eventually(
        lambda: (tmp_path / f"{job}.out").exists() and "up" in (tmp_path / f"{job}.out").read_text()
    )
    assert call(slurm, *SHARE[:1], "--jobid", job, *SHARE[1:], cwd=tmp_path).stdout.count(WHOLE) == 2
    assert list(report_of(call(slurm, *CHECK, "--jobid", job, "--exclude", "node01"))["nodes"]) == ["node02"]
    done = call(slurm, *CHECK, "--nodes", 1, "--queue-timeout", 1)
    assert (done.returncode, "granted no nodes" in done.stderr) == (1, True)
    assert slurm.queue() == {job: "RUNNING"}
    slurm.run("scancel", job)


def test_requesting_an_allocation_with_extra_srun_arguments(slurm, tmp_path):
    request = ["--nodes", 1, "--partition", "debug", "--exclude", "node01", "--gres", "gpu:2", "--time", 5]
    request += ["--account", "lab", "--srun-args", "--export=ALL,PASSED=through"]
    show = "echo $SLURM_JOB_PARTITION $PASSED $(squeue -ho '%a %l %b')"
    done = call(slurm, "run", NO_REAL_GPUS, *request, "--exec", "sh", "-c", show, cwd=tmp_path)
    assert (
        done.stdout.replace("gres:", "").replace("gres/", "")
        == "[node02 rank0] debug through lab 5:00 gpu:2\n"
    )


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--slurm"], "in no SLURM allocation"),
        (["--nodes", "2", "--partition", "nosuch"], "invalid partition"),
        (["--nodes", "2", "--partition", "short", "--time", "60"], "(PartitionTimeLimit)"),
        (["--jobid", "9999"], "Invalid job id"),
        (["--jobid", "1; ls"], "not the id"),
    ],
)
def test_bad_requests(slurm, args, message):
    done = call(slurm, *CHECK, *args)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("setup", "cause", "why"),
    [
        ("echo no such module; exit 1", "node.setup-failed", "no such module"),
        ("kill -9 $$", "node.unreachable", "Killed"),
    ],
)
def test_one_dead_task_does_not_take_the_rest_down(slurm, setup, cause, why):
    only_there = f'if [ "$SLURMD_NODENAME" = node02 ]; then {setup}; else sleep 1; fi'
    done = in_salloc(slurm, *CHECK, "--setup", only_there, env={"SLURM_KILL_BAD_EXIT": "1"})
    report = report_of(done)
    assert (alarms(report), report["job"]["hosts"]) == ([(cause, ["node02"])], 1)
    assert why in done.stdout


def test_srun_arguments_that_srun_refuses_are_no_dead_nodes(slurm):
    done = in_salloc(slurm, *CHECK, "--srun-args=--no-such-option")
    assert (done.returncode, "no-such-option" in done.stderr, done.stdout) == (2, True, "")


@pytest.mark.slow
def test_a_slurmd_that_does_not_answer_costs_only_its_node(slurm, tmp_path):
    job = slurm.submit(tmp_path, "#!/bin/sh\nsleep 600\n", "--nodes=2")
    assert eventually(lambda: slurm.queue() == {job: "RUNNING"})
    faults.firewall(slurm.nodes[1], "6818")
    try:
        report = report_of(call(slurm, *CHECK, "--jobid", job, timeout=200))
    finally:
        faults.remove_filters(slurm.nodes[1])
        slurm.run("scancel", job)
    assert (alarms(report), report["job"]["hosts"]) == ([("node.unreachable", ["node02"])], 1)


def test_an_exclusive_job_gets_the_gpus_that_it_asked_for(slurm, tmp_path):
    job = slurm.submit(tmp_path, batch(*SHARE), "--nodes=2", "--exclusive", "--gres=gpu:2")
    status, output = slurm.finish(tmp_path, job)
    assert (status, output.count(f"] 0,1 on {CPUS}\n")) == (0, 2), output


def test_a_heterogeneous_job_is_not_taken_for_its_first_part(slurm):
    done = call(slurm, *CHECK, env={"SLURM_JOB_ID": "7", "SLURM_HET_SIZE": "2"})
    assert (done.returncode, "add --jobid 7" in done.stderr) == (2, True)


def test_a_request_leaves_the_queue_when_ringdoctor_is_killed(slurm, tmp_path):
    job = slurm.submit(tmp_path, "#!/bin/sh\nsleep 600\n", "--nodes=2", "--exclusive")
    assert eventually(lambda: slurm.queue() == {job: "RUNNING"})
    slurm.run(
        "sh", "-c", f"{shlex.join([*COMMAND, *CHECK])} --nodes 2 >log 2>&1 & echo $! >pid", cwd=tmp_path
    )
    assert eventually(lambda: "PENDING" in slurm.queue().values())
    slurm.run("sh", "-c", "kill -KILL $(cat pid)", cwd=tmp_path)
    assert eventually(lambda: slurm.queue() == {job: "RUNNING"})
    slurm.run("scancel", job)


def test_long_lines_cross_srun_whole(slurm, tmp_path):
    done = in_salloc(
        slurm, "run", NO_REAL_GPUS, "--exec", "sh", "-c", "seq 200000 | tr -d '\\n'", cwd=tmp_path
    )
    line = "".join(map(str, range(1, 200_001)))
    assert sorted(done.stdout.splitlines()) == [f"[node01 rank0] {line}", f"[node02 rank1] {line}"]


@pytest.mark.slow
def test_slurms_signals_reach_each_rank_once(slurm, tmp_path):
    script = ringdoctor("sbatch", "--exec", sys.executable, write(tmp_path, CHECKPOINTING)).stdout
    job = slurm.submit(tmp_path, script)

    def seen(text):
        return (tmp_path / f"{job}.out").exists() and (tmp_path / f"{job}.out").read_text().count(text)

    assert eventually(lambda: seen("] training") == 2, 60)
    slurm.run("scancel", "--signal=USR1", job)  # to the steps
    assert eventually(lambda: seen("got SIGUSR1") == 2)
    eventually(lambda: False, 2.5)  # a second one that came sooner would pass for the same
    slurm.run("scancel", "--signal=USR1", "--batch", job)
    assert eventually(lambda: seen("got SIGUSR1") == 4)
    slurm.run("scancel", job)  # as at the time limit, or on pre-emption
    _, output = slurm.finish(tmp_path, job)
    assert [output.count(text) for text in ("] got SIGUSR1", "] got SIGTERM", "] saved")] == [4, 2, 2], output
    assert "error  " not in output


def test_a_signal_that_reaches_only_the_tasks(slurm, tmp_path):
    """As where SLURM tracks processes by cgroup: it signals the task, and not the task's children."""
    job = slurm.submit(
        tmp_path, batch("run", "--exec", sys.executable, write(tmp_path, CHECKPOINTING)), "-N2"
    )
    output = tmp_path / f"{job}.out"
    assert eventually(lambda: output.exists() and output.read_text().count("] training") == 2, 60)
    lines = slurm.nodes[1].shell("ps -ww -eo pid,args").splitlines()
    (task,) = [line.split()[0] for line in lines if line.endswith(" node02 task")]
    slurm.nodes[1].shell(f"kill -TERM {task}")
    status, text = slurm.finish(tmp_path, job)
    assert (status, text.count("] got SIGTERM"), text.count("] saved")) == (0, 2, 2), text


def test_run_under_srun_is_refused(slurm, tmp_path):
    done = slurm.run("srun", "--nodes=2", *COMMAND, "run", "--exec", "true", cwd=tmp_path)
    assert (done.returncode, "Call it once" in done.stderr) == (2, True)


@pytest.mark.slow
def test_ddp_under_sbatch_on_debian_names(slurm, tmp_path):
    need_module("torch")
    break_names(slurm)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    status, output = slurm.finish(
        tmp_path, slurm.submit(tmp_path, (ROOT / "examples/ddp.sbatch").read_text())
    )
    assert (status, output.count("of 2 trained")) == (0, 2), output


@pytest.mark.slow
def test_ddp_under_sbatch_fails_there_without_ringdoctor(slurm, tmp_path):
    break_names(slurm)
    plain = (
        f"{sys.executable} -m torch.distributed.run --nnodes=2 --node-rank=$SLURM_NODEID --master-addr=node01"
    )
    script = f"#!/bin/bash\nsrun --kill-on-bad-exit sh -c 'timeout -k 5 60 {plain} {DDP}'\n"
    status, output = slurm.finish(tmp_path, slurm.submit(tmp_path, script, "--nodes=2"))
    assert (status != 0, "trained" in output, "127.0.1.1" in output) == (True, False, True), output


@pytest.mark.slow
def test_the_smoke_test_that_sbatch_prints(slurm, tmp_path):
    script = ringdoctor("sbatch", "--gpus-per-node", 8).stdout
    status, output = slurm.finish(tmp_path, slurm.submit(tmp_path, script))
    assert (status, "error  gpu.missing  node[01-02]" in output) == (1, True), output


def test_granted_gpus_that_no_node_shows(slurm):
    check = ["check", "--nodes", 2, "--collective", "nccl", "--strict", "--format", "json"]
    done = call(slurm, *check, "--gres", "gpu:4")
    assert (done.returncode, alarms(report_of(done))) == (1, [("gpu.missing", BOTH)])
    assert "4 GPUs granted" in done.stdout
    unasked = call(slurm, *check)
    report = report_of(unasked)
    assert (unasked.returncode, alarms(report), report["verdict"]) == (1, [], "unknown")


def test_pbs_nodefile(lab, tmp_path):
    nodes = lab.add_hosts(2)
    lab.wire(nodes)
    start_sshd(lab, nodes, nodes[0])
    listed = write(tmp_path, "node01\nnode01\nnode02\nnode02\n", "nodefile")
    report = report_of(nodes[0].run("env", f"PBS_NODEFILE={listed}", *COMMAND, *CHECK))
    assert (alarms(report), list(report["nodes"])) == ([], BOTH)


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [("gpu:h100:8(IDX:0-7)", 8), ("gpu:a:2(IDX:0,2),gpu:b:1(IDX:3),nic:4(IDX:0-3)", 3), ("", 0)],
)
def test_gpus_are_counted_whatever_their_type(resources, gpus):
    text = (
        "JobId=8 ArrayJobId=7\n   JobState=PENDING Reason=Priority\n   NodeList=\n"
        "JobId=7 ArrayJobId=7\n   JobState=RUNNING Reason=None\n   ReqNodeList=(null) ExcNodeList=g9\n"
        f"   NodeList=g[1-2]\n     Nodes=g[1-2] CPU_IDs=0-63 Mem=0 GRES={resources}\n"
    )
    assert allocation.parse("7", text) == ("7", {"g1": gpus, "g2": gpus}, False)


@pytest.mark.slow
def test_hosts_with_exclude_reach_slurm_and_say_so(slurm, tmp_path):
    job = slurm.submit(tmp_path, "#!/bin/sh\nsleep 600\n", *EIGHT_TASKS)
    assert eventually(lambda: slurm.queue() == {job: "RUNNING"})
    done = call(
        slurm, *CHECK, "--hosts", "node[01-02]", "--exclude", "node01", env={"SLURM_JOB_ID": str(job)}
    )
    slurm.run("scancel", job)
    assert (list(report_of(done)["nodes"]), "through SLURM" in done.stderr) == (["node02"], True)
