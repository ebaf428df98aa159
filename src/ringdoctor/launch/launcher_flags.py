"""The flags and variables that make one job of a launcher's copies on several nodes."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ringdoctor.analysis.reachability import Reach
from ringdoctor.analysis.serving import HOST_VARIABLES, host_fault
from ringdoctor.launch.user_launcher import SIZES, UserLauncher
from ringdoctor.launchers.options import table
from ringdoctor.model.addresses import with_port
from ringdoctor.model.findings import Master
from ringdoctor.model.names import count, fold
from ringdoctor.model.plan import Plan
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import devices
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.plan.rendezvous import best_address

HOSTFILE = "hostfile"
_NODE_COUNTS = ("nnodes", "num_machines", "num_nodes")
_NODE_RANKS = ("node_rank", "machine_rank", "data_parallel_rank", "data_parallel_start_rank")
_ADDRESSES = ("master_addr", "main_process_ip")
_PORTS = ("master_port", "main_process_port")
_ENDPOINTS = ("rdzv_endpoint", "dist_init_addr")
_ACCELERATE_MODES = {"cpu", "multi_gpu", "tpu", "use_deepspeed", "use_fsdp", "use_megatron_lm"}
_MOST_NODES_SHOWN = 4

Flags = dict[str, object]
"""Values by spelling. True stands for a switch."""


@dataclass
class Addition:
    """Holds what one node's command gets."""

    flags: list[str]
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """Texts by name, for the job's folder on the node."""


class Completion:
    """Completes the user's launcher for the checked nodes. The master's node is number 0.

    With `override`, a master or an own address that the check has disproved is replaced.
    """

    def __init__(self, launcher: UserLauncher, snapshot: Snapshot, master: Master, *, override: bool) -> None:
        self._launcher, self._given = launcher, launcher.given
        self._snapshot, self._master, self._override = snapshot, master, override
        self._reach, self._select = Reach(snapshot), Selector(snapshot)
        self._nodes = sorted(snapshot.alive, key=lambda node: node != master.node)
        self._sizes = [devices.ranks_on(snapshot, node) for node in self._nodes]

    def obstacle(self) -> str | None:
        """Return why the command cannot make one job of these nodes, if it cannot."""
        return next(self._obstacles(), None)

    def additions(self, spools: dict[str, str]) -> dict[str, Addition]:
        """Return what each node gets. `spools` has the job's folder on each."""
        wanted: Callable[[int, str], Flags] = {
            "torchrun": self._torchrun,
            "accelerate": self._accelerate,
            "deepspeed": self._deepspeed,
            "vllm": self._vllm,
            "sglang": self._sglang,
        }[self._launcher.tool]
        needs_hostfile = self._launcher.tool == "deepspeed" and not self._launcher.hostfile
        files = {HOSTFILE: self._hostfile()} if needs_hostfile else {}
        return {
            node: Addition(self._not_given(wanted(index, spools[node])), self._variables(node), files)
            for index, node in enumerate(self._nodes)
        }

    def _not_given(self, flags: Flags) -> list[str]:
        """Spell the flags that the user left open. Of two, every one of these parsers takes the later."""
        options, request = table(self._launcher.tool), self._snapshot.request
        disproved: list[str] = []
        if self._override and request.master_addr not in (None, self._master.addr):
            disproved += [*_ADDRESSES, *_ENDPOINTS]
        if self._override and request.master_port not in (None, self._master.port):
            disproved += [*_PORTS, *_ENDPOINTS]
        words = []
        for spelling, value in flags.items():
            (option,) = options.meanings(spelling)
            if option.name not in self._given or option.name in disproved:
                words.append(spelling if value is True else f"{spelling}={value}")
        return words

    def _torchrun(self, index: int, spool: str) -> Flags:
        """Releases before 2.0 know only the spellings with underscores."""
        flags: Flags = {"--nnodes": len(self._nodes), "--nproc_per_node": self._sizes[index]}
        is_static = self._given.get("rdzv_backend", "static") == "static"
        if "standalone" in self._given:
            return flags
        if is_static:
            flags["--node_rank"] = index
        if is_static and "rdzv_endpoint" not in self._given:
            return flags | {"--master_addr": self._master.addr, "--master_port": self._master.port}
        return flags | {"--rdzv_endpoint": with_port(self._master.addr, self._master.port)}

    def _accelerate(self, index: int, spool: str) -> Flags:
        """A mode is added only where accelerate would find none, because a flag outranks its config file."""
        flags: Flags = {
            "--num_machines": len(self._nodes),
            "--machine_rank": index,
            "--num_processes": sum(self._sizes),
            "--main_process_ip": self._master.addr,
            "--main_process_port": self._master.port,
        }
        modes = _ACCELERATE_MODES.intersection(self._given)
        has_gpus = bool(devices.visible(self._snapshot.facts[self._nodes[index]]))
        if not modes and "config_file" not in self._given and not has_gpus and self._sizes[index] > 1:
            flags["--multi_gpu"] = True  # its only way to start several ranks on a node, GPUs or not
        elif modes <= {"use_deepspeed"}:  # a config file may choose DeepSpeed, which would then use pdsh
            flags["--deepspeed_multinode_launcher"] = "standard"
        return flags

    def _deepspeed(self, index: int, spool: str) -> Flags:
        if self._given.keys() & {"include", "exclude"}:  # on one node, which needs no host file
            return {"--master_port": self._master.port}
        flags: Flags = {
            "--hostfile": f"{spool}/{HOSTFILE}",
            "--no_ssh": True,
            "--node_rank": index,
            "--master_addr": self._master.addr,
            "--master_port": self._master.port,
        }
        chosen = self._deepspeed_slots()
        is_renumbered = any(slots != list(range(len(slots))) for slots in chosen.values())
        if is_renumbered and not self._given.keys() & {"hostfile", "num_gpus", "num_nodes"}:
            flags["--include"] = "@".join(f"{host}:{','.join(map(str, s))}" for host, s in chosen.items())
        return flags

    def _deepspeed_slots(self) -> dict[str, list[int]]:
        """Return each host's GPUs by number. DeepSpeed overwrites CUDA_VISIBLE_DEVICES with its slots."""
        chosen = {}
        for node, size in zip(self._nodes, self._sizes, strict=True):
            visible = self._snapshot.facts[node].env.get("CUDA_VISIBLE_DEVICES", "").split(",")[:size]
            is_usable = len(visible) == size and all(map(str.isdecimal, visible))
            is_chosen = is_usable and not self._given.keys() & {"num_gpus", "num_nodes"}
            chosen[re.sub(r"[@:]", "_", node)] = list(map(int, visible) if is_chosen else range(size))
        return chosen

    def _hostfile(self) -> str:
        return "".join(f"{host} slots={max(slots) + 1}\n" for host, slots in self._deepspeed_slots().items())

    def _vllm(self, index: int, spool: str) -> Flags:
        if len(self._nodes) == 1:
            return {}
        flags: Flags = {
            "--nnodes": len(self._nodes),
            "--node-rank": index,
            "--master-addr": self._master.addr,
            "--master-port": self._master.port,
        }
        if self._has_no_size():
            flags |= {"--tensor-parallel-size": self._sizes[0], "--pipeline-parallel-size": len(self._nodes)}
        if index:
            flags["--headless"] = True
        return flags

    def _sglang(self, index: int, spool: str) -> Flags:
        if len(self._nodes) == 1:
            return {}
        flags: Flags = {
            "--nnodes": len(self._nodes),
            "--node-rank": index,
            "--dist-init-addr": with_port(self._master.addr, self._master.port),
        }
        if self._has_no_size():
            flags["--tp-size"] = sum(self._sizes)
        return flags

    def _has_no_size(self) -> bool:
        return self._given.keys().isdisjoint([*SIZES[self._launcher.tool], "config"])

    def _variables(self, node: str) -> dict[str, str]:
        name = HOST_VARIABLES.get(self._launcher.tool)
        if not name or len(self._nodes) == 1 or node not in self._snapshot.networks:
            return {}
        if self._snapshot.facts[node].env.get(name) and not (
            self._override and self._is_disproved(node, name)
        ):
            return {}
        address = best_address(self._snapshot, self._reach, self._select, Plan(), node)
        return {name: address} if address else {}

    def _is_disproved(self, node: str, variable: str) -> bool:
        return host_fault(self._snapshot, self._reach, node, variable) not in (None, "untested")

    def _obstacles(self) -> Iterator[str]:
        launcher, nodes = self._launcher, len(self._nodes)
        checked = f"the job has {count(nodes, 'node')}"
        for name in _NODE_COUNTS:
            limits = re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", self._given.get(name, ""))
            if limits and not int(limits[1]) <= nodes <= int(limits[2] or limits[1]):
                yield f"{launcher.name} has {launcher.quoted(name)}, and {checked}. Leave the flag out."
        listed = [launcher.number("num_gpus") or slots for slots in launcher.slots.values()]
        if listed and listed != self._sizes:
            yield (
                f"the hosts and slots in {launcher.hostfile} are not those of the job, which has "
                f"{count(sum(self._sizes), 'rank')} on {fold(self._nodes)}. Give --hostfile to `run` alone, "
                "before the --."
            )
        if launcher.tool == "accelerate" and "cpu" in self._given and max(self._sizes) > 1:
            yield f"with --cpu, {launcher.name} starts one rank on a node. Leave it out, or ask for one."
        kind = launcher.config.get("distributed_type", "").upper()
        starts_one = kind in ("NO", "MULTI_CPU") and _ACCELERATE_MODES.isdisjoint(self._given)
        if starts_one and max(self._sizes) > 1:
            yield (
                f"with distributed_type {kind} in {self._given['config_file']}, {launcher.name} starts one "
                "rank on a node. Add --multi_gpu, or ask for one."
            )
        if nodes > 1:
            yield from self._obstacles_between_nodes()

    def _obstacles_between_nodes(self) -> Iterator[str]:
        launcher, given = self._launcher, self._given
        for name, why in self._flags_of_one_node():
            yield f"{launcher.name} has {launcher.quoted(name)}, {why}. Leave the flag out."
        if launcher.name.endswith("api_server"):
            yield "vLLM's api_server module cannot join another node's. Write `vllm serve MODEL`."
        if launcher.tool not in ("torchrun", "deepspeed") and len(set(self._sizes)) > 1:
            yield f"{launcher.name} needs as many ranks on every node. Choose a number with --nproc-per-node."
        variable = HOST_VARIABLES.get(launcher.tool, "")
        if not self._override and (broken := [n for n in self._nodes if self._is_disproved(n, variable)]):
            yield (
                f"you set {variable} on {fold(broken)}, and that value cannot work. Correct it, or add "
                "--override to have it replaced."
            )
        if (
            "ray" in (given.get("distributed_executor_backend"), given.get("data_parallel_backend"))
            or "use_ray" in given
        ):
            yield "with Ray, a server is started once and finds its nodes itself. Leave Ray's flag out."

    def _flags_of_one_node(self) -> Iterator[tuple[str, str]]:
        for name, value in self._given.items():
            if name in _NODE_RANKS:
                yield name, "which every node would get"
            elif name in ("standalone", "headless"):
                yield name, "with which the nodes would never meet"
            elif name in (*_PORTS, *_ENDPOINTS) and value.rpartition(":")[2] == "0":
                yield name, "and the other nodes cannot know which port that becomes"
            elif name in ("include", "exclude"):
                yield name, "and `run` chooses nodes and ranks with its own --exclude and --nproc-per-node"
            elif name == "mpirun_hostfile" or (
                name == "deepspeed_multinode_launcher" and value != "standard"
            ):
                yield name, "with which every node would start the whole job"


def described(launcher: UserLauncher, additions: dict[str, Addition]) -> list[str]:
    """Return lines that say what was added: first what all nodes share, then each node's own."""
    each = {
        node: [*(f"{name}={value}" for name, value in one.env.items()), *one.flags]
        for node, one in additions.items()
    }
    first = next(iter(each.values()))
    shared = [word for word in first if all(word in words for words in each.values())]
    lines = [f"added to {launcher.name}: {shlex.join(shared)}"] if shared else []
    own = {node: rest for node, words in each.items() if (rest := [w for w in words if w not in shared])}
    nodes: Sequence[str] = list(own)
    lines += [f"added on {node}: {shlex.join(own[node])}" for node in nodes[:_MOST_NODES_SHOWN]]
    if rest_of_nodes := nodes[_MOST_NODES_SHOWN:]:
        lines.append(f"and likewise on {fold(rest_of_nodes)}")
    return lines
