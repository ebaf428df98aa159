"""What happens to the check itself is not the cluster's fault: a pause, a jump host, a second check."""

import signal
import subprocess
import sys
import time

import pytest

from tests.support.cli import COMMAND, alarms, report_of, without_crash
from tests.support.labs import check, eventually, listening, target
from tests.support.scenarios import plain
from tests.system.check.test_nodes import login_node, over_ssh

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def start_check(lab, *args):
    argv = [*COMMAND, "check", *target(lab), "--collective", "none", "--format", "json", *map(str, args)]
    lab.started.append(subprocess.Popen(argv, **PIPES))
    return lab.started[-1]


def report_from(process):
    output = process.communicate(timeout=100)
    return report_of(without_crash(subprocess.CompletedProcess([], process.returncode, *output)))


def test_the_clock_counts_a_wait_and_not_a_pause():
    script = """
import os, time
from ringdoctor.model import clock
start = clock.now(); time.sleep(1.3); slept = clock.now()
os.system(f"kill -STOP {os.getpid()}; sleep 2.5; kill -CONT {os.getpid()}")
print(slept - start, clock.now() - slept)
"""
    slept, paused = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    assert (slept > 1, paused < 2) == (True, True)


@pytest.mark.parametrize(("timeout", "pause"), [(5, 6), pytest.param(20, 25, marks=pytest.mark.slow)])
def test_a_paused_check_blames_no_node(lab, timeout, pause):
    plain(lab, 2)
    begun = lab.folder / "begun"
    process = start_check(lab, "--timeout", timeout, "--setup", f"touch {begun}; sleep 0.5")
    assert eventually(begun.exists)
    process.send_signal(signal.SIGSTOP)
    time.sleep(pause)
    process.send_signal(signal.SIGCONT)
    report = report_from(process)
    assert (alarms(report), report["verdict"]) == ([], "healthy")


def behind_a_jump_host(lab, count, jump_options=""):
    """The login node, whose ssh reaches `node*` and `down` only through `jump`."""
    nodes = plain(lab, count)
    jump = lab.add_host("jump")
    jump.connect("fabric", "eth0", "10.77.0.201/16")
    jump.write_hosts_file({**{node.name: node.address for node in nodes}, "down": "10.77.0.99"})
    login = login_node(lab, {"jump": jump_options})
    with (lab.folder / "ssh_config").open("a") as config:
        config.write("Host node* down\n  ProxyJump jump\n")
    return login


@pytest.mark.parametrize(
    ("count", "options"), [(6, "MaxStartups 3"), pytest.param(32, "", marks=pytest.mark.slow)]
)
def test_a_jump_host_that_drops_a_crowd_costs_no_node(lab, count, options):
    login = behind_a_jump_host(lab, count, options)
    report = over_ssh(login, "--hosts", f"node[01-{count:02}]", "--timeout", "60")
    assert "MaxStartups" in (lab.hosts["jump"].folder / "sshd.log").read_text()
    assert (alarms(report), report["job"]["hosts"]) == ([], count)


def test_a_dead_host_behind_a_jump_host_is_tried_once(lab):
    login = behind_a_jump_host(lab, 1)
    lab.hosts["jump"].ip("route add unreachable 10.77.0.99")
    assert alarms(over_ssh(login, "--hosts", "node01,down")) == [("node.unreachable", ["down"])]
    assert (lab.hosts["jump"].folder / "sshd.log").read_text().count("Accepted publickey") == 2


@pytest.mark.slow
def test_a_host_that_drops_every_connection_is_given_up(lab):
    (host,) = plain(lab, 1)
    login = login_node(lab)
    server = "import socket\ns = socket.create_server(('', 2222))\nwhile True: s.accept()[0].close()"
    host.start(sys.executable, "-c", server)
    assert eventually(lambda: 2222 in listening(host))
    report = over_ssh(login, "--hosts", "node01", "--via", "ssh -p 2222 {host}")
    assert alarms(report) == [("node.unreachable", ["node01"])]
    assert "port 2222" in report["findings"][0]["evidence"][0]["text"]


def check_that_holds_the_port(lab):
    """A check that is stopped while it listens on the master port. A dead path slows it down until then."""
    hosts = plain(lab, 2)
    hosts[1].ip("route add blackhole 10.77.0.1")
    first = start_check(lab, "--master-port", 29500)
    assert eventually(lambda: 29500 in listening(hosts[0]))
    first.send_signal(signal.SIGSTOP)
    hosts[1].ip("route del blackhole 10.77.0.1")
    return first


def test_a_second_check_waits_for_the_master_port(lab):
    first = check_that_holds_the_port(lab)
    second = start_check(lab, "--master-port", 29500)
    assert eventually(lambda: 29501 in listening(lab.hosts["node01"]) or second.poll() is not None)
    first.send_signal(signal.SIGCONT)
    report = report_from(second)
    assert (report["findings"], report["master"]["port"]) == ([], 29500)
    assert "port-in-use" not in str(report_from(first)["findings"])


@pytest.mark.slow
def test_a_check_that_keeps_the_master_port_is_a_note(lab):
    first = check_that_holds_the_port(lab)
    report = check(lab, "--master-port", 29500, "--timeout", 5)
    first.kill()
    assert [(one["id"], one["severity"]) for one in report["findings"]] == [
        ("rendezvous.port-in-use", "note")
    ]
