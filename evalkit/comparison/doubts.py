"""Signs of harm that stop a ship without proving a fall.

Correcting for many tests protects against a false hold. It must not earn a ship, so nothing here is corrected.
"""

import math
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
from evalkit.store.records import SCORED, Measure

LARGE_FALL = 0.2  # of a slice's pass rate
FEWEST_WIPED_OUT = 5  # passing rows of a slice


def harms(
    rates: Mapping[str, Pairs], groups: pd.DataFrame, safety: Mapping[str, Pairs], set_aside: Collection[str] = ()
) -> Iterator[Finding]:
    """Harm in the rows that both runs scored; then harm that rows without a result could hide.

    In the columns that the user has `set_aside`, a fall has to stand out among all the slices.
    """
    family = {Subject(name): pairs for name, pairs in safety.items()} | sliced(rates, groups, FEWEST_WIPED_OUT)
    worst_first = sorted(family.items(), key=lambda item: (bool(item[0].column), mean_of(item[1].least)))
    alphas = {subject: ALPHA / len(family) if subject.column in set_aside else ALPHA for subject in family}
    for subject, pairs in worst_first:
        both = pairs.complete()
        if kind := _harm(subject, both, alphas[subject]):
            levels = {"before": mean_of(both.baseline), "after": mean_of(both.candidate)}
            yield Finding(kind, subject=subject.finding, rows=len(both.fallen), ids=both.fallen, **levels)
    for subject, pairs in worst_first:
        if _harm(subject, pairs, alphas[subject]):
            yield Finding("at_risk", subject=subject.finding, ids=pairs.fallen)


def _harm(subject: Subject, pairs: Pairs, alpha: float) -> str | None:
    """The kind of harm, with any lost result counted against the candidate."""
    if not subject.column:
        return "safety_fell" if pairs.least.sum() < 0 else None
    still_passing = (pairs.baseline == 1) & (pairs.candidate == 1)
    if len(pairs.fallen) >= FEWEST_WIPED_OUT and not still_passing.any():
        return "wiped_out"
    return "large_fall" if mean_of(pairs.least) <= -LARGE_FALL and pairs.p_rose(-pairs.least) < alpha else None


def beyond_the_sample(run: Run, evaluators: Iterable[str], cluster: str | None) -> Finding | None:
    """Whether some slice could be wiped out in the rows that a sample leaves unseen."""
    if run.manifest.sample is None or run.manifest.stopped:
        return None
    whole = run.with_the_rest_missing()
    slices = [chosen for _, _, chosen in each_slice(whole.groups(whole.slice_columns(cluster)), FEWEST_WIPED_OUT)]
    unseen = np.array([row_id not in run.rows for row_id in whole.rows])
    outcomes = [run.by_evaluator[name]["outcome"].reindex(list(whole.rows)) for name in evaluators]
    unharmed = [outcome.isin(["pass", "skipped"]).to_numpy() for outcome in outcomes]
    in_doubt = sum(unseen[chosen].any() and not all(rows[chosen].any() for rows in unharmed) for chosen in slices)
    return Finding("beyond_the_sample", count=in_doubt) if in_doubt else None


def mostly_skipped(name: str, skipped: pd.Index, rows: int, max_skipped: float) -> Finding | None:
    if len(skipped) / rows <= max_skipped:
        return None
    return Finding("mostly_skipped", evaluator=name, rows=len(skipped), ids=list(skipped), max_skipped=max_skipped)


def lenient_judge(results: pd.DataFrame, measure: Measure) -> Finding | None:
    """Whether the model behind the judge's name was replaced by one that passes clearly more of the same answers."""
    judged = results[results["outcome"].isin(SCORED) & (results["model"] != "")].to_dict("records")
    rescored = [(result["details"]["replaced"], result) for result in judged if "replaced" in result["details"]]
    changes = [measure.passes(result["score"]) - measure.passes(old["score"]) for old, result in rescored]
    if not changes or 2 * Units.of(changes).p_above_zero() >= ALPHA:
        return None
    old, result = rescored[0]
    return Finding("lenient_judge", evaluator=measure.name, old=old["model"], new=result["model"], rows=sum(changes))


def hidden_fall(measure: Measure, rates: Pairs, scores: Pairs, margin: float) -> Finding | None:
    """Why this evaluator's pass rate could hold steady while its answers got much worse."""
    if len(rates.ids) and max(rates.baseline.mean(), rates.candidate.mean()) < margin:
        return Finding("too_few_pass", evaluator=measure.name)
    if len(scores.ids) and math.isfinite(scores.width):
        falls = -scores.least if measure.higher_is_better else scores.most  # a lost row counts as the largest fall
        if Units.of(falls, scores.clusters).lower_limit(-scores.width) > margin * scores.width:
            kind = "scores_fell" if len(scores.complete().ids) == len(scores.ids) else "scores_may_have_fallen"
            return Finding(kind, evaluator=measure.name, margin=margin)
    return None
