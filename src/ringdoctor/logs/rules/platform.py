"""What a log shows of the place where its job ran."""

from ringdoctor.causes.advice.platform import Fabric, Platform
from ringdoctor.logs.job import LoggedJob
from ringdoctor.messages.kinds import Kind

_BY_PROVIDER: dict[str, Fabric] = {"efa": "efa", "cxi": "slingshot"}


def platform_of(job: LoggedJob) -> Platform:
    """Return the GPU vendor and the fabric that the log names. Its launcher and container stay unknown."""
    providers = (event["name"] for event in job.log(Kind.PROVIDER, Kind.FABRIC_SETTING))
    fabric = next((_BY_PROVIDER[name] for name in providers if name in _BY_PROVIDER), None)
    uses_rccl = any("RCCL version" in event.text for event in job.log(Kind.VERSION))
    return Platform(gpu_vendor="amd" if uses_rccl else None, fabric=fabric)
