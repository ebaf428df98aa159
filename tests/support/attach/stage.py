"""Starts `actor.py` with plain launchers, tells it what to do, and reads ringdoctor's answers about it."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.cli import alarms
from tests.support.labs import eventually
from tests.support.needs import need_module

_SOURCE = Path(__file__).with_name("actor.py")
ODD_NODE = "node02"


class Stage:
    def __init__(self, folder, ranks, act="even"):
        need_module("torch")
        self.folder, self.ranks = folder, ranks
        self.script = Path(shutil.copy(_SOURCE, folder))
        self.argv = [str(self.script), str(folder)]
        os.mkfifo(folder / "shard")
        self.tell(act)

    def torchrun(self, hosts, only=None, env=None):
        """One rank on each host. `only` starts a part of the job."""
        for index, host in enumerate(hosts):
            if only is None or host in only:
                options = [
                    f"--nnodes={len(hosts)}",
                    f"--node-rank={index}",
                    f"--master-addr={hosts[0].address}",
                ]
                self.start(host, sys.executable, "-m", "torch.distributed.run", *options, *self.argv, env=env)

    def bare(self, hosts):
        """One rank on each host, from variables alone, which saves importing torch for torchrun."""
        for rank, host in enumerate(hosts):
            place = {
                "RANK": rank,
                "WORLD_SIZE": len(hosts),
                "MASTER_ADDR": hosts[0].address,
                "MASTER_PORT": 29500,
            }
            self.start(
                host, sys.executable, *self.argv, env={name: str(value) for name, value in place.items()}
            )

    def start(self, host, *argv, env=None):
        env = {**os.environ, "OMP_NUM_THREADS": "1", **(env or {})}
        with (self.folder / "job.log").open("a") as log:
            return host.start(*argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def tell(self, act):
        (self.folder / "next").write_text(act)
        (self.folder / "next").replace(self.folder / "act")

    def reach(self, act):
        """Have the job do this, and wait until every rank has begun."""
        self.tell(act)
        begun = eventually(lambda: all(self._acting(rank)[:1] == [act] for rank in range(self.ranks)), 200)
        assert begun, "".join(log.read_text() for log in self.folder.glob("*.log"))

    @contextlib.contextmanager
    def acting(self, act):
        self.reach(act)
        try:
            yield
        finally:
            self.tell("even")
            if act == "read":
                (self.folder / "shard").write_bytes(b"1")
        self.reach("even")

    def pid(self, rank):
        return int(self._acting(rank)[1])

    def host(self, rank):
        return self._acting(rank)[2]

    def steps(self, rank=0):
        """When each step ended, on the monotonic clock."""
        return [float(line) for line in (self.folder / f"steps.{rank}").read_text().split("\n")[:-1]]

    def line(self, mark):
        lines = _SOURCE.read_text().splitlines()
        (number,) = [at for at, line in enumerate(lines, 1) if line.endswith(f"# [{mark}]")]
        return f"{self.script}:{number} "

    def _acting(self, rank):
        path = self.folder / f"acting.{rank}"
        return path.read_text().split() if path.exists() else []


def assert_named(report, cause, *words, node=ODD_NODE):
    """The report has one alarm, for this node alone, and its summary has these words."""
    assert alarms(report) == [(cause, [node])], report
    for word in words:
        assert word in report["findings"][0]["summary"], report["findings"][0]["summary"]
