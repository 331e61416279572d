"""Totals of one run. A results frame holds one evaluator: indexed by row id, with outcome, score and reason."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from evalkit.display.wording import did_you_mean, listed, restated, say
from evalkit.errors import InputError
from evalkit.stats.agreement import corrected_mean
from evalkit.stats.intervals import Floats, bounded_interval
from evalkit.store.records import LOST, Measure

COUNTS = {"passed": "pass", "failed": "fail", "errored": "error", "skipped": "skipped", "missing": "missing"}
EVERY_EVALUATOR = Measure("every evaluator", "", "", 0, 1, True, 1, "", "", "")


def measure_named(name: str, measures: Mapping[str, Measure]) -> Measure:
    if name not in measures:
        near = did_you_mean(name, measures)
        raise InputError(f"{name!r} names no evaluator of this run.{near} It has: {listed(list(measures))}.")
    return measures[name]


def scale_of(measure: Measure, statistic: str) -> tuple[float, float]:
    if statistic == "pass_rate":
        return 0, 1
    return (-math.inf, math.inf) if measure.low is None or measure.high is None else (measure.low, measure.high)


def value_range(results: pd.DataFrame, measure: Measure, statistic: str) -> tuple[Floats, Floats]:
    """The least and the most that each row could count for. A row with no result spans the whole scale."""
    bottom, top = scale_of(measure, statistic)
    known = results["outcome"].map({"pass": 1.0, "fail": 0.0}) if statistic == "pass_rate" else results["score"]
    values = known.to_numpy(dtype=float)
    return np.where(np.isnan(values), bottom, values), np.where(np.isnan(values), top, values)


def mean_of(values: Floats) -> float:
    """Exactly rounded, so that row order cannot move a value across a bar."""
    return round(math.fsum(values) / len(values), 12) if len(values) else math.nan


def estimate(
    results: pd.DataFrame, measure: Measure, statistic: str, clusters: pd.Series | None, confidence: float = 0.95
) -> tuple[float, float, float]:
    """The value over the scored rows, and limits that allow for whatever the lost rows might have been."""
    counted = results[results["outcome"] != "skipped"]
    least, most = value_range(counted, measure, statistic)
    value, scale = mean_of(least[least == most]), scale_of(measure, statistic)
    if counted.empty or math.isinf(scale[0]):
        return value, math.nan, math.nan
    groups = None if clusters is None else clusters[counted.index]
    return value, *bounded_interval(least, most, scale, groups, confidence)


def corrected_rate(
    results: pd.DataFrame, labels: Mapping[str, bool], clusters: pd.Series | None = None, confidence: float = 0.95
) -> tuple[float, float, float]:
    """The pass rate by people's standard, with limits. NaN for labels on only the judge's failures, say."""
    verdicts = results["outcome"].to_numpy(str)
    labelled = np.array([labels.get(row_id, math.nan) for row_id in results.index], float)
    seen = verdicts[~np.isnan(labelled)]
    chance_of_no_others = np.isin(verdicts, seen).mean() ** len(seen)
    if not len(seen) or chance_of_no_others < 0.001:
        return math.nan, math.nan, math.nan
    groups = None if clusters is None else clusters[results.index].to_numpy()
    return corrected_mean(verdicts, labelled, (0, 1), groups, confidence)


def summarize(
    results: Mapping[str, pd.DataFrame], measures: Mapping[str, Measure], clusters: pd.Series | None
) -> pd.DataFrame:
    lines = []
    for name, measure in measures.items():
        outcomes = results[name]["outcome"].value_counts()
        rate = estimate(results[name], measure, "pass_rate", clusters)
        mean = estimate(results[name], measure, "mean", clusters)
        lines.append([name, *(int(outcomes.get(outcome, 0)) for outcome in COUNTS.values()), *rate, *mean])
    columns = ["evaluator", *COUNTS, "pass_rate", "low", "high", "mean", "mean_low", "mean_high"]
    return pd.DataFrame(lines, columns=columns).set_index("evaluator")


def lost_rows(results: pd.DataFrame) -> str:
    """Name the rows that have no result, by cause."""
    by_cause = defaultdict(list)
    for row_id, outcome, reason in results.loc[results["outcome"].isin(LOST), ["outcome", "reason"]].itertuples():
        by_cause[restated(reason)[:200] if outcome == "error" else say("no result came back")].append(row_id)
    commonest = sorted(by_cause, key=lambda cause: -len(by_cause[cause]))
    named = [say("{ids:ids 5}: {cause}", ids=by_cause[cause], cause=cause) for cause in commonest[:3]]
    return "; ".join(named + ([say("and other causes")] if len(commonest) > 3 else []))
