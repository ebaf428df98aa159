"""Containers that lack what several GPUs, RDMA or several nodes need."""

import re
from collections.abc import Iterator

from ringdoctor.lint.facts import Container, Launch
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.observations import ContainerVariables, PodInterfaces
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.text.placed import Text
from ringdoctor.model.findings import Severity
from ringdoctor.nccl import filters
from ringdoctor.rules.env.costs import disables_rdma
from ringdoctor.rules.env.problem import Problem

_LACKS = {
    "shared memory": "Several GPUs share the default /dev/shm of 64 MiB, which NCCL can exhaust.",
    "devices": "The container is set up for RDMA but gets no RDMA device, so NCCL falls back to TCP.",
    "memlock": "The container uses RDMA but may lock little memory, so registering buffers can fail.",
    "network": "On Docker's bridge each node has a private address, which the other nodes cannot reach.",
}


def _remark(container: Container, lack: str, sure: bool) -> Remark:
    # A cluster's admission hooks and runtime may supply what a manifest leaves out.
    severity: Severity = "warning" if sure and container.engine != "Kubernetes" else "note"
    from ringdoctor.causes.advice.container import ADD  # slow to import, and needed only for a finding

    return Remark(
        Problem("launch.container", severity, _LACKS[lack], ADD[container.engine][lack]), container.at
    )


def _most(launches: list[Launch], *options: str) -> int:
    counts = (launch.count(option) for launch in launches for option in options)
    return max((count.value for count in counts if count), default=0)


def _wants_rdma(variables: dict[str, Text]) -> bool:
    if any(disables_rdma(name, value.s) for name, value in variables.items()):
        return False
    return (
        bool(variables.get("NCCL_IB_HCA", Text()).literal) or variables.get("FI_PROVIDER", Text()).s == "efa"
    )


@rule(Subject.ALLOCATION)
def container_lacks(file: LaunchFile) -> Iterator[Remark]:
    """Report a container without the shared memory, devices, memory lock or network that its job needs."""
    containers = file.facts.observed(ContainerVariables)
    launchers = [launch for launch in file.facts.launches if launch.tool in TOOLS]
    for container, variables in containers:
        inside = [launch for launch in launchers if launch.context.container == container]
        ranks, nodes = _most(inside, "nproc_per_node", "num_processes"), _most(inside, "nnodes")
        needs_memory = variables.get("NCCL_SHM_DISABLE", Text()).s != "1"
        if not container.shared_memory and max(ranks, container.gpus or 0) > 1:
            yield _remark(container, "shared memory", sure=ranks > 1 and needs_memory)
        # Several containers of one file may be a rehearsal on one machine.
        if container.bridged and nodes > 1 and len(containers) == 1:
            yield _remark(container, "network", sure=not any(launch.context.looped for launch in inside))
        has_network = (
            "cni.cncf.io/networks" in file.source.content or "networking.gke.io" in file.source.content
        )
        if _wants_rdma(variables) and not container.rdma and not has_network:
            yield _remark(container, "devices", sure=nodes > 1)
        elif container.rdma and not container.locks_memory:
            yield _remark(container, "memlock", sure=False)


@rule(Subject.FORMAT)
def interface_as_adapter(file: LaunchFile) -> Iterator[Remark]:
    """Report NCCL_IB_HCA that lists only the names which Multus gives to the pod's interfaces."""
    interfaces = {name for pod in file.facts.observed(PodInterfaces) for name in pod.names}
    for setting in file.facts.settings if interfaces else ():
        if setting.name.s == "NCCL_IB_HCA" and setting.value.literal:
            chosen = filters.parse(setting.value.s, most=128)
            names = {entry.name for entry in chosen.entries}
            if (
                names
                and names <= interfaces
                and not chosen.exclude
                and not re.search("mlx|roce", setting.value.s)
            ):
                summary = "NCCL_IB_HCA names the pod's network interfaces, so it selects no RDMA adapter."
                fix = "Use names from /sys/class/infiniband, such as mlx5_0, or remove it."
                yield Remark(
                    Problem("env.bad-value", "warning", summary, fix),
                    setting.name.start,
                    (setting.value.start,),
                )
