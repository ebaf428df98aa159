"""The example DAG under real Airflow 3, with the Celery executor and a worker on each of three hosts."""

import json
import os
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ringdoctor.lab import faults
from tests.support.labs import eventually, listening
from tests.support.members import PASSWORD
from tests.support.needs import ROOT, need, need_module

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
VENV = Path(os.environ.get("RINGDOCTOR_TEST_CACHE", ROOT / ".cache")) / "airflow"
FLAKY_DAG = """
from datetime import timedelta
from airflow.sdk import dag, get_current_context
from ringdoctor.airflow import distributed_task

@dag(schedule=None)
def flaky():
    @distributed_task(world_size=3, conn_id="meeting", retries=1, retry_delay=timedelta(seconds=1))
    def train(group, word):
        first_try = get_current_context()["ti"].try_number == 1
        trouble = "exit 7" if group.rank == 1 else "sleep 600"
        group.run(["sh", "-c", trouble if first_try else f"echo said {word}"])

    train(word="{{ dag.dag_id }}")

flaky()
"""


class Airflow:
    def __init__(self, home, hosts, redis):
        need((VENV / "ready").exists(), "Airflow is not installed; scripts/setup-airflow installs it")
        self.home, self.head = home, hosts[0]
        shutil.copytree(ROOT / "examples" / "join", home / "dags", ignore=shutil.ignore_patterns("celery*"))
        (home / "dags" / "flaky.py").write_text(FLAKY_DAG)
        settings = {
            "CORE__EXECUTOR": "CeleryExecutor",
            "CORE__LOAD_EXAMPLES": "False",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "CORE__EXECUTION_API_SERVER_URL": f"http://{self.head.address}:8080/execution/",
            "API_AUTH__JWT_SECRET": os.urandom(64).hex(),
            "API__WORKERS": "1",
            "CELERY__BROKER_URL": redis.url,
            "CELERY__RESULT_BACKEND": redis.url,
            "CELERY__SYNC_PARALLELISM": "1",
            "CELERY__OPERATION_TIMEOUT": "30",
        }
        meeting = {"conn_type": "redis", "host": self.head.address, "password": PASSWORD, "extra": {"db": 5}}
        self.env = {
            **os.environ,
            **{f"AIRFLOW__{name}": value for name, value in settings.items()},
            "AIRFLOW_HOME": str(home),
            "AIRFLOW_CONN_MEETING": json.dumps(meeting),
            "HOME": str(home),
            "PATH": f"{VENV / 'bin'}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "src"),
            "TRAINING_PYTHON": sys.executable,
        }
        self.run("db", "migrate")
        self.run("dags", "reserialize")
        self.start(self.head, "api-server")
        self.start(self.head, "scheduler", "--skip-serve-logs")
        for host in hosts:
            self.start(host, "celery", "worker", "--concurrency", "1", "--skip-serve-logs")
        assert eventually(lambda: 8080 in listening(self.head), 240)
        logs = [home / f"{host.name}-celery.out" for host in hosts]
        assert eventually(lambda: all(" ready." in log.read_text() for log in logs), 240), logs[0].read_text()

    def run(self, *args):
        done = self.head.run("airflow", *args, env=self.env, cwd=self.home)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self, host, *args):
        if "worker" in args:
            args += ("--pid", "/run/worker.pid")
        with (self.home / f"{host.name}-{args[0]}.out").open("w") as log:
            host.start("airflow", *args, env=self.env, cwd=self.home, stdout=log, stderr=log)

    def query(self, statement, *values):
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            return database.execute(statement, values).fetchall()

    def complete(self, dag):
        self.run("dags", "trigger", dag)
        ended = "select state from dag_run where dag_id = ? and state in ('success', 'failed')"
        assert eventually(lambda: self.query(ended, dag), 300) == [("success",)], self.log(dag, "**/*.log")

    def log(self, dag, pattern):
        return "".join(path.read_text() for path in sorted(self.home.glob(f"logs/dag_id={dag}/*/{pattern}")))


def test_the_example_trains_and_a_failed_group_is_retried(lab, hosts, redis):
    need_module("torch")
    for host in hosts:
        faults.own_name_on_loopback(host)
    airflow = Airflow(lab.folder / "airflow", hosts, redis)

    airflow.complete("ddp_training")
    for rank in range(3):
        log = airflow.log("ddp_training", f"task_id=train/map_index={rank}/attempt=1.log")
        lines = re.findall(
            rf"rank {rank}/3 epoch (\d): local loss [\d.]+, global loss ([\d.]+), [\d.]+ s", log
        )
        assert [epoch for epoch, _ in lines] == ["1", "2", "3"], log
        assert float(lines[-1][1]) < float(lines[0][1])
    assert all(host.name in airflow.log("ddp_training", "task_id=summarise/*") for host in hosts)
    assert redis.entries(), "the broker was not the store"

    airflow.complete("flaky")
    assert "because rank 1 on" in airflow.log("flaky", "task_id=train/map_index=0/attempt=1.log")
    assert airflow.log("flaky", "task_id=train/*/attempt=2.log").count("said flaky") == 3
    assert redis.ask("-n", "5", "keys", "ringdoctor-*")
    assert PASSWORD not in airflow.log("*", "**/*.log")
