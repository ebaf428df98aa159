"""Which nodes to reach and how, and the channel to them."""

import importlib.util
import math
import os
import re
import shutil
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ringdoctor.agent.facts import variables
from ringdoctor.connectors import hosts as host_lists
from ringdoctor.connectors import slurm, tools
from ringdoctor.connectors.channel import Channel
from ringdoctor.connectors.command import CommandChannel
from ringdoctor.connectors.kubernetes import KubernetesChannel
from ringdoctor.connectors.startup import Startup
from ringdoctor.model.errors import InputError
from ringdoctor.model.text import printable


@dataclass(frozen=True, kw_only=True)
class Target:
    """The fields are the options of the same names.

    With none that names nodes, it is the allocation or Ray job around this process, else this machine alone.
    """

    hosts: str | Sequence[str] | None = None
    hostfile: str | os.PathLike[str] | None = None
    via: str | Sequence[str] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    setup: str | None = None
    python: str | None = None
    peers: bool = False
    store: str | os.PathLike[str] | None = field(default=None, repr=False)  # it may hold a password
    channel: Channel | None = None
    """Not an option: on rank 0, the channel to peers that have met."""
    slurm: bool = False
    jobid: str | int | None = None
    nodes: int | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    gres: str | None = None
    time: str | None = None
    exclude: str | None = None
    srun_args: str | Sequence[str] | None = None
    salloc_args: str | Sequence[str] | None = None
    queue_timeout: float = 3600
    ray: str | bool | None = None
    runtime_env: str | os.PathLike[str] | Mapping[str, Any] | None = None
    kubernetes: str | None = None
    namespace: str | None = None
    container: str | None = None
    context: str | None = None
    for_job: bool = False
    """Not an option: a job follows, so Ray reserves the GPUs and SLURM's time limit is not a check's."""
    gpus_for_job: int | None = None
    patience: float = 120
    """Not an option: the seconds of silence that ssh must sit out."""

    def __post_init__(self) -> None:
        if self.nodes is not None and not 0 < self.nodes <= host_lists.MOST_HOSTS:
            raise InputError(f"--nodes must be from 1 to {host_lists.MOST_HOSTS:,}, not {self.nodes}")
        if not self.queue_timeout > 0:
            raise InputError(f"--queue-timeout must be above 0, not {self.queue_timeout}")
        for name, value in self.env.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise InputError(f"{name!r} is not the name of a variable")
            if not isinstance(value, str) or "\0" in value:
                raise InputError(f"the value of {name} must be text")

    @property
    def among_peers(self) -> bool:
        return self.peers or self.store is not None

    def host_names(self) -> list[str]:
        names = host_lists.read_file(self.hostfile) if self.hostfile is not None else []
        if self.hosts is not None:
            given = host_lists.expand(self.hosts if isinstance(self.hosts, str) else ",".join(self.hosts))
            if not given:
                raise InputError("--hosts names no hosts")
            names = given + names
        return list(dict.fromkeys(names))

    def startup(self, *, forward: bool = True) -> Startup:
        """`forward` is for launchers that take the caller's variables to the nodes."""
        env = {**(variables.travelling(os.environ) if forward else {}), **self.env}
        directory = None if self.kubernetes else working_directory()  # a pod has its own
        return Startup(env, self.setup, self.python, directory)

    def launcher(self) -> str:
        """The one that the options ask for, else the one that this process runs under."""
        asked = {
            launcher: f"--{given[0].replace('_', '-')}"
            for launcher, names in _OPTIONS_OF.items()
            if (given := [name for name in names if getattr(self, name) not in (None, False)])
        }
        if len(asked) > 1:
            raise InputError(f"{' and '.join(asked.values())} belong to different launchers. Choose one.")
        if asked:
            return next(iter(asked))
        if self.hosts is not None or self.hostfile is not None:
            return "ssh"
        if os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR") or _in_ray_driver():
            return "ray"
        # In a container there may be no srun, and a job of one node needs none.
        if slurm.current_job() and (shutil.which("srun") or os.environ.get("SLURM_JOB_NUM_NODES") != "1"):
            return "slurm"
        return "pbs" if os.environ.get("PBS_NODEFILE") else "local"


_OPTIONS_OF = {
    "via": ["via"],
    "slurm": ["slurm", "jobid", "nodes", "exclude", "srun_args", *slurm.OF_A_NEW_JOB],
    "ray": ["ray", "runtime_env"],
    "kubernetes": ["kubernetes", "namespace", "container", "context"],
}


def working_directory() -> str:
    """As the shell spells it, because a link such as /home may lead elsewhere on the nodes."""
    try:
        real = os.getcwd()
    except OSError:
        return os.path.expanduser("~")
    spelled = os.environ.get("PWD", "")
    return spelled if os.path.isabs(spelled) and os.path.realpath(spelled) == real else real


def connect(target: Target, timeout: float, progress: Callable[[str], None] | None = None) -> Channel:
    if target.channel is not None:
        return target.channel
    if target.among_peers:
        raise InputError("this call cannot use peers or store")
    launcher = target.launcher()
    if launcher == "slurm":
        return slurm.connect(target, timeout, progress or (lambda step: None))
    if launcher == "kubernetes":
        return KubernetesChannel(target, timeout)
    if launcher == "ray":
        if importlib.util.find_spec("ray") is None:
            raise InputError("Ray is not installed here: pip install 'ringdoctor[ray]'")
        from ringdoctor.connectors.ray import RayChannel  # optional, and slow to import

        return RayChannel(target, timeout)
    if launcher == "local":
        return CommandChannel("local", {printable(socket.gethostname()): []}, target.startup(), timeout)
    names = host_lists.read_file(os.environ["PBS_NODEFILE"]) if launcher == "pbs" else target.host_names()
    if target.via is not None:
        if not names:
            raise InputError("--via needs --hosts or --hostfile, to say what {host} stands for")
        words = _via_words(target.via, several=len(names) > 1)
        prefixes = {name: [word.replace("{host}", name) for word in words] for name in names}
        return CommandChannel("via", prefixes, target.startup(), timeout)
    prefixes = {name: _ssh(name, timeout, target.patience) for name in names}
    return CommandChannel("ssh", prefixes, target.startup(), timeout)


def _in_ray_driver() -> bool:
    return bool(getattr(sys.modules.get("ray"), "is_initialized", bool)())


def _via_words(via: str | Sequence[str], *, several: bool) -> list[str]:
    words = tools.words_of(via, "--via")
    if not words:
        raise InputError("--via is empty")
    if several and not any("{host}" in word for word in words):
        raise InputError("--via must contain {host}, or every host would be the same place")
    return words


def _ssh(host: str, timeout: float, patience: float) -> list[str]:
    options = {
        "BatchMode": "yes",
        "ConnectTimeout": max(1, math.floor(timeout - 1)),  # so that ssh gets to say why
        "ServerAliveInterval": 15,
        "ServerAliveCountMax": math.ceil(patience / 15),
        "ClearAllForwardings": "yes",
    }
    return ["ssh", "-T", *(f"-o{name}={value}" for name, value in options.items()), "--", host]
