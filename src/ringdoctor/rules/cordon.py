"""Under Kubernetes a finding names pods, and an operator needs the machines that run them."""

from ringdoctor.causes import advice
from ringdoctor.model.exclusion import is_the_machines
from ringdoctor.model.findings import Report
from ringdoctor.model.snapshot import Snapshot


def name_machines(report: Report, snapshot: Snapshot) -> None:
    """Record each pod's machine, and end the fix for a fault of a machine with how to cordon it."""
    report.machines = snapshot.machines()
    for finding in report.findings:
        machines = {pod: report.machines[pod] for pod in finding.nodes if pod in report.machines}
        # A pod that does not answer may only lack its image.
        if machines and is_the_machines(finding) and finding.id != "node.unreachable":
            finding.fix = f"{finding.fix}\n{advice.launcher.cordon(machines)}".lstrip()
