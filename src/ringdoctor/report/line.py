"""The report as one short line, such as SLURM takes for the reason of a drain."""

import textwrap

from ringdoctor.model.findings import Finding, Report
from ringdoctor.model.names import fold
from ringdoctor.report.phrases import headline, one_line

_LONGEST = 200


def render(report: Report) -> str:
    """The ids come first, so that they survive where the line is cut."""
    alarms = [finding for finding in report.findings if finding.severity != "note"]
    if alarms:
        causes = ", ".join(dict.fromkeys(_cause(finding, report) for finding in alarms))
        seen = "; ".join(row.text for row in alarms[0].evidence) or alarms[0].summary
        text = f"{causes}: {seen}"
    else:
        text = headline(report)
    return textwrap.shorten(one_line(f"{report.verdict}: {text}"), _LONGEST, placeholder=" ...")


def _cause(finding: Finding, report: Report) -> str:
    machines = [report.machines[node] for node in finding.nodes if node in report.machines]
    places = machines or (finding.nodes if len(report.nodes) > 1 else [])
    return f"{finding.id} on {fold(places)}" if places else finding.id
