"""Whether a job may start after its check, and which of the check's settings it gets."""

from collections.abc import Iterable
from dataclasses import dataclass

from ringdoctor.model.findings import Finding, Master, Report, Settings, ignoring
from ringdoctor.model.names import fold, listing
from ringdoctor.model.plan import commands
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import environment
from ringdoctor.rules.diagnose import diagnose


@dataclass(frozen=True)
class LaunchDecision:
    report: Report
    settings: Settings
    master: Master | None
    messages: list[str]
    """What was set and why, line by line."""
    refusal: str | None

    @property
    def remaining(self) -> list[Finding]:
        """The errors and warnings that the job will still have. Giving up RDMA cures none: it has a cost."""
        applied = {name for values in self.settings.values() for name in values}
        gave_up = any(values.get("NCCL_IB_DISABLE") == "1" for values in self.settings.values())
        return [
            finding
            for finding in self.report.findings
            if finding.severity != "note"
            if applied.isdisjoint(finding.fixed_by) or (gave_up and "NCCL_IB_DISABLE" in finding.fixed_by)
        ]


def decide_launch(
    snapshot: Snapshot,
    *,
    ignore: Iterable[str] = (),
    override: bool = False,
    force: bool = False,
    strict: bool = False,
    spelled: str = "--{}",
) -> LaunchDecision:
    """`spelled` is how the caller's user writes an option."""
    whole = diagnose(snapshot)
    report = ignoring(whole, ignore)
    unwanted = _cures(whole.findings) - _cures(report.findings)
    stopping = [finding for finding in report.findings if finding.severity in _stopping(strict)]
    settings: Settings = {}
    broken: dict[str, None] = {}
    for node, values in report.settings.items():
        own = _set_by_user(snapshot, node)
        for name, value in values.items():
            if name in own and not override and own[name] != value:
                broken.update(dict.fromkeys({name} & _cures(stopping)))
            elif name not in unwanted:
                settings.setdefault(node, {})[name] = value
    obstacles = [finding.id for finding in stopping if not finding.fixed_by]
    master = _master(snapshot, report, settings)
    refusal = None
    if broken:
        refusal = (
            f"you set {listing(broken)}, and that value cannot work. Correct it, or add "
            f"{spelled.format('override')} to have it replaced."
        )
    elif not snapshot.alive:
        refusal = "no node answered."
    elif obstacles and not force:
        refusal = f"no setting fixes {listing(obstacles)}. {spelled.format('force')} starts the job anyway."
    elif master is None or not (report.master or force or len(whole.errors) > len(report.errors)):
        refusal = "no master address was reached by every node."
    return LaunchDecision(report, settings, master, _messages(snapshot, report, settings), refusal)


def _stopping(strict: bool) -> tuple[str, ...]:
    return ("error", "warning") if strict else ("error",)


def _cures(findings: Iterable[Finding]) -> set[str]:
    return {name for finding in findings for name in finding.fixed_by}


def _set_by_user(snapshot: Snapshot, node: str) -> dict[str, str]:
    """In the environment, in nccl.conf or by an option. An empty value is no choice."""
    values = environment.effective(snapshot.facts[node])
    request = snapshot.request
    if not request.master_from_env:
        values = {name: value for name, value in values.items() if not name.startswith("MASTER_")}
    else:
        options = {"MASTER_ADDR": request.master_addr, "MASTER_PORT": request.master_port}
        values.update({name: str(value) for name, value in options.items() if value})
    return {name: value for name, value in values.items() if value}


def _master(snapshot: Snapshot, report: Report, settings: Settings) -> Master | None:
    """The verified one. Where the user's own stands, or there is none, the one that torchrun would use."""
    given = snapshot.rendezvous
    if given is None or given.host not in snapshot.alive:
        return None
    master = report.master or Master(
        given.host,
        given.addrs.get(given.host) or snapshot.facts[given.host].hostname,
        given.port or given.free_port,
    )
    kept = report.settings.get(given.host, {}).keys() - settings.get(given.host, {}).keys()
    return Master(
        master.node,
        next(iter(given.addrs.values())) if "MASTER_ADDR" in kept else master.addr,
        given.port if given.port and "MASTER_PORT" in kept else master.port,
    )


def _messages(snapshot: Snapshot, report: Report, settings: Settings) -> list[str]:
    lines = []
    for name in sorted({name for values in settings.values() for name in values}):
        each = {node: {name: values[name]} for node, values in settings.items() if name in values}
        causes = listing(finding.id for finding in report.findings if name in finding.fixed_by)
        replaced = any(name in _set_by_user(snapshot, node) for node in each)
        why = ", ".join(filter(None, [causes and f"for {causes}", "in place of your value" * replaced]))
        for line in commands(each, list(snapshot.alive)):
            text = line.replace("export ", "set ", 1).replace("  # on ", " on ")
            lines.append(f"{text} ({why})" if why else text)
    if snapshot.lost:
        lines.append(f"left out {fold(snapshot.lost)}, which did not answer")
    return lines
