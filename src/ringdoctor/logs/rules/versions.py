"""Ranks that load different releases of NCCL."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.logs.events import Event
from ringdoctor.logs.job import LoggedJob
from ringdoctor.logs.rules.wording import finding
from ringdoctor.messages.details import RELEASE_WORDINGS, releases_of
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import fold, listing


def faults(job: LoggedJob) -> Iterator[Finding]:
    """Report ranks that state different NCCL releases, or a libnccl that is too old for the program."""
    log = job.log
    places: dict[str, dict[str, Event]] = {}
    for event in log(Kind.VERSION) or [e for e in log(Kind.VERSION_MENTIONED) if e.says("stated-by-torch")]:
        places.setdefault(event["version"], {}).setdefault(event.place, event)
    fewest = sorted(places.items(), key=lambda item: len(item[1]))
    apart = len(places) > 1 and not fewest[0][1].keys() & fewest[-1][1].keys()
    if (apart and not job.worked) or (
        len(places) > 1 and log.has(Kind.BOOTSTRAP_GARBLED, Kind.VERSIONS_DIFFER)
    ):
        hosts = {version: fold(e.host for e in seen.values() if e.host) for version, seen in fewest}
        told = listing(version + (f" on {names}" if names else "") for version, names in hosts.items())
        yield finding(
            "nccl.version-mismatch",
            [next(iter(seen.values())) for _, seen in fewest],
            f"The ranks load different NCCL versions: {told}.",
            advice.fix("nccl.version-mismatch"),
            context=log(Kind.VERSIONS_DIFFER, Kind.BOOTSTRAP_GARBLED),
            nodes=(event.host for _, seen in fewest[:-1] for event in seen.values()),
        )
    elif events := log(Kind.VERSIONS_DIFFER):
        codes = [int(events[0][key]) for key in ("one", "other") if events[0][key]]
        told = listing(f"{code // 10000}.{code // 100 % 100}.{code % 100}" for code in codes)
        summary = "The ranks load different NCCL versions" + (f": {told}." if told else ".")
        yield finding("nccl.version-mismatch", events, summary, advice.fix("nccl.version-mismatch"), nodes=())
    elif events := log(Kind.OLD_LIBRARY):
        summary = (
            f"The libnccl that gets loaded lacks {events[0]['symbol']}: it is older than the program needs."
        )
        yield finding("nccl.version-mismatch", events, summary, advice.fix("nccl.version-mismatch"))


def by_wording(job: LoggedJob) -> Iterator[Finding]:
    """Report different NCCL releases by the wording of their messages.

    Older releases print their version on rank 0 alone, but their wording on every rank.
    """
    if job.worked or job.log.has(Kind.CONNECTED):
        return
    for kind in RELEASE_WORDINGS:
        seen: dict[str, dict[str, Event]] = {}
        for event in job.log(kind):
            if event.host and event.pid and (releases := releases_of(kind, event.text)):
                seen.setdefault(releases, {}).setdefault(event.host, event)
        hosts = [host for events in seen.values() for host in events]
        if len(seen) > 1 and len(hosts) == len(set(hosts)):
            told = listing(f"{releases} on {fold(events)}" for releases, events in seen.items())
            yield finding(
                "nccl.version-mismatch",
                [next(iter(events.values())) for events in seen.values()],
                f"The wording of these lines shows different NCCL versions: {told}.",
                advice.fix("nccl.version-mismatch"),
                nodes=min(seen.values(), key=len),
            )
