"""What a check was asked to show, and how much of that its snapshot shows."""

from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Claim
from ringdoctor.model.names import fold
from ringdoctor.model.snapshot import Attempt, Snapshot
from ringdoctor.nccl import devices

ANY_COLLECTIVE, NCCL_COLLECTIVE, GLOO_COLLECTIVE = "a collective", "an NCCL collective", "a Gloo collective"
"""Under these names a snapshot lists the collectives that were skipped."""


def paths_measured(snapshot: Snapshot) -> bool:
    """Return whether a collective passed, or else a probe reached every node."""
    reached = {probe.target for probe in snapshot.probes if probe.outcome == "ok" and not probe.master}
    passed = any(attempt.passed for attempt in snapshot.attempts)
    return passed or (bool(reached) and reached >= set(snapshot.alive))


def claims(snapshot: Snapshot, attempt: Attempt | None) -> list[Claim]:
    """Return what `healthy` would assert. `attempt` is the collective that ran with the plan's settings."""
    if not snapshot.alive:
        return [Claim("the connections", "No node was checked.")]
    unreached = "Not every node was reached by its peers."
    made = [Claim("the connections", None if paths_measured(snapshot) else unreached)]
    asked = snapshot.request.collective
    if asked == "none":
        return made
    skipped = {item.what: item.why for item in snapshot.skipped}
    has_gpus = any(_has_gpus(facts) for facts in snapshot.alive.values())
    if asked == "nccl" or has_gpus:
        ran = attempt if attempt and attempt.backend == "nccl" else None
        why = skipped.get(NCCL_COLLECTIVE) or skipped.get(ANY_COLLECTIVE)
        made.append(Claim(NCCL_COLLECTIVE, _why_not("NCCL collective", ran, why)))
    elif asked == "torch" or snapshot.attempts or ANY_COLLECTIVE in skipped:
        why = skipped.get(GLOO_COLLECTIVE) or skipped.get(ANY_COLLECTIVE)
        made.append(Claim(ANY_COLLECTIVE, _why_not("collective", attempt, why)))
    return made


def _has_gpus(facts: Facts) -> bool:
    """GPUs that could not be read count, and so does a torch that was built for AMD's."""
    listed = facts.gpus is not None and bool(facts.gpus.devices or facts.gpus.fault == "version-mismatch")
    return (
        listed
        or bool(facts.granted_gpus or facts.other_gpus or facts.software.rocm)
        or "gpus" in facts.unread
    )


def _why_not(collective: str, attempt: Attempt | None, why_skipped: str | None) -> str | None:
    if attempt:
        return None if attempt.passed else f"The {collective} failed."
    return f"No {collective} ran: {why_skipped}." if why_skipped else f"No {collective} ran."


def caveats(snapshot: Snapshot) -> list[str]:
    """Return what the last line must add, so that the verdict is not taken for more than it is."""
    said = []
    if len(snapshot.nodes) == 1 and snapshot.alive:
        said.append("This is one machine, so no network between nodes was tested.")
    busy = [node for node, facts in snapshot.alive.items() if _runs_a_job(facts)]
    is_inside_the_job = bool(snapshot.request.placed) or snapshot.launcher == "peers"
    if busy and not is_inside_the_job:
        said.append(f"A job is running on {fold(busy)}, and was not examined: use `ringdoctor attach`.")
    return said


def _runs_a_job(facts: Facts) -> bool:
    return bool(facts.running_ranks) or any(devices.is_busy(gpu) for gpu in devices.visible(facts))
