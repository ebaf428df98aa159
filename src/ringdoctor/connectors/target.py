"""Which nodes to reach, and under which launcher."""

import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ringdoctor.agent.facts import variables
from ringdoctor.connectors import hosts as host_lists
from ringdoctor.connectors.channel import Channel
from ringdoctor.connectors.startup import Startup
from ringdoctor.model.errors import InputError
from ringdoctor.model.names import fold
from ringdoctor.model.text import printable
from ringdoctor.options.declare import changed, part
from ringdoctor.options.launchers import LAUNCHERS, TargetOptions, in_slurm_hook

log = logging.getLogger("ringdoctor")


@dataclass(frozen=True)
class Target:
    """Says which nodes to reach: the user's options, and what ringdoctor itself adds to them.

    With no option that names nodes, it is the allocation or Ray job around this process, else this machine.
    """

    options: TargetOptions = field(repr=False)  # the store may hold a password
    """Every option of a target, as `Target.of` validated it."""
    channel: Channel | None = None
    """On rank 0, the channel to peers that have met."""
    outlives_nodes: bool = False
    """A new allocation goes on when one of its nodes fails."""
    for_job: bool = False
    """A job follows, so Ray reserves the GPUs and SLURM's time limit is not a check's."""
    gpus_for_job: int | None = None
    patience: float = 120
    """The seconds of silence that ssh must sit out."""

    @classmethod
    def of(cls, options: Mapping[str, object]) -> "Target":
        """Return the target that these options name, and pass over those that are about something else."""
        own = part(TargetOptions, options)
        if own["python"] is not None:
            own["python"] = os.fspath(own["python"])  # a detached job's record keeps it as JSON
        target = cls(own)
        if own["local"] and (target.names_hosts or target.among_peers):
            raise InputError("--local checks this machine alone, so it takes no hosts and no peers")
        return target

    @property
    def env(self) -> Mapping[str, str]:
        return self.options["env"] or {}

    @property
    def among_peers(self) -> bool:
        return self.options["peers"] or self.options["store"] is not None

    @property
    def names_hosts(self) -> bool:
        return self.options["hosts"] is not None or self.options["hostfile"] is not None

    def without_excluded(
        self, nodes: Iterable[str], other_names: Callable[[str], Iterable[str]] = lambda node: ()
    ) -> list[str]:
        """Return the nodes that --exclude does not name, with or without a login or by another name."""
        nodes, excluded = list(nodes), set(host_lists.named(self.options["exclude"]))
        if not excluded:
            return nodes
        kept = [
            node for node in nodes if excluded.isdisjoint([node, node.rpartition("@")[2], *other_names(node)])
        ]
        if not kept:
            raise InputError(f"--exclude leaves no node of {fold(nodes)}")
        if kept == nodes:
            log.warning("ringdoctor: --exclude names none of %s", printable(fold(nodes)))
        return kept

    @cached_property
    def slots(self) -> dict[str, int | None]:
        """The hosts of --hostfile with their slots. It is read once, because it may be a pipe."""
        hostfile = self.options["hostfile"]
        return {} if hostfile is None else host_lists.read_slots(hostfile)

    def host_names(self) -> list[str]:
        """Return the hosts of --hosts and then of --hostfile, each once."""
        hosts, names = self.options["hosts"], list(self.slots)
        if hosts is not None:
            given = host_lists.named(hosts)
            if not given:
                raise InputError("--hosts names no hosts")
            names = given + names
        return list(dict.fromkeys(names))

    def startup(self, *, forward: bool = True) -> Startup:
        """Return how to start an agent. With `forward`, the caller's variables go to the nodes too."""
        forwarded = variables.travelling(os.environ) if forward else {}
        directory = None if self.options["kubernetes"] else working_directory()  # a pod has its own
        python = None if self.options["python"] is None else str(self.options["python"])
        return Startup({**forwarded, **self.env}, self.options["setup"], python, directory)

    def asked_launchers(self) -> dict[str, str]:
        """Return the launchers that the options ask for, each with the first option that does."""
        asked: dict[str, str] = {}
        for name, launcher in LAUNCHERS.items():
            for given in changed(launcher.options, self.options):
                if given.option.selects:
                    asked.setdefault(name, given.spelling)
        return asked

    def launcher(self) -> str:
        """Return the launcher that the options ask for, else the one that this process runs under."""
        asked = self.asked_launchers()
        if len(asked) > 1:
            raise InputError(f"{' and '.join(asked.values())} belong to different launchers. Choose one.")
        if asked:
            return next(iter(asked))
        if in_slurm_hook():
            return "ssh" if self.names_hosts else "local"
        if self.options["exclude"] and self._slurm_can_serve():  # --exclude is SLURM's spelling too
            return "slurm"
        return "ssh" if self.names_hosts else _surrounding_launcher()

    def _slurm_can_serve(self) -> bool:
        return bool(shutil.which("srun") and (current_slurm_job() or self.names_hosts))


def current_slurm_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID") or None


def working_directory() -> str:
    """As the shell spells it, because a link such as /home may lead elsewhere on the nodes."""
    try:
        real = os.getcwd()
    except OSError:
        return os.path.expanduser("~")
    spelled = os.environ.get("PWD", "")
    return spelled if os.path.isabs(spelled) and os.path.realpath(spelled) == real else real


def _surrounding_launcher() -> str:
    ray = sys.modules.get("ray")
    in_ray_driver = ray is not None and hasattr(ray, "is_initialized") and ray.is_initialized()
    if os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR") or in_ray_driver:
        return "ray"
    # In a container there may be no srun, and a job of one node needs none.
    if current_slurm_job() and (shutil.which("srun") or os.environ.get("SLURM_JOB_NUM_NODES") != "1"):
        return "slurm"
    return "pbs" if os.environ.get("PBS_NODEFILE") else "local"
