"""Repairs that fit the place where the job runs, and the parts that the RDMA findings share."""

from collections.abc import Callable, Iterable

from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Evidence, Finding, Severity
from ringdoctor.model.names import fold, group
from ringdoctor.nccl import environment
from ringdoctor.nccl.rdma import cost
from ringdoctor.nccl.rdma.transport import SOCKET
from ringdoctor.rules.context import RuleContext

FALLBACK = "rdma-fallback"
_MOST_ROWS = 12
_APT = "apt-get update && apt-get install -y libibverbs1 ibverbs-providers"
_INSTALL = {
    **dict.fromkeys(("debian", "ubuntu", "pop", "linuxmint"), _APT),
    **dict.fromkeys(("rhel", "centos", "rocky", "almalinux", "fedora", "ol"), "dnf install -y libibverbs"),
    **dict.fromkeys(("sles", "opensuse-leap", "opensuse-tumbleweed"), "zypper install -y libibverbs"),
    **dict.fromkeys(("azurelinux", "mariner"), "tdnf install -y libibverbs"),
    "amzn": "yum install -y libibverbs",
    "arch": "pacman -S rdma-core",
    "alpine": "apk add rdma-core",
}


def place(context: RuleContext, facts: Facts) -> str:
    return "kubernetes" if context.snapshot.launcher == "kubernetes" else facts.container or "host"


def library(context: RuleContext, facts: Facts) -> str:
    command = _INSTALL.get(facts.distribution or "")
    conda = (
        "Without root, `conda install -c conda-forge rdma-core` brings both; put its lib on LD_LIBRARY_PATH."
    )
    if command is None:
        return f"Install the distribution's rdma-core, with libibverbs and its providers. {conda}"
    if place(context, facts) == "host":
        return f"The administrator must install libibverbs with its providers:\n  {command}\n{conda}"
    return f"Add libibverbs and its providers to the image:\n  RUN {command}"


def device_files(context: RuleContext, facts: Facts, *, efa: bool, denied: bool) -> str:
    where = place(context, facts)
    if where == "kubernetes":
        resource = "vpc.amazonaws.com/efa" if efa else "rdma/rdma_shared_device_a"
        return (
            "Request the cluster's RDMA resource in the pod. `kubectl describe node` shows its name:\n"
            f"  resources: {{limits: {{{resource}: 1}}}}\n"
            f"  securityContext: {{capabilities: {{add: [IPC_LOCK]}}}}"
        )
    if where in ("docker", "podman"):
        return (
            f"Start the container with the devices:\n"
            f"  {where} run --device=/dev/infiniband --ulimit memlock=-1 ..."
        )
    if where == "apptainer":
        return "Leave out --contain and --containall, or add:\n  --bind /dev/infiniband"
    if where == "enroot":
        return "Set this where the container starts:\n  export MELLANOX_VISIBLE_DEVICES=all"
    if denied:
        return (
            "The administrator must open the devices to users, as rdma-core's udev rules do:\n"
            "  chmod 666 /dev/infiniband/uverbs*"
        )
    return "The administrator must load the verbs module:\n  modprobe ib_uverbs"


def memlock(context: RuleContext, facts: Facts) -> str:
    where = place(context, facts)
    raisable = facts.memlock is not None and facts.memlock.hard is None
    if context.snapshot.launcher == "slurm" and where not in ("docker", "podman", "kubernetes"):
        return (
            "SLURM hands the submitting shell's limit to the job. Keep the node's own instead:\n"
            "  srun --propagate=NONE ...\n"
            "If it stays low, the administrator must set LimitMEMLOCK=infinity in slurmd's unit, and this in "
            "slurm.conf:\n  PropagateResourceLimitsExcept=MEMLOCK"
        )
    if raisable:
        return "Raise it in the job's script, and in --setup. It needs no root:\n  ulimit -l unlimited"
    if where == "kubernetes":
        return "Let the pod lock memory:\n  securityContext: {capabilities: {add: [IPC_LOCK]}}"
    if where in ("docker", "podman"):
        return f"Start the container without the limit:\n  {where} run --ulimit memlock=-1 ..."
    return (
        "The administrator must add this to /etc/security/limits.conf. Then log in again:\n"
        "  * - memlock unlimited"
    )


def per_place(context: RuleContext, nodes: list[str], fix: Callable[[Facts], str]) -> str:
    fixes = group(nodes, lambda node: fix(context.facts[node]))
    if len(fixes) == 1:
        return next(iter(fixes))
    return "\n".join(f"On {fold(where)}: {text}" for text, where in list(fixes.items())[:4])


def rows(nodes: Iterable[str], text: Callable[[str], str]) -> list[Evidence]:
    """One row for all nodes of which the same can be said."""
    groups = list(group(nodes, text).items())
    shown = [
        Evidence(said, where[0]) if len(where) == 1 else Evidence(f"{fold(where)}\t{said}")
        for said, where in groups[:_MOST_ROWS]
        if said
    ]
    rest = [node for _, where in groups[_MOST_ROWS:] for node in where]
    return shown + ([Evidence(f"and {len(rest):,} more nodes")] if rest else [])


def setting(facts: Facts, *names: str) -> str:
    """Those of these variables that are set, each with the file that it comes from."""
    env, shown = environment.effective(facts), []
    for name in (name for name in names if name in env):
        file = environment.origin(facts, name)
        shown.append(f"{name}={env[name]}" + (f" (from {file})" if file else ""))
    return ", ".join(shown)


def severity(context: RuleContext, *, stops: bool) -> Severity:
    """Of something that keeps a job from RDMA. A job on one node sends nothing over the network."""
    if len(context.snapshot.nodes) == 1:
        return "note"
    return "error" if stops or context.snapshot.request.require_rdma else "warning"


def with_fix(context: RuleContext, finding: Finding, *topics: str) -> Finding:
    """With the plan's changes on these topics. An error also gets the step down to TCP, if there is one."""
    if finding.severity == "error" and FALLBACK in context.plan.changes:
        topics = (FALLBACK, "nccl-interface")
    for topic in reversed(topics):
        finding = context.with_fix(finding, topic)
    return finding


def on_tcp(context: RuleContext, finding: Finding, *topics: str) -> Finding:
    """Completes the finding of a cause that leaves its nodes on TCP: how bad that is, and the cure."""
    fabric = context.fabric
    views = [fabric.views[node] for node in finding.nodes]
    others_leave = any(view.network not in (SOCKET, None) for view in fabric.views.values())
    demanded = any(view.network is None for view in views)
    apart = fabric.split and any(view.network == SOCKET and (others_leave or not view.fast) for view in views)
    finding.severity = severity(context, stops=demanded or apart)
    if demanded:
        finding.severity = "error"
        finding.summary += " NCCL_NET forbids a fallback, so the job will stop as it starts."
        finding.evidence += rows(finding.nodes, lambda node: setting(context.facts[node], "NCCL_NET"))
        topics += () if context.snapshot.request.require_rdma else ("net-demand",)
    elif apart:
        finding.summary += " NCCL will use TCP there and RDMA elsewhere, so the job will fail to connect."
    elif len(context.snapshot.nodes) == 1:
        finding.summary += " A job on several nodes would fall back to TCP."
    else:
        price = cost.of_tcp(context.snapshot, context.select, context.settings)
        finding.summary += f" NCCL will use TCP, without a word. {price}".rstrip()
    return with_fix(context, finding, *topics)
