"""Two runs' results, paired by row id, and the change between them: overall and in each slice."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from evalkit.display.wording import Finding
from evalkit.results.slices import SMALLEST, each_slice
from evalkit.results.summary import mean_of
from evalkit.stats.intervals import Floats, Units, bounded_interval
from evalkit.stats.significance import ALPHA, benjamini_hochberg, detectable_change, holm

# The columns of a comparison's tables, which docs/decisions.md explains.
FIGURES = "rows incomplete baseline candidate change low high gained lost detectable p_value p_adjusted verdict"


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

    def where(self, chosen: NDArray[np.bool_]) -> "Pairs":
        groups = None if self.clusters is None else self.clusters[chosen]
        sides = self.baseline[chosen], self.candidate[chosen], self.least[chosen], self.most[chosen]
        return Pairs(self.ids[chosen], *sides, groups, self.width)

    def complete(self) -> "Pairs":
        """The rows that have a result on both sides."""
        is_complete = self.least == self.most
        return self if is_complete.all() else self.where(is_complete)

    @property
    def fallen(self) -> list[str]:
        """The ids of the rows that got worse, or would have if a lost result went against the candidate."""
        return list(self.ids[self.least < 0])

    def levels(self) -> dict[str, float]:
        """Each side's mean and the change, over the complete pairs."""
        both = self.complete()
        return {"baseline": mean_of(both.baseline), "candidate": mean_of(both.candidate), "change": mean_of(both.least)}

    def limits(self, tried: int = 1) -> dict[str, float]:
        """Those of the change, whatever the lost rows might have been.

        They are wider for more variants `tried`, since the luckiest would otherwise clear the margin too often.
        """
        low = high = math.nan
        if math.isfinite(self.width):
            scale = -self.width, self.width
            low, high = bounded_interval(self.least, self.most, scale, self.clusters, 1 - ALPHA / tried)
        return {"low": low, "high": high}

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


class Change:
    """How one pass rate moved. The slow figures are left until they are read, as a ranking reads few of them."""

    def __init__(self, subject: Subject, pairs: Pairs, tried: int, p_values: Iterable[float]) -> None:
        p_worse, p_better, p_at_worst = p_values
        self.subject, self.pairs, self._tried = subject, pairs, tried
        self._both = both = pairs.complete()
        self.rows, self.incomplete = len(pairs.ids), len(pairs.ids) - len(both.ids)
        self.baseline, self.candidate, self.change = both.levels().values()
        self.gained, self.lost = int((both.least > 0).sum()), int((both.least < 0).sum())
        self.p_adjusted = min(1.0, tried * p_worse, tried * p_better)
        self.verdict = "no clear change"
        if self.p_adjusted < ALPHA:  # whatever the lost rows were
            self.verdict = "worse" if p_worse < p_better else "better"
        # It would be worse if it were the only variant, and every lost row went against it.
        self.at_risk = p_at_worst < ALPHA

    @functools.cached_property
    def limits(self) -> dict[str, float]:
        return self.pairs.limits(self._tried)

    @property
    def detectable(self) -> float:
        return detectable_change(Units.of(self._both.least, self._both.clusters)) if len(self._both.ids) else math.nan

    def figures(self) -> dict[str, Any]:
        p_value = min(self._both.p_rose(self._both.least), self._both.p_rose(-self._both.least))
        return vars(self) | self.subject._asdict() | self.limits | {"detectable": self.detectable, "p_value": p_value}


def compare_family(family: Mapping[Subject, Pairs], adjust: Callable[[ArrayLike], Floats], tried: int) -> list[Change]:
    """The change in each set of pass-or-fail pairs, corrected together by `adjust` and for the variants `tried`."""
    p_worse = adjust([pairs.p_rose(-pairs.most) for pairs in family.values()])
    p_better = adjust([pairs.p_rose(pairs.least) for pairs in family.values()])
    p_at_worst = adjust([pairs.p_rose(-pairs.least) for pairs in family.values()])
    tests = zip(family, p_worse, p_better, p_at_worst, strict=True)
    return [Change(subject, family[subject], tried, p_values) for subject, *p_values in tests]


def overall_changes(pairs: Mapping[str, Pairs], tried: int = 1) -> list[Change]:
    """The change for each evaluator."""
    return compare_family({Subject(name): paired for name, paired in pairs.items()}, holm, tried)


def sliced(pairs: Mapping[str, Pairs], groups: pd.DataFrame, smallest: int = SMALLEST) -> dict[Subject, Pairs]:
    """Each evaluator's pairs within each slice. `groups` has a column of text for each way to slice."""
    slices, family = list(each_slice(groups, smallest)), {}
    for name, paired in pairs.items():
        places = groups.index.get_indexer(paired.ids)
        for column, value, chosen in slices:
            if chosen[places].sum() >= smallest:  # the evaluator may have skipped some of the slice
                family[Subject(name, column, value)] = paired.where(chosen[places])
    return family


def slice_changes(pairs: Mapping[str, Pairs], groups: pd.DataFrame, tried: int = 1) -> list[Change]:
    """The change within each slice, worst first."""
    return worst_first(compare_family(sliced(pairs, groups), benjamini_hochberg, tried))


def worst_first(changes: Iterable[Change]) -> list[Change]:
    def badness(change: Change) -> tuple[bool, float, Subject]:
        return change.verdict != "worse", math.inf if math.isnan(change.change) else change.change, change.subject

    return sorted(changes, key=badness)


def changes_frame(changes: Iterable[Change]) -> pd.DataFrame:
    return pd.DataFrame([change.figures() for change in changes], columns=[*Subject._fields, *FIGURES.split()])
