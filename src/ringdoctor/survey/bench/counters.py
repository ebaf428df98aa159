"""Samples the counters of the links that a `bench` loads."""

import msgspec

from ringdoctor.agent.facts.operations import READ_COUNTERS
from ringdoctor.agent.runtime.operation import NoArguments
from ringdoctor.analysis.fabric import Fabric
from ringdoctor.model.bench import Bench
from ringdoctor.model.counters import Counters
from ringdoctor.model.findings import Settings
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.rules.link.usage import depended_on
from ringdoctor.survey.session import Session


class CounterSampler:
    """Keeps each node's first and latest sample, of the interfaces and ports that the job depends on."""

    def __init__(self, session: Session, snapshot: Snapshot, settings: Settings) -> None:
        self._session, self._timeout = session, snapshot.request.timeout
        select, views = Selector(snapshot), Fabric(snapshot).changed(settings).views
        self._interfaces = {
            node: [
                item.name for item in depended_on(network, select(node, settings.get(node)), views.get(node))
            ]
            for node, network in snapshot.networks.items()
        }
        self._ports = {node: [port.label for port in view.used] for node, view in views.items()}

    def sample(self, bench: Bench) -> None:
        """A node that gives no sample is not lost for that."""
        call = self._session.submit(READ_COUNTERS, dict.fromkeys(bench.ranks, NoArguments()))
        for node, reply in self._session.wait(call, self._timeout).results.items():
            now = msgspec.convert(reply, Counters)
            now.interfaces = {name: now.interfaces.get(name, {}) for name in self._interfaces[node]}
            now.ports = {label: now.ports.get(label, {}) for label in self._ports.get(node, [])}
            bench.counters[node] = bench.counters.get(node, (now, now))[0], now
