"""From a snapshot to the smallest settings that work. Pure functions."""

from collections.abc import Callable, Iterator
from functools import partial

from ringdoctor.analysis.reachability import Reach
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
        if (attempt := _attempt_with(snapshot, lesser)) and attempt.passed:
            return lesser
    return plan


def next_step_down(snapshot: Snapshot) -> Plan | None:
    """Return the next fallback to test with a collective. None once one has passed, or none is left."""
    reach, select = Reach(snapshot), Selector(snapshot)
    for lesser in _steps_down(snapshot, reach, select, _plan(snapshot, reach, select)):
        attempt = _attempt_with(snapshot, lesser)
        if attempt is None:
            return lesser
        if attempt.passed:
            return None
    return None


def _attempt_with(snapshot: Snapshot, plan: Plan) -> Attempt | None:
    settings = plan.settings
    return next((attempt for attempt in reversed(snapshot.attempts) if attempt.settings == settings), None)


def _steps_down(snapshot: Snapshot, reach: Reach, select: Selector, plan: Plan) -> Iterator[Plan]:
    attempt = _attempt_with(snapshot, plan)
    for step in fallbacks.steps(attempt) if attempt and not attempt.passed else ():
        if step != fallbacks.TCP:
            yield Plan({**plan.changes, step: fallbacks.change(snapshot, step)}, plan.master)
        elif not snapshot.request.require_rdma:
            yield _plan(snapshot, reach, select, give_up_rdma=True)


def _plan(snapshot: Snapshot, reach: Reach, select: Selector, *, give_up_rdma: bool = False) -> Plan:
    """Build a plan topic by topic. Each step sees the changes of the steps before it."""
    plan = Plan(transport.changes(snapshot, give_up=give_up_rdma))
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
