"""Real Celery workers, with their daemonic pool, on three hosts. Their broker is the store."""

import json
import os
import re
import sys

import pytest

from ringdoctor.lab import faults
from tests.support.labs import eventually
from tests.support.needs import ROOT, need_module

EXAMPLES = ROOT / "examples" / "join"
TASKS = """
import os, sys, ringdoctor
from celery_tasks import BROKER, app

app.conf.worker_direct = True

@app.task
def member(run_id, rank, command):
    before = dict(os.environ)
    open(f"{run_id}-{rank}.pid", "w").write(str(os.getpid()))
    with ringdoctor.join(BROKER, run_id=run_id, world_size=3, rank=rank, timeout=120) as group:
        group.run([sys.executable, *command])
    return {"master": [group.master_addr, group.master_port], "restored": before == dict(os.environ)}
"""
SUBMIT = """
import json, sys, tasks
from celery.utils.nodenames import worker_direct
wanted = json.loads(sys.argv[1])
sent = [tasks.member.apply_async(args, queue=worker_direct(f"celery@{node}")) for node, *args in wanted]
print(json.dumps([result.get(200, interval=0.05) for result in sent]))
"""
# What torch's rendezvous does, without the seconds that importing torch takes.
MEET = """
import os, socket, sys, time
rank, master = int(os.environ["RANK"]), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == 0:
    server = socket.create_server(("", master[1]))
    assert [server.accept()[0].recv(99).decode() for _ in range(2)] == [sys.argv[1]] * 2
while rank and (client := socket.socket()).connect_ex(master):
    time.sleep(0.05)
rank and client.send(sys.argv[1].encode())
os.write(2, f"rank {rank} of {sys.argv[1]} has finished\\n".encode())
"""


class Workers:
    def __init__(self, lab, hosts, redis, slots):
        need_module("celery")
        self.hosts, self.folder = hosts, lab.folder
        for host in hosts:
            faults.own_name_on_loopback(host)
        (lab.folder / "tasks.py").write_text(TASKS)
        path = os.pathsep.join([str(EXAMPLES), str(lab.folder), *sys.path])
        env = {**os.environ, "PYTHONPATH": path, "CELERY_BROKER_URL": redis.url, "C_FORCE_ROOT": "1"}
        self.options = {"env": env, "cwd": lab.folder}
        worker = [sys.executable, "-m", "celery", "-A", "tasks", "worker", "--without-mingle", "-l", "info"]
        for host in hosts:
            with (lab.folder / f"{host.name}.log").open("w") as log:
                host.start(*worker, "--concurrency", slots, stdout=log, stderr=log, **self.options)
        assert eventually(lambda: all(" ready." in self.log(host) for host in hosts), 90)

    def log(self, host):
        return (self.folder / f"{host.name}.log").read_text()

    def submit(self, *tasks):
        process = self.hosts[0].start(
            sys.executable, "-c", SUBMIT, json.dumps(tasks), stdout=-1, **self.options
        )
        return lambda: json.loads(process.communicate(timeout=220)[0])

    def job(self, run_id, first=0, command=None):
        command = command or ["-c", MEET, run_id]
        return [[self.hosts[(first + rank) % 3].name, run_id, rank, command] for rank in range(3)]


@pytest.fixture(params=["sockets", pytest.param("ddp", marks=pytest.mark.slow)])
def command(request):
    if request.param == "ddp":
        need_module("torch")
        return [str(EXAMPLES / "train.py"), "--epochs", "1"]
    return None


def test_jobs_on_workers_that_are_reused(lab, hosts, redis, command):
    workers = Workers(lab, hosts, redis, slots=2)
    for first, host in enumerate(hosts):
        results = workers.submit(*workers.job(f"turn{first}", first, command))()
        assert {(result["master"][0], result["restored"]) for result in results} == {(host.address, True)}
        assert ("rank 0/3 epoch 1" if command else f"rank 0 of turn{first} has finished") in workers.log(host)

    both = workers.submit(*workers.job("one", 0, command), *workers.job("two", 0, command))()
    assert len({tuple(result["master"]) for result in both[:3]}) == 1
    assert len({tuple(result["master"]) for result in both}) == 2

    # Celery sends a task whose process was killed to a worker again, under the same run id.
    *early, late = workers.job("retried", 1, command)
    waiting = workers.submit(*early)
    assert eventually(lambda: redis.arrived() == 2)
    killed = (lab.folder / "retried-0.pid").read_text()
    hosts[1].shell(f"kill -KILL {killed}")
    results = [*workers.submit(late)(), *waiting()]
    assert {result["master"][0] for result in results} == {hosts[1].address}
    assert (lab.folder / "retried-0.pid").read_text() != killed


@pytest.mark.slow
def test_the_example(lab, hosts, redis):
    need_module("torch")
    workers = Workers(lab, hosts, redis, slots=1)
    done = hosts[2].run(sys.executable, EXAMPLES / "celery_tasks.py", **workers.options)
    assert done.returncode == 0, done.stderr
    for host in hosts:
        assert re.findall(r"rank \d/3 epoch (\d): local loss", workers.log(host)) == ["1", "2", "3"]
