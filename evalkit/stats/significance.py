"""Corrections for making many claims, and how small a change the rows can show."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from evalkit.stats.intervals import Floats, Units

ALPHA = 0.05
POWER = 0.8
POWER_FACTOR = 2.8016  # normal scores of a two-sided 5% test and of 80% power, added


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


def detectable_change(changes: Units) -> float:
    """The smallest change in pass rate that these pairs would show 80% of the time."""
    # A change of d flips at least a share d of the rows, which is the floor when few rows flipped here.
    floor = POWER_FACTOR**2 / changes.counts.sum()
    return float(min(1, max(POWER_FACTOR * changes.standard_error, floor)))


def rows_to_clear(
    units: Units, bottom: float, bar: float, confidence: float = 0.95, power: float = POWER
) -> int | None:
    """How many rows like these would lift the lower limit over `bar`, with that chance. None if no practical number."""

    def clears(rows: int) -> bool:
        larger = units.times(rows / units.rows)
        bad_luck = scipy.special.ndtri(power) * larger.standard_error
        return larger.lower_limit(bottom, confidence) - bad_luck > bar

    few, many = 0, 10**7
    if not clears(many):
        return None
    while many - few > 1:
        middle = (few + many) // 2
        few, many = (few, middle) if clears(middle) else (middle, many)
    return many
