"""From a snapshot to the smallest settings that work. Pure functions."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from ringdoctor.analysis.fabric import Fabric
from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.findings import Settings
from ringdoctor.model.plan import Change, Plan
from ringdoctor.model.snapshot import Attempt, Snapshot
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.plan import fallbacks, gloo, identity, interfaces, link_speed, rendezvous, transport, tuning


def make_plan(snapshot: Snapshot, reach: Reach | None = None, select: Selector | None = None) -> Plan:
    """Return the best plan or, if a collective failed with it, the first fallback that passed.

    A caller that has the snapshot's `reach` and `select` passes them, as they are costly on a large cluster.
    """
    reach, select = reach or Reach(snapshot), select or Selector(snapshot)
    plan = _plan(snapshot, reach, select)
    for lesser in _steps_down(snapshot, reach, select, plan):
        if (attempt := attempt_with(snapshot, lesser.settings)) and attempt.passed:
            return lesser
    return plan


def next_step_down(snapshot: Snapshot) -> Plan | None:
    """Return the next fallback to test with a collective. None once one has passed, or none is left."""
    reach, select = Reach(snapshot), Selector(snapshot)
    for lesser in _steps_down(snapshot, reach, select, _plan(snapshot, reach, select)):
        attempt = attempt_with(snapshot, lesser.settings)
        if attempt is None:
            return lesser
        if attempt.passed:
            return None
    return None


def unrepaired_plan(snapshot: Snapshot) -> Plan | None:
    """Return the plan that leaves the fabric as it is, if there is one. NCCL tries it before any repair."""
    changes = transport.unrepaired(snapshot)
    return None if changes is None else _completed(snapshot, Reach(snapshot), Selector(snapshot), changes)


def attempt_with(snapshot: Snapshot, settings: Settings) -> Attempt | None:
    """Return the latest collective that ran with exactly these settings."""
    return next((attempt for attempt in reversed(snapshot.attempts) if attempt.settings == settings), None)


def _steps_down(snapshot: Snapshot, reach: Reach, select: Selector, plan: Plan) -> Iterator[Plan]:
    settings = plan.settings
    attempt = attempt_with(snapshot, settings)
    if attempt is None or attempt.passed:
        return
    fabric = Fabric(snapshot, settings)
    if fabric.faults or fabric.split:  # the probes explain the failure, and know no repair that is allowed
        return
    for step, change in fallbacks.steps(snapshot, fabric, attempt):
        if change:
            yield Plan({**plan.changes, step: change}, plan.master, failed_with=settings)
        elif not snapshot.request.require_rdma:
            over_tcp = _completed(snapshot, reach, select, transport.changes(snapshot, give_up=True))
            yield replace(over_tcp, failed_with=settings)


def _plan(snapshot: Snapshot, reach: Reach, select: Selector) -> Plan:
    return _completed(snapshot, reach, select, transport.changes(snapshot))


def _completed(snapshot: Snapshot, reach: Reach, select: Selector, network: dict[str, Change]) -> Plan:
    """Build a plan from its changes to the network, topic by topic. Each step sees those before it."""
    plan = Plan(network)
    steps: dict[str, Callable[[Snapshot, Reach, Plan], Change | None]] = {
        "host-identity": identity.change,
        "gdr-level": fallbacks.forced_gdr,
        "nccl-interface": partial(interfaces.nccl_change, select=select),
        "gloo-interface": partial(gloo.change, select=select),
        "tuning": tuning.change,
    }
    for topic, step in steps.items():
        if change := step(snapshot, reach, plan):
            plan.changes[topic] = change
    link_speed.add_cost(snapshot, reach, select, plan)
    transport.finish_fallback(snapshot, reach, select, plan)
    plan.master = rendezvous.choose(snapshot, reach, select, plan)
    if change := rendezvous.change(snapshot, plan):
        plan.changes["master"] = change
    return plan
