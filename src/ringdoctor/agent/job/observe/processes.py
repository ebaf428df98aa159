"""The user's processes on this node, with the signs by which a rank is told from its launcher."""

from __future__ import annotations

import contextlib
import os
import re

from ...runtime import files, wire
from .. import process_tree
from . import elf, environment

_GROUP_THREADS = ("gloo_tcp_loop", "pt_gloo", "pt_nccl", "NCCL ")
_LIBRARIES = re.compile(r"/lib(torch|python|nccl|rccl|mpi)[^/]*$")
_SLURM_CGROUP = re.compile(r"/job_([0-9]+)\b")
_LAUNCHERS = {
    "torchrun": r"torchrun|torch\.distributed\.(run|launch)",
    "accelerate": r"accelerate(-launch)?|accelerate\.commands\.(launch|accelerate_cli)",
    "deepspeed": r"deepspeed|ds|deepspeed\.launcher\.(launch|runner)",
    "mpirun": r"mpirun|mpiexec(\.hydra)?|orterun|prterun|orted|prted|hydra_pmi_proxy",
    "srun": r"srun|slurmstepd:?",
}
_HELPERS = re.compile(
    r"multiprocessing\.(resource_tracker|forkserver)|compile_worker|wandb[- ](core|service)"
)
_PYTHON = re.compile(r"python[0-9.]*t?|pypy[0-9.]*")


class UserProcess:
    """One process. `variables` holds only those of `environment`."""

    def __init__(self, pid: int, parent: int, state: str, initial: dict[str, str]) -> None:
        self.pid, self.parent, self.state, self.initial = pid, parent, state, initial
        self.variables = dict(initial)
        self.argv = (files.read(f"/proc/{pid}/cmdline") or "").rstrip("\0 ").split("\0")
        self.command = files.word(f"/proc/{pid}/comm") or ""
        self.children: list[UserProcess] = []
        self.libraries: set[str] = set()
        self.in_a_group = False
        """It has the threads of a process group. A forked child does not inherit those."""
        self.program = _program(self.argv)
        self.launcher = next(
            (name for name, pattern in _LAUNCHERS.items() if re.fullmatch(pattern, self.program)), None
        )
        line = " ".join(self.argv)
        self.wraps_a_rank = "-c" in self.argv and "ringdoctor_job.job.rank_wrapper" in line
        """It stands between `run` or its torchrun and one rank."""
        self.is_ours = self.wraps_a_rank or wire.READY.decode() in line or self.program == "ringdoctor"
        self.is_helper = self.command == "pt_data_worker" or bool(_HELPERS.search(line))

    def look_closer(self) -> None:
        """Read what costs more: its libraries, its threads' names and its present variables."""
        loaded = elf.mappings(self.pid)
        self.libraries = {
            found[1] for path in {one.path for one in loaded} if (found := _LIBRARIES.search(path))
        }
        with contextlib.suppress(OSError):
            if _PYTHON.match(os.path.basename(os.readlink(f"/proc/{self.pid}/exe"))):
                self.libraries.add("python")
        if "torch" in self.libraries or self.argv[0].startswith("ray::"):
            self.variables.update(environment.now(self.pid, loaded))
        if self.libraries & {"torch", "nccl", "rccl"}:
            tasks = f"/proc/{self.pid}/task"
            names = (files.word(f"{tasks}/{thread}/comm") or "" for thread in files.names(tasks))
            self.in_a_group = any(name.startswith(_GROUP_THREADS) for name in names)

    @property
    def slurm_job(self) -> str | None:
        adopted = _SLURM_CGROUP.search(files.read(f"/proc/{self.pid}/cgroup") or "")
        return self.variables.get("SLURM_JOB_ID") or (adopted[1] if adopted else None)

    def descendants(self) -> list[UserProcess]:
        found = list(self.children)
        for process in found:
            found += process.children
        return found

    def option(self, name: str) -> str | None:
        """Return a launcher's option, from its arguments or else from torchrun's variable for it."""
        for word, following in zip(self.argv, [*self.argv[1:], ""]):
            flag, equals, value = word.partition("=")
            if flag.replace("-", "_") == f"__{name}":
                return value if equals else following
        return self.variables.get(f"PET_{name.upper()}")


def _program(argv: list[str]) -> str:
    """Return the name of the program, or for Python that of its script or module."""
    name = os.path.basename(argv[0].partition(" ")[0])
    if not _PYTHON.fullmatch(name):
        return name
    words = iter(argv[1:])
    for word in words:
        if word in ("-W", "-X"):
            next(words, None)
        elif word == "-c":
            break
        elif not word.startswith("-"):
            return os.path.basename(word)
    return name


def scan() -> dict[int, UserProcess]:
    """Return the live processes whose environment this user may read, linked to their children."""
    found = {}
    for pid in process_tree.everyone():
        fields = process_tree.status(pid)
        is_kernel_thread = bool(fields) and int(fields[6]) & 0x200000
        if not fields or is_kernel_thread or fields[0] == "Z":
            continue
        initial = environment.at_start(pid)
        if initial is not None:
            found[pid] = UserProcess(pid, int(fields[1]), fields[0], initial)
    for process in found.values():
        if process.parent in found:
            found[process.parent].children.append(process)
    return found
