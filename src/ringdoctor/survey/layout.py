"""Which collective can verify this cluster, on which GPUs, and why none can."""

from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import NotChecked
from ringdoctor.model.names import fold, group
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import devices
from ringdoctor.rules.claims import ANY_COLLECTIVE, GLOO_COLLECTIVE, NCCL_COLLECTIVE
from ringdoctor.survey.ranks import Layout


def choose_layout(snapshot: Snapshot) -> tuple[Layout | None, list[NotChecked]]:
    request, host = snapshot.request, snapshot.rendezvous.host if snapshot.rendezvous else None
    # Rank 0 opens the rendezvous, so it must be on the node that the master address leads to.
    alive = dict(sorted(snapshot.alive.items(), key=lambda item: item[0] != host))
    if not alive:
        return None, []
    if request.collective == "none":
        return None, [NotChecked(ANY_COLLECTIVE, "--collective none was given")]
    free, skipped = free_gpus(snapshot)
    gpus = {node: free[node] for node in alive if node in free}
    no_torch = [node for node, facts in alive.items() if not facts.software.torch]
    if len(gpus) == len(alive):
        if request.collective != "torch" and all(facts.software.nccl for facts in alive.values()):
            return Layout("nccl", False, gpus), skipped
        no_cuda = [node for node, facts in alive.items() if not facts.software.cuda]
        if not no_cuda:
            return Layout("nccl", True, gpus), skipped
        why = f"the Python on {fold(no_cuda)} has no CUDA build of torch. --python names the job's"
    else:
        lacking = group((node for node in alive if node not in gpus), lambda node: why_no_gpu(alive[node]))
        why = ", and ".join(reason.format(fold(nodes)) for reason, nodes in lacking.items())
    skipped.append(NotChecked(NCCL_COLLECTIVE, why))
    if request.collective == "nccl" or (request.collective == "auto" and request.ahead_of_job):
        return None, skipped
    if no_torch:
        why = f"the Python on {fold(no_torch)} has no torch. --python names the job's"
        return None, [*skipped, NotChecked(GLOO_COLLECTIVE, why)]
    return Layout("gloo", True, {node: [None] for node in alive}), skipped


def why_no_gpu(facts: Facts) -> str:
    """Return why no rank can use a GPU on this node, with `{}` for its name."""
    if devices.visible(facts):
        return "the GPUs on {} are in use"
    if facts.other_gpus == "AMD" or facts.software.rocm:
        return "ringdoctor cannot run RCCL on the AMD GPUs of {}"
    if facts.other_gpus or "gpus" in facts.unread:
        return "the GPUs on {} could not be read"
    return "no free NVIDIA GPU on {}"


def free_gpus(snapshot: Snapshot) -> tuple[dict[str, list[int | None]], list[NotChecked]]:
    free: dict[str, list[int | None]] = {}
    busy: dict[str, list[str]] = {}
    for node, facts in snapshot.alive.items():
        gpus = devices.visible(facts)[: devices.ranks_on(snapshot, node)]
        if ordinals := [ordinal for ordinal, gpu in enumerate(gpus) if not devices.is_busy(gpu)]:
            free[node] = [*ordinals]
        if taken := ",".join(str(gpu.index) for gpu in gpus if devices.is_busy(gpu)):
            busy.setdefault(taken, []).append(node)
    why = "in use by another process, so left alone"
    return free, [NotChecked(f"GPU {indexes} on {fold(nodes)}", why) for indexes, nodes in busy.items()]
