"""The check that members run among themselves just before they train."""

import math
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from ringdoctor.connectors.peers.channel import PeerChannel
from ringdoctor.connectors.peers.master import master_port
from ringdoctor.connectors.peers.rank_assignment import Placement
from ringdoctor.inprocess.meeting import explained, findings_text, log
from ringdoctor.inprocess.peers import ranks_by_node
from ringdoctor.model import storage
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report
from ringdoctor.model.plan import assignment
from ringdoctor.model.snapshot import DEFAULT_TIMEOUT, LONGEST_TIMEOUT, with_placement
from ringdoctor.options.check import request_of
from ringdoctor.options.declare import validate
from ringdoctor.options.member import MemberOptions
from ringdoctor.plan.gate import GatePolicy, MasterNeed, Refusal, RefusalReason, decide_launch
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.survey.rounds import survey
from ringdoctor.survey.session import Session

_LEAST_PATIENCE = 2.0


def seconds(timeout: float | timedelta) -> float:
    value = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if not (isinstance(value, int | float) and math.isfinite(value) and 0 < value <= LONGEST_TIMEOUT):
        raise InputError(
            f"the timeout must be above 0 and at most {LONGEST_TIMEOUT:,} seconds, not {timeout!r}"
        )
    return float(value)


class Preflight:
    """Holds a member's options, runs the check on rank 0, and gives each member its settings."""

    def __init__(self, wait: float, options: Mapping[str, Any]) -> None:
        """`options` are those of `MemberOptions`."""
        own = validate(MemberOptions, options)
        self._save, check_timeout = own["save"], own["check_timeout"]
        self.ignore = list(own["ignore"])
        self._force, self._strict = own["force"], own["strict"]
        self.env = dict(own["env"] or {})
        asked = {**own, "timeout": check_timeout, "master_from_env": bool(own["master_from_env"])}
        self._request = replace(request_of(_with_master(asked, self.env)), ahead_of_job=True)
        master = {"MASTER_ADDR": self._request.master_addr, "MASTER_PORT": self._request.master_port}
        self.master = {name: str(value) for name, value in master.items() if value}
        """What the caller asked for, by an option or in `env`."""
        self.masters = [self._request.master_addr] if self._request.master_addr else []
        self.tuned = self._request.tuned
        self.patience = check_timeout or min(DEFAULT_TIMEOUT, max(_LEAST_PATIENCE, wait / 2))
        """How long a member or the store may be silent."""

    def run(self, channel: PeerChannel, placement: Placement, *, needs_master: bool) -> Report:
        """Check the nodes from rank 0. Raises ClusterError unless the report's settings make the job work."""
        request = with_placement(self._request, ranks_by_node(placement))
        if not needs_master:  # the ranks have met there, so its port is taken
            request = replace(request, master_addr=None, master_port=None)
        if self._save is not None:
            storage.require_writable(self._save)
        snapshot = survey(Session(channel), request)
        if self._save is not None:
            storage.save(snapshot, self._save)
        policy = GatePolicy(
            ignore=self.ignore,
            override=True,
            force=self._force,
            strict=self._strict,
            fix_ignored=True,
            needs_all_nodes=self._force,
            can_exclude=False,
            option_format="{}=True",
            master=MasterNeed.VERIFIED if needs_master else MasterNeed.NONE,
        )
        decision = decide_launch(snapshot, diagnose(snapshot), policy)
        report = decision.report
        report.job.ranks = placement.world_size
        report.settings = {node: decision.settings.get(node, {}) for node in report.settings}
        if decision.refusal:
            raise explained(_headline(decision.refusal, placement), report)
        if needs_master and report.master and report.master.node != placement.node:
            raise InputError(
                f"the master address leads to {report.master.node}, and rank 0 is on {placement.node}. "
                f"Leave it out, and the group finds one. Or give rank 0 to a member on {report.master.node}."
            )
        for text in findings_text(report):
            log.warning("%s", text)
        return report

    def variables(self, report: Report, placement: Placement, *, say: bool = True) -> dict[str, str | None]:
        """What this member must change in its environment."""
        settings = report.settings.get(placement.node, {})
        if settings and say:
            log.warning("ringdoctor applies on %s: %s", placement.node, "; ".join(_lines(settings)))
        return {**self.env, **settings}


def _headline(refusal: Refusal, placement: Placement) -> str:
    """Word a refusal for members, whose values are always overridden."""
    if refusal.reason is RefusalReason.NO_MASTER:
        return f"No address of rank 0's node, {placement.node}, was reached by every member."
    if refusal.reason in (RefusalReason.FEW_AT_FAULT, RefusalReason.SLOW):
        return f"The job was not started: {refusal.text}"
    return f"The job cannot work on these nodes: {', '.join(refusal.names)}."


def _with_master(options: dict[str, object], env: Mapping[str, str]) -> dict[str, object]:
    """MASTER_ADDR and MASTER_PORT in `env` are another spelling of the two options."""
    port = master_port(env["MASTER_PORT"]) if env.get("MASTER_PORT") else None
    for option, value in {"master_addr": env.get("MASTER_ADDR"), "master_port": port}.items():
        if value and (given := options[option]) not in (None, value):
            raise InputError(f"{option} is {given!r}, and {option.upper()} in env is {value!r}. Give one.")
        if value:
            options = {**options, option: value}
    return options


def _lines(settings: Mapping[str, str | None]) -> Iterable[str]:
    return (assignment(name, value) for name, value in settings.items())
