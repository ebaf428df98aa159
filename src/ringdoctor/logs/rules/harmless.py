"""Lines that look alarming and had no part in what happened."""

from collections.abc import Iterator

from ringdoctor.logs.job import LoggedJob
from ringdoctor.logs.rules.wording import quotes
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding

_OTHER_NETWORKS = (Kind.NO_VERBS, Kind.NO_ADAPTER, Kind.PLUGIN_START, Kind.NO_PROVIDER, Kind.NO_PLUGIN)


def harmless(job: LoggedJob, findings: list[Finding]) -> Iterator[Finding]:
    """Note harmless warnings, and those about a network that the job had no need of."""
    events = job.log(Kind.HARMLESS)
    network_blamed = any(found.id.startswith(("rdma.", "plugin.")) for found in findings)
    needs_no_other = job.spread is False or job.summary().network not in ("Socket", None)
    if needs_no_other and not network_blamed:
        events = job.log(*_OTHER_NETWORKS) + events
    by_ending = {event.text[-40:].strip("0123456789 "): event for event in reversed(events)}
    if distinct := list(reversed(by_ending.values())):
        summary = "These lines look alarming, and are common in jobs that work."
        yield Finding(id="job.harmless", severity="note", summary=summary, evidence=quotes(distinct, 6))
