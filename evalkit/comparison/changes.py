"""Two runs' results on one evaluator, paired by row id, and the change between them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from evalkit.results.slices import KEYS, each_slice
from evalkit.results.summary import mean_of, scale_of, value_range
from evalkit.stats.intervals import Floats, Units, bounded_interval
from evalkit.stats.significance import ALPHA, benjamini_hochberg, detectable_change
from evalkit.store.records import Measure


@dataclass(frozen=True)
class Pairs:
    """One value per row and side. Where a side has no result, `least` and `most` bound the row's change."""

    ids: pd.Index
    baseline: Floats
    candidate: Floats
    least: Floats
    most: Floats
    clusters: NDArray[Any] | None
    width: float  # of the scale

    @classmethod
    def of(
        cls,
        baseline: pd.DataFrame,
        candidate: pd.DataFrame,
        measure: Measure,
        statistic: str,
        clusters: pd.Series | None,
    ) -> Self:
        """The frames share one index. Only a row that both sides skipped leaves the count."""
        counted = (baseline["outcome"] != "skipped") | (candidate["outcome"] != "skipped")
        old_least, old_most = value_range(baseline[counted], measure, statistic)
        new_least, new_most = value_range(candidate[counted], measure, statistic)
        ids, (bottom, top) = baseline.index[counted], scale_of(measure, statistic)
        groups = None if clusters is None else clusters[ids].to_numpy()
        return cls(ids, old_least, new_least, new_least - old_most, new_most - old_least, groups, top - bottom)

    def where(self, chosen: NDArray[np.bool_]) -> "Pairs":
        groups = None if self.clusters is None else self.clusters[chosen]
        sides = self.baseline[chosen], self.candidate[chosen], self.least[chosen], self.most[chosen]
        return Pairs(self.ids[chosen], *sides, groups, self.width)

    def complete(self) -> "Pairs":
        return self.where(self.least == self.most)

    def change(self) -> dict[str, float]:
        """Levels and change over the complete pairs; limits over all, whatever the lost rows might have been."""
        both = self.complete()
        low = high = math.nan
        if math.isfinite(self.width):
            low, high = bounded_interval(self.least, self.most, (-self.width, self.width), self.clusters)
        levels = {"baseline": mean_of(both.baseline), "candidate": mean_of(both.candidate)}
        return levels | {"change": mean_of(both.least), "low": low, "high": high}

    def p_rose(self, changes: Floats) -> float:
        """The one-sided p-value, doubled so that 5% means what it does for a two-sided test."""
        return min(1.0, 2 * Units.of(changes, self.clusters).p_above_zero())


def compare_family(family: Sequence[Pairs], adjust: Callable[[ArrayLike], Floats]) -> pd.DataFrame:
    """One line for each set of pass-or-fail pairs, corrected together.

    `verdict` is worse or better only if that holds whatever the lost rows were. `at_risk` marks what would be
    worse if they all went against the candidate.
    """
    lines = []
    for pairs in family:
        both = pairs.complete()
        lines.append(
            {"rows": len(pairs.ids), "incomplete": len(pairs.ids) - len(both.ids)}
            | pairs.change()
            | {
                "gained": int((both.least > 0).sum()),
                "lost": int((both.least < 0).sum()),
                "detectable": detectable_change(Units.of(both.least, both.clusters)) if len(both.ids) else math.nan,
                "p_value": min(both.p_rose(both.least), both.p_rose(-both.least)),
            }
        )
    columns = [
        "rows",
        "incomplete",
        "baseline",
        "candidate",
        "change",
        "low",
        "high",
        "gained",
        "lost",
        "detectable",
        "p_value",
    ]
    worse = adjust([pairs.p_rose(-pairs.most) for pairs in family])
    better = adjust([pairs.p_rose(pairs.least) for pairs in family])
    return pd.DataFrame(lines, columns=columns).assign(
        p_adjusted=np.minimum(worse, better),
        verdict=np.select([worse < ALPHA, better < ALPHA], ["worse", "better"], "no clear change"),
        at_risk=adjust([pairs.p_rose(-pairs.least) for pairs in family]) < ALPHA,
    )


def slice_changes(pairs: Mapping[str, Pairs], groups: pd.DataFrame) -> pd.DataFrame:
    """The paired change within each slice, worst first. `groups` has a column of text for each way to slice."""
    keys, family = [], []
    for name, paired in pairs.items():
        for column, value, chosen in each_slice(groups.loc[paired.ids]):
            keys.append((name, column, value))
            family.append(paired.where(chosen))
    table = pd.concat([pd.DataFrame(keys, columns=KEYS), compare_family(family, benjamini_hochberg)], axis=1)
    table = table.sort_values(["change", *KEYS])
    return table.sort_values("verdict", key=lambda verdict: verdict != "worse", kind="stable", ignore_index=True)
