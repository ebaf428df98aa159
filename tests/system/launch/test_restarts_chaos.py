"""Faults at random moments leave no process behind, and never two attempts alive."""

import random
import signal
import time

import pytest

from tests.support.jobs import Running
from tests.support.labs import eventually, processes, target

# Every process of an attempt holds that attempt's lock: the rank, which ignores SIGTERM, and its daemon.
# The kernel thus tells a new rank whether any process of an earlier attempt is alive. The ranks ask one at
# a time, since asking takes the lock too.
JOB = """
trap '' TERM
n=$TORCHELASTIC_RESTART_COUNT
exec 9>>alive.$n; flock -s 9
for old in alive.*; do [ $old = alive.$n ] || flock probe flock -n $old true || echo $old $n >>overlaps; done
(env -i setsid sleep 600 &)
echo $$ >up.$n.$RANK
while [ ! -e finish ]; do sleep 0.1; done
"""
VICTIMS = {"keeper": "[j]ob.keeper", "guard": "[j]ob.guard", "agent": "[@]rd1-ready"}
FAULTS = ["rank"] * 6 + ["keeper"] * 3 + ["guard", "agent", "frozen agent"]
ENDINGS = [None, None, signal.SIGTERM, signal.SIGKILL]


def strike(host, fault, pid):
    """Return the ids of ringdoctor's own processes that were hit."""
    if fault == "rank":
        host.shell(f"kill -KILL {pid}")
        return []
    name = "STOP" if fault == "frozen agent" else "KILL"
    pattern = VICTIMS[fault.split()[-1]]
    pids = host.shell(f"grep -ls '{pattern}' /proc/[0-9]*/cmdline | cut -d/ -f3").split()
    host.shell(f"kill -{name} {' '.join(pids)} {pid if fault == 'guard' else ''} || true")
    return pids


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_chaos(lab, spools, tmp_path, seed):
    chance, hosts = random.Random(seed), lab.add_hosts(3)
    lab.wire(hosts)
    options = ["--spares=1", "--max-restarts=9", "--grace=0.5", "--link-timeout=5", "--collective=none"]
    job = Running(tmp_path, "run", *target(lab), "--run-dir=logs", *options, "--exec", "sh", "-c", JOB)

    def is_up(attempt):
        return eventually(lambda: sum(bool(p.read_text()) for p in tmp_path.glob(f"up.{attempt}.*")) == 2, 90)

    assert is_up(0), job.output
    rank, fault, ending = chance.randrange(2), chance.choice(FAULTS), chance.choice(ENDINGS)
    time.sleep(chance.random() / 2)
    struck = strike(hosts[rank], fault, (tmp_path / f"up.0.{rank}").read_text().strip())
    if ending:
        time.sleep(chance.uniform(0, 3))
        job.process.send_signal(ending)
        assert job.wait() != 0, job.output
    else:
        assert is_up(1), job.output
        (tmp_path / "finish").touch()
        assert job.wait() == 0, job.output
    if fault == "frozen agent":
        hosts[rank].shell(f"kill -CONT {' '.join(struck)} || true")
    assert "bug in ringdoctor" not in job.output, job.output
    assert not (tmp_path / "overlaps").exists(), job.output
    assert eventually(lambda: not any(map(processes, hosts))), (list(map(processes, hosts)), job.output)
