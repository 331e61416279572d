"""How well a judge's verdicts agree with reference labels, and the pass rate that the labels imply."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.stats.intervals import exact_interval

VERDICTS = {True: "pass", False: "fail"}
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


def corrected_pass_rate(table: pd.DataFrame, judge_passed: int, judged: int) -> tuple[float, float, float]:
    """The pass rate that labelling every row would give, with 95% limits, from a random sample of labels.

    Each of the judge's two verdicts contributes its labelled pass rate, weighted by its share of all judged rows.
    """
    counts = [*((int(row[0]), int(row.sum())) for row in table.to_numpy()), (judge_passed, judged)]
    if_passed, if_failed, share = rates = [passed / total if total else 0.5 for passed, total in counts]
    value = share * if_passed + (1 - share) * if_failed
    # How far the result moves when each of the three rates goes to either of its own limits.
    slopes = np.array([share, 1 - share, if_passed - if_failed])
    limits = np.array([exact_interval(passed, total) for passed, total in counts])
    moves = slopes * (limits.T - rates)
    low, high = value - math.hypot(*moves.min(axis=0)), value + math.hypot(*moves.max(axis=0))
    return value, max(0.0, low), min(1.0, high)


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
