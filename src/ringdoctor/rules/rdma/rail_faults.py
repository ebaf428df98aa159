"""The rails that have one kind of fault, and the finding that they make."""

from typing import NamedTuple

from ringdoctor.analysis.fabric import Fabric, Fault, Kind
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import count
from ringdoctor.model.rdma import End, Port, Write
from ringdoctor.rules.context import RuleContext
from ringdoctor.rules.rdma import fixes

_MOST_WRITES, _MOST_KINDS = 4, 16
_REPAIRS: dict[Kind, str] = {"layers": "rdma-layer", "pkey": "rdma-pkey", "gid": "rdma-gid"}
_OUTCOMES = {
    "unusable": "the port could not be set up",
    "rejected": "the connection was refused locally",
    "lost": "no write was acknowledged",
    "large-lost": "small writes arrive and large ones do not",
    "corrupt": "the data arrived damaged",
}


class Trouble(NamedTuple):
    """The faults of one kind on a fabric's rails."""

    context: RuleContext
    kind: Kind
    fabric: Fabric
    """The one in which the faults show."""
    faults: list[Fault]

    def members(self, fault: Fault | None = None) -> dict[str, tuple[Port, End]]:
        """The ports of a fault's rail, by default the first's. Those at fault come first."""
        fault = fault or self.faults[0]
        members = self.fabric.rails[fault.rail]
        return {node: members[node] for node in fault.nodes if node in members} | members

    @property
    def failed(self) -> list[Write]:
        writes = (write for fault in self.faults for write in self.fabric.writes.get(fault.rail, []))
        return [write for write in writes if write.outcome in _OUTCOMES]

    @property
    def mended(self) -> bool:
        """The plan cures it on every rail, and leaves none out for it."""
        _, repaired = self.context.stages[-1]
        planned = _REPAIRS.get(self.kind) in self.context.plan.changes
        return planned and all(fault.kind != self.kind for fault in repaired.faults)

    def finding(self, cause: str, summary: str, evidence: list[Evidence], fix: str) -> Finding:
        context = self.context
        guilty = {node for fault in self.faults for node in fault.nodes}
        is_sure = any(fault.rail in self.fabric.sure_rails for fault in self.faults)
        stops = bool(context.fabric.fast) and is_sure
        if stops:
            ending = "The job will hang or fail in its first collective."
        elif is_sure:
            ending = "It will stop the job once RDMA is in use."
        else:
            ending = "NCCL may take these ports, and the job would then hang or fail."
        finding = Finding(
            id=cause,
            severity=fixes.severity(context, stops=stops),
            nodes=[node for node in context.facts if node in guilty],
            summary=f"{summary} {ending}{caveat(self.fabric)}",
            evidence=[*evidence, *failed_writes(self.failed)],
            fix=fix,
        )
        own = [_REPAIRS[self.kind]] if self.kind in _REPAIRS else []
        around = [] if self.mended else ["rdma-layer", "rdma-ports"]
        return fixes.with_fix(context, finding, *dict.fromkeys([*own, *around]))


def caveat(fabric: Fabric) -> str:
    """Return the sentence that ends a finding which rests on the predicted choice of ports."""
    return " Which ports NCCL takes is predicted here: no collective showed it." if fabric.predicted else ""


def failed_writes(failed: list[Write]) -> list[Evidence]:
    """Describe the first few of these writes, one of each pair of ports before a second."""
    first_of_kind = {(write.one.port, write.other.port): write for write in reversed(failed)}
    shown = [write for write in failed if first_of_kind[write.one.port, write.other.port] is write]
    shown += [write for write in failed[:_MOST_WRITES] if write not in shown][
        : max(_MOST_WRITES - len(shown), 0)
    ]
    lines = [f"{between(w)}: {_OUTCOMES.get(w.outcome, w.outcome)}: {w.detail}" for w in shown[:_MOST_KINDS]]
    if len(failed) > len(lines):
        lines.append(f"and {count(len(failed) - len(lines), 'more connection')}")
    return [Evidence(line) for line in lines]


def between(write: Write) -> str:
    return f"{write.one.node} {write.one.port} and {write.other.node} {write.other.port}"


def trouble(context: RuleContext, kind: Kind) -> Trouble | None:
    """Failed writes count as the fault whose repair made them work. What no repair helps is its own."""
    cure = "gid" if "rdma-gid" in context.plan.changes else "pkey"
    for before, after in context.stages:
        left = {fault.rail for fault in after.faults}
        cured = [fault for fault in before.faults if fault.kind == "writes" and fault.rail not in left]
        own = [fault for fault in before.faults if fault.kind == kind != "writes"]
        if faults := sorted(own + cured if kind == cure else own, key=lambda fault: fault.rail):
            return Trouble(context, kind, before, faults)
        if faults := [fault for fault in after.faults if fault.kind == kind]:
            return Trouble(context, kind, after, faults)
    return None
