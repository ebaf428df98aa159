"""The rounds of RDMA writes: every port as NCCL would use it, then the failures again, with alternatives."""

import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from ringdoctor.agent.probes import operations
from ringdoctor.agent.runtime.operation import Arguments, NoArguments, Operation
from ringdoctor.analysis.fabric import Fabric, matters, memlock_of
from ringdoctor.model.rdma import End, Write, WriteOutcome
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import filters
from ringdoctor.plan.transport import search
from ringdoctor.survey import pairs
from ringdoctor.survey.session import Session

Link = tuple[End, End]

MOST_ROUNDS = 6
SMALL, LEAST_LARGE, LARGE = 64, 64 << 10, 1 << 20
_MEMORY_PER_NODE = 16 << 20
_PATIENCE = 10.0
_SAMPLE = 4


def _can_write(fabric: Fabric, node: str, device: str) -> bool:
    adapter = fabric.views[node].rdma.adapters.get(device)
    return bool(adapter and adapter.listed and not adapter.open_error)


def _link(fabric: Fabric, one: str, other: str, rail: int, far_rail: int | None = None) -> Iterator[Link]:
    """Nothing, where one of them lacks the port or cannot open it."""
    near = fabric.rails.get(rail) or fabric.unused_rails.get(rail, {})
    far = near if far_rail is None else fabric.rails[far_rail]
    if one in near and other in far:
        (port, end), (far_port, far_end) = near[one], far[other]
        usable = _can_write(fabric, one, port.device) and _can_write(fabric, other, far_port.device)
        if usable and port.link_layer == far_port.link_layer:
            yield end, far_end


def links(fabric: Fabric) -> Iterator[Link]:
    """On a large cluster each rail takes the ring's neighbours and one farther distance of its own."""
    for rail, members in (fabric.rails | fabric.unused_rails).items():
        nodes = [node for node, (port, _) in members.items() if _can_write(fabric, node, port.device)]
        position, seen = {node: number for number, node in enumerate(nodes)}, set()
        for node, peers in pairs.peers(nodes).items():
            if len(nodes) > pairs.ALL_PAIRS_UP_TO:
                onward = peers[::2]
                peers = [onward[0], onward[-1 - rail % (len(onward) - 1)]]
            for peer in peers:
                one, other = sorted((node, peer), key=position.__getitem__)
                if one != other and (one, other) not in seen:
                    seen.add((one, other))
                    yield from _link(fabric, one, other, rail)


def _crossings(fabric: Fabric) -> Iterator[Link]:
    """Across rails: they may be separate networks, or their cables may be swapped."""
    sound = [rail for rail in fabric.rails if not any(w.failed for w in fabric.writes.get(rail, []))]
    if fabric.short and len(sound) > 1:
        first, second = sound[:2]
        ones = (
            _link(fabric, a, b, first, second)
            for a in fabric.rails[first]
            for b in fabric.rails[second]
            if a != b
        )
        yield from islice((link for found in islice(ones, 16) for link in found), 1)
    broken = {
        rail: w for rail, own in fabric.writes.items() if rail is not None for w in own if w.outcome == "lost"
    }
    for rail, write in broken.items():
        for far_rail in broken.keys() - {rail}:
            yield from _link(fabric, write.one.node, write.other.node, rail, far_rail)


def _samples(failed: Fabric, variant: Fabric) -> Iterator[Link]:
    for one, other in failed.witnesses:
        for rail in variant.rails:
            yield from _link(variant, one, other, rail)


class WriteSurvey:
    """Has the nodes write to each other over RDMA, and records the results in the snapshot."""

    def __init__(self, session: Session, snapshot: Snapshot) -> None:
        self._session, self._snapshot = session, snapshot
        self._done: dict[Link, Write] = {}
        self._confirmed: set[Link] = set()

    def run(self) -> None:
        """Measure until the plan rests on nothing unmeasured. A failure must show twice."""
        if len(self._snapshot.alive) < 2 or not matters(self._snapshot):
            return
        known = len(self._done)
        for _ in range(MOST_ROUNDS):
            found = search(self._snapshot)
            fabrics = [found.enabled] if found.best is found.enabled else [found.enabled, found.best]
            wanted = [link for fabric in fabrics for link in (*links(fabric), *_crossings(fabric))]
            wanted += [link for failed, variant in found.untried for link in _samples(failed, variant)]
            failed = [w for fabric in fabrics for w in fabric.failures]
            failed += [w for own in found.enabled.unused_failures.values() for w in own]
            again = [(w.one, w.other) for w in failed if (w.one, w.other) not in self._confirmed]
            batch = list(dict.fromkeys([*(link for link in wanted if link not in self._done), *again]))
            if not batch:
                break
            self._session.progress(
                "Trying other GIDs, partitions and ports" if self._done else "Writing over RDMA"
            )
            self._confirmed.update(again)
            self._done.update(_Round(self._session, found.enabled, batch).run())
            self._snapshot.writes = list(self._done.values())
        if len(self._done) > known:
            self._find_largest_packets(Fabric(self._snapshot))
            nodes = {end.node for link in self._done for end in link}
            self._session.ask(
                operations.RDMA_STOP, dict.fromkeys(nodes, NoArguments()), self._snapshot.request.timeout + 5
            )

    def _find_largest_packets(self, fabric: Fabric) -> None:
        stalled = [write for write in self._done.values() if write.outcome == "large-lost"][:_SAMPLE]
        for mtu in (2048, 1024, 512):
            batch = [(w.one, w.other) for w in stalled if w.passes is None and mtu < (w.mtu or 0)]
            if not batch:
                continue
            for link, write in _Round(self._session, fabric, batch, mtu).run().items():
                self._done[link].passes = mtu if write.outcome == "ok" else None


class _Round:
    """Some connections, taken through every step together. Each drops out at its first failure."""

    def __init__(self, session: Session, fabric: Fabric, batch: list[Link], mtu: int = 4096) -> None:
        self._session, self._fabric, self._mtu = session, fabric, mtu
        self._live = {str(number): link for number, link in enumerate(batch)}
        self._results: dict[Link, Write] = {}
        self._mtus: dict[str, int] = {}
        self._timeout = fabric.snapshot.request.timeout
        self._patience = min(_PATIENCE, max(self._timeout, 4))

    def run(self) -> dict[Link, Write]:
        size = self._size()
        self._connect(self._prepare(size))
        self._write(SMALL, "lost")
        self._write(size, "large-lost")
        args = {node: operations.RdmaCompare(keys=keys) for node, keys in self._keys().items()}
        self._step(operations.RDMA_COMPARE, args, "corrupt")
        return self._results | {link: Write(*link, "ok") for link in self._live.values()}

    def _keys(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key, link in self._live.items():
            for end in link:
                found.setdefault(end.node, []).append(key)
        return found

    def _size(self) -> int:
        """As large as the busiest node can hold, within half of what it may pin."""
        ends = Counter(end.node for link in self._live.values() for end in link)
        views, size = self._fabric.views, LARGE
        for node, number in ends.items():
            room = min(_MEMORY_PER_NODE, (memlock_of(views[node]) or 2 * _MEMORY_PER_NODE) // 2)
            size = min(size, room // (number + len(views[node].listed)))
        return max(LEAST_LARGE, size & ~4095)

    def _prepare(self, size: int) -> dict[str, operations.RdmaResult]:
        seed, args = secrets.token_hex(16), {}
        for node, keys in self._keys().items():
            ends, view = {}, self._fabric.views[node]
            for key in keys:
                end = next(end for end in self._live[key] if end.node == node)
                device, _, port = end.port.rpartition(":")
                ends[key] = {"device": device, "port": int(port), "gid": end.gid or 0, "pkey": end.pkey}
                ends[key]["sets_grh"] = view.sets_grh
            library = view.rdma.library or ""
            args[node] = operations.RdmaPrepare(library=library, seed=seed, size=size, ends=ends)
        return self._step(operations.RDMA_PREPARE, args, "unusable")

    def _connect(self, prepared: dict[str, operations.RdmaResult]) -> None:
        for key, link in self._live.items():
            self._mtus[key] = min(self._mtu, *(prepared[end.node]["cards"][key]["mtu"] for end in link))
        args = {}
        for node, keys in self._keys().items():
            env = self._fabric.views[node].env
            far = {key: next(end.node for end in self._live[key] if end.node != node) for key in keys}
            args[node] = operations.RdmaConnect(
                peers={key: {**prepared[far[key]]["cards"][key], "mtu": self._mtus[key]} for key in keys},
                level=max(0, filters.integer(env.get("NCCL_IB_SL"), 0)),
                traffic_class=max(0, filters.integer(env.get("NCCL_IB_TC"), 0)),
                patience=self._patience,
            )
        self._step(operations.RDMA_CONNECT, args, "rejected")

    def _write(self, size: int, outcome: WriteOutcome) -> None:
        args = {
            node: operations.RdmaWrite(keys=keys, size=size, patience=self._patience)
            for node, keys in self._keys().items()
        }
        self._step(operations.RDMA_WRITE, args, outcome)

    def _step(
        self,
        step: Operation[Arguments, operations.RdmaResult],
        args: dict[str, Arguments],
        outcome: WriteOutcome,
    ) -> dict[str, operations.RdmaResult]:
        """A node whose child dies or hangs stays in the check: only its writes are untested."""
        limit, keys = self._timeout + self._patience, self._keys()
        name = step.name.removeprefix("writes.")
        requests = {node: operations.RdmaStep(op=name, args=own, timeout=limit) for node, own in args.items()}
        call = self._session.wait(self._session.submit(operations.RDMA_STEP, requests), limit + 2)
        for node in (node for node in args if node not in call.results):
            self._drop(keys[node], node, "untested", call.errors.get(node, "the node did not answer in time"))
        for node in (node for node in args if node in call.results):
            reply = call.results[node]
            for key, detail in reply["failed"].items():
                self._drop([key], node, "memlock" if key in reply.get("pinning", ()) else outcome, detail)
        return call.results

    def _drop(self, keys: Iterable[str], node: str, outcome: WriteOutcome, detail: str) -> None:
        for key in keys:
            if link := self._live.pop(key, None):
                mtu = self._mtus[key] if outcome == "large-lost" else None
                self._results[link] = Write(*link, outcome, node, detail, mtu)
