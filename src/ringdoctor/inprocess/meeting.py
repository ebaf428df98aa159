"""Members meet, rank 0 does some work with all of their nodes, and everyone gets the result or the error."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import click
import msgspec

from ringdoctor.agent.runtime.core import describe
from ringdoctor.agent.runtime.wire import Message
from ringdoctor.connectors.peers.channel import PeerChannel, serve
from ringdoctor.connectors.peers.guard import Guard
from ringdoctor.connectors.peers.local import own_info
from ringdoctor.connectors.peers.mailbox import Mailbox
from ringdoctor.connectors.peers.master import Master
from ringdoctor.connectors.peers.messages import UNREADABLE, read
from ringdoctor.connectors.peers.rank_assignment import Placement
from ringdoctor.connectors.peers.rendezvous import Rendezvous
from ringdoctor.connectors.stores.base import Store
from ringdoctor.connectors.stores.signed import SECRET, SignedStore
from ringdoctor.connectors.stores.torch import TorchStore
from ringdoctor.model import clock
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report
from ringdoctor.model.join_errors import ClusterError, JoinError, JoinTimeout, MemberLost, StoreError
from ringdoctor.model.join_facts import MasterUnreached
from ringdoctor.model.text import printable
from ringdoctor.nccl.variables import without_unknown_values
from ringdoctor.report.text import finding_lines
from ringdoctor.rules.rendezvous import joining

log = logging.getLogger("ringdoctor")

Work = Callable[[PeerChannel, Placement], Any]
"""Runs on rank 0, and returns something that JSON can carry."""

_RELAYED = (InputError, ClusterError, MemberLost, StoreError)


@dataclass(kw_only=True)
class Meeting:
    """Brings the members together through a store, and has rank 0 do some work for all of them."""

    store: Store
    title: str
    """The run, for messages."""
    advice: str
    """Why members are usually missing."""
    world_size: int
    rank: int | None
    environ: Mapping[str, str]
    wait: float
    """How long members have to arrive."""
    patience: float
    """How long a member or the store may be silent."""
    masters: Sequence[str] = ()
    """The master addresses that this member's arguments name."""
    tuned: Mapping[str, str] = field(default_factory=dict)
    """The settings that this member's arguments name."""
    device: str | None = None
    needs_all: bool = True
    replaceable: bool = False
    """A scheduler retries single members, so after losing one the others wait for its successor."""

    def hold(self, work: Work) -> tuple[Placement, Any]:
        """Meet, and return this member's placement and the result of rank 0's `work`."""
        deadline = clock.now() + self.wait
        loss: MemberLost | None = None
        while True:
            try:
                return self._attempt(work, deadline)
            except MemberLost as error:
                if not self.replaceable or clock.now() >= deadline:
                    raise
                loss = error
                log.warning("%s Waiting for its retry.", error)
            except JoinTimeout as error:
                if loss is None:
                    raise
                raise MemberLost(f"{loss} Nobody took its place. {error}", loss.report) from None

    def read_report(self, result: Any, placement: Placement, *, applies: bool) -> Report:
        """Return the report in a result. Raises JoinError for settings that no check can have derived.

        With `applies` this member is about to use it, so a master in it must be rank 0's.
        """
        report = _report(result)
        guard = Guard([*placement.first.info.hosts, *placement.masters], self.tuned)
        for settings in report.settings.values():
            for name in guard.foreign(settings):
                raise _forged(f"sets {name!a:.80} to {settings[name]!a:.200}")
        named = report.settings.get(placement.node, {}).get("MASTER_ADDR")
        if applies and named and not guard.knows(named):
            raise _forged(f"sets MASTER_ADDR to {named!a:.80}, which is not rank 0's address")
        if applies and not self.store.hosted:
            if report.master is None or not 0 < report.master.port < 65536:
                raise _forged("names no master")
            if not guard.knows(report.master.addr):
                raise _forged(f"names the master {report.master.addr!a:.80}, which is not rank 0's address")
        return report

    def _attempt(self, work: Work, deadline: float) -> tuple[Placement, Any]:
        info = own_info(self.world_size, self.rank, self.environ, self.masters)
        info.device = self.device
        store = SignedStore(self.store, self.environ)
        with (
            joining.diagnosed(),
            contextlib.closing(Mailbox(store, self.patience, self.world_size)) as mailbox,
        ):
            placement = Rendezvous(mailbox, info, self.title, self.advice).wait(
                deadline, self.wait, log.warning
            )
            guard = Guard(
                [*placement.hosts, *placement.masters],
                self.tuned,
                placement.local_world_size,
                without_unknown_values,
            )
            if placement.rank:
                return placement, _unpacked(serve(mailbox, placement, self.environ, guard), self.tuned)
            channel = PeerChannel(mailbox, placement, self.environ, guard, needs_all=self.needs_all)
            try:
                with joining.diagnosed():  # the other members are sent the report
                    result = _with_everyone(work, channel, placement)
            except BaseException as error:
                channel.finish(_packed(error, placement))
                raise
            channel.finish({"result": result})
            return placement, result


def _with_everyone(work: Work, channel: PeerChannel, placement: Placement) -> Any:
    try:
        result = work(channel, placement)
    except ClusterError:
        channel.confirm_members()  # a member that has just died makes probes and collectives fail
        raise
    channel.confirm_members()
    return result


def open_master(addr: str, port: int, rank: int, wait: float) -> TorchStore:
    """Open torch's store at the master address, or raise ClusterError with the reason."""

    def tell(facts: MasterUnreached) -> None:
        log.warning("%s Still trying.", joining.judge(facts).findings[0].summary)

    try:
        return Master(addr, port, rank).open(wait, tell)
    except ClusterError as error:
        assert error.facts is not None
        report = joining.judge(error.facts)
        raise ClusterError(report.findings[0].summary, report) from None


def explained(headline: str, report: Report) -> ClusterError:
    """Return an error whose message holds the findings: a traceback is all that most logs will show."""
    return ClusterError("\n\n".join([headline, *findings_text(report)]), report)


def findings_text(report: Report) -> list[str]:
    serious = (finding for finding in report.findings if finding.severity != "note")
    return [click.unstyle("\n".join(finding_lines(finding, report))) for finding in serious]


def _packed(error: BaseException, placement: Placement) -> Message:
    if isinstance(error, _RELAYED):
        report = msgspec.to_builtins(getattr(error, "report", None))
        return {"error": type(error).__name__, "message": printable(str(error)), "report": report}
    kind = JoinError if isinstance(error, Exception) else MemberLost
    return {
        "error": kind.__name__,
        "message": f"Rank 0 on {placement.node} stopped the check: {describe(error)}",
    }


def _unpacked(outcome: Message, tuned: Mapping[str, str]) -> Any:
    if "error" not in outcome:
        return outcome.get("result")
    kind = next((kind for kind in _RELAYED if kind.__name__ == outcome["error"]), JoinError)
    error = kind(printable(read(outcome.get("message"), str) or "Rank 0 sent an error that cannot be read."))
    if isinstance(error, JoinError) and outcome.get("report") is not None:
        error.report = _report(outcome["report"])
        # Whoever prints the report would offer these as commands to paste.
        if any(map(Guard((), tuned).foreign, error.report.settings.values())):
            error.report.settings = {}
    raise error


def _report(data: Any) -> Report:
    try:
        return msgspec.convert(data, Report)
    except UNREADABLE:
        raise _forged("is not a report") from None


def _forged(what: str) -> JoinError:
    return JoinError(
        f"The result that came through the store {what}, so it is not used. Either the members' options "
        f"differ, or something outside the job writes to the store: give all members one {SECRET}."
    )
