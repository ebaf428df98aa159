"""Several attempts at one job, over one connection."""

import time

import pytest

from ringdoctor.connectors.target import Target
from ringdoctor.launch.attempt import Attempt
from ringdoctor.launch.connection import connect
from ringdoctor.launch.console import Console
from ringdoctor.launch.job import JobSpec
from ringdoctor.launch.run_folder import OUTPUT, SNAPSHOT, RunFolder
from ringdoctor.launch.supervisor import Ending
from ringdoctor.model import storage
from ringdoctor.model.snapshot import Request
from tests.support.labs import eventually, processes

FAILS_ON_THREE = """
echo "$RANK of $WORLD_SIZE at $MASTER_ADDR"
if [ $WORLD_SIZE = 2 ]; then exit 0; fi
if [ $RANK = 0 ]; then exit 7; fi
exec sleep 99
"""


def attempt_on(nodes, job, connection, path):
    attempt = Attempt(job, connection, nodes, RunFolder.create(path, print), Console())
    return attempt.run(attempt.check()), attempt.result


@pytest.mark.parametrize("first_node", ["left out", "lost"])
def test_a_second_attempt_runs_on_fewer_nodes(lab, spools, tmp_path, first_node):
    hosts = lab.add_hosts(3)
    lab.wire(hosts)
    names = [host.name for host in hosts]
    job = JobSpec(command=["sh", "-c", FAILS_ON_THREE], exec=True)
    with connect(job, Target.of({"hosts": names, "via": lab.via}), Request(collective="none")) as connection:
        first, first_result = attempt_on(names, job, connection, tmp_path / "first")
        first_files = {path: path.read_bytes() for path in first.folder.rglob("*") if path.is_file()}
        if first_node == "lost":
            connection.session.lose(names[0], "its cable is out")
        second, second_result = attempt_on(names[1:], job, connection, tmp_path / "second")

    assert (first.status, first.failed, first_result.ending) == (7, True, Ending.FAILED)
    assert [finding.nodes for finding in first.report.findings] == [["node01"]]
    assert all(path.read_bytes() == data for path, data in first_files.items())

    assert (second.status, second.report.verdict, second_result.ending) == (0, "healthy", Ending.SUCCEEDED)
    snapshot, master = storage.load(second.folder / SNAPSHOT), second.report.master
    assert (snapshot.nodes, snapshot.lost, master.node) == (names[1:], {}, "node02")
    assert sorted((second.folder / OUTPUT).read_text().splitlines()) == [
        f"[node02 rank0] 0 of 2 at {master.addr}",
        f"[node03 rank1] 1 of 2 at {master.addr}",
    ]
    assert eventually(lambda: not any(map(processes, hosts))), list(map(processes, hosts))
    assert not list(spools.glob("ringdoctor-job-*"))


@pytest.mark.slow
def test_the_nodes_stay_through_a_pause_longer_than_their_lease(pair, lab, tmp_path):
    names = [host.name for host in pair]
    job = JobSpec(command=["true"], exec=True, link_timeout=5)
    with connect(job, Target.of({"hosts": names, "via": lab.via}), Request(collective="none")) as connection:
        first, _ = attempt_on(names, job, connection, tmp_path / "first")
        time.sleep(job.link_timeout + 3)
        second, _ = attempt_on(names, job, connection, tmp_path / "second")
        assert (first.status, second.status, connection.session.lost) == (0, 0, {})
