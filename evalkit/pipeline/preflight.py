"""Refuse, before anything is spent, the gates and comparisons that could not be applied afterwards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from evalkit.comparison.pairing import shared_measures
from evalkit.display.wording import did_you_mean
from evalkit.errors import InputError
from evalkit.files import user_path
from evalkit.planning.check import Check
from evalkit.results import frames
from evalkit.results.gate import parse_rules, refuse_bad_options, unreachable
from evalkit.results.run import load_run, with_threshold


def refuse_unusable(
    check: Check,
    run_dir: str,
    baseline: str,
    gates: Sequence[str],
    pass_marks: Mapping[str, float],
    *,
    confidence: float | None,
    max_skipped: float,
    margin: float,
    by: Sequence[str],
    cluster: str,
) -> None:
    """Raises InputError with every problem. The arguments are those of `Report`, for the run that `check` foresees."""
    refuse_bad_options(confidence or None, max_skipped, margin)
    measures = {step.measure.name: step.measure for step in check.steps}
    groupings = [*by, cluster] if cluster else by
    absent = [column for column in groupings if not check.data.find_field(column)]

    def gate_problems() -> Iterator[str]:
        rules = parse_rules(gates, measures)
        if confidence:
            yield from unreachable(rules, len(check.sample or check.ids), confidence)

    def pass_mark_problems() -> Iterator[str]:
        for name, mark in pass_marks.items():
            if name in measures:
                with_threshold(measures[name], mark)
            else:
                yield f"A pass mark is given for {name!r}, which is not an evaluator.{did_you_mean(name, measures)}"

    def baseline_problems() -> Iterator[str]:
        if not baseline:
            return
        if run_dir and user_path(baseline).resolve() == user_path(run_dir).resolve():
            yield f"The baseline and the run are one folder, {baseline}. Give the run its own."
        earlier = load_run(baseline)
        # A slice may come from the baseline's column alone.
        absent[:] = [column for column in absent if column == cluster or not frames.find_field(earlier.rows, column)]
        if earlier.rows.keys().isdisjoint(check.ids):
            yield (
                f"{check.data.name} shares no row with the baseline. Rows pair by id, "
                "or else by question and reference answer."
            )
        # A report holds the baseline to the run's thresholds, so those may differ.
        aligned = {name: replace(m, threshold=earlier.measures.get(name, m).threshold) for name, m in measures.items()}
        shared_measures(earlier.measures, aligned)

    problems: list[str] = []
    for found in (gate_problems(), pass_mark_problems(), baseline_problems()):
        try:
            problems.extend(found)
        except InputError as error:
            problems += error.problems
    for column in absent:
        near = did_you_mean(column, check.data.fields)
        problems.append(f"{check.data.name} has no column {column!r} to group by.{near}")
    if problems:
        raise InputError(*problems)
