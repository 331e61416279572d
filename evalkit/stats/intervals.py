"""Intervals that keep their coverage at small sizes and at rates near 0 or 1.

One rule serves rates, means and paired changes, with or without clusters. For the lower limit, imagine one more row,
the phantom, at the bottom of the scale: the rows seen cannot rule it out. Weight all rows at random (flat Dirichlet
weights), and take a low quantile of the weighted mean. On 0/1 data that is exactly Clopper-Pearson.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
MOST_FLIPPED = 400  # units; the sum of more is as good as normal


def exact_interval(passed: int, total: int, confidence: float = 0.95) -> tuple[float, float]:
    """Clopper-Pearson limits of a rate."""
    tail = (1 - confidence) / 2
    low = scipy.special.betaincinv(passed, total - passed + 1, tail) if passed else 0.0
    high = scipy.special.betaincinv(passed + 1, total - passed, 1 - tail) if passed < total else 1.0
    return float(low), float(high)


def bounded_interval(
    least: ArrayLike,
    most: ArrayLike,
    scale: tuple[float, float],
    clusters: ArrayLike | None = None,
    confidence: float = 0.95,
) -> tuple[float, float]:
    """Limits of a mean. Each row lies between `least` and `most`, which differ where its result was lost."""
    low = Units.of(least, clusters).lower_limit(scale[0], confidence)
    high = -Units.of(-np.asarray(most, dtype=float), clusters).lower_limit(-scale[1], confidence)
    return low + 0.0, high + 0.0  # adding zero clears a negative zero


@dataclass(frozen=True)
class Units:
    """Independent units, which are rows or clusters: `counts` of them have this total and this size."""

    totals: Floats
    sizes: Floats
    counts: Floats

    @classmethod
    def of(cls, values: ArrayLike, clusters: ArrayLike | None = None) -> Self:
        values = np.asarray(values, dtype=float)
        if clusters is None:
            totals, counts = np.unique(values, return_counts=True)
            return cls(totals, np.ones_like(totals), counts.astype(float))
        codes = np.unique(np.asarray(clusters), return_inverse=True)[1]
        pairs = np.stack([np.bincount(codes, values), np.bincount(codes).astype(float)])
        (totals, sizes), counts = np.unique(pairs, axis=1, return_counts=True)
        return cls(totals, sizes, counts.astype(float))

    @property
    def rows(self) -> float:
        return float(self.counts @ self.sizes)

    @property
    def mean(self) -> float:
        return float(self.counts @ self.totals) / self.rows

    @property
    def standard_error(self) -> float:
        return float(np.sqrt(self.counts @ (self.totals - self.mean * self.sizes) ** 2)) / self.rows

    def times(self, factor: float) -> "Units":
        """As though there were `factor` times as many units like these."""
        return Units(self.totals, self.sizes, self.counts * factor)

    def lower_limit(self, bottom: float, confidence: float = 0.95) -> float:
        """The lower limit of the mean, on a scale that starts at `bottom`."""
        if not self.counts.size or np.allclose(self.totals, bottom * self.sizes, rtol=0, atol=1e-9):
            return float(bottom)
        tail = (1 - confidence) / 2
        units = self._with_phantom(bottom)
        above = units.totals > bottom
        if (units.sizes == 1).all() and above.sum() == 1:  # two values: the weighted mean is a Beta variable
            share = scipy.special.betaincinv(units.counts[above].sum(), units.counts[~above].sum(), tail)
            return float(bottom + share * (units.totals[above][0] - bottom))
        start, end = bottom + 1e-6 * (units.mean - bottom), units.mean - 0.01 * units.standard_error
        wanted = scipy.special.ndtri(tail)
        if units._score(start) >= wanted:
            return float(bottom)
        return float(scipy.optimize.brentq(lambda limit: units._score(limit) - wanted, start, end, xtol=1e-10))

    def p_above_zero(self) -> float:
        """One-sided p-value that whole-numbered changes have a positive mean, by flipping each unit's sign.

        It is exact when the two sides are equal, and is McNemar's test when each unit is one row.
        """
        gained, lost = self.counts[self.totals > 0].sum(), self.counts[self.totals < 0].sum()
        if not gained:
            return 1.0
        sizes = np.repeat(abs(self.totals), self.counts.astype(int)).round().astype(int)
        sizes = sizes[sizes > 0]
        if sizes.min() == sizes.max():
            return float(scipy.special.betainc(gained, lost + 1, 0.5))
        seen = round(self.counts @ self.totals.clip(0))  # the sum of those that are positive
        if len(sizes) > MOST_FLIPPED:
            return float(scipy.special.ndtr((sizes.sum() / 2 - seen + 0.5) / (np.linalg.norm(sizes) / 2)))
        chances = np.ones(1)  # of each such sum
        for size in sizes:
            chances = (np.append(chances, np.zeros(size)) + np.append(np.zeros(size), chances)) / 2
        return float(chances[seen:].sum())

    def _with_phantom(self, value: float) -> "Units":
        size = self.sizes.max()
        return Units(np.append(self.totals, value * size), np.append(self.sizes, size), np.append(self.counts, 1))

    def _score(self, limit: float) -> float:
        """The chance that the weighted mean is under `limit`, as a normal score.

        Dirichlet weights are scaled gamma variables, so this is the chance that a sum of gammas is negative. The
        saddlepoint formula (Barndorff-Nielsen's r*) gives it without random draws: the same rows always give the
        same limits, and 100,000 distinct scores take milliseconds.
        """
        gaps = self.totals - limit * self.sizes
        inside = 1 - 1e-12

        def slope(tilt: float) -> float:
            return float(self.counts @ (gaps / (1 - tilt * gaps)))

        tilt = scipy.optimize.brentq(slope, inside / gaps.min(), inside / gaps.max(), maxiter=500)
        root = np.sign(tilt) * np.sqrt(2 * self.counts @ np.log1p(-tilt * gaps))
        wald = tilt * np.sqrt(self.counts @ (gaps / (1 - tilt * gaps)) ** 2)
        return float(root + np.log(wald / root) / root)
