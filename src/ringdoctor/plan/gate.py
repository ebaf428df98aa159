"""The launch gate: whether a job may start after its check, and which of the check's settings it gets.

`run`, Ray Train, `join` and `init_process_group` all decide here. `GatePolicy` holds their differences.
"""

import enum
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ringdoctor.causes import advice
from ringdoctor.model.findings import Finding, Master, Report, Settings, ignoring
from ringdoctor.model.names import fold, listing
from ringdoctor.model.plan import commands
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import environment


class MasterNeed(enum.Enum):
    """Says what the gate demands of the master address."""

    VERIFIED = enum.auto()
    """Every node must have reached it."""
    VERIFIED_UNLESS_WAIVED = enum.auto()
    """The same, but after `force` or an ignored error the one that torchrun would use will do."""
    NONE = enum.auto()
    """The ranks have met already."""


@dataclass(frozen=True, kw_only=True)
class GatePolicy:
    """Tells the gate what the user allows, and what the launcher needs."""

    ignore: Sequence[str] = ()
    override: bool = False
    """Replace values that the user set."""
    force: bool = False
    """Start in spite of findings that no setting fixes, and take the slow way."""
    strict: bool = False
    """Warnings stop the job too, and so does any fix that costs speed."""
    needs_proof: bool = False
    """Refuse where the check could not show all that it was asked to."""
    fix_ignored: bool = False
    """Apply the settings for ignored findings as well."""
    needs_all_nodes: bool = False
    """Refuse where a node did not answer. Otherwise the job starts without it."""
    can_exclude: bool = True
    """The user has `--exclude`. Ranks that are running already do not."""
    master: MasterNeed = MasterNeed.VERIFIED_UNLESS_WAIVED
    option_format: str = "--{}"
    """How this launcher's user writes an option."""


class RefusalReason(enum.Enum):
    """Says why the gate keeps a job from starting."""

    USER_VALUE = enum.auto()
    NO_NODE = enum.auto()
    UNFIXED = enum.auto()
    NO_MASTER = enum.auto()
    NODE_LOST = enum.auto()
    UNPROVEN = enum.auto()
    FEW_AT_FAULT = enum.auto()
    """A minority of the nodes would slow the whole job."""
    SLOW = enum.auto()
    """Only a slower way works, and the policy is strict."""


@dataclass(frozen=True)
class Refusal:
    """Gives the reason why a job may not start, and a sentence that says it to the user."""

    reason: RefusalReason
    text: str
    names: Sequence[str] = ()
    """The variables, finding ids or nodes that stand in the way."""


@dataclass(frozen=True)
class LaunchDecision:
    """Says whether the job may start, and with which settings and master."""

    report: Report
    """The check's report without the ignored findings."""
    settings: Settings
    master: Master | None
    messages: list[str]
    """What was set and why, line by line."""
    refusal: Refusal | None

    @property
    def remaining(self) -> list[Finding]:
        """The errors and warnings that the job will still have. A fix that costs speed cures none."""
        applied = {name for values in self.settings.values() for name in values}

        def remains(finding: Finding) -> bool:
            return bool(finding.cost) or applied.isdisjoint(finding.fixed_by)

        return [
            finding for finding in self.report.findings if finding.severity != "note" and remains(finding)
        ]


def decide_launch(snapshot: Snapshot, diagnosis: Report, policy: GatePolicy) -> LaunchDecision:
    """Decide whether and how the job starts. `diagnosis` is the snapshot's report, with nothing ignored."""
    report = ignoring(diagnosis, policy.ignore)
    severities = ("error", "warning") if policy.strict else ("error",)
    stopping = [finding for finding in report.findings if finding.severity in severities]
    unwanted = set() if policy.fix_ignored else cures(diagnosis.findings) - cures(report.findings)
    settings, kept = _choose_settings(snapshot, report, unwanted, override=policy.override)
    master = _master(snapshot, report, settings)

    waived = policy.force or len(diagnosis.errors) > len(report.errors)
    has_master = {
        MasterNeed.VERIFIED: report.master is not None,
        MasterNeed.VERIFIED_UNLESS_WAIVED: master is not None and (report.master is not None or waived),
        MasterNeed.NONE: True,
    }[policy.master]
    refusal = refuse_slow_way(report, policy) or _refusal(
        snapshot, policy, stopping, kept, has_master=has_master
    )
    if refusal is None and policy.needs_proof and report.unproven and not policy.force:
        strict, force = (policy.option_format.format(name) for name in ("strict", "force"))
        refusal = Refusal(
            RefusalReason.UNPROVEN, f"{strict} needs a complete check. {force} starts the job anyway."
        )
    return LaunchDecision(report, settings, master, _messages(snapshot, report, settings), refusal)


def refuse_slow_way(report: Report, policy: GatePolicy) -> Refusal | None:
    """Return why the job may not take the settings that cost it speed, if it may not."""
    costly = [finding for finding in report.findings if finding.cost and finding.severity != "note"]
    if policy.force or not costly:
        return None
    option = policy.option_format.format
    if avoidable := [finding for finding in costly if finding.exclude]:
        guilty = sorted({node for finding in avoidable for node in finding.exclude})
        way_out = f"Leave out {fold(report.exclude)}"
        if policy.can_exclude:
            way_out += f" with {advice.launcher.exclude_flag(report.exclude)}"
        text = (
            f"{fold(guilty)} would slow the whole job. {way_out}, or add {option('force')} to take the slow "
            f"way. {avoidable[0].cost}"
        )
        return Refusal(RefusalReason.FEW_AT_FAULT, text, guilty)
    if policy.strict:
        ids = list(dict.fromkeys(finding.id for finding in costly))
        text = f"the fix for {listing(ids)} costs speed, which {option('strict')} refuses. {costly[0].cost}"
        return Refusal(RefusalReason.SLOW, text, ids)
    return None


def wanted_settings(diagnosis: Report, report: Report) -> Settings:
    """Return the settings without those that cure only findings which `report` ignores."""
    return without_variables(report.settings, cures(diagnosis.findings) - cures(report.findings))


def without_variables(settings: Settings, names: Collection[str]) -> Settings:
    kept = {node: {k: v for k, v in values.items() if k not in names} for node, values in settings.items()}
    return {node: values for node, values in kept.items() if values}


def _choose_settings(
    snapshot: Snapshot, report: Report, unwanted: set[str], *, override: bool
) -> tuple[Settings, list[str]]:
    """Return the settings to apply, and the variables that keep the user's value against the report's."""
    settings: Settings = {}
    kept = []
    for node, values in report.settings.items():
        own = _set_by_user(snapshot, node)
        for name, value in values.items():
            if name in own and own[name] != value and not override:
                kept.append(name)
            elif name not in unwanted:
                settings.setdefault(node, {})[name] = value
    return settings, list(dict.fromkeys(kept))


def _refusal(
    snapshot: Snapshot, policy: GatePolicy, stopping: list[Finding], kept: list[str], *, has_master: bool
) -> Refusal | None:
    option = policy.option_format.format
    if broken := [name for name in kept if name in cures(stopping)]:
        text = (
            f"you set {listing(broken)}, and that value cannot work. Correct it, or add "
            f"{option('override')} to have it replaced."
        )
        return Refusal(RefusalReason.USER_VALUE, text, broken)
    unfixed = list(dict.fromkeys(finding.id for finding in stopping if not finding.fixed_by))
    if not snapshot.alive:
        return Refusal(RefusalReason.NO_NODE, "no node answered.", unfixed)
    if unfixed and not policy.force:
        text = f"no setting fixes {listing(unfixed)}. {option('force')} starts the job anyway."
        return Refusal(RefusalReason.UNFIXED, text, unfixed)
    if not has_master:
        return Refusal(RefusalReason.NO_MASTER, "no master address was reached by every node.")
    if policy.needs_all_nodes and snapshot.lost:
        return Refusal(RefusalReason.NODE_LOST, "a worker does not answer.", list(snapshot.lost))
    return None


def cures(findings: Iterable[Finding]) -> set[str]:
    return {name for finding in findings for name in finding.fixed_by}


def _set_by_user(snapshot: Snapshot, node: str) -> dict[str, str]:
    """Return what the user set in the environment, in nccl.conf or by an option. Empty values are unset."""
    values = environment.effective(snapshot.facts[node])
    request = snapshot.request
    if not request.master_from_env:
        values = {name: value for name, value in values.items() if not name.startswith("MASTER_")}
    else:
        options = {"MASTER_ADDR": request.master_addr, "MASTER_PORT": request.master_port}
        values.update({name: str(value) for name, value in options.items() if value})
    return {name: value for name, value in values.items() if value}


def _master(snapshot: Snapshot, report: Report, settings: Settings) -> Master | None:
    """Return the verified master. Where there is none, or the user's stands, torchrun's choice."""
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
        reasons = [f"for {causes}"] if causes else []
        if any(name in _set_by_user(snapshot, node) for node in each):
            reasons.append("in place of your value")
        why = ", ".join(reasons)
        for line in commands(each, list(snapshot.alive)):
            text = line.replace("export ", "set ", 1).replace("  # on ", " on ")
            lines.append(f"{text} ({why})" if why else text)
    if snapshot.lost:
        lines.append(f"left out {fold(snapshot.lost)}, which did not answer")
    return lines
