"""Why a report ends as it does, as findings. What stops a ship comes first."""

import math
from collections.abc import Iterator
from typing import Any

from evalkit.comparison.calibration import FEWEST_TO_CORRECT
from evalkit.comparison.ranking import runs_in
from evalkit.display.wording import Finding
from evalkit.errors import InputError
from evalkit.results.gate import Gate
from evalkit.results.models import model_cautions
from evalkit.store.records import LOST, SCORED


def reasons_for(report: Any) -> Iterator[Finding]:
    if report.unscored:
        yield Finding("unscored", evaluators=report.unscored)
    if report.outcome in ("ship", "hold") and report.comparison.overruled:
        yield Finding("judge_overruled", evaluators=report.comparison.overruled)
    of_gate, of_comparison = list(_of_gate(report.gate)), list(_of_comparison(report))
    yield from [*of_gate, *of_comparison] if report.is_gated_out else [*of_comparison, *of_gate]
    if report.outcome == "fail" and report.comparison and _baseline_fails(report):
        yield Finding("baseline_misses_too")
    runs = [*runs_in(report.ranking or report.run), *filter(None, [report.baseline])]
    for name, threshold in dict(moved for run in runs for moved in run.moved_thresholds.items()).items():
        yield Finding("passes_at", evaluator=name, threshold=threshold)
    yield from _of_labels(report)
    yield from _of_rows(report)


def _of_gate(gate: Gate | None) -> Iterator[Finding]:
    if gate is not None:
        rules, unmet = len(gate.rules), [rule.rule for rule in gate.rules if rule.outcome != "pass"]
        yield Finding("bars_unmet" if unmet else "all_bars_met", met=rules - len(unmet), rules=rules, unmet=unmet)


def _baseline_fails(report: Any) -> bool:
    try:
        return report.standard.gate(report.baseline, report.labels).outcome == "fail"
    except InputError:  # an older run may lack the slice or the trials that a rule tests
        return False


def _of_comparison(report: Any) -> Iterator[Finding]:
    if rivalry := report.rivalry:
        ranked = [found for found in rivalry.findings if found.kind != "none_may_ship"]  # the headline says that
        nearest = rivalry.against_the_baseline(rivalry.nearest)
        yield from [*ranked, nearest] if report.passed else [nearest, *ranked]
    elif report.comparison is not None:
        old, clauses = report.comparison.baseline, report.comparison.decided.findings
        yield Finding("against", run=old.name, data=old.manifest.data_name, clauses=clauses)
    else:
        yield from (Finding("note", caution=caution) for caution in model_cautions([report.run]))


def _of_labels(report: Any) -> Iterator[Finding]:
    for name, agreement in report.agreements.items():
        figures = agreement.figures()
        if figures["random_rows"] >= FEWEST_TO_CORRECT and not math.isnan(figures["pass_rate"]):
            yield Finding("corrected_by_labels", evaluator=name, judged=report.summary["pass_rate"][name], **figures)
    checks = [] if report.comparison is None else report.comparison.checks
    yield from checks
    if report.passed is not None and not (checks or report.agreements or report.unscored):
        yield Finding("no_person")


def _of_rows(report: Any) -> Iterator[Finding]:
    rows = len(report.run.rows)
    if report.passed is None and not report.unscored:
        good = report.rows_with("pass") - report.rows_with("fail", *LOST)
        yield Finding("answers_passed", count=len(good), rows=rows)
    if unchecked := rows - len(report.rows_with(*SCORED, *LOST)):
        yield Finding("unchecked", rows=unchecked)
    if lost := report.rows_with(*LOST):
        yield Finding("lost", rows=len(lost))
