"""Judges what `bench` measured. It runs after the other rules, whose findings can explain a shortfall."""

from ringdoctor.causes import catalogue
from ringdoctor.model.findings import Claim, Evidence, Finding, NotChecked, Report, Table
from ringdoctor.rules.context import Result, RuleContext
from ringdoctor.rules.perf import compare, figures, shortfall, slow, tuning
from ringdoctor.rules.perf.expect import Expectations, gpu_models
from ringdoctor.rules.perf.localise import Insides, Localisation


def extend(report: Report, context: RuleContext) -> None:
    """Add the findings, curves and tables of the snapshot's bandwidth measurements to the report."""
    bench = context.snapshot.bench
    if bench is None:
        return
    if not (bench.transfers or bench.sweeps):
        report.claims.append(Claim("the bandwidth", "No bandwidth was measured."))
        return
    report.claims.append(Claim("the bandwidth"))
    found, insides = Localisation(bench), Insides(bench, gpu_models(context.snapshot))
    expected = Expectations(context, bench)
    results: list[Result] = [
        *figures.method(context, bench, found),
        *slow.judge(context, bench, found, insides),
    ]
    blamed = [result for result in results if isinstance(result, Finding)]
    results += shortfall.judge(bench, found, insides, expected, [*report.findings, *blamed])
    report.curves = figures.curves(bench, expected)
    report.matrices = figures.matrices(bench, found) or report.matrices
    results += [*figures.tables(report.curves), *tuning.judge(bench), *compare.judge(context.snapshot, bench)]

    findings = [result for result in results if isinstance(result, Finding)]
    if located := next((finding for finding in blamed if finding.severity == "error"), None):
        # The check's own collective failed for the reason that the pairs have now found.
        for echo in [finding for finding in report.findings if finding.id == "job.collective-failed"]:
            report.findings.remove(echo)
            located.evidence.append(Evidence(echo.summary))
    report.findings = catalogue.root_cause_first([*report.findings, *findings])
    report.not_checked += [result for result in results if isinstance(result, NotChecked)]
    report.tables += [result for result in results if isinstance(result, Table)]
    report.details += [result for result in results if isinstance(result, str)]
