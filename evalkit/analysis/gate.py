"""Test a rule on a run. Lost rows can block a pass, and never earn one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from evalkit.analysis.claims import rows_to_clear
from evalkit.analysis.intervals import Units
from evalkit.analysis.rules import Rule
from evalkit.analysis.summary import estimate, lost_rows, mean_of, value_range
from evalkit.results.result import Measure

GateOutcome = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class RuleResult:
    rule: str
    outcome: GateOutcome
    value: float  # with lost rows counted against the rule
    low: float
    high: float
    reason: str
    lost_rows: str  # their ids and causes; a cause may quote row text


def apply_rule(
    rule: Rule,
    results: pd.DataFrame,
    measure: Measure,
    clusters: pd.Series | None,
    confidence: float | None,
    max_skipped: float,
) -> RuleResult:
    counted = results[results["outcome"] != "skipped"]
    if counted.empty:
        return RuleResult(str(rule), "inconclusive", math.nan, math.nan, math.nan, "Every row was skipped.", "")
    least, most = (mean_of(values) for values in value_range(counted, measure, rule.statistic))
    _, low, high = estimate(results, measure, rule.statistic, clusters, confidence or 0.95)
    value = least if rule.sign.startswith(">") else most
    met = [rule.holds(end) for end in ((low, high) if confidence else (least, most))]
    outcome: GateOutcome = "pass" if all(met) else "inconclusive" if any(met) else "fail"

    show = "{:.1%}".format if rule.statistic == "pass_rate" else "{:.2f}".format
    observed = show(value) if math.isfinite(value) else "unknown"
    reason = f"The {rule.statistic.replace('_', ' ')} is {observed} on {len(counted):,} rows"
    reason += "." if math.isnan(low) else f" ({confidence or 0.95:.0%} interval {show(low)} to {show(high)})."
    counts = counted["outcome"].value_counts()
    lost = [
        f"{counts[kind]:,} of {len(counted):,} rows {words}"
        for kind, words in (("error", "errored"), ("missing", "are missing"))
        if kind in counts
    ]
    if lost:
        reason += f" The run is incomplete: {' and '.join(lost)}, and they count as the worst value."
    if confidence and math.isnan(low):
        outcome, reason = "inconclusive", f"{reason} The scale is not known, so there is no interval to test."
    elif outcome == "inconclusive":
        reason += (
            " The interval spans the bar." if confidence else " They could change the outcome: run again to retry them."
        )
    skipped = len(results) - len(counted)
    if skipped:
        reason += f" Skipped: {skipped:,} of {len(results):,} rows."
    if skipped / len(results) > max_skipped:
        outcome, reason = "inconclusive", f"{reason} That is over the {max_skipped:.0%} that max_skipped allows."
    return RuleResult(str(rule), outcome, value, low, high, reason, lost_rows(counted))


def unreachable(rules: Iterable[Rule], rows: int, confidence: float) -> list[str]:
    """Rules that even a perfect run of this size could not pass."""
    problems = []
    for rule in rules:
        if rule.statistic == "pass_rate" and rule.sign.startswith(">") and rule.bar > 0:
            needed = rows_to_clear(Units.of([1.0]), 0, rule.bar, confidence)
            if needed is None or needed > rows:
                cure = f"needs {needed:,} rows, and there are {rows:,}" if needed else "cannot prove it"
                problems.append(
                    f"Gate rule '{rule}' cannot pass at confidence {confidence:g}: even a perfect run {cure}."
                )
    return problems
