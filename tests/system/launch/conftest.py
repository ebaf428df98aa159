import subprocess

import pytest

from tests.support.cli import COMMAND
from tests.support.labs import eventually, processes, target


@pytest.fixture
def spools(tmp_path, monkeypatch):
    """The nodes' temporary folder."""
    (tmp_path / "tmp $$ dir").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp $$ dir"))
    return tmp_path / "tmp $$ dir"


def _healthy_nodes(lab, spools, count):
    """Yields healthy nodes, on which nothing may be left afterwards."""
    hosts = lab.add_hosts(count)
    lab.wire(hosts)
    yield hosts
    assert eventually(lambda: not any(map(processes, hosts))), list(map(processes, hosts))
    assert not list(spools.glob("ringdoctor-job-*"))


@pytest.fixture
def pair(lab, spools):
    yield from _healthy_nodes(lab, spools, 2)


@pytest.fixture
def trio(lab, spools):
    yield from _healthy_nodes(lab, spools, 3)


@pytest.fixture
def run(lab, tmp_path):
    def start(*args):
        argv = [*COMMAND, "run", *target(lab), "--run-dir", "logs", *map(str, args)]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=200, cwd=tmp_path)
        assert "bug in ringdoctor" not in done.stderr, done.stderr
        return done

    return start
