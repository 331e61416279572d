"""Two runs' results, paired by row id, and the change between them: overall and in each slice."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from evalkit.display.wording import Finding
from evalkit.results.slices import SMALLEST, each_slice
from evalkit.results.summary import mean_of, scale_of, value_range
from evalkit.stats.intervals import Floats, Units, bounded_interval
from evalkit.stats.significance import ALPHA, benjamini_hochberg, detectable_change, holm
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
        """The rows that have a result on both sides."""
        return self.where(self.least == self.most)

    @property
    def fallen(self) -> list[str]:
        """The ids of the rows that got worse, or would have if a lost result went against the candidate."""
        return list(self.ids[self.least < 0])

    def levels(self, tried: int = 1) -> dict[str, float]:
        """Levels and change over the complete pairs; limits over all, whatever the lost rows might have been.

        The limits are wider for more variants `tried`, since the luckiest would otherwise clear the margin too often.
        """
        both = self.complete()
        low = high = math.nan
        if math.isfinite(self.width):
            low, high = bounded_interval(
                self.least, self.most, (-self.width, self.width), self.clusters, 1 - ALPHA / tried
            )
        levels = {"baseline": mean_of(both.baseline), "candidate": mean_of(both.candidate)}
        return levels | {"change": mean_of(both.least), "low": low, "high": high}

    def p_rose(self, changes: Floats) -> float:
        """The one-sided p-value, doubled so that 5% means what it does for a two-sided test."""
        return min(1.0, 2 * Units.of(changes, self.clusters).p_above_zero())


class Subject(NamedTuple):
    """An evaluator's pass rate: over all rows, or over those in which `column` has this `value`."""

    evaluator: str
    column: str = ""
    value: str = ""

    @property
    def finding(self) -> Finding:
        kind = "in_slice" if self.column else "overall"
        return Finding(kind, evaluator=self.evaluator, column=self.column, group=(self.column, self.value))


@dataclass(frozen=True)
class Change:
    """How one pass rate moved. The fields from `rows` to `verdict` are the columns that docs/decisions.md explains."""

    subject: Subject
    pairs: Pairs
    rows: int
    incomplete: int
    baseline: float
    candidate: float
    change: float
    low: float
    high: float
    gained: int
    lost: int
    detectable: float
    p_value: float
    p_adjusted: float
    verdict: str  # "worse" or "better" only if that holds whatever the lost rows were; else "no clear change"
    at_risk: bool  # it would be worse if it were the only variant, and every lost row went against it


def compare_family(family: Mapping[Subject, Pairs], adjust: Callable[[ArrayLike], Floats], tried: int) -> list[Change]:
    """The change in each set of pass-or-fail pairs, corrected together by `adjust` and for the variants `tried`."""
    p_worse = np.minimum(1, tried * adjust([pairs.p_rose(-pairs.most) for pairs in family.values()]))
    p_better = np.minimum(1, tried * adjust([pairs.p_rose(pairs.least) for pairs in family.values()]))
    p_at_worst = adjust([pairs.p_rose(-pairs.least) for pairs in family.values()])
    verdicts = np.select([p_worse < ALPHA, p_better < ALPHA], ["worse", "better"], "no clear change")
    changes = []
    for at, (subject, pairs) in enumerate(family.items()):
        both = pairs.complete()
        change = Change(
            subject,
            pairs,
            rows=len(pairs.ids),
            incomplete=len(pairs.ids) - len(both.ids),
            **pairs.levels(tried),
            gained=int((both.least > 0).sum()),
            lost=int((both.least < 0).sum()),
            detectable=detectable_change(Units.of(both.least, both.clusters)) if len(both.ids) else math.nan,
            p_value=min(both.p_rose(both.least), both.p_rose(-both.least)),
            p_adjusted=min(p_worse[at], p_better[at]),
            verdict=str(verdicts[at]),
            at_risk=bool(p_at_worst[at] < ALPHA),
        )
        changes.append(change)
    return changes


def overall_changes(pairs: Mapping[str, Pairs], tried: int = 1) -> list[Change]:
    """The change for each evaluator."""
    return compare_family({Subject(name): paired for name, paired in pairs.items()}, holm, tried)


def sliced(pairs: Mapping[str, Pairs], groups: pd.DataFrame, smallest: int = SMALLEST) -> dict[Subject, Pairs]:
    """Each evaluator's pairs within each slice. `groups` has a column of text for each way to slice."""
    return {
        Subject(name, column, value): paired.where(chosen)
        for name, paired in pairs.items()
        for column, value, chosen in each_slice(groups.loc[paired.ids], smallest)
    }


def slice_changes(pairs: Mapping[str, Pairs], groups: pd.DataFrame, tried: int = 1) -> list[Change]:
    """The change within each slice, worst first."""
    return worst_first(compare_family(sliced(pairs, groups), benjamini_hochberg, tried))


def worst_first(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda c: (c.verdict != "worse", np.nan_to_num(c.change, nan=np.inf), c.subject))


def changes_frame(changes: Iterable[Change]) -> pd.DataFrame:
    figures = [field.name for field in fields(Change) if field.name not in ("subject", "pairs", "at_risk")]
    lines = [[*change.subject, *(getattr(change, name) for name in figures)] for change in changes]
    return pd.DataFrame(lines, columns=[*Subject._fields, *figures])
