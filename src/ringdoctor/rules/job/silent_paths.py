"""Which path or port has gone silent under a job that stands still."""

import re
from collections import Counter
from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.causes.advice import running_job
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.job import Connection, PortSample
from ringdoctor.model.names import count, fold, listing
from ringdoctor.rules.job.timeline import Timeline, Track

_RETRIES = 2
"""One timeout is a lost packet."""
_UNANSWERED = re.compile(r"ack_timeout|(?<!rnr_)(?<!rnr_nak_)retry|retrans_(to|timeout)")
"""The RDMA counters that rise while a peer does not acknowledge."""


def silent_paths(job: Timeline) -> Iterator[Finding]:
    """Yield the ports that are down, and then the paths on which nothing is acknowledged."""
    yield from _rdma_ports_down(job)
    yield from _tcp(job)
    yield from _rdma_retries(job)


def _ports(job: Timeline) -> Iterator[tuple[str, PortSample, PortSample]]:
    """Yield each port's node, and its first and last sample."""
    for name, node in job.latest.nodes.items():
        earlier = job.samples[0].nodes.get(name, node)
        first = {port.name: port for port in earlier.ports}
        for port in node.ports:
            yield name, first.get(port.name, port), port


def _rdma_ports_down(job: Timeline) -> Iterator[Finding]:
    """A port that never carried anything has no cable, and is no loss."""
    down = [
        (n, last) for n, first, last in _ports(job) if last.rdma and not last.up and (first.up or last.sent)
    ]
    if down:
        names = listing(f"{port.name} on {node}" for node, port in down)
        yield _finding(job, "rdma.port-down", [node for node, _ in down], f"The port {names} is down.", [])


def _rdma_retries(job: Timeline) -> Iterator[Finding]:
    rises = [
        Evidence(f"{last.name}\t{counter} rose by {total - first.errors[counter]:,}", node)
        for node, first, last in _ports(job)
        if last.rdma
        for counter, total in last.errors.items()
        if _UNANSWERED.search(counter) and total > first.errors.get(counter, total)
    ]
    if rises:
        nodes = [rise.node for rise in rises if rise.node]
        ports = listing(rise.text.partition("\t")[0] for rise in rises)
        what = f"What {ports} on {fold(nodes)} sends is not acknowledged. Either end may be at fault."
        yield _finding(job, "rdma.unreachable", nodes, what, rises)


def _tcp(job: Timeline) -> Iterator[Finding]:
    owners = {one.address: track.rank.node for track in job.running for one in track.rank.connections}
    owners |= {address: node for node, _, port in _ports(job) for address in port.addresses}
    owners |= job.latest.addresses
    paths = {
        (track.rank.node, owners[one.peer]): one
        for track in job.running
        for one in _unanswered(track)
        if one.peer in owners
    }
    used = {(track.rank.node, one.address) for track in job.running for one in track.rank.connections}
    down = {
        node: port.name
        for node, _, port in _ports(job)
        if not port.up and not port.rdma and any((node, address) in used for address in port.addresses)
    }
    evidence = [Evidence(f"to {peer}\t{_state(one)}", node) for (node, peer), one in paths.items()]
    if down:
        names = listing(f"{port} on {node}" for node, port in down.items())
        what = f"The link of {names}, which its ranks use, is down."
        yield _finding(job, "socket.blocked", list(down), what, evidence)
    elif paths:
        nodes = _common_ends(job, list(paths))
        what = f"The path between {listing(nodes)} has gone silent: what is sent is not acknowledged."
        if len(nodes) == 1:
            what = f"The link of {nodes[0]} has gone silent: what is sent over it is not acknowledged."
        yield _finding(job, "socket.blocked", nodes, what, evidence)


def _unanswered(track: Track) -> list[Connection]:
    """Return the connections that have timed out again and again, in every sample."""
    failing = [
        {(one.port, one.peer, one.peer_port): one for one in rank.connections if one.retries}
        for rank in track.seen[-2:]
    ]
    return [one for key, one in failing[-1].items() if key in failing[0] and one.retries >= _RETRIES]


def _common_ends(job: Timeline, paths: list[tuple[str, str]]) -> list[str]:
    """Return the node that all the paths share. Of two, take one whose interface receives nothing."""
    ends = Counter(node for path in paths for node in set(path))
    common = [node for node, times in ends.items() if times == len(paths)] or list(ends)
    used = {one.address for track in job.running for one in track.rank.connections}
    deaf = [
        node
        for node, first, last in _ports(job)
        if node in common and last.received is not None and last.received == first.received
        if any(address in used and not address.startswith(("127.", "::1")) for address in last.addresses)
    ]
    return sorted(deaf if len(deaf) == 1 else common)


def _state(one: Connection) -> str:
    parts = [f"{one.peer}:{one.peer_port}", f"{count(one.unacknowledged, 'byte')} unacknowledged"]
    parts.append(f"{count(one.retries, 'timeout')} in a row")
    if one.last_receive is not None:
        parts.append(f"nothing received for {one.last_receive:.0f} s")
    return ", ".join(parts)


def _finding(job: Timeline, cause: str, nodes: list[str], what: str, evidence: list[Evidence]) -> Finding:
    lines = Counter(track.place.position for track in job.running if track.place and track.held)
    where = f" The ranks wait at {lines.most_common(1)[0][0]}." if lines else ""
    nodes = list(dict.fromkeys(nodes))
    return Finding(
        id=cause,
        severity="error",
        nodes=nodes,
        summary=what + where,
        evidence=evidence,
        fix=running_job.SILENT_PATH if cause == "socket.blocked" else advice.fix(cause),
    )
