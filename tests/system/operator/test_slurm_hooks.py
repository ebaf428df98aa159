"""examples/operators/node-check.sh as a real SLURM's Prolog, Epilog and HealthCheckProgram."""

import shlex

import pytest

from tests.support.cli import COMMAND
from tests.support.labs import eventually
from tests.support.needs import ROOT
from tests.support.slurm import Slurm

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
REASON = "ringdoctor: faulty: node.degraded: interface eth1 is down"


@pytest.fixture
def start(lab, tmp_path):
    """Returns a function that starts SLURM with the script, or with `text`, as the named hooks."""
    nodes, login = lab.add_hosts(2), lab.add_host("login")
    lab.wire([*nodes, login])
    for number, host in enumerate(nodes, 1):
        host.connect("rail", "eth1", f"10.88.0.{number}/24")
    lab.ready()
    accepted, program, hook = (tmp_path / name for name in ("accepted.json", "ringdoctor", "hook.sh"))
    assert nodes[0].run(*COMMAND, "check", "--local", "--collective=none", "--save", accepted).returncode == 0
    program.write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    script = (ROOT / "examples/operators/node-check.sh").read_text()
    script = script.replace("/opt/ringdoctor/bin/ringdoctor", str(program))
    script = script.replace("/etc/ringdoctor/accepted.json", str(accepted))
    script = script.replace("# export SLURM_CONF=/opt", f"export SLURM_CONF={lab.folder}")

    def start(*hooks, text=script, **settings):
        hook.write_text(text)
        for path in (program, hook):
            path.chmod(0o755)
        return Slurm(lab, nodes, login, **dict.fromkeys(hooks, hook), BatchStartTimeout=120, **settings)

    return start


def drained(slurm):
    return dict(line.split(" ", 1) for line in slurm.run("sinfo", "-RNho", "%N %E").stdout.splitlines())


def test_a_bare_check_in_a_prolog_starts_no_step(start, tmp_path):
    check = f"{tmp_path}/ringdoctor check --collective=none --format=line >{tmp_path}/$SLURMD_NODENAME.txt"
    slurm = start("Prolog", text=f"#!/bin/sh\nexport PATH=/usr/bin:/bin\n{check}\n")
    assert slurm.finish(tmp_path, slurm.submit(tmp_path, "#!/bin/sh\nsrun true", "-N2"))[0] == 0
    assert drained(slurm) == {}
    assert all((tmp_path / f"{node.name}.txt").read_text().startswith("healthy") for node in slurm.nodes)


def test_the_prolog_drains_the_sick_node_before_a_job_runs_on_it(start, tmp_path):
    slurm = start("Prolog")
    assert slurm.finish(tmp_path, slurm.submit(tmp_path, "#!/bin/sh\nsrun true", "-N2"))[0] == 0
    assert drained(slurm) == {}
    slurm.nodes[1].ip("link set eth1 down")
    job = slurm.submit(tmp_path, f"#!/bin/sh\ntouch {tmp_path}/ran", "-wnode02")
    assert eventually(lambda: drained(slurm) and slurm.queue().get(job) == "PENDING", 90)
    assert drained(slurm) == {"node02": REASON}
    assert not (tmp_path / "ran").exists()


def test_the_epilog_drains_the_node_that_broke_during_the_job(start, tmp_path):
    slurm = start("Epilog")
    script = "#!/bin/sh\nsrun -N1 -n1 -wnode02 ip link set eth1 down"
    assert slurm.finish(tmp_path, slurm.submit(tmp_path, script, "-N2"))[0] == 0
    assert drained(slurm) == {"node02": REASON}


def test_the_health_check_drains_an_idle_node(start):
    slurm = start("HealthCheckProgram", HealthCheckInterval=10)
    slurm.nodes[0].ip("link set eth1 down")
    assert eventually(lambda: drained(slurm), 120) == {"node01": REASON}
