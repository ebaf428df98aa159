"""GPUs that were granted or installed, and that the job cannot use."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import count
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import devices
from ringdoctor.rules.context import Result, RuleContext, rule


def _shortfall(snapshot: Snapshot, node: str) -> str | None:
    """Return how the node falls short of its GPUs. None where it does not, or another rule says why."""
    facts = snapshot.facts[node]
    gpus, granted = facts.gpus, facts.granted_gpus
    if facts.other_gpus or "gpus" in facts.unread:
        return None
    # Ray's count is whatever `ray start` was told, and people make it up to try their code on CPUs.
    may_be_made_up = snapshot.launcher == "ray" and snapshot.request.collective == "none"
    needed = 0 if facts.gpus_optional or may_be_made_up else granted or 0
    if gpus is None:
        return f"{count(needed, 'GPU')} granted\tthere is no GPU driver library" if needed else None
    if gpus.fault == "version-mismatch" or any(gpu.fault == "broken" for gpu in gpus.devices):
        return None
    if gpus.fault:
        # A cluster's nodes often share one image, so those without GPUs have the driver's libraries too.
        wants_none = granted == 0 or facts.env.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        if wants_none and not granted:
            return None
        return f"the driver is installed and does not start\tNVML says: {gpus.error}"
    usable = sum(not gpu.fault for gpu in gpus.devices)
    # Ray, Kubernetes and MIG can hand out one GPU several times over.
    counts_whole_gpus = snapshot.launcher == "slurm" and not devices.uses_mig(facts)
    if needed and usable < (needed if counts_whole_gpus else 1):
        return f"{count(needed, 'GPU')} granted\tthe driver shows {usable or 'none'}"
    return None


def missing_on(snapshot: Snapshot) -> dict[str, str]:
    """Return the nodes that lack GPUs which they should have, each with what was seen."""
    return {node: seen for node in snapshot.alive if (seen := _shortfall(snapshot, node))}


@rule
def missing(context: RuleContext) -> Iterator[Result]:
    """Report nodes that show fewer GPUs than the scheduler granted, or whose driver does not start."""
    if seen := missing_on(context.snapshot):
        yield Finding(
            id="gpu.missing",
            severity="error",
            nodes=list(seen),
            summary="GPUs that should be there cannot be used. The job will fail, or run on the CPU.",
            evidence=[Evidence(text, node) for node, text in seen.items()],
            fix=context.advise(seen, lambda node: advice.fix("gpu.missing", context.platform(node))),
        )
