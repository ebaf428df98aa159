"""The agent's parts that no lab scenario shows on its own."""

import socket
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ringdoctor
from ringdoctor.agent.facts import network
from ringdoctor.agent.probes import listener, tcp
from ringdoctor.agent.runtime import wire
from ringdoctor.agent.runtime.core import Agent
from ringdoctor.model import storage
from tests.support.needs import need_libnccl, need_program

TOKEN = "0123456789abcdef" * 4


@given(st.lists(st.text(max_size=3000) | st.just("x " * 3000), min_size=1, max_size=4))
def test_interleaved_messages_survive_a_shared_stream(texts):
    streams = [wire.encode(str(n), {"text": text}).splitlines() for n, text in enumerate(texts)]
    decoder, received = wire.Decoder(), {}
    while any(streams):
        for line in (stream.pop(0) for stream in streams if stream):
            assert len(line) < 1023
            assert decoder.feed(b"a banner") is None
            received.update(filter(None, [decoder.feed(line + b"\r\n")]))
    assert received == {str(n): {"text": text} for n, text in enumerate(texts)}


def probe_of(port, token=TOKEN):
    return tcp.run(Agent(print), token, [{"address": "127.0.0.1", "port": port}], patience=5, timeout=30)[0]


def test_only_this_checks_token_counts():
    server = listener.Listener(TOKEN, 7, [socket.create_server(("127.0.0.1", 0))])
    try:
        assert (probe_of(server.ports[0])["outcome"], probe_of(server.ports[0])["answered_by"]) == ("ok", 7)
        assert probe_of(server.ports[0], "f" * 64)["outcome"] == "stranger"
    finally:
        server.close()
    assert probe_of(server.ports[0])["outcome"] == "refused"


def test_an_echo_is_a_stranger():
    def echo():
        with server.accept()[0] as connection:
            connection.sendall(connection.recv(1000))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=echo, daemon=True).start()
        assert probe_of(server.getsockname()[1])["outcome"] == "stranger"


SLOW_PEER = """
import socket, subprocess, sys, threading
from ringdoctor.agent.probes import listener, tcp
from ringdoctor.agent.runtime.core import Agent

token, server = "ab" * 32, socket.create_server(("127.0.0.1", 5000))
def answer_late():
    subprocess.run(sys.argv[1], shell=True, check=True)
    threading.Event().wait(2.5)
    listener.Listener(token, 7, [server])
def connect(*args, real=tcp.connect):
    connection = real(*args)
    threading.Thread(target=answer_late, daemon=True).start()
    return connection
tcp.connect, tcp.ANSWER_SECONDS = connect, 600
print(tcp.run(Agent(print), token, [{"address": "127.0.0.1", "port": 5000}], 0.5, 60)[0]["outcome"])
"""


@pytest.mark.parametrize(("meanwhile", "outcome"), [("true", "ok"), ("{ip} link set lo down", "timeout")])
def test_a_busy_peer_is_waited_for_and_a_dead_path_is_not(lab, meanwhile, outcome):
    done = lab.add_host("node").run(sys.executable, "-c", SLOW_PEER, meanwhile.format(ip=need_program("ip")))
    assert done.stdout.strip() in (outcome, outcome.replace("timeout", "denied")), done.stderr


def test_a_bond_is_as_physical_as_its_members(tmp_path):
    for name in ("eth0/device", "bond0", "br0"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "bond0/lower_eth0").symlink_to("../eth0")
    (tmp_path / "bond0/speed").write_text("200000\n")
    (tmp_path / "br0/speed").write_text("-1\n")
    assert network.hardware(str(tmp_path / "bond0")) == {"speed": 200_000, "physical": True, "usb": False}
    assert network.hardware(str(tmp_path / "br0")) == {"speed": None, "physical": False, "usb": False}


@pytest.mark.parametrize(
    ("tags", "expected"), [("disable", "2.27.5"), ("enable", "2.32.7")], ids=["rpath", "runpath"]
)
def test_finds_the_libnccl_that_the_loader_gives_torch(lab, tmp_path, tags, expected):
    """A wheel's RPATH beats LD_LIBRARY_PATH, and a RUNPATH loses to it."""
    own, other = need_libnccl("2.27.5"), need_libnccl("2.32.7")
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "nvidia").symlink_to(own.parents[2])
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('torch must not be imported')")
    (tmp_path / "torch/version.py").write_text("__version__ = '2.8.0+cu128'\ncuda: Optional[str] = '12.8'\n")
    backend = tmp_path / "torch/lib/libtorch_cuda.so"
    link = f"-Wl,--no-as-needed,--{tags}-new-dtags,-rpath,$ORIGIN/../../nvidia/nccl/lib"
    subprocess.run([need_program("gcc"), "-shared", link, own, "-o", backend], check=True)
    env = {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(other.parent)}
    loaded = subprocess.run([need_program("ldd"), backend], env=env, capture_output=True, text=True).stdout
    assert (str(other) in loaded) == (expected == "2.32.7")

    lab.add_hosts(1)
    ringdoctor.check("node01", via=lab.via, env=env, collective="none", save=tmp_path / "snapshot")
    software = storage.load(tmp_path / "snapshot").facts["node01"].software
    assert (software.torch, software.cuda, software.nccl) == ("2.8.0+cu128", "12.8", expected)
