"""Signs of harm that stop a ship without proving a fall.

Correcting for many tests protects against a false hold. It must not earn a ship, so nothing here is corrected.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from evalkit.comparison.changes import Pairs, Subject, sliced
from evalkit.display.wording import Finding
from evalkit.results.run import Run
from evalkit.results.slices import each_slice
from evalkit.results.summary import mean_of
from evalkit.stats.intervals import Units
from evalkit.stats.significance import ALPHA
from evalkit.store.records import Measure

LARGE_FALL = 0.2  # of a slice's pass rate
FEWEST_WIPED_OUT = 5  # passing rows of a slice


def harms(
    rates: Mapping[str, Pairs], groups: pd.DataFrame, safety: Mapping[str, Pairs], set_aside: Collection[str] = ()
) -> dict[Subject, Finding]:
    """The falls that we saw, and then those that errors could be hiding.

    In the columns that the user has `set_aside`, a fall has to stand out among all the slices.
    """
    family = {Subject(name): pairs for name, pairs in safety.items()} | sliced(rates, groups, FEWEST_WIPED_OUT)
    seen, hidden = {}, {}
    for subject, pairs in sorted(family.items(), key=lambda item: (bool(item[0].column), mean_of(item[1].least))):
        alpha = ALPHA / len(family) if subject.column in set_aside else ALPHA
        both = pairs.complete()
        if kind := _harm(subject, both, alpha):
            levels = {"before": mean_of(both.baseline), "after": mean_of(both.candidate)}
            seen[subject] = Finding(kind, subject=subject.finding, rows=len(both.fallen), ids=both.fallen, **levels)
        elif _harm(subject, pairs, alpha):
            hidden[subject] = Finding("at_risk", subject=subject.finding, ids=pairs.fallen)
    return seen | hidden


def _harm(subject: Subject, pairs: Pairs, alpha: float) -> str | None:
    """The kind of harm, with any lost result counted against the candidate."""
    if not subject.column:
        return "safety_fell" if pairs.least.sum() < 0 else None
    still_passing = (pairs.baseline == 1) & (pairs.candidate == 1)
    if not still_passing.any() and len(pairs.fallen) >= FEWEST_WIPED_OUT:
        return "wiped_out"
    is_large = mean_of(pairs.least) <= -LARGE_FALL
    return "large_fall" if is_large and pairs.p_rose(-pairs.least) < alpha else None


def beyond_the_sample(run: Run, evaluators: Iterable[str], cluster: str | None) -> Finding | None:
    """Whether some slice could be wiped out in the rows that a sample leaves unseen."""
    if run.manifest.sample is None or run.manifest.stopped:
        return None
    whole = run.with_the_rest_missing()
    is_unseen = np.array([row_id not in run.rows for row_id in whole.rows])
    outcomes = [run.outcomes([name]) for name in evaluators]
    unharmed = np.array([[each.get(row_id) in ("pass", "skipped") for row_id in whole.rows] for each in outcomes])
    in_doubt = 0
    for _, _, chosen in each_slice(whole.groups(whole.slice_columns(cluster)), FEWEST_WIPED_OUT):
        each_has_a_pass = unharmed[:, chosen].any(axis=1).all()
        in_doubt += bool(is_unseen[chosen].any() and not each_has_a_pass)
    return Finding("beyond_the_sample", count=in_doubt) if in_doubt else None


def lenient_judge(run: Run, measure: Measure) -> Finding | None:
    """Whether the model behind the judge's name was replaced by one that passes clearly more of the same answers."""
    changes, models = [], {}
    for result in run.results_of[measure.name].values():
        if result.model and result.score is not None and (old := result.details.get("replaced")):
            changes.append(measure.passes(result.score) - measure.passes(old["score"]))
            models = {"old": old["model"], "new": result.model}
    if not changes or 2 * Units.of(changes).p_above_zero() >= ALPHA:
        return None
    return Finding("lenient_judge", evaluator=measure.name, rows=sum(changes), **models)


def hidden_fall(measure: Measure, rates: Pairs, scores: Pairs, margin: float) -> Finding | None:
    """Why this evaluator's pass rate could hold steady while its answers got much worse."""
    if len(rates.ids) and max(rates.baseline.mean(), rates.candidate.mean()) < margin:
        return Finding("too_few_pass", evaluator=measure.name)
    if len(scores.ids) and math.isfinite(scores.width):
        falls = -scores.least if measure.higher_is_better else scores.most  # a lost row counts as the largest fall
        units, allowed = Units.of(falls, scores.clusters), margin * scores.width
        if units.mean > allowed and units.lower_limit(-scores.width) > allowed:
            kind = "scores_fell" if len(scores.complete().ids) == len(scores.ids) else "scores_may_have_fallen"
            return Finding(kind, evaluator=measure.name, margin=margin)
    return None


def losses_add_up(every: Pairs, margin: float) -> Finding | None:
    """Whether the share of rows that pass every evaluator fell, and may have by more than the margin."""
    both = every.complete()
    has_fallen = mean_of(both.least) <= -margin or both.p_rose(-both.least) < ALPHA
    if has_fallen and both.limits()["low"] <= -margin:
        levels = {"before": mean_of(both.baseline), "after": mean_of(both.candidate)}
        return Finding("losses_add_up", margin=margin, ids=both.fallen, **levels)
    return None


def little_to_compare(baseline: Run, candidate: Run, evaluators: Iterable[str]) -> Iterator[Finding]:
    """A candidate that passes every row is no worse than any baseline, even one that never answered."""
    for name in evaluators:
        counts = Counter(baseline.outcomes([name]).values())
        if (lost := counts["error"] + counts["missing"]) > counts["pass"] + counts["fail"]:
            yield Finding("baseline_unscored", evaluator=name, rows=lost)
    for run in (candidate, baseline):
        if run.unanswered:
            yield Finding("answers_in_part", run=run.name, questions=run.unanswered)
