"""What a log shows of the place where its job ran."""

import re

from ringdoctor.causes.advice.platform import Fabric, Platform
from ringdoctor.logs.job import LoggedJob
from ringdoctor.messages.kinds import Kind

SLINGSHOT_INTERFACE = re.compile(r"hsn\d")
_BY_PROVIDER: dict[str, Fabric] = {"efa": "efa", "cxi": "slingshot"}
_SAMPLE = 5
"""The lines of each kind that are searched for a vendor's or a scheduler's words."""


def platform_of(job: LoggedJob) -> Platform:
    """Return the launcher, the GPU vendor and the fabric that the log shows. A container stays unknown."""
    sample = [event for events in job.log.kinds.values() for event in events[:_SAMPLE]]
    return Platform(
        launcher="slurm" if any(event.says("from-slurm") for event in sample) else None,
        gpu_vendor="amd" if any(event.says("amd") for event in sample) else None,
        fabric=_fabric(job),
    )


def _fabric(job: LoggedJob) -> Fabric | None:
    for event in job.log(Kind.PROVIDER, Kind.FABRIC_SETTING):
        if fabric := _BY_PROVIDER.get(event["name"].lower()):
            return fabric
    interfaces = (end[0] for host in job.hosts.values() for end in [host.bootstrap, *host.sockets] if end)
    if any(map(SLINGSHOT_INTERFACE.match, interfaces)):
        return "slingshot"
    return "efa" if job.log.has(Kind.PLATFORM) else None
