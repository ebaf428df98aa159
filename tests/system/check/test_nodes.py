"""Reaching nodes through ssh and --via, nodes that misbehave, and leaving nothing behind."""

import glob
import os
import shutil
import signal
import subprocess

import pytest

from ringdoctor.lab import faults
from tests.support.cli import COMMAND, alarms, report_of, ringdoctor, without_crash
from tests.support.jobs import Running
from tests.support.labs import check, eventually, listening, processes, target
from tests.support.needs import need, need_module, need_program
from tests.support.scenarios import ALL, FAULTS, HEALTHY, plain
from tests.support.sshd import start_sshd

ONLY_NODE02 = '[ "$(uname -n)" != node02 ] ||'


def login_node(lab, options=None):
    """A host that reaches the nodes by name, and is not one of them."""
    nodes = list(lab.hosts.values())
    login = lab.add_host("login")
    login.connect("fabric", "eth0", "10.77.0.200/16")
    login.write_hosts_file({**{host.name: host.address for host in nodes}, "down": "10.77.0.99"})
    start_sshd(lab, nodes, login, options)
    return login


def over_ssh(login, *args):
    return report_of(
        without_crash(login.run(*COMMAND, "check", "--collective", "none", "--format", "json", *args))
    )


@pytest.mark.parametrize("name", ["bridge_with_one_address_everywhere", "firewall_drops_on_one_host"])
def test_faults_through_ssh(lab, name):
    expected = FAULTS[name](lab)
    report = over_ssh(login_node(lab), "--hosts", "node[01-03]")
    assert (alarms(report), report["settings"]) == ([(expected.id, expected.nodes)], expected.settings)


def test_banners_are_coped_with(lab):
    HEALTHY["docker0_present"](lab)
    (lab.folder / "banner").write_text("Authorised use only\n")
    greeting = r"""printf '\033[1mWelcome {"id": 1}\n@rd1 no newline'"""
    noise = f'ForceCommand {greeting}; exec sh -c "$SSH_ORIGINAL_COMMAND"'
    login = login_node(lab, {"node01": f"Banner {lab.folder}/banner", "node02": noise})
    (lab.folder / "hostfile").write_bytes(
        b"\xef\xbb\xbfnode01 slots=8\r\nroot@node02 slots=8\r\n\r\nnode03\r\n"
    )
    report = over_ssh(login, "--hostfile", lab.folder / "hostfile")
    assert (report["findings"], list(report["nodes"])) == ([], ["node01", "root@node02", "node03"])


def test_bad_nodes_are_one_finding_and_the_rest_are_checked(lab):
    hosts = plain(lab, 4)
    faults.small_shared_memory(hosts[3])
    options = {
        "node02": "PubkeyAuthentication no\nPasswordAuthentication yes",
        "node03": "ForceCommand sleep 60",
    }
    report = over_ssh(login_node(lab, options), "--hosts", "node[01-04],down,typo", "--timeout", "8")
    assert alarms(report) == [
        ("node.unreachable", ["node02", "node03", "down", "typo"]),
        ("host.shm", ["node04"]),
    ]
    why = {item["node"]: item["text"] for item in report["findings"][0]["evidence"]}
    assert "Permission denied" in why["node02"]
    assert "no answer within 8 s" in why["node03"]
    assert "Could not resolve" in why["typo"]
    assert "ssh-copy-id" in report["findings"][0]["fix"]
    assert report["job"]["hosts"] == 2


@pytest.mark.parametrize(
    ("args", "sign"),
    [
        (["--setup", f"{ONLY_NODE02} sleep 300", "--timeout", "5"], "no answer"),
        (["--setup", f"{ONLY_NODE02} PATH=/nowhere", "--python", "python3"], "there is no python3"),
    ],
)
def test_a_node_that_cannot_start(lab, args, sign):
    hosts = plain(lab)
    report = check(lab, *args)
    assert alarms(report) == [("node.unreachable", ["node02"])]
    assert sign in report["findings"][0]["evidence"][0]["text"]
    assert eventually(lambda: not processes(hosts[1])), processes(hosts[1])


@pytest.mark.parametrize(
    ("setup", "sign"),
    [
        (
            "no-such-tool load cuda/13; true",
            "no-such-tool load cuda/13\tstatus 127\tno-such-tool: command not found",
        ),
        ("{ echo no data; exit 3; }", "--setup failed with status 3: no data"),
    ],
)
def test_a_failed_setup_is_named_with_its_words(lab, setup, sign):
    hosts = plain(lab)
    report = check(lab, "--setup", f"{ONLY_NODE02} {setup}")
    assert alarms(report) == [("node.setup-failed", ["node02"])]
    assert sign in report["findings"][0]["evidence"][0]["text"]
    assert eventually(lambda: not processes(hosts[1])), processes(hosts[1])


@pytest.mark.parametrize("setup", ["sleep 300", "(sh -c 'sleep 300; true' | cat); true"])
def test_a_controller_killed_during_setup_leaves_nothing(lab, tmp_path, setup):
    """Through --via the node's shell leads no process group, so it cannot end one."""
    (host,) = plain(lab, 1)
    running = Running(tmp_path, "check", *target(lab), "--timeout", 300, "--setup", setup)
    assert eventually(lambda: "sleep 300" in processes(host))
    running.process.kill()
    running.wait()
    assert eventually(lambda: not processes(host), 10), processes(host)


def test_a_python_that_cannot_run_is_not_blamed_on_ssh(lab):
    plain(lab, 1)
    fix = check(lab, "--python", lab.folder)["findings"][0]["fix"]
    assert ("--python" in fix, "ssh-copy-id" in fix) == (True, False)


def test_no_node_answers():
    report = report_of(ringdoctor("check", "--hosts", "a,b", "--via", "true {host}", "--format", "json"))
    assert (alarms(report), report["verified"]) == ([("node.unreachable", ["a", "b"])], None)
    assert "stdin" in report["findings"][0]["evidence"][0]["text"]


def test_as_an_ordinary_user_on_a_bare_python(lab):
    need(
        os.geteuid() == 0 and os.path.exists("/usr/bin/python3"),
        "changing user takes root and a system Python",
    )
    FAULTS["bridge_with_one_address_everywhere"](lab)
    nobody = f"{lab.via} {need_program('setpriv')} --reuid=65534 --regid=65534 --clear-groups env -i"
    report = check(lab, "--via", nobody, "--python", "/usr/bin/python3", "--master-port", "80")
    assert alarms(report) == [("socket.wrong-interface", ALL), ("rendezvous.port-in-use", ["node01"])]


def python(version):
    found = [
        *glob.glob(os.path.expanduser(f"~/.pyenv/versions/{version}.*/bin/python")),
        shutil.which(f"python{version}"),
    ]
    if not found[0]:  # no package manager offers these everywhere, so CI may lack them too
        pytest.skip(f"there is no Python {version} here")
    return found[0]


def test_python_3_8_is_enough_and_older_ones_say_so(lab):
    FAULTS["mtu_black_hole"](lab)
    assert alarms(check(lab, "--python", python("3.8"))) == [("socket.mtu", ["node02"])]
    for old in ("2.7", "3.6"):
        finding = check(lab, "--python", python(old))["findings"][0]
        assert "needs Python 3.8 or newer" in finding["evidence"][0]["text"]


def test_files_in_the_working_directory_do_not_replace_the_standard_library(lab, tmp_path, monkeypatch):
    plain(lab, 2)
    (tmp_path / "json.py").write_text("raise SystemExit('the wrong json')")
    assert alarms(check(lab, "--setup", f"cd {tmp_path}")) == []


def test_values_arrive_as_text_and_secrets_stay_behind(lab):
    plain(lab, 1)
    value = "a b'c\"$(touch oops)`d`\\\né"
    args = [
        "--env",
        f"NCCL_HOSTID={value}",
        "--env",
        "HF_TOKEN=hunter2",
        "--env",
        "NCCL_PLUGIN_API_KEY=hunter2",
    ]
    check(lab, *args, "--env", "NCCL_IB_PKEY=1", "--save", lab.folder / "snapshot")
    from ringdoctor.model import storage

    env = storage.load(lab.folder / "snapshot").facts["node01"].env
    assert (env["NCCL_HOSTID"], env["NCCL_IB_PKEY"]) == (value, "1")
    assert "hunter2" not in (lab.folder / "snapshot").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_controller_leaves_nothing(lab, number):
    need_module("torch")
    hosts = plain(lab, 2)
    faults.cut_long_transfers(hosts[1])  # so that it cannot finish first
    controller = subprocess.Popen([*COMMAND, "check", *target(lab)], stderr=subprocess.PIPE, text=True)
    assert eventually(lambda: all(listening(host) and len(processes(host)) > 1 for host in hosts))
    controller.send_signal(number)
    assert "Traceback" not in controller.communicate()[1]
    assert controller.returncode == (130 if number == signal.SIGINT else -number)
    assert eventually(lambda: not any(processes(host) or listening(host) for host in hosts))


def test_a_killed_controller_leaves_nothing_behind_ssh(lab):
    hosts = plain(lab, 2)
    login = login_node(lab)
    before = [processes(host) for host in hosts]
    script = 'echo $$; exec "$@"'
    args = ["check", "--hosts", "node[01-02]", "--setup", f"{ONLY_NODE02} sleep 300", "--timeout", "100"]
    controller = login.start("sh", "-c", script, "sh", *COMMAND, *args, stdout=subprocess.PIPE)
    pid = controller.stdout.readline().strip()
    assert eventually(
        lambda: "sleep 300" in processes(hosts[1]) and "rd1-ready" in " ".join(processes(hosts[0]))
    )
    login.shell(f"kill -9 {pid}")
    assert eventually(lambda: [len(processes(host)) for host in hosts] == list(map(len, before)))
    assert eventually(lambda: not processes(login))


def test_a_node_that_dies_during_the_check(lab):
    hosts = plain(lab)
    faults.firewall(hosts[0])  # so that the probes take a while
    argv = [*COMMAND, "check", *target(lab), "--collective", "none", "--format", "json"]
    controller = subprocess.Popen(argv, stdout=subprocess.PIPE, text=True)
    assert eventually(lambda: listening(hosts[2]))
    os.kill(hosts[2].pid, signal.SIGKILL)
    report = report_of(subprocess.CompletedProcess(argv, 1, controller.communicate()[0], ""))
    assert alarms(report) == [("node.unreachable", ["node03"]), ("socket.blocked", ["node01"])]
