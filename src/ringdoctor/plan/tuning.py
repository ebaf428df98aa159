"""The settings that `bench --tune` found to be faster."""

from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.findings import Settings
from ringdoctor.model.plan import Change, Plan
from ringdoctor.model.snapshot import Snapshot


def change(snapshot: Snapshot, reach: Reach, plan: Plan) -> Change | None:
    """Apply the tuned values, except to variables that a repair has set.

    All nodes get the same values, as their channels must match.
    """
    repaired = {name for earlier in plan.changes.values() for name in earlier.variables}
    alive = snapshot.alive
    values = {
        name: value
        for name, value in snapshot.request.tuned.items()
        if name not in repaired and any(facts.env.get(name) != value for facts in alive.values())
    }
    settings: Settings = {node: dict(values) for node in alive}
    return Change(settings, "`bench --tune` measured these to be faster.") if values else None
