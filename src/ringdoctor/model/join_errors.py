"""Why the processes of a job could not start together. The message is complete without the attributes."""

from collections.abc import Iterable

from ringdoctor.model.errors import RingdoctorError
from ringdoctor.model.findings import Finding, Report
from ringdoctor.model.join_facts import JoinFacts


class JoinError(RingdoctorError, RuntimeError):
    """The group did not form, or cannot work. `report` holds the diagnosis, where there is one."""

    def __init__(self, message: str, report: Report | None = None, *, facts: JoinFacts | None = None) -> None:
        super().__init__(message)
        self.report = report
        self.facts = facts
        """What a connector saw, from which the rules make `report`."""


class StoreError(JoinError):
    """The store cannot be used."""


class JoinTimeout(JoinError):
    """Too few members arrived in time."""


class MemberLost(JoinError):
    """A member stopped answering."""


class ClusterError(JoinError):
    """The check found an error that no setting cures."""


class CommandError(RingdoctorError, RuntimeError):
    """The command of `Group.run` failed, or was stopped because another member's did."""

    def __init__(self, message: str, returncode: int = 1) -> None:
        super().__init__(message)
        self.returncode = returncode


def faulty(*findings: Finding, hosts: Iterable[str] = ()) -> Report:
    """`hosts` are other names that the findings mention, so that `--redact` finds them."""
    names = [*(node for finding in findings for node in finding.nodes), *hosts]
    return Report(verdict="faulty", findings=list(findings), nodes={name: [] for name in names if name})
