"""The agents on a job's nodes, which stay for all of its attempts."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ringdoctor.api.check import open_session
from ringdoctor.connectors.command import CommandChannel
from ringdoctor.connectors.srun import SrunChannel
from ringdoctor.connectors.target import Target
from ringdoctor.launch.job import JobSpec
from ringdoctor.launch.lease_renewal import LeaseRenewal, over_links
from ringdoctor.model.snapshot import Request
from ringdoctor.options.job import MOST_RANKS_PER_NODE
from ringdoctor.survey.session import Progress, Session


@dataclasses.dataclass
class Connection:
    """Holds what the attempts of one job share: the session, how it was opened, and the nodes' leases."""

    session: Session
    target: Target
    request: Request
    leases: LeaseRenewal | None = None
    _hung_up: bool = False

    @property
    def nodes(self) -> list[str]:
        return list(self.session.channel.nodes)

    def renew_leases(self, seconds: float, *, under_srun: bool = False) -> None:
        """Keep renewing the leases until the connection ends, where the launcher needs them.

        An agent whose lease runs out ends, so the renewal must go on between attempts. SLURM ends the
        processes of a node that is cut off too late for a restart, which therefore asks `under_srun`.
        """
        if self.leases is not None:
            return
        if channel := over_links(self.session.channel):
            self.leases = LeaseRenewal(channel.inputs(), seconds)
        elif under_srun and isinstance(self.session.channel, SrunChannel):
            self.leases = LeaseRenewal(self.session.channel.inputs(), seconds)

    def hang_up(self) -> None:
        """End every agent, so that no node's lease is renewed, not even over a link that works one way."""
        if self.leases:
            self.leases.close()
            self.leases = None
        if isinstance(self.session.channel, CommandChannel | SrunChannel) and not self._hung_up:
            self._hung_up = True
            self.session.channel.hang_up()

    def reach(self, needed: Sequence[str], spares: Sequence[str]) -> None:
        """Start new agents if a needed node has none. Ray's actors stay as they are.

        srun sends its input to every task, so in time one that is cut off would block it for all.
        """
        channel, lost = self.session.channel, self.session.lost
        if not isinstance(channel, CommandChannel | SrunChannel):
            return
        lacks_an_agent = not set(needed) <= set(channel.nodes) - lost.keys()
        may_block = isinstance(channel, SrunChannel) and bool(lost)
        if self._hung_up or lacks_an_agent or may_block:
            self.hang_up()
            self.session = Session(channel.again(list(dict.fromkeys([*needed, *spares]))))
            self._hung_up = False


@contextlib.contextmanager
def connect(
    job: JobSpec, target: Target, request: Request, progress: Progress | None = None
) -> Iterator[Connection]:
    """Start an agent on each of the target's nodes. Leaving the block ends a job that is not detached."""
    request = replace(request, ahead_of_job=True, ranks_per_node=job.nproc_per_node or request.ranks_per_node)
    target = dataclasses.replace(
        target,
        for_job=True,
        gpus_for_job=job.nproc_per_node,
        patience=job.link_timeout,
        outlives_nodes=job.recovers,
    )
    if job.launcher and job.launcher.hostfile and target.launcher() == "local":
        options = {**target.options, "hostfile": job.launcher.hostfile}  # DeepSpeed's own names the nodes
        target = dataclasses.replace(target, options=Target.of(options).options)
    slots = {host: min(slots, MOST_RANKS_PER_NODE) for host, slots in target.slots.items() if slots}
    request = replace(request, slots=slots)
    with open_session(target, request, progress) as session:
        connection = Connection(session, target, request)
        try:
            yield connection
        finally:
            if connection.leases:
                connection.leases.close()
            if connection.session is not session:
                connection.session.channel.close()
