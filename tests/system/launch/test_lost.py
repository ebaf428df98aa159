"""Killed keepers, cut links and paused controllers, over real ssh."""

import json
import re
import signal
import subprocess
import time

import pytest

from tests.support.cli import COMMAND, ringdoctor, without_crash
from tests.support.jobs import Running
from tests.support.labs import eventually, processes
from tests.support.sshd import start_sshd

# It ignores SIGTERM, and has a daemon with an empty environment.
STUBBORN = "trap '' TERM; (env -i setsid sleep 601 &); touch up$RANK; sleep 600"
KEEPER, GUARD, AGENT = "job.keeper", "job.guard", "@rd1-ready"
LEASE = 6
slow = pytest.mark.slow


class Cluster:
    def __init__(self, lab, folder, spools):
        self.lab, self.folder, self.spools = lab, folder, spools
        self.nodes, self.client = lab.add_hosts(2), lab.add_host("client")
        lab.wire([*self.nodes, self.client])
        start_sshd(lab, self.nodes, self.client)

    def arguments(self, *options, script=STUBBORN):
        where = ["--hosts", "node[01-02]", "--env", f"TMPDIR={self.spools}", "--run-dir", "logs"]
        return ["run", *where, "--grace", "1", *map(str, options), "--exec", "sh", "-c", script]

    def start(self, *options, script=STUBBORN):
        running = Running(self.folder, *self.arguments(*options, script=script), host=self.client)
        assert self.is_up(), running.output
        return running

    def is_up(self):
        return eventually(lambda: len(list(self.folder.glob("up?"))) == 2, 90)

    def call(self, *args):
        return without_crash(self.client.run(*COMMAND, *args, cwd=self.folder))

    def link(self, host, state):
        """Turns the host's switch port up or down. No connection is told."""
        [port] = host.ports.values()
        self.lab.switch(f"link set {port} {state}")

    def is_clean(self):
        return eventually(lambda: all(len(processes(node)) == 1 for node in self.nodes))

    @property
    def finding(self):
        [finding] = json.loads((self.folder / "logs/report.json").read_text())["findings"]
        return finding


@pytest.fixture
def cluster(lab, tmp_path, spools):
    return Cluster(lab, tmp_path, spools)


def send(host, name, *words):
    """Signals the processes of a lab host that have one of these words in their command line."""
    patterns = " ".join(f"-e '[{word[0]}]{word[1:]}'" for word in words)
    pids = host.shell(f"grep -ls {patterns} /proc/[0-9]*/cmdline | cut -d/ -f3").split()
    assert pids
    host.shell(f"kill -{name} {' '.join(pids)}")


def ranks_on(host):
    return [line for line in processes(host) if line.startswith("sleep 60")]


def test_a_killed_keeper_takes_its_ranks_along(cluster):
    running = cluster.start()
    send(cluster.nodes[1], "KILL", KEEPER)
    assert running.wait() == 1
    assert not ranks_on(cluster.nodes[1])
    assert "the job ended with status 1" in running.output
    assert json.loads((cluster.folder / "logs/report.json").read_text())["exclude"] == ["node02"]
    assert (cluster.finding["id"], cluster.finding["nodes"]) == ("node.unreachable", ["node02"])
    assert cluster.is_clean()


@slow
def test_keeper_and_agent_killed_together(cluster):
    running = cluster.start()
    send(cluster.nodes[1], "KILL", KEEPER, AGENT)
    assert running.wait() == 1
    assert cluster.is_clean()
    assert eventually(lambda: not list(cluster.spools.iterdir()))
    assert "could not confirm that the job's processes on node02 have ended" in running.output


@slow
def test_a_detached_jobs_killed_keeper_with_nobody_watching(cluster):
    assert cluster.start("--detach").wait() == 0
    send(cluster.nodes[1], "KILL", KEEPER)
    assert eventually(lambda: not ranks_on(cluster.nodes[1]))
    assert cluster.call("follow", "logs").returncode == 1
    assert cluster.is_clean()


def test_stop_ends_ranks_that_have_neither_keeper_nor_guard(cluster):
    script = "trap '' TERM; env -i sleep 601 & touch up$RANK; sleep 600"
    assert cluster.start("--detach", script=script).wait() == 0
    send(cluster.nodes[1], "KILL", GUARD, KEEPER)
    assert len(ranks_on(cluster.nodes[1])) == 2
    assert "the job ended" in cluster.call("stop", "logs").stderr
    assert not any(map(ranks_on, cluster.nodes))


@slow
def test_stop_can_be_repeated_for_a_node_that_was_cut_off(cluster):
    assert cluster.start("--detach", "--timeout", 8).wait() == 0
    send(cluster.nodes[0], "KILL", KEEPER)
    cluster.link(cluster.nodes[1], "down")
    done = cluster.call("stop", "logs")
    assert (done.returncode != 0, "the job ended" in done.stderr) == (True, False)
    assert "to end them on node02" in done.stderr
    cluster.link(cluster.nodes[1], "up")
    assert eventually(lambda: cluster.client.run("ssh", "node02", "true").returncode == 0)
    assert cluster.call("stop", "logs").returncode == 0
    assert cluster.is_clean()


@slow
@pytest.mark.parametrize("stopped", [[], [AGENT, KEEPER]], ids=["plain", "agent and keeper stuck"])
def test_a_cut_off_node_ends_its_ranks(cluster, stopped):
    running = cluster.start("--link-timeout", LEASE)
    cluster.link(cluster.nodes[1], "down")
    if stopped:
        send(cluster.nodes[1], "STOP", *stopped)
    assert running.wait() == 1
    assert eventually(lambda: not any(map(ranks_on, cluster.nodes)))
    assert cluster.finding["nodes"] == ["node02"]
    assert "may still run on node02" in running.output


@slow
def test_the_printed_command_ends_the_ranks(cluster):
    running = cluster.start("--link-timeout", LEASE, "--grace", 600, script=f"[ $RANK = 0 ] && "
                            f"touch up0 && exec sleep 600; {STUBBORN}")  # fmt: skip
    cluster.link(cluster.nodes[1], "down")
    assert running.wait() == 1
    cluster.link(cluster.nodes[1], "up")
    assert eventually(lambda: cluster.client.run("ssh", "node02", "true").returncode == 0)
    assert len(ranks_on(cluster.nodes[1])) == 2
    cluster.client.shell(re.search("to end them on node02: (.*)", running.output)[1])
    assert eventually(lambda: not ranks_on(cluster.nodes[1]))


def test_the_controllers_own_cut_link_blames_no_node(cluster):
    running = cluster.start("--link-timeout", LEASE)
    cluster.link(cluster.client, "down")
    assert running.wait() == 1
    assert (cluster.finding["nodes"], "own link" in cluster.finding["summary"]) == ([], True)
    assert "could not confirm that the job's processes on node[01-02] have ended" in running.output
    assert eventually(lambda: not any(map(ranks_on, cluster.nodes)))
    assert eventually(lambda: not list(cluster.spools.iterdir()))


@slow
def test_a_paused_controller_costs_no_job(cluster):
    script = "touch up$RANK; until [ -e go ]; do sleep 0.1; done; echo done"
    running = cluster.start("--link-timeout", LEASE, script=script)
    send(cluster.client, "STOP", "--run-dir")
    time.sleep(2.5 * LEASE)
    send(cluster.client, "CONT", "--run-dir")
    running.process.send_signal(signal.SIGCONT)  # nsenter stops when its child does
    time.sleep(2)
    (cluster.folder / "go").touch()
    assert (running.wait(), running.output.count("] done")) == (0, 2)


@slow
def test_a_blocked_stdout_costs_no_job(cluster):
    arguments = cluster.arguments("--link-timeout", LEASE, script="touch up$RANK; seq 300000; sleep 20")
    argv = cluster.client.command(*COMMAND, *arguments)
    with subprocess.Popen(argv, stdout=subprocess.PIPE, cwd=cluster.folder) as process:
        assert cluster.is_up()
        time.sleep(2.5 * LEASE)
        lines = process.communicate(timeout=120)[0].count(b"\n")
    assert (process.returncode, lines) == (0, 600000)


@slow
def test_a_short_cut_costs_no_job(cluster):
    running = cluster.start("--link-timeout", 20, script="touch up$RANK; sleep 25")
    cluster.link(cluster.client, "down")
    time.sleep(4)
    cluster.link(cluster.client, "up")
    assert running.wait() == 0


@slow
def test_a_killed_controller_does_not_wait_for_the_lease(cluster):
    cluster.start("--link-timeout", 600)
    send(cluster.client, "KILL", "--run-dir")
    assert cluster.is_clean()
    assert eventually(lambda: not processes(cluster.client))


@pytest.mark.parametrize("seconds", ["0", "nan"])
def test_an_impossible_link_timeout(seconds):
    done = ringdoctor("run", "--link-timeout", seconds, "--exec", "true")
    assert (done.returncode, "--link-timeout must be from 5" in done.stderr) == (2, True)
