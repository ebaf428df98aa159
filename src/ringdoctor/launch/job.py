"""What to run, and how it ended."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ringdoctor.agent.job.keeper import AFTER_FAILURE_SECONDS
from ringdoctor.launch.user_launcher import UserLauncher
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report, ignoring
from ringdoctor.options.declare import Unpack, validate
from ringdoctor.options.job import LINK_TIMEOUT, LINK_TIMEOUT_WITH_RESTARTS, JobOptions

STALLED = 124
"""The exit status of a job that was killed for its silence, as `timeout` has it."""
_SHELLS = ("bash", "sh", "uv")
_STARTS_EVERY_NODE = ("mpirun", "mpiexec", "srun")
_SUBCOMMANDS = {"accelerate": "launch", "vllm": "serve", "sglang": "serve"}
_INTERPRETER = re.compile(r"python([\d.]*)")


class JobSpec:
    """Says what to run: the command, and `run`'s validated options. Raises InputError for a bad one."""

    def __init__(self, command: Sequence[str], **options: Unpack[JobOptions]) -> None:
        self.command = command
        self.options = options = validate(JobOptions, options)
        # Short names for the options that are read often. The others are in `options` alone.
        self.nproc_per_node, self.exec = options["nproc_per_node"], options["exec"]
        self.override, self.force = options["override"], options["force"]
        self.ignore, self.strict = tuple(options["ignore"]), options["strict"]
        self.stall_timeout, self.kill_on_stall = options["stall_timeout"], options["kill_on_stall"]
        self.grace = options["grace"]
        self.max_restarts = options["max_restarts"] or 0
        self.spares, self.requeue = options["spares"], options["requeue"]
        self.detach, self.run_dir = options["detach"], options["run_dir"]
        self.no_python = options["no_python"]
        self.launcher: UserLauncher | None = None
        """The launcher that the command starts with, whose multi-node flags `run` supplies."""
        self._require_command()
        if self.launcher:
            self.exec = True
        require_stall_timeout(self.stall_timeout, self.kill_on_stall)

    def _require_command(self) -> None:
        if isinstance(self.command, str) or not all(isinstance(word, str) for word in self.command):
            raise InputError("the command must be a list of strings, such as ['train.py', '--lr', '0.1']")
        if not self.argv or not self.argv[0]:
            raise InputError("name the script to run: ringdoctor run [OPTIONS] -- train.py ARGS")
        if self.python:
            self.launcher = UserLauncher.of(self.argv)
        if self.python and not self.launcher:
            _require_script(self.argv)
        elif self.program and re.search(r"[\s=]", self.program):
            raise InputError(
                f"{self.program!r} is not the name of a program. For a shell line, write: sh -c 'LINE'"
            )

    @property
    def recovers(self) -> bool:
        return bool(self.max_restarts or self.spares or self.requeue)

    @property
    def link_timeout(self) -> float:
        usual = LINK_TIMEOUT_WITH_RESTARTS if self.max_restarts else LINK_TIMEOUT
        return self.options["link_timeout"] or usual

    @property
    def grace_when_cut_off(self) -> float:
        """The ranks' time to end on a node that has lost the controller. A restart waits for it."""
        return min(self.grace, AFTER_FAILURE_SECONDS) if self.max_restarts else self.grace

    @property
    def python(self) -> bool:
        """Whether `argv` goes to the job's interpreter."""
        if self.launcher:
            return self.launcher.name.startswith("-")
        return not (self.exec or self.no_python)

    @property
    def argv(self) -> list[str]:
        words = list(self.command)
        is_as_given = self.options["exec"] or self.no_python
        redundant = not is_as_given and words and _INTERPRETER.fullmatch(words[0])
        return words[1:] if redundant else words

    @property
    def python_version(self) -> str:
        """The one in a leading `python3.12`, which the job's interpreter must then have."""
        named = self.python and _INTERPRETER.fullmatch(self.command[0])
        return named[1] if named else ""

    @property
    def file(self) -> str | None:
        """The path that must exist on every node."""
        first = self.argv[0]
        is_path = not first.startswith("-") if self.python else "/" in first
        return first if is_path else None

    @property
    def program(self) -> str | None:
        """The name that must be on every node's PATH."""
        return None if self.python or self.file else self.argv[0]


@dataclass(frozen=True)
class Outcome:
    """Tells how a job ended. `run`, `follow` and `stop` return it."""

    status: int
    """The job's exit status. 1 where it was not launched, and 0 once it is detached."""
    report: Report
    """Why it failed or was not launched. Otherwise the check's report."""
    folder: Path
    """The run's folder, with its logs."""
    launched: bool = True
    """False where the check stopped the launch."""
    failed: bool = False
    """It was refused, failed or stalled, and `report` says why. Being told to stop is no failure."""
    unconfirmed: Sequence[str] = ()
    """The nodes on which the job's processes could not be confirmed dead."""

    def ignoring(self, ids: Iterable[str]) -> "Outcome":
        """Return the outcome with these causes and families left out of its report."""
        return replace(self, report=ignoring(self.report, ids))


def _require_script(argv: list[str]) -> None:
    first, name = argv[0], os.path.basename(argv[0])
    if _INTERPRETER.fullmatch(name):
        raise InputError(
            f"{first} is an interpreter, and the check must see it too. Write --python {shlex.quote(first)} "
            "before the --, and the script alone after it."
        )
    if name in _SUBCOMMANDS:
        raise InputError(f"of the commands of {name}, `run` starts `{name} {_SUBCOMMANDS[name]}`")
    if name in _STARTS_EVERY_NODE:
        raise InputError(f"`run` reaches the nodes itself. Leave out {first}, and give what it would start.")
    if name in _SHELLS or name.endswith(".sh"):
        raise InputError(
            f"{first} is not a Python script, and `run` starts torchrun itself. Give the script alone, or "
            "the command of its launcher: torchrun, accelerate launch or deepspeed. --exec runs it on every "
            "node, so it must start only that node's ranks. --no-python runs it once per rank."
        )


def require_stall_timeout(stall_timeout: float | None, kill_on_stall: bool) -> None:
    if kill_on_stall and stall_timeout is None:
        raise InputError("--kill-on-stall needs --stall-timeout")
