"""Lab hosts on the software fabric, and NCCL jobs between them."""

import contextlib
import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ringdoctor.lab import Lab
from tests.support.needs import need, need_program
from tests.support.rdma.trees import write
from tests.support.soft_fabric import libraries
from tests.support.soft_fabric.trees import Tree, described_bus_ids, link_state

HERE = Path(__file__).parent
LOGGING = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV,NET,GRAPH"}


@dataclass(frozen=True)
class Job:
    """What a job with one rank on each host left behind."""

    statuses: list[int]
    logs: list[Path]
    """They are removed with the lab."""
    connections: list[set[tuple[str, int, int]]]
    """For each host the port, GID index (-1 for none) and key index of every connection that was tried."""

    @property
    def passed(self):
        return not any(self.statuses)

    @property
    def output(self):
        return "".join(log.read_text(errors="replace") for log in self.logs)

    @property
    def ports(self):
        return {port for host in self.connections for port, _, _ in host}


class SoftFabric:
    """Adds node01, node02 and so on to a lab, one for each described node.

    With `real_gpu` each host sees the machine's GPU on the node's one seat, always as idle. Without, NVML
    lists the described GPUs and there is no CUDA.
    """

    def __init__(self, lab, nodes, settings=None, *, real_gpu=False):
        self.lab, self.hosts = lab, lab.add_hosts(len(nodes))
        self.env = {"LD_LIBRARY_PATH": libraries.search_path(real_gpu=real_gpu), **(settings or {})}
        """What a process on a host needs in order to use the fabric, and the job's own settings."""
        if real_gpu:  # or the fabric's copies would queue behind the kernel that waits for them
            self.env["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"
            self.env["CUDA_DEVICE_MAX_COPY_CONNECTIONS"] = "2"  # 32 of these would double a start's time
        lab.wire(self.hosts)
        (lab.folder / "sockets").mkdir()
        self._trees = {}
        for number, (host, node) in enumerate(zip(self.hosts, nodes, strict=True), 1):
            bus_ids = [real_bus_id()] if real_gpu else described_bus_ids(node)
            tree = self._trees[host.name] = Tree(host.folder / "tree", node, number, bus_ids)
            host.shell(
                f"ln -s {lab.folder}/sockets /run/soft-fabric; cat >/run/soft-gpus\n"
                f"{sys.executable} -IS {HERE}/mount.py {tree.root}",
                "".join(f"{bus_id} {18 if node.nvlink else 0}\n" for bus_id in bus_ids),
            )

    @property
    def flags(self):
        """Aim a ringdoctor command at these hosts, with `env`."""
        names = ",".join(host.name for host in self.hosts)
        return ["--hosts", names, "--via", self.lab.via, *(f"--env={k}={v}" for k, v in self.env.items())]

    def cut(self, host, device, *, link_down=False):
        """Let nothing more through a port, in running jobs too. It stays active unless `link_down`."""
        write(self._trees[host].ports[device], {"soft_dead": 1, **link_state(not link_down)})

    def mend(self, host, device):
        write(self._trees[host].ports[device], {"soft_dead": 0, **link_state(True)})

    def all_reduce(self, settings=None, *, send_receive=False, seconds=60):
        """Run a checked 4 MiB all-reduce with plain libnccl on the real GPU, without ringdoctor.

        `settings` go over the job's own, and None unsets. A list gives each host its own. NCCL connects
        only what it needs, so pass NCCL_ALGO=Tree or `send_receive` to see the other connections.
        """
        extra = ["send-receive"] if send_receive else []
        return self.run_ranks("all_reduce_rank", torch_libnccl(), settings, *extra, seconds=seconds)

    def run_ranks(self, script, libnccl, settings=None, *arguments, seconds=60, hosts=None):
        """Run `ranks/SCRIPT.py LIBNCCL FOLDER RANK SIZE` on these hosts, by default on all."""
        hosts = hosts or self.hosts
        folder = Path(tempfile.mkdtemp(dir=self.lab.folder))
        each = settings if isinstance(settings, list) else [settings or {}] * len(self.hosts)
        command = ["timeout", "-sKILL", seconds, sys.executable, "-SB", HERE / f"ranks/{script}.py", libnccl]
        logs = [folder / f"{host.name}.log" for host in hosts]
        ranks = []
        for rank, (host, log) in enumerate(zip(hosts, logs, strict=True)):
            log.with_suffix(".connections").touch()
            merged = {**os.environ, **LOGGING, "NCCL_IB_TIMEOUT": "16", **self.env, **each[rank]}
            env = {name: value for name, value in merged.items() if value is not None}
            own = {**env, "SOFT_FABRIC_CONNECTIONS": str(log.with_suffix(".connections"))}
            with log.open("w") as file:
                argv = [*command, folder, rank, len(hosts), *arguments]
                ranks.append(host.start(*argv, env=own, stdout=file, stderr=file))
        statuses = [rank.wait() for rank in ranks]
        return Job(statuses, logs, [_connections(log.with_suffix(".connections")) for log in logs])


@contextlib.contextmanager
def own_lab(nodes, settings=None, *, real_gpu=False):
    """A fabric in a lab of its own. Several may exist at once, on one GPU too."""
    with Lab() as lab:
        yield SoftFabric(lab, nodes, settings, real_gpu=real_gpu)


def _connections(path):
    return {(port, int(gid), int(key)) for port, gid, key in map(str.split, path.read_text().splitlines())}


@functools.cache
def real_bus_id():
    query = [need_program("nvidia-smi"), "--query-gpu=pci.bus_id", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).split()[0].lower()[-len("0000:00:00.0") :]


def torch_libnccl():
    """The libnccl that a CUDA build of torch brings."""
    spec = importlib.util.find_spec("nvidia")
    found = (
        [Path(folder, "nccl/lib/libnccl.so.2") for folder in spec.submodule_search_locations] if spec else []
    )
    found = [path for path in found if path.exists()]
    need(found, "no NCCL wheel is installed")
    return found[0]
