"""What someone who can write to a group's store, or connect to its listeners, cannot do."""

import contextlib
import json
import os
import shutil
import socket
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import ringdoctor
from ringdoctor import JoinError, StoreError
from ringdoctor.agent.facts.operations import COLLECT
from ringdoctor.agent.job import peers
from ringdoctor.agent.probes import listener, tcp, throughput
from ringdoctor.agent.runtime.operation import Operation
from ringdoctor.connectors.stores import open_store
from ringdoctor.inprocess import meeting as meeting_module
from ringdoctor.inprocess.meeting import Meeting
from ringdoctor.inprocess.preflight import Preflight
from ringdoctor.model.findings import Master, Report
from ringdoctor.survey.session import Session
from tests.support.labs import eventually
from tests.support.members import Member, as_rank, formed, on_each, results, together
from tests.support.needs import need_module

TOKEN = "ab" * 32


def pair(folder, work=lambda channel, placement: "done", environs=({}, {}), wait=30):
    def member(rank):
        options = {"title": "run", "advice": "", "world_size": 2, "wait": wait, "patience": 10}
        meeting = Meeting(store=open_store(folder, "run"), rank=rank, environ=environs[rank], **options)
        try:
            return meeting.hold(work)[1]
        except JoinError as error:
            return error

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(member, range(2)))


def ask(channel, op, /, **args):
    session = Session(channel)
    call = session.wait(session.submit(Operation(op, ""), {channel.nodes[0]: args}), 30)
    return next(iter({**call.results, **call.errors}.values()))


def step(op, **args):
    return "ranks.step", {"op": op, "each": [args]}


FOREIGN_ID = bytes(8) + socket.AF_INET.to_bytes(2, sys.byteorder) + bytes([0, 9, 203, 0, 113, 1]) + bytes(112)
REFUSED = [
    ("job.clock", {}),
    ("plugins.load", {"path": "/missing/lib.so"}),
    ("libnccl.version", {"path": "/missing/lib.so"}),
    ("verbs.devices", {"path": "/missing/lib.so", "look": False}),
    ("..model.text.printable", {}),
    ("nccl_rank.host", {"settings": {}, "address": ""}),  # outside a child it would change the member
    step("plugins.load", path="/missing/lib.so"),
    step("ranks.spawn", count=1),
    step("nccl_rank.prepare", library="/missing/lib.so", gpu=0),
    step("torch_rank.host", settings={"LD_PRELOAD": "/missing/lib.so"}, address=""),
    step("nccl_rank.host", settings={"NCCL_NET_PLUGIN": "/missing/lib.so"}, address=""),
    step("nccl_rank.host", settings={"NCCL_DEBUG_FILE": "/missing/file"}, address=""),
    step("torch_rank.verify", settings={}, root=["203.0.113.1", 9], rank=1, world=2),
    step("nccl_rank.verify", settings={}, root=FOREIGN_ID.hex(), rank=1, world=2),
    ("writes.step", {"op": "prepare", "args": {"library": "/missing/lib.so"}, "timeout": 5}),
    ("writes.step", {"op": "step", "args": {}, "timeout": 5}),
    ("facts.collect", {"names": ["elsewhere.invalid"]}),
    ("probe.run", {"token": "\r\nSAVE\r\n" * 8, "targets": [], "patience": 1, "timeout": 1}),
    ("stream.send", {"token": TOKEN, "targets": [{"address": "203.0.113.1", "port": 9}]}),
]
"""Even if they were served, none would connect anywhere: an argument or an earlier step is missing."""


def test_only_declared_operations_with_checked_arguments_are_served(tmp_path):
    def work(channel, placement):
        return [ask(channel, op, **args) for op, args in [*REFUSED, ("listener.stop", {})]]

    *refused, served = pair(tmp_path, work)[0]
    assert [answer for answer in refused if not str(answer).startswith("refused: ")] == []
    assert served is None


def test_values_that_may_be_secrets_never_enter_the_store(tmp_path, monkeypatch):
    written = []

    def recording(write):
        def record(store, name, data):
            written.append(data)
            write(store, name, data)

        return record

    kind = type(open_store(tmp_path / "store", "run"))
    monkeypatch.setattr(kind, "put", recording(kind.put))
    monkeypatch.setattr(kind, "push", recording(kind.push))
    (tmp_path / "nccl.conf").write_text("NCCL_SITE_LOGIN=hunter2-file\nNCCL_ALGO=Ring\n")
    environ = {
        "TORCH_ACCESSKEY": "hunter2-env",
        "NCCL_DEBUG": "WARN",
        "NCCL_CONF_FILE": str(tmp_path / "nccl.conf"),
    }
    hostnames = iter(["one", "two"])  # on one node, rank 0 would answer without the store

    def on_its_own_node(*args, real=meeting_module.own_info):
        name = next(hostnames)
        return msgspec.structs.replace(real(*args), hostname=name, machine=name)

    def work(channel, placement):
        Session(channel).ask(COLLECT, {channel.nodes[1]: {"names": [], "timeout": 20}}, 40)
        return "done"

    monkeypatch.setattr(meeting_module, "own_info", on_its_own_node)
    assert pair(tmp_path / "store", work, [environ, environ]) == ["done", "done"]
    sent = b"".join(written).replace(b" ", b"")
    assert b"hunter2" not in sent
    for entry in (
        '"TORCH_ACCESSKEY":"***"',
        '"NCCL_SITE_LOGIN":"***"',
        '"NCCL_DEBUG":"WARN"',
        '"NCCL_ALGO":"Ring"',
    ):
        assert entry.encode() in sent


def test_only_the_groups_addresses_are_probed(tmp_path, monkeypatch):
    monkeypatch.setattr(tcp, "_probe", lambda *args: {"outcome": "ok"})

    def work(channel, placement):
        targets = [{"address": address, "port": 9} for address in ("203.0.113.1", "203.0.113.2", "127.0.0.1")]
        return ask(channel, "probe.run", token=TOKEN, targets=targets, patience=1, timeout=5)

    found = pair(tmp_path, work, [{"MASTER_ADDR": "203.0.113.2"}] * 2)[0]
    assert [each["outcome"] for each in found] == ["untested", "ok", "ok"]


@pytest.mark.parametrize(
    ("settings", "master"),
    [
        ({"LD_PRELOAD": "/missing/lib.so"}, "127.0.0.1"),
        ({"NCCL_NET_PLUGIN": "/missing/lib.so"}, "127.0.0.1"),
        ({"PATH": None}, "127.0.0.1"),
        ({"MASTER_ADDR": "203.0.113.1"}, "127.0.0.1"),
        ({}, "203.0.113.1"),
    ],
)
def test_a_forged_result_never_reaches_the_environment(tmp_path, monkeypatch, settings, master):
    def forged(self, channel, placement, needs_master):
        return Report(
            verdict="healthy", settings={placement.node: settings}, master=Master(placement.node, master, 9)
        )

    monkeypatch.setattr(Preflight, "run", forged)
    with pytest.raises(JoinError, match="is not used"), ringdoctor.join(tmp_path, run_id="a", world_size=1):
        pass


def test_members_meet_only_with_the_same_secret(tmp_path):
    one, other = {"RINGDOCTOR_SECRET": "one"}, {"RINGDOCTOR_SECRET": "other"}
    assert pair(tmp_path / "same", environs=[one, {"RINGDOCTOR_SECRET": "one\n"}]) == ["done", "done"]
    for name, environs in {"differs": [one, other], "missing": [one, {}]}.items():
        errors = pair(tmp_path / name, environs=environs, wait=1)
        assert all(isinstance(error, JoinError) for error in errors)
        assert any("another RINGDOCTOR_SECRET" in str(error) for error in errors)


def test_with_a_secret_a_forged_outcome_is_dropped(tmp_path):
    def work(channel, placement):
        payload = [placement.first.address, 10**6, [{"outcome": {"result": "forged"}}]]
        open_store(tmp_path, "run").push(placement.members[1].address, json.dumps(payload).encode())
        time.sleep(0.3)
        return "done"

    assert pair(tmp_path, work, [{"RINGDOCTOR_SECRET": "one"}] * 2) == ["done", "done"]


def test_the_status_cannot_name_a_folder_to_write_to(tmp_path):
    note = {"keeper": str(tmp_path / "elsewhere"), "number": 1}
    open_store(tmp_path / "store", "run").put("board", json.dumps(note).encode())
    assert pair(tmp_path / "store") == ["done", "done"]
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize("umask", [0, 0o022, 0o277])
def test_a_folder_store_is_private_whatever_the_umask(tmp_path, umask):
    store, before = open_store(tmp_path / "a" / "b", "run"), os.umask(umask)
    try:
        store.put("board", b"note")
        store.push("box", b"letter")
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_link_in_place_of_a_runs_folder_is_refused(tmp_path):
    open_store(tmp_path / "store", "run").put("board", b"")
    (folder,) = (tmp_path / "store").iterdir()
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    assert [type(error) for error in pair(tmp_path / "store")] == [StoreError] * 2


def hung_up(connection, seconds):
    connection.settimeout(seconds)
    with contextlib.suppress(TimeoutError):
        return connection.recv(1) == b""
    return False


def crowd(stack, port, size):
    return [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(size)]


def test_the_listener_does_not_spell_out_its_token_or_hoard_strangers():
    server = listener.Listener(TOKEN, 7, [socket.create_server(("127.0.0.1", 0), backlog=512)])
    with contextlib.closing(server), contextlib.ExitStack() as stack:
        (guess,) = crowd(stack, server.ports[0], 1)
        guess.sendall(b"ringdoctor? 0")
        assert not hung_up(guess, 0.3)
        *_, peer = crowd(stack, server.ports[0], 300)
        assert hung_up(guess, 5)
        assert tcp.greet(peer, TOKEN) == 7


def test_idle_strangers_do_not_keep_a_peer_from_the_sink():
    with contextlib.closing(throughput.Sink(TOKEN, 7)) as sink, contextlib.ExitStack() as stack:
        *_, peer = crowd(stack, sink.port, 100)
        assert tcp.greet(peer, TOKEN) == 7


def test_a_dripping_stranger_is_dropped_by_a_keeper(monkeypatch):
    monkeypatch.setattr(peers, "_SECONDS", 0.5)
    alarms = []
    port = peers.Peers(TOKEN, lambda: alarms.append(True)).listen(ipv6=False)

    def drip(stranger):
        for _ in range(40):
            stranger.sendall(b"0")
            time.sleep(0.1)

    with socket.create_connection(("127.0.0.1", port)) as stranger, pytest.raises(ConnectionError):
        drip(stranger)
    assert not alarms
    keeper = peers.Peers(TOKEN, print)
    keeper.connect("127.0.0.1", port)
    keeper.alarm()
    assert eventually(lambda: alarms)


OUTSIDER = """
import itertools, json, sys, time, msgspec, torch.distributed as dist
from ringdoctor.connectors.peers.rank_assignment import MemberInfo, assign_ranks
from ringdoctor.connectors.stores.torch import TorchStore
store, numbers, cards = TorchStore(dist.TCPStore(sys.argv[1], 29500), ""), itertools.count(10**6), {}
while len(cards) < 2:
    time.sleep(0.02)
    cards = msgspec.convert(json.loads(store.get("board") or "{}").get("cards", {}), dict[str, MemberInfo])
address = {card.rank: address for address, card in cards.items()}
def post(message):
    store.push(address[1], json.dumps([address[0], next(numbers), [message]]).encode())
def request(op, **args):
    post({"request": {"id": 1, "op": op, "args": args}})
    time.sleep(1.5)
seats = assign_ranks({**cards, "0" * 16: MemberInfo(world_size=3, rank=2, hostname="absent")})
post({"seat": msgspec.to_builtins(seats[address[1]])})
plan = {"argv": ["touch", sys.argv[2]], "python": False, "torchrun": None, "grace": 1, "detach": False}
plan.update(env={}, ranks=[{}], numbers=[0])
request("job.prepare", directory="/", file=None, program="touch", torchrun=False)
request("job.start", plan=plan, traceable=False)
request("plugins.load", path=sys.argv[3])
post({"outcome": {"error": "JoinError", "message": "over"}})
open(sys.argv[2] + ".posted", "w").close()
"""
RANK = """
import os, sys, time, torch, torch.distributed as dist, ringdoctor
while os.environ["RANK"] == "2" and not os.path.exists(sys.argv[1] + ".posted"):
    time.sleep(0.05)
try:
    ringdoctor.init_process_group("gloo", wait=60)
except ringdoctor.JoinError:
    ringdoctor.init_process_group("gloo", wait=60)
values = torch.ones(1)
dist.all_reduce(values)
print("sum", int(values), "loaded", sys.argv[2] in open("/proc/self/maps").read())
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_a_host_outside_the_job_runs_nothing_in_a_rank(lab):
    need_module("torch")
    hosts = lab.add_hosts(4)
    lab.wire(hosts, ["eth0"] * 4)
    master, mark, library = hosts[0].address, lab.folder / "touched", lab.folder / "stranger.so"
    shutil.copy(msgspec._core.__file__, library)  # any library will do

    def command(number):
        if number == 3:
            return [sys.executable, "-c", OUTSIDER, master, mark, library]
        return [*as_rank(number, 3, f"MASTER_ADDR={master}"), sys.executable, "-c", RANK, mark, library]

    done = on_each(hosts, command, timeout=180)
    assert not mark.exists()
    assert [each.stdout.strip() for each in done[:3]] == ["sum 3 loaded False"] * 3, done
    assert "'job.prepare' is not served" in done[1].stderr


IN_A_CHILD = """
import os
if os.fork():
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
"""nsenter stops for good when its own child stops."""
PAUSE = """
import os, signal, subprocess, time
from ringdoctor.connectors.peers.mailbox import Mailbox
receive, calls = Mailbox.receive, []
def pausing(self, timeout):
    calls.append(timeout)
    if len(calls) == 20:
        self._wake.wait = lambda seconds: time.sleep(0.3)
        time.sleep(0.1)
        subprocess.Popen(["sh", "-c", f"sleep 6; kill -CONT {os.getpid()}"])
        os.kill(os.getpid(), signal.SIGSTOP)
        print("resumed", flush=True)
        return receive(self, 0)
    return receive(self, timeout)
Mailbox.receive = pausing
"""


@pytest.mark.slow
def test_a_member_that_was_paused_does_not_blame_the_store(hosts, folder):
    """The store's thread is slowed, so that the waiting thread is the first to see the time."""
    options = {"world_size": 2, "check_timeout": 4}
    paused = Member(hosts[0], folder, before=IN_A_CHILD + PAUSE, **options).says("resumed")
    time.sleep(0.5)
    assert "StoreError" not in paused.output
    assert sorted(each["rank"] for each in results([paused, Member(hosts[1], folder, **options)])) == [0, 1]


PAUSE_IN_CHECK = """
import os, signal, subprocess, ringdoctor.agent.facts.network as network
read = network.read
def pausing():
    network.read = read
    subprocess.Popen(["sh", "-c", f"sleep 7; kill -CONT {os.getpid()}"])
    os.kill(os.getpid(), signal.SIGSTOP)
    return read()
network.read = pausing
"""


@pytest.mark.slow
@pytest.mark.parametrize("paused", [0, 1])
def test_a_member_that_was_paused_in_the_check_blames_nobody_else(hosts, folder, paused):
    options = {"world_size": 2, "check_timeout": 3, "on_cue": True}
    programs = {paused: IN_A_CHILD + PAUSE_IN_CHECK}
    members = [Member(hosts[n], folder, rank=n, before=programs.get(n, ""), **options) for n in range(2)]
    formed(together(members))
    for member in members:
        assert f"A member on node0{paused + 1} was lost" in member.output


def test_a_group_with_a_secret_trains_and_writes_it_nowhere(lab, hosts, folder):
    secret, saved = "0a1b2c3d4e5f", lab.folder / "snapshot"
    options = {"variables": [f"RINGDOCTOR_SECRET={secret}"], "world_size": 2, "save": str(saved)}
    members = [Member(host, folder, "group.run(['true'])", **options) for host in hosts[:2]]
    formed(members)
    entries = [path.read_bytes() for path in (lab.folder / "store").rglob("*") if path.is_file()]
    assert {entry[:7] for entry in entries} == {b"signed:"}
    assert secret not in saved.read_text() + members[0].output + repr(entries)
