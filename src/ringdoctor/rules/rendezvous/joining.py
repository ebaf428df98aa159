"""Why the processes of a job could not meet, from what one of them saw."""

import contextlib
import errno
from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.addresses import is_loopback, with_port
from ringdoctor.model.findings import Evidence, Finding, Report
from ringdoctor.model.join_errors import JoinError, faulty
from ringdoctor.model.join_facts import (
    GroupConflict,
    GroupIncomplete,
    JoinFacts,
    MasterUnreached,
    MemberSilent,
    PortRefused,
)
from ringdoctor.model.names import listing


@contextlib.contextmanager
def diagnosed() -> Iterator[None]:
    """Give a report to a JoinError that a connector raises with its facts."""
    try:
        yield
    except JoinError as error:
        if error.facts is not None:
            error.report = judge(error.facts)
        raise


def judge(facts: JoinFacts) -> Report:
    """Return the report, of one finding, on a failure to meet."""
    match facts:
        case PortRefused():
            return faulty(_port_refused(facts))
        case MasterUnreached():
            return faulty(_master_unreached(facts), hosts=[facts.addr])
        case MemberSilent():
            return faulty(_member_silent(facts))
        case GroupConflict():
            finding = Finding(id="launch.shape", severity="error", summary=facts.problem)
            return faulty(finding, hosts=facts.hosts)
        case GroupIncomplete():
            return faulty(_group_incomplete(facts), hosts=facts.hosts)


def _port_refused(facts: PortRefused) -> Finding:
    return Finding(
        id="rendezvous.port-in-use",
        severity="error",
        nodes=[facts.node],
        summary=f"Rank 0 cannot listen on port {facts.port} of {facts.node}: {facts.why}.",
        fix=advice.rendezvous.port_in_use(facts.port),
    )


def _master_unreached(facts: MasterUnreached) -> Finding:
    cause, why, first_step = _why_unreached(facts)
    rows = [f"{failure.address}\t{failure.why}\t{failure.route}" for failure in facts.failures]
    if facts.own_addresses is not None:
        rows.append(f"its own addresses: {listing(facts.own_addresses, 8) or 'none'}")
    return Finding(
        id=cause,
        severity="error",
        nodes=[facts.node],
        summary=f"Rank {facts.rank} on {facts.node} has not reached the master at "
        f"{with_port(facts.addr, facts.port)} in {facts.waited:.0f} s: {why}.",
        evidence=[Evidence(row, facts.node) for row in rows],
        fix=f"{first_step} {advice.rendezvous.master_address()} {advice.rendezvous.MEET_IN_A_STORE}".lstrip(),
    )


def _why_unreached(facts: MasterUnreached) -> tuple[str, str, str]:
    """Return the cause, the reason in words, and any step to take before trying another address."""
    codes = {failure.errno for failure in facts.failures}
    if not facts.resolved:
        return "rendezvous.unresolvable", "the name does not resolve here", ""
    if all(map(is_loopback, facts.resolved)):
        return "rendezvous.loopback", "that is loopback here, and no rank 0 listens on this node", ""
    if facts.rank == 0:
        return "rendezvous.unreachable", "that address does not lead to rank 0's own node", ""
    if errno.ECONNREFUSED in codes:
        why = "the connection is refused, so rank 0 has not started, has ended, or is on another node"
        return "rendezvous.unreachable", why, advice.rendezvous.READ_RANK_0
    if errno.ENETUNREACH in codes:
        return "rendezvous.unreachable", "this node has no route to it", ""
    why = "nothing answers, so a firewall filters the port or no node has that address"
    return "rendezvous.unreachable", why, advice.rendezvous.open_port(facts.port)


def _member_silent(facts: MemberSilent) -> Finding:
    return Finding(
        id="node.unreachable",
        severity="error",
        nodes=[facts.node],
        summary="A member of the group was lost during the check.",
        evidence=[Evidence(facts.why, facts.node)],
        fix=advice.host.LOST_MEMBER,
    )


def _group_incomplete(facts: GroupIncomplete) -> Finding:
    return Finding(
        id="rendezvous.missing-ranks",
        severity="error",
        summary=facts.attendance,
        evidence=[Evidence(f"waited in {facts.store}", facts.node)],
        fix=facts.advice,
    )
