"""Corrections for making many claims, and how small a change the rows can show."""

import functools
import math

import numpy as np
import scipy
from numpy.typing import ArrayLike

from evalkit.stats.intervals import Floats, Units

ALPHA = 0.05
POWER = 0.8
POWER_FACTOR = 2.8016  # normal scores of a two-sided 5% test and of 80% power, added
MOST_ROWS = 10**7  # that anyone might score


def holm(p_values: ArrayLike) -> Floats:
    """Adjusted so that even one false claim is unlikely."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def benjamini_hochberg(p_values: ArrayLike) -> Floats:
    """Adjusted so that few of the claims made are false. scipy.stats has it too, but takes half a second to load."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)[::-1]
    adjusted = np.empty_like(p)
    adjusted[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def p_passes_less(counts: ArrayLike) -> float:
    """Fisher's one-sided p-value, from two groups' passes and failures. It too spares the loading of scipy.stats."""
    (passed, failed), (others_passed, others_failed) = np.asarray(counts)
    moved = np.arange(-min(passed, others_failed), min(failed, others_passed) + 1)  # each table with the same totals
    cells = [passed + moved, failed - moved, others_passed - moved, others_failed + moved]
    chances = scipy.special.softmax(-scipy.special.gammaln(np.add(cells, 1)).sum(axis=0))
    return min(1.0, float(chances[moved <= 0].sum()))


def detectable_change(changes: Units) -> float:
    """The smallest change in pass rate that these pairs would show 80% of the time."""
    # A change of d flips at least a share d of the rows, which is the floor when few rows flipped here.
    floor = POWER_FACTOR**2 / changes.counts.sum()
    return float(min(1, max(POWER_FACTOR * changes.standard_error, floor)))


def rows_to_clear(
    units: Units, bottom: float, bar: float, confidence: float = 0.95, power: float = POWER
) -> int | None:
    """How many rows like these would lift the lower limit over `bar`, with that chance. None if no practical number."""

    @functools.cache
    def room_to_spare(rows: float) -> float:
        larger = units.times(rows / units.rows)
        bad_luck = scipy.special.ndtri(power) * larger.standard_error
        return larger.lower_limit(bottom, confidence) - bad_luck - bar

    if room_to_spare(MOST_ROWS) <= 0:
        return None
    fewest = 1 if room_to_spare(units.rows) > 0 else units.rows
    if room_to_spare(fewest) > 0:
        return 1
    # An interval narrows with the square root of the rows, so on that scale the search takes few steps.
    root = scipy.optimize.brentq(lambda x: room_to_spare(x**-2), MOST_ROWS**-0.5, fewest**-0.5, rtol=1e-9)
    return math.floor(root**-2) + 1
