"""A real SLURM cluster on lab hosts. Its tools run on those hosts only, where there is no route out."""

import contextlib
import os

from tests.support.jobs import make_lab
from tests.support.labs import eventually
from tests.support.needs import need, need_program

CPUS = GPUS = 8
PARTITIONS = ("main Default=YES", "debug", "short MaxTime=5")


class Slurm:
    """`login` runs the controller and no jobs. Each node has 8 CPUs and 8 GPUs as far as SLURM knows."""

    def __init__(self, lab, nodes, login, topology=None, **settings):
        need(os.geteuid() == 0, "slurmd needs root")
        need_program("srun", "sbatch", "munged", "slurmctld", "slurmd")
        self.nodes, self.login, self.folder = nodes, login, lab.folder / "slurm"
        self.folder.mkdir()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM")}
        self.env["SLURM_CONF"] = str(self.folder / "slurm.conf")
        self._configure(topology, settings)
        key = self.folder / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)
        for host in [login, *nodes]:
            host.shell(
                "mkdir /run/munge /run/slurm\n"
                f"for n in $(seq 0 {GPUS - 1}); do mknod /run/gpu$n c 240 $n; done\n"
                f"{need_program('munged')} --force --key-file={key} --log-file=/run/munge/log "
                "--seed-file=/run/munge/seed"
            )
        for host, daemon in [(login, "slurmctld"), *((node, "slurmd") for node in nodes)]:
            assert host.run(need_program(daemon), env=self.env).returncode == 0
        assert eventually(lambda: self.run("sinfo", "-ho", "%D %t").stdout == f"{len(nodes)} idle\n", 60)

    def _configure(self, topology, more):
        settings = {
            "ClusterName": "lab",
            "SlurmctldHost": f"{self.login.name}({self.login.address})",
            "SlurmUser": "root",
            "StateSaveLocation": "/run/slurm",
            "SlurmdSpoolDir": "/run/slurm",
            "SlurmctldLogFile": self.folder / "slurmctld.log",
            "SlurmdLogFile": self.folder / "slurmd-%n.log",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MailProg": "/bin/true",
            "SelectType": "select/cons_tres",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,sched_min_interval=0",
            "ReturnToService": 2,
            "GresTypes": "gpu",
            **more,
        }
        if topology:
            settings["TopologyPlugin"] = "topology/tree"
            (self.folder / "topology.conf").write_text(topology)
        lines = [f"{name}={value}" for name, value in settings.items()]
        lines += [
            f"NodeName={node.name} NodeAddr={node.address} CPUs={CPUS} RealMemory=4000 Gres=gpu:{GPUS}"
            for node in self.nodes
        ]
        lines += [f"PartitionName={name} Nodes=ALL State=UP" for name in PARTITIONS]
        (self.folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        (self.folder / "gres.conf").write_text(f"Name=gpu File=/run/gpu[0-{GPUS - 1}]\n")
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # named, so that none is sought

    def run(self, *argv, env=None, **options):
        return self.login.run(*argv, env={**self.env, **(env or {})}, **{"input": "", **options})

    def submit(self, folder, script, *options):
        """The job's id. Its output goes to `folder/ID.out`."""
        done = self.run("sbatch", "--parsable", "-o", "%j.out", *options, input=script, cwd=folder)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def finish(self, folder, job, seconds=150):
        """The job's exit status and output."""
        assert eventually(lambda: job not in self.queue(), seconds), (folder / f"{job}.out").read_text()
        status = self.run("scontrol", "show", "job", job).stdout.partition(" ExitCode=")[2].partition(":")[0]
        return int(status), (folder / f"{job}.out").read_text()

    def queue(self):
        """Each job's state by its id."""
        return dict(line.split() for line in self.run("squeue", "-ho", "%i %T").stdout.splitlines())


@contextlib.contextmanager
def one_node_cluster():
    """A SLURM of one node and a login host, in a lab of its own."""
    with make_lab() as lab:
        nodes, login = lab.add_hosts(1), lab.add_host("login")
        lab.wire([*nodes, login])
        lab.ready()
        yield Slurm(lab, nodes, login)
