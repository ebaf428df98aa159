"""The agents on a job's nodes, which stay for all of its attempts."""

import contextlib
import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from ringdoctor.api.check import open_session
from ringdoctor.connectors.target import Target
from ringdoctor.launch.job import JobSpec
from ringdoctor.launch.lease_renewal import LeaseRenewal, over_links
from ringdoctor.model.snapshot import Request
from ringdoctor.survey.session import Progress, Session


@dataclasses.dataclass
class Connection:
    """Holds what the attempts of one job share: the session, how it was opened, and the nodes' leases."""

    session: Session
    target: Target
    request: Request
    leases: LeaseRenewal | None = None

    @property
    def nodes(self) -> list[str]:
        return list(self.session.channel.nodes)

    def renew_leases(self, seconds: float) -> None:
        """Keep renewing the leases until the connection ends, where the launcher needs them.

        An agent whose lease runs out ends, so the renewal must go on between attempts.
        """
        if self.leases is None and (channel := over_links(self.session.channel)):
            self.leases = LeaseRenewal(channel, seconds)


@contextlib.contextmanager
def connect(
    job: JobSpec, target: Target, request: Request, progress: Progress | None = None
) -> Iterator[Connection]:
    """Start an agent on each of the target's nodes. Leaving the block ends a job that is not detached."""
    request = replace(request, ahead_of_job=True, ranks_per_node=job.nproc_per_node or request.ranks_per_node)
    target = dataclasses.replace(
        target, for_job=True, gpus_for_job=job.nproc_per_node, patience=job.link_timeout
    )
    with open_session(target, request, progress) as session:
        connection = Connection(session, target, request)
        try:
            yield connection
        finally:
            if connection.leases:
                connection.leases.close()
