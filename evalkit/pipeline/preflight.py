"""Refuse, before anything is spent, the gates and comparisons that could not be applied afterwards."""

from collections.abc import Mapping, Sequence

from evalkit.comparison.decision import Margin, margins_of
from evalkit.comparison.pairing import HOW_ROWS_PAIR, shared_measures
from evalkit.errors import InputError, gathered
from evalkit.files import user_path
from evalkit.planning.check import Check
from evalkit.results.gate import parse_rules, refuse_bad_options, unreachable
from evalkit.results.run import load_run, with_thresholds


def refuse_unusable(
    check: Check,
    run_dir: str,
    baseline: str,
    gates: Sequence[str],
    pass_marks: Mapping[str, float],
    *,
    confidence: float | None,
    max_skipped: float,
    margin: Margin,
    by: Sequence[str],
    cluster: str,
) -> None:
    """Raises InputError with every problem. The arguments are those of `Report`, for the run that `check` foresees."""
    refuse_bad_options(confidence or None, max_skipped)
    measures = {step.measure.name: step.measure for step in check.steps}
    problems: list[str] = []
    with gathered(problems):
        rules = parse_rules(gates, measures)
        if confidence:
            problems += unreachable(rules, len(check.sample or check.ids), confidence)
    with gathered(problems):
        with_thresholds(measures, pass_marks)
    with gathered(problems):
        margins_of(margin, measures)
    if baseline:
        with gathered(problems):
            earlier = load_run(baseline)
            by = [column for column in by if not earlier.data.find_field(column)]  # either run may have the column
            if run_dir and earlier.path.resolve() == user_path(run_dir).resolve():
                problems.append(f"The baseline and the run are one folder, {baseline}. Give the run its own.")
            if earlier.rows.keys().isdisjoint(check.ids):
                problems.append(f"{check.data.name} shares no row with the baseline. {HOW_ROWS_PAIR}")
            shared_measures(earlier.measures, measures)
    problems += [check.data.lacks(column) for column in [*by, cluster] if column and not check.data.find_field(column)]
    if problems:
        raise InputError(*problems)
