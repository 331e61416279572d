"""Refuse, before anything is spent, the gates and comparisons that could not be applied afterwards."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalkit.comparison.pairing import shared_measures
from evalkit.errors import InputError, did_you_mean
from evalkit.planning.check import Check
from evalkit.results.gate import parse_rules, refuse_bad_options
from evalkit.results.run import load_run
from evalkit.store.records import Measure


def preflight(
    check: Check,
    run_dir: str = "",
    gates: Sequence[str] = (),
    baseline: str = "",
    confidence: float | None = None,
    columns: Sequence[str] = (),
) -> Check:
    """`columns` are those to slice or cluster by. Returns the check, or raises InputError with every problem."""
    refuse_bad_options(confidence or None)
    measures = {step.measure.name: step.measure for step in check.steps}
    problems = [
        f"{check.data.name} has no column {column!r} to group by.{did_you_mean(column, check.data.fields)}"
        for column in columns
        if column and column not in check.data.fields
    ]
    for found in (
        _gate_problems(check, measures, gates, confidence),
        _baseline_problems(check, measures, baseline, run_dir),
    ):
        try:
            problems.extend(found)
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return check


def _gate_problems(
    check: Check, measures: dict[str, Measure], gates: Sequence[str], confidence: float | None
) -> Iterator[str]:
    rules = parse_rules(gates, measures)
    if confidence:
        from evalkit.results.gate import unreachable

        yield from unreachable(rules, len(check.ids), confidence)


def _baseline_problems(check: Check, measures: dict[str, Measure], baseline: str, run_dir: str) -> Iterator[str]:
    if not baseline:
        return
    if run_dir and Path(baseline).resolve() == Path(run_dir).resolve():
        yield f"The baseline and the run are one folder, {baseline}. Give the run its own."
    earlier = load_run(baseline)
    if earlier.rows.keys().isdisjoint(check.ids):
        yield (
            f"{check.data.name} shares no row with the baseline. Rows pair by id, "
            "or else by question and reference answer."
        )
    # A report holds the baseline to the run's thresholds, so those may differ.
    shared_measures(
        earlier.measures,
        {
            name: dataclasses.replace(m, threshold=earlier.measures.get(name, m).threshold)
            for name, m in measures.items()
        },
    )
