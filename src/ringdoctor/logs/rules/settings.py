"""Variables that must agree between nodes, and that NCCL's log shows with different values."""

from collections.abc import Iterator

from ringdoctor.logs.job import LoggedJob
from ringdoctor.logs.rules.wording import finding
from ringdoctor.messages.kinds import TIMED_OUT, Kind
from ringdoctor.model.findings import Finding


def differences(job: LoggedJob) -> Iterator[Finding]:
    """Report such a variable where the first collective failed, among hosts whose start is logged."""
    log = job.log
    failures = log(*TIMED_OUT, Kind.BOOTSTRAP_GARBLED)
    settings = [event for event in log(Kind.SETTING) if event.pid and event["name"]]
    if job.worked or log.sampled or not failures or not settings:
        return
    from ringdoctor.rules.env.judge import disagreements  # the catalogue is slow to load

    started = {event.host for event in job.world if event["step"].upper().endswith("COMPLETE")}
    values: dict[str, dict[str, str]] = {
        host.name: {} for host in job.named if host.name and host.name in started and host(Kind.BOOTSTRAP)
    }
    for event in settings:
        if event.host in values:
            values[event.host][event["name"]] = event["value"].rstrip(".")
    for name, odd, problem in disagreements(values):
        events = [event for event in settings if event["name"] == name]
        yield finding(problem.id, events, problem.summary, problem.fix, context=failures[:1], nodes=odd)
