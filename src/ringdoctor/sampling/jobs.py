"""The jobs that run on a session's nodes, put together from what each node found."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ringdoctor.agent.job.operations import DISCOVER, Discover, Member, Selection
from ringdoctor.model.secrets import without_secrets
from ringdoctor.survey.session import Session

_LOOPBACK = re.compile(r"localhost|127\..*|\[?::1\]?|0\.0\.0\.0")


@dataclass
class RunningJob:
    """Holds the ranks and launchers of one job, by node."""

    members: dict[str, list[Member]] = field(default_factory=dict)

    @property
    def everyone(self) -> list[Member]:
        return [member for members in self.members.values() for member in members]

    @property
    def ranks(self) -> list[Member]:
        return [member for member in self.everyone if member["is_rank"]]

    @property
    def master(self) -> str:
        return next((member["master"] for member in [*self.ranks, *self.everyone] if member["master"]), "")

    @property
    def slurm_job(self) -> str:
        return self.everyone[0]["slurm_job"] or ""

    @property
    def command(self) -> str:
        """The command line of a rank, or else of a launcher, without what is recognisably a secret."""
        return without_secrets((self.ranks or self.everyone)[0]["command"])

    def matches(self, pattern: re.Pattern[str]) -> bool:
        """Say whether a command line, the rendezvous or the SLURM job's id holds the pattern."""
        texts = {self.master, self.slurm_job, *(member["command"] for member in self.everyone)}
        return any(map(pattern.search, texts))


@dataclass
class Discovery:
    """Holds every job that was found, and the host name of each node that answered."""

    jobs: list[RunningJob]
    hostnames: dict[str, str]

    def names(self, nodes: Iterable[str]) -> dict[str, list[str]]:
        """Return these nodes with their own host names, and with the rendezvous's, for `--redact`."""
        names = {
            node: [self.hostnames[node]] if self.hostnames.get(node, node) != node else [] for node in nodes
        }
        masters = {job.master.rpartition(":")[0] for job in self.jobs} - {"", *names}
        for first in list(names)[:1]:
            names[first] += sorted(host for host in masters if not _LOOPBACK.fullmatch(host))
        return names

    def selections(self, job: RunningJob) -> dict[str, Selection]:
        """Return what to sample on each node. One that runs nothing counts too: its ranks may be missing."""
        others = [other for other in self.jobs if other is not job]
        taken = {node for other in others for node in other.members} - job.members.keys()
        names = sorted({member["job"] for member in job.everyone})
        return {node: {"jobs": names} for node in self.hostnames if node not in taken}


def discover(session: Session, timeout: float) -> Discovery:
    """Find the user's jobs. Under SLURM, those of other allocations on the same nodes are left out."""
    question: Discover = {"own_slurm_job": session.channel.launcher == "slurm"}
    answers = session.ask(DISCOVER, dict.fromkeys(session.channel.nodes, question), timeout)
    by_name: dict[str, list[tuple[str, Member]]] = defaultdict(list)
    for node, answer in answers.items():
        for member in answer["members"]:
            by_name[member["job"].rpartition("@")[0]].append((node, member))
    jobs = [job for placed in by_name.values() for job in _told_apart(placed)]
    return Discovery(jobs, {node: answer["hostname"] for node, answer in answers.items()})


def _told_apart(placed: list[tuple[str, Member]]) -> list[RunningJob]:
    """Split jobs that share a name, such as the usual port, by their rendezvous's host.

    One job's nodes may spell that host differently, so they are split only if a rank's number occurs twice.
    """
    claims = {
        (node, number)
        for node, member in placed
        for number in (member["number"], *member["expects"])
        if number is not None
    }
    is_one_job = all(times == 1 for times in Counter(number for _, number in claims).values())
    numbered = [(node, member["number"]) for node, member in placed if member["number"] is not None]
    is_one_job &= len(numbered) == len(set(numbered))
    jobs: dict[str, RunningJob] = defaultdict(RunningJob)
    for node, member in placed:
        host = member["job"].rpartition("@")[2]
        if _LOOPBACK.fullmatch(host):
            host = node
        jobs["" if is_one_job else host].members.setdefault(node, []).append(member)
    return list(jobs.values())
