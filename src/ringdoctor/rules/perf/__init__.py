"""Judges what `bench` measured. It runs after the other rules, whose findings can explain a shortfall."""

from msgspec.structs import replace

from ringdoctor.causes import catalogue
from ringdoctor.model.bench import Bench
from ringdoctor.model.findings import Claim, Evidence, Finding, NotChecked, Report, Table
from ringdoctor.rules.context import Result, RuleContext
from ringdoctor.rules.gpu import tested
from ringdoctor.rules.perf import compare, figures, shortfall, slow, slow_group, soak, tuning
from ringdoctor.rules.perf.expect import Expectations, gpu_models
from ringdoctor.rules.perf.groups import Pairs
from ringdoctor.rules.perf.localise import Insides, Localisation


def extend(report: Report, context: RuleContext) -> None:
    """Add the findings, curves and tables of the snapshot's bandwidth measurements to the report."""
    bench = context.snapshot.bench
    soaked_gpus = any(result.rates for interval in context.snapshot.soak for result in interval.gpus)
    if bench and (bench.ranks or not soaked_gpus):  # a single GPU can be soaked, and has no bandwidth
        _add_bandwidth(report, context, bench)
    if context.snapshot.gpu_tests is not None:
        report.claims.append(tested.claim(context.snapshot))
    _add(report, list(soak.judge(context.snapshot)))
    _add(report, list(compare.judge(context.snapshot)))


def _add_bandwidth(report: Report, context: RuleContext, bench: Bench) -> None:
    if not (bench.transfers or bench.sweeps):
        report.claims.append(Claim("the bandwidth", "No bandwidth was measured."))
        return
    report.claims.append(Claim("the bandwidth"))
    found, insides = Localisation(bench), Insides(bench, gpu_models(context.snapshot))
    expected = Expectations(context, bench)
    results: list[Result] = [
        *figures.method(context, bench, found),
        *_locate(report, context, bench, found, insides),
    ]
    blamed = [result for result in results if isinstance(result, Finding)]
    results += shortfall.judge(bench, found, insides, expected, [*report.findings, *blamed])
    report.places = bench.places
    report.curves = figures.curves(bench, expected)
    report.matrices = figures.matrices(bench, found) or report.matrices
    results += [*figures.tables(report.curves), *tuning.judge(bench)]

    if located := next((finding for finding in blamed if finding.severity == "error"), None):
        # The check's own collective failed for the reason that the pairs have now found.
        for echo in [finding for finding in report.findings if finding.id == "job.collective-failed"]:
            report.findings.remove(echo)
            located.evidence.append(Evidence(echo.summary))
    _add(report, results)


def _locate(
    report: Report, context: RuleContext, bench: Bench, found: Localisation, insides: Insides
) -> list[Result]:
    """Name a slow group, then the slow nodes and links among the pairs that it does not explain."""
    results: list[Result] = []
    boundary = Pairs(found).boundary()
    if boundary and boundary.inside:
        results.append(slow_group.judge(context, bench, boundary, found.typical))
        bench = replace(bench, transfers=[t for t in bench.transfers if not boundary.explains(t)])
    sick = [f for f in report.findings if f.id.startswith("link.") and f.severity != "note"]
    results += slow.judge(context, bench, insides, sick)
    for measured in (r for r in results if isinstance(r, Finding) and r.id == "perf.slow-node"):
        # The check saw why: a lower speed, or a long round trip.
        for reason in [f for f in report.findings if f.id == "perf.slow-link" and f.severity != "note"]:
            if set(reason.nodes) <= set(measured.nodes):
                report.findings.remove(reason)
                measured.evidence[:0] = reason.evidence
    return results


def _add(report: Report, results: list[Result]) -> None:
    findings = [result for result in results if isinstance(result, Finding)]
    report.findings = catalogue.root_cause_first([*report.findings, *findings])
    report.not_checked += [result for result in results if isinstance(result, NotChecked)]
    report.tables += [result for result in results if isinstance(result, Table)]
    report.details += [result for result in results if isinstance(result, str)]
