"""The options that say which nodes to reach, and how: one class for each launcher."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar

from ringdoctor.model.errors import InputError
from ringdoctor.options.declare import Option, above_zero, between

MOST_HOSTS = 16_384

_Class = TypeVar("_Class", bound=type)


class Launcher(NamedTuple):
    """Ties a launcher's options to its connector."""

    options: type
    connector: str
    """A module with `connect(target, timeout, progress)`. It is imported only when it is used."""
    extra: str | None
    """The optional package that it needs, and the extra of the same name that installs it."""


LAUNCHERS: dict[str, Launcher] = {}


def launcher(*names: str, connector: str, extra: str | None = None) -> Callable[[_Class], _Class]:
    """Register a class of options, with its module in `connectors`, under these names of launchers."""

    def register(options: _Class) -> _Class:
        for name in names:
            LAUNCHERS[name] = Launcher(options, f"ringdoctor.connectors.{connector}", extra)
        return options

    return register


def in_slurm_hook() -> bool:
    """Whether SLURM started this process as a prolog or epilog, where a step would wait for ever."""
    return bool(os.environ.get("SLURM_SCRIPT_CONTEXT"))


def _assignments(texts: Sequence[str]) -> dict[str, str]:
    variables = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--env {text!r} is not of the form NAME=VALUE")
        variables[name] = value
    return variables


def _require_variables(spelling: str, env: Mapping[object, object]) -> None:
    for name, value in env.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise InputError(f"{name!r} is not the name of a variable")
        if not isinstance(value, str) or "\0" in value:
            raise InputError(f"the value of {name} must be text")


class HostsOptions(TypedDict, total=False):
    """Names the nodes. It is apart because `check` and `bench` take it by position."""

    hosts: Annotated[
        str | Sequence[str] | None,
        Option("Hosts to reach with ssh: 'node[01-04],gpu7'.", "LIST", repeatable=True),
    ]


@launcher("local", connector="ssh")
class LocalOptions(TypedDict, total=False):
    """Stays on this machine."""

    local: Annotated[bool, Option("This machine alone, whatever the environment suggests.")]


@launcher("ssh", "pbs", connector="ssh")
class SshOptions(TypedDict, total=False):
    """Reaches nodes with ssh. Under another launcher, the named hosts choose among its nodes."""

    hostfile: Annotated[
        str | os.PathLike[str] | None,
        Option("A file of hosts, in plain, MPI or DeepSpeed form.", "FILE", selects=False),
    ]
    exclude: Annotated[
        str | Sequence[str] | None, Option("Nodes to leave out, under any launcher.", "LIST", selects=False)
    ]


@launcher("via", connector="via")
class ViaOptions(TypedDict, total=False):
    """Reaches nodes with any command that carries stdin and stdout."""

    via: Annotated[
        str | Sequence[str] | None, Option("Use this in place of ssh: 'docker exec -i {host}'.", "COMMAND")
    ]


class PeerOptions(TypedDict, total=False):
    """Uses the processes of a running launcher. They meet by themselves, so they need no connector."""

    peers: Annotated[bool, Option("The processes or pods that a launcher started with this one.")]
    store: Annotated[
        str | os.PathLike[str] | None,
        Option("Where peers meet: redis://HOST or file:///SHARED/FOLDER.", "URL"),
    ]


class AllocationOptions(TypedDict, total=False):
    """Requests a new SLURM allocation."""

    partition: Annotated[str | None, Option("SLURM: the partition to request.", "NAME")]
    account: Annotated[str | int | None, Option("SLURM: the account to charge.", "NAME")]
    qos: Annotated[str | None, Option("SLURM: the quality of service.", "NAME")]
    gres: Annotated[str | None, Option("SLURM: resources per node: gpu:8.", "LIST")]
    time: Annotated[
        str | int | None, Option("SLURM: the time limit. Default for a check: 15 minutes.", "LIMIT")
    ]
    salloc_args: Annotated[
        str | Sequence[str] | None, Option("SLURM: more for the request: '--constraint=h100'.", "ARGS")
    ]


@launcher("slurm", connector="slurm")
class SlurmOptions(AllocationOptions, total=False):
    """Reaches the nodes of a SLURM job with srun."""

    slurm: Annotated[bool, Option("The nodes of this SLURM allocation, or of a new one.")]
    jobid: Annotated[str | int | None, Option("SLURM: join this running job.", "ID")]
    nodes: Annotated[int | None, Option("SLURM: request this many nodes.", "N", check=between(1, MOST_HOSTS))]
    srun_args: Annotated[
        str | Sequence[str] | None, Option("SLURM: more for srun: '--container-image=train.sqsh'.", "ARGS")
    ]
    queue_timeout: Annotated[
        float,
        Option(
            "SLURM: how long to wait for nodes.", "SECONDS", default=3600, check=above_zero, selects=False
        ),
    ]


@launcher("ray", connector="ray", extra="ray")
class RayOptions(TypedDict, total=False):
    """Reaches the nodes of a Ray cluster with actors."""

    ray: Annotated[str | bool, Option("A Ray cluster's nodes.", "[ADDRESS]", default=False, bare="auto")]
    runtime_env: Annotated[
        str | os.PathLike[str] | Mapping[str, Any] | None, Option("Ray: the job's runtime_env.", "FILE|JSON")
    ]


@launcher("kubernetes", connector="kubernetes")
class KubernetesOptions(TypedDict, total=False):
    """Reaches pods with kubectl."""

    kubernetes: Annotated[str | None, Option("The pods with these labels: job-name=train.", "SELECTOR")]
    namespace: Annotated[str | None, Option("Kubernetes: their namespace.", "NAME")]
    container: Annotated[str | None, Option("Kubernetes: the job's container in each pod.", "NAME")]
    context: Annotated[str | None, Option("Kubernetes: kubectl's context.", "NAME")]


class EnvOptions(TypedDict, total=False):
    """Gives the job's variables."""

    env: Annotated[
        Mapping[str, str] | None,
        Option(
            "Part of the job's environment.",
            "NAME=VALUE",
            check=_require_variables,
            repeatable=True,
            parse=_assignments,
        ),
    ]


class StartupOptions(EnvOptions, total=False):
    """Starts the agent as the job would start, under every launcher."""

    setup: Annotated[str | None, Option("Run this on each node first: 'conda activate train'.", "SHELL")]
    python: Annotated[
        str | os.PathLike[str] | None,
        Option("The job's Python on the nodes. Default: this one, else python3.", "PATH"),
    ]


class LauncherOptions(
    LocalOptions,
    SshOptions,
    ViaOptions,
    PeerOptions,
    SlurmOptions,
    RayOptions,
    KubernetesOptions,
    StartupOptions,
):
    """Joins the options of all launchers."""


class TargetOptions(HostsOptions, LauncherOptions):
    """Says which nodes to reach, and how."""
