"""Ship, hold or inconclusive, and the one sentence that says why."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import pandas as pd

from evalkit.comparison.changes import Pairs
from evalkit.errors import counted, listed
from evalkit.stats.intervals import Units
from evalkit.stats.significance import rows_to_clear
from evalkit.store.records import Measure

Decision = Literal["ship", "hold", "inconclusive"]


def decide(
    summary: pd.DataFrame,
    slices: pd.DataFrame,
    pairs: Mapping[str, Pairs],
    margin: float,
    one_sided: Collection[str] = (),
    hidden_falls: Sequence[str] = (),
) -> tuple[Decision, str]:
    """A fall in a slice of a `one_sided` column, which only one run has, blocks shipping but proves nothing."""
    overall = summary.reset_index().sort_values(["change", "evaluator"]).to_dict("records")
    claims = overall + slices.to_dict("records")
    worse = [claim for claim in claims if claim["verdict"] == "worse"]
    better = [claim["evaluator"] for claim in overall if claim["verdict"] == "better"]
    points = f"{margin * 100:g} points"

    if proven := [claim for claim in worse if claim.get("column") not in one_sided]:
        first, *others = proven
        sentence = f"the pass rate of {_subject(first)} fell {_move(first)}, which is more than chance"
        sentence += f" ({counted(first['lost'], 'row')} got worse and {first['gained']:,} better)"
        whole = next(claim for claim in overall if claim["evaluator"] == first["evaluator"])
        if whole["change"] > 0:
            sentence += f", although overall it rose {_move(whole)}"
        if others:
            sentence += f"; also worse: {listed([_subject(claim) for claim in others], 3)}"
        return "hold", f"Hold: {sentence}."

    if worse:
        doubt = f"the pass rate of {_subject(worse[0])} fell {_move(worse[0])}, but only one run has that column"
        cure = "if it describes the questions and not the answers, name it with by= (--by) to make this a hold"
    elif unproven := sorted((claim for claim in overall if not claim["low"] > -margin), key=lambda claim: claim["low"]):
        name, low = unproven[0]["evaluator"], unproven[0]["low"]
        doubt = f"{name} could be as much as {-low * 100:.1f} points worse, beyond the margin of {points}"
        cure = _cure([pairs[claim["evaluator"]] for claim in unproven], margin)
    elif hidden_falls:
        doubt, cure = hidden_falls[0], "choose a threshold that tells good answers from bad, which costs no call"
    elif at_risk := [claim for claim in claims if claim["at_risk"]]:
        doubt = f"rows without a result in both runs could hide a fall in {_subject(at_risk[0])}"
        cure = "score them and compare again"
    else:
        sliced = "no slice got clearly worse" if len(slices) else "there was no column of categories to check"
        gains = f"; {listed(better)} improved" if better else ""
        return "ship", f"Ship: a fall of {points} or more is ruled out for every pass rate, and {sliced}{gains}."
    return "inconclusive", f"Inconclusive: {doubt}; {cure}."


def hidden_fall(measure: Measure, rates: Pairs, scores: Pairs, margin: float) -> str | None:
    """Why this evaluator's pass rate could hold steady while its answers got much worse."""
    if len(rates.ids) and rates.baseline.mean() < margin:
        return f"too few of the baseline's rows pass {measure.name} for a fall to show"
    if len(scores.ids) and math.isfinite(scores.width):
        falls = -scores.least if measure.higher_is_better else scores.most  # a lost row can only add to the doubt
        if Units.of(falls, scores.clusters).lower_limit(-scores.width) > margin * scores.width:
            cause = "got worse" if len(scores.complete().ids) == len(scores.ids) else "may have got worse"
            return (
                f"the scores of {measure.name} {cause} by over {margin:.0%} of their scale, "
                "though no pass rate clearly fell"
            )
    return None


def _subject(claim: Mapping[Any, Any]) -> str:
    where = f' where {claim["column"]} is "{claim["value"]}"' if "column" in claim else ""
    return claim["evaluator"] + where


def _move(claim: Mapping[Any, Any]) -> str:
    return f"from {claim['baseline']:.0%} to {claim['candidate']:.0%}"


def _cure(unproven: list[Pairs], margin: float) -> str:
    complete = [pairs.complete() for pairs in unproven]
    if incomplete := max(len(pairs.ids) - len(both.ids) for pairs, both in zip(unproven, complete, strict=True)):
        return f"first score the {counted(incomplete, 'row')} without a result in both runs"
    if not all(len(both.ids) for both in complete):
        return "both runs skipped every row"
    needed = [rows_to_clear(Units.of(both.least, both.clusters), -1, -margin) for both in complete]
    if None in needed:
        return "the fall seen so far is itself about that large, so more rows would probably confirm it"
    grouped = "" if complete[0].clusters is None else ", in new clusters of the same size,"
    return f"about {max(filter(None, needed)):,} rows like these{grouped} would settle it"
