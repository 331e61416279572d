"""How well a judge's verdicts agree with reference labels, and the pass rate that the labels imply."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from evalkit.stats.intervals import Floats, Units, bounded_interval

VERDICTS = {True: "pass", False: "fail"}
IMAGINED = 2  # labels at each end of the scale, shared among the groups, as in Price and Bonett's interval
FOLDS, FEWEST_OF_EACH = 10, 8
CLEAR_GAIN, CLEAR_Z = 0.05, 2.33


class Threshold(NamedTuple):
    """A pass mark, and the balanced accuracy under the present one and, cross-validated, under this."""

    value: float
    before: float
    after: float


def confusion(judge: pd.Series, reference: pd.Series) -> pd.DataFrame:
    """Counts of pass (True) and fail verdicts: the judge's down the side, the reference's across."""
    counts = pd.crosstab(judge, reference).reindex(index=[True, False], columns=[True, False], fill_value=0)
    return counts.rename(index=VERDICTS, columns=VERDICTS).rename_axis(index="judge", columns="reference")


def cohens_kappa(table: pd.DataFrame) -> float:
    """Agreement beyond chance. Undefined when both sides always give one and the same verdict."""
    shares = table.to_numpy() / table.to_numpy().sum()
    by_chance = float(shares.sum(axis=0) @ shares.sum(axis=1))
    return (float(shares.trace()) - by_chance) / (1 - by_chance) if by_chance < 1 else math.nan


def corrected_mean(
    groups: NDArray[Any],
    labelled: Floats,
    scale: tuple[float, float],
    clusters: NDArray[Any] | None = None,
    confidence: float = 0.95,
) -> tuple[float, float, float]:
    """The mean that labelling every row would give, and its limits. `labelled` is NaN where a row has no label.

    The labels must be random within each group. A row without one counts for its group's mean, or for anything on the
    scale if its group has no label at all.
    """
    has_label, ends = ~np.isnan(labelled), np.array(scale)
    least, most = np.where(has_label, labelled, ends[0]), np.where(has_label, labelled, ends[1])
    sampled = [groups == group for group in sorted(set(groups[has_label]) & set(groups[~has_label]))]
    shift, variance, residuals = 0.0, 0.0, np.zeros(len(groups))
    for rows in sampled:
        seen = labelled[rows & has_label]
        least[rows & ~has_label] = most[rows & ~has_label] = seen.mean()
        # A few labels that all agree prove little, so each group gets some imagined ones at both ends of the scale.
        imagined = IMAGINED / len(sampled)
        count = len(seen) + 2 * imagined
        centre = (seen.sum() + imagined * ends.sum()) / count
        weight = rows.mean() * math.sqrt(1 - (len(seen) / rows.sum()) ** 2)  # nothing, once all are labelled
        shift += weight * (centre - seen.mean())
        residuals[rows & has_label] = weight * (seen - centre) / count
        variance += imagined * ((weight * (ends - centre) / count) ** 2).sum()
    by_unit = Units.of(residuals, clusters)
    reach = scipy.special.ndtri((1 + confidence) / 2) * math.sqrt(variance + by_unit.counts @ by_unit.totals**2)
    # That is the doubt for want of labels. The rows themselves are a sample too, as in any other interval.
    low, high = bounded_interval(least, most, scale, clusters, confidence)
    low = least.mean() - math.hypot(least.mean() - low, reach - shift)
    high = most.mean() + math.hypot(high - most.mean(), reach + shift)
    return round(float(least.mean() + most.mean()) / 2, 12), max(scale[0], float(low)), min(scale[1], float(high))


def better_threshold(scores: NDArray, passed: NDArray, labels: NDArray) -> Threshold | None:
    """The mark that agrees best with the labels, if marks chosen without a row beat `passed` on it beyond chance.

    Higher scores are better. Good and bad rows count equally, so passing everything does not agree well.
    """
    if min(labels.sum(), (~labels).sum()) < FEWEST_OF_EACH or len(set(scores)) < 2:
        return None
    folds = np.empty(len(labels), int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % FOLDS  # each gets its share of both labels
    marks = np.array([_best_mark(scores[folds != fold], labels[folds != fold]) for fold in range(FOLDS)])
    was_right, is_right = passed == labels, (scores >= marks[folds]) == labels
    gain, gain_error = _balanced(is_right.astype(float) - was_right, labels)
    after, error = _balanced(is_right.astype(float), labels)
    if gain < max(CLEAR_GAIN, CLEAR_Z * gain_error) or after - 0.5 < CLEAR_Z * error:  # a coin's is 0.5
        return None
    return Threshold(_best_mark(scores, labels), after - gain, after)


def _balanced(values: NDArray, labels: NDArray) -> tuple[float, float]:
    """The mean with both labels counting equally, and its standard error."""
    sides = values[labels], values[~labels]
    return float(sum(side.mean() for side in sides) / 2), math.sqrt(sum(s.var(ddof=1) / len(s) for s in sides)) / 2


def _best_mark(scores: NDArray, labels: NDArray) -> float:
    """The shortest number between the two scores that best part the labels."""
    values, places = np.unique(scores, return_inverse=True)
    if len(values) < 2:
        return float(values[0])
    below = np.cumsum(np.bincount(places, np.where(labels, -1 / labels.sum(), 1 / (~labels).sum())))[:-1]
    low, high = values[below.argmax() :][:2]
    marks = (round(float(low + high) / 2, digits) for digits in range(12))
    return next((mark for mark in marks if low < mark < high), float(high))
