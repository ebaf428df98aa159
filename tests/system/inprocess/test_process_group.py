"""`ringdoctor.init_process_group`, on Gloo."""

import sys

import pytest

from ringdoctor.lab import faults
from tests.support.members import as_rank, on_each, under_torchrun
from tests.support.needs import need_module

PROGRAM = """
import os, sys, datetime, torch, torch.distributed as dist, ringdoctor
rank = int(os.environ["RANK"])
for _ in range({times}):
    try:
        report = ringdoctor.init_process_group({arguments})
    except ringdoctor.JoinError as error:
        sys.exit(f"{{type(error).__name__}} {{error.report.findings[0].id}}: {{error}}")
    values = torch.ones(4)
    dist.all_reduce(values)
    dist.all_reduce(values, group=dist.new_group())
    interface, local_rank = os.environ.get("GLOO_SOCKET_IFNAME"), os.environ["LOCAL_RANK"]
    os.write(1, f"sum {{values[0]:g}} {{interface}} {{local_rank}}\\n".encode())
    dist.barrier()
    dist.destroy_process_group()
"""


@pytest.fixture
def pair(lab):
    need_module("torch")
    hosts = lab.add_hosts(2)
    lab.wire(hosts, ["enp5s0", "eno1"])
    return hosts


def train(hosts, arguments, *variables, times=1):
    program = PROGRAM.format(arguments=arguments, times=times)
    return on_each(hosts, lambda n: [*as_rank(n, len(hosts), *variables), sys.executable, "-c", program])


def sums(done):
    assert [each.returncode for each in done] == [0] * len(done), done
    return [line for each in done for line in sorted(each.stdout.splitlines()) if line.startswith("sum")]


def test_it_completes_where_names_lead_to_loopback(pair):
    for host in pair:
        faults.own_name_on_loopback(host)
    done = train(pair, f"'gloo', env={{'MASTER_ADDR': '{pair[0].address}'}}, master_port=29400")
    assert sums(done) == ["sum 4 enp5s0 0", "sum 4 eno1 0"]
    assert "rendezvous.port-in-use" not in done[0].stderr
    assert "GLOO_SOCKET_IFNAME=eno1" in done[1].stderr


@pytest.mark.slow
def test_the_master_port_is_free_once_the_group_is_destroyed(pair):
    program = "import gc; gc.disable()" + PROGRAM.format(arguments="'gloo'", times=1)
    program += "import socket; socket.create_server(('', 29500))"
    done = pair[0].run(*as_rank(0, 1, "MASTER_ADDR=node01"), sys.executable, "-c", program)
    assert sums([done]) == ["sum 1 None 0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "times"), [("", 3), ("master_port=29400", 1)], ids=["again", "own-port"]
)
def test_other_groups_under_torchrun(lab, pair, arguments, times):
    script = lab.folder / "train.py"
    script.write_text(PROGRAM.format(arguments=arguments, times=times))
    done = on_each(pair, lambda rank: [*under_torchrun(pair, rank), script])
    assert sums(done) == ["sum 4 None 0"] * 2 * times


@pytest.mark.slow
def test_a_firewall_is_raised_on_every_rank(pair):
    faults.firewall(pair[1])
    for done in train(pair, "", "MASTER_ADDR=node01"):
        assert (done.returncode, "ClusterError socket.blocked" in done.stderr) == (1, True), done


@pytest.mark.slow
def test_under_torchrun_healthy_hosts_get_no_settings(lab, pair):
    script = lab.folder / "train.py"
    script.write_text(PROGRAM.format(arguments="timeout=datetime.timedelta(minutes=2)", times=1))
    done = on_each(pair, lambda rank: [*under_torchrun(pair, rank, 2), script])
    assert sums(done) == ["sum 16 None 0", "sum 16 None 1"] * 2
    assert not any("ringdoctor" in each.stderr for each in done)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "times"),
    [
        ("init_method='tcp://node01:29400', rank=rank, world_size=2", 1),
        ("'gloo', 'file://FOLDER/torch-store'", 1),
        ("store=dist.TCPStore('node01', 29400, 2, rank == 0)", 1),
        ("store='file://FOLDER/store'", 2),
        ("", 1),
    ],
    ids=["tcp", "file", "torch-store", "url-twice", "no-master"],
)
def test_other_ways_to_meet(lab, pair, arguments, times):
    variables = [f"HOME={lab.folder}", "RINGDOCTOR_RUN_ID=run"]
    done = train(pair, arguments.replace("FOLDER", str(lab.folder)), *variables, times=times)
    assert sums(done) == ["sum 4 None 0"] * 2 * times


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        ("wait=3", ["MASTER_ADDR=worker-0.gone"], "ClusterError rendezvous.unresolvable"),
        ("wait=8, world_size=3", ["MASTER_ADDR=node01"], "JoinTimeout rendezvous.missing-ranks"),
        ("world_size=2 + rank", ["MASTER_ADDR=node01"], "JoinError launch.shape"),
        ("'nccl'", ["MASTER_ADDR=node01", "CUDA_VISIBLE_DEVICES="], "ClusterError gpu.invalid-ordinal"),
    ],
)
def test_what_would_hang_is_raised_on_every_rank(pair, arguments, variables, cause):
    for done in train(pair, arguments, *variables):
        assert (done.returncode, cause in done.stderr) == (1, True), done
