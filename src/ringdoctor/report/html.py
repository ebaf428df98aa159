"""The report as one page that loads nothing and runs no script."""

from pathlib import Path

import jinja2

from ringdoctor.model.findings import Report, Table
from ringdoctor.model.names import fold
from ringdoctor.model.text import printable
from ringdoctor.report import phrases, stack_tree
from ringdoctor.report.chart import Chart
from ringdoctor.report.heatmap import FAILED, LEVELS, HeatMap

_MOST_EVIDENCE = 500


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    blamed = {node for finding in report.findings if finding.severity != "note" for node in finding.nodes}
    scopes = ([c for c in report.curves if c.scope == scope and c.points] for scope in ("cluster", "node"))
    settings = Table("Settings", ["nodes", "variable", "value"], phrases.settings_rows(report))
    page = environment.get_template("report.html").render(
        report=report,
        phrases=phrases,
        fold=fold,
        maps=[HeatMap(matrix, blamed) for matrix in report.matrices],
        charts=[Chart(curves) for curves in scopes if curves],
        tables=[*([settings] if settings.rows else []), *report.tables],
        stacks=stack_tree.merge(report.stacks, blamed) if report.stacks else None,
        levels=LEVELS,
        failed=FAILED,
        most_evidence=_MOST_EVIDENCE,
    )
    # Entities keep the page whole whatever encoding the shell redirects it in.
    return page.encode("ascii", "xmlcharrefreplace").decode()
