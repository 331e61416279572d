"""What people's labels say of one evaluator's change, and which questions to label next."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.comparison.changes import Change, Pairs, Subject
from evalkit.comparison.doubts import LARGE_FALL
from evalkit.comparison.paired_runs import PairedRuns
from evalkit.dataset.strict import digest
from evalkit.display.wording import Finding
from evalkit.results.labels import PICKED, Labels, answer_keys
from evalkit.results.summary import mean_of
from evalkit.stats.agreement import corrected_mean
from evalkit.stats.significance import ALPHA, POWER_FACTOR

# The groups of questions, by the judge's two verdicts, and how much more a label tells in each.
WEIGHTS = {"both passed": 1, "both failed": 1.6, "gained": 2, "lost": 2}
FEWEST_OF_A_GROUP = 3
SAME, UNSCORED = "the same answer", "unscored"


class Estimate(NamedTuple):
    """The change by people's standard, overall or in a slice."""

    subject: Subject
    value: float
    low: float
    high: float
    judged: float  # the judge's change
    questions: int  # that are labelled
    unlabelled: int

    @property
    def rules_out_the_judge(self) -> bool:
        return not self.low <= self.judged <= self.high


class People:
    """`worse` is what the judge found clearly worse, and `harmed` where it saw harm. `slices` gives every slice."""

    def __init__(
        self,
        paired: PairedRuns,
        evaluator: str,
        labels: Labels,
        margin: float,
        worse: Mapping[Subject, Change],
        harmed: Collection[Subject],
        slices: Callable[[], Mapping[Subject, Pairs]],
        chances: int,
    ) -> None:
        self.paired, self.whole, self.margin = paired, Subject(evaluator), margin
        self.labels = [labels.on(run, evaluator) for run in paired.runs]
        self._worse, self._slices, self._alpha = worse, functools.cache(slices), ALPHA / chances
        blamed = [one for one in (*worse, *harmed) if one.evaluator == evaluator and one.column]
        if self.whole in worse:  # a slice is then a cause of its own only if it fell much further
            bar = worse[self.whole].change - LARGE_FALL
            blamed = [one for one in blamed if one in self._slices() and mean_of(self._slices()[one].least) <= bar]
        self._suspects, self._notes = blamed, list(labels.notes(evaluator))

    def draw(self, count: int, seed: int) -> list[str]:
        """The questions that would tell most. A larger draw holds a smaller one."""
        in_slice = self._in_a_suspect_slice
        weights = pd.Series(self._verdicts).map(WEIGHTS).fillna(0).to_numpy(copy=True)
        if weights[in_slice].sum():  # it decides the verdict, so it gets at least half of the draw
            weights[in_slice] *= max(1, weights[~in_slice].sum() / weights[in_slice].sum())
        turns = []
        for group in np.unique(self._groups[weights > 0]):
            chosen = self._groups == group
            ids = sorted(self._rates.ids[chosen], key=lambda row_id: digest("label", seed, row_id))
            share = weights[chosen].sum()
            turns += [(min(at, FEWEST_OF_A_GROUP), (at + 0.5) / share, row_id) for at, row_id in enumerate(ids)]
        return [row_id for *_, row_id in sorted(turns)[:count]]

    @functools.cached_property
    def estimates(self) -> dict[Subject, Estimate]:
        """For the whole and for the slices in doubt, where each group of their questions has a label."""
        if not all(self.labels):
            return {}
        subjects = [self.whole, *(one for one in self._suspects if one in self._slices())]
        found = {subject: self._estimate(subject, self._alpha) for subject in subjects}
        return {subject: estimate for subject, estimate in found.items() if estimate}

    def fall(self) -> Estimate | None:
        """One that the labels show. That of a slice has to stand out among all the slices."""
        if (whole := self.estimates.get(self.whole)) and whole.high < 0:
            return whole
        for subject, pairs in self._slices().items() if all(self.labels) else ():
            if np.nansum(self._differences[self._rates.ids.isin(pairs.ids)]) < 0:
                found = self._estimate(subject, self._alpha / (1 if subject in self._worse else len(self._slices())))
                if found and found.high < 0:
                    return found
        return None

    def clears(self, subject: Subject) -> bool:
        """Whether the labels rule out a fall. A slice is not held to the margin, by the judge or by people."""
        found = self.estimates.get(subject)
        bar = max(LARGE_FALL, self.margin) if subject.column else self.margin
        return found is not None and found.low > -bar and found.value > -self.margin

    @functools.cached_property
    def contradictions(self) -> dict[Subject, Finding]:
        found = {}
        for subject, one in self.estimates.items():
            is_blamed = subject in self._worse or subject.column
            points_the_other_way = one.value >= 0 if is_blamed else one.value < -self.margin < one.judged
            if not self.clears(subject) and (points_the_other_way or one.rules_out_the_judge):
                found[subject] = Finding("contradicted", subject=subject.finding, more=self._to_settle(one))
        return found

    def findings(self) -> Iterator[Finding]:
        for subject, found in self.estimates.items():
            yield Finding("change_by_people", subject=subject.finding, found=found)
        if (count := len(self.labels[0].keys() | self.labels[1].keys())) and self.whole not in self.estimates:
            yield Finding("labels_are_no_sample", evaluator=self.whole.evaluator, questions=count)
        yield from self._notes

    def settles(self, subject: Subject) -> bool:
        """Whether the judge no longer has the say on it."""
        subject = subject if subject in self._suspects else self.whole
        return self.clears(subject) or subject in self.contradictions

    def overruled(self, every: bool = False) -> tuple[list[dict[str, str]], set[str]]:
        """Each side's outcomes with the labels that are no part of the sample, and the rows that this changes."""
        sampled = set(self._rates.ids[self._is_sampled]) if self.whole in self.estimates and not every else set()
        sides, changed = [run.outcomes([self.whole.evaluator]) for run in self.paired.runs], set()
        for outcomes, labels in zip(sides, self.labels, strict=True):
            for row_id in labels.keys() - sampled:
                verdict = "pass" if labels[row_id].passed else "fail"
                if outcomes[row_id] in ("pass", "fail") and outcomes[row_id] != verdict:
                    outcomes[row_id] = verdict
                    changed.add(row_id)
        return sides, changed

    def _estimate(self, subject: Subject, alpha: float) -> Estimate | None:
        pairs = self._slices()[subject] if subject.column else self._rates
        inside = self._rates.ids.isin(pairs.ids)
        groups, labelled = self._groups[inside], self._is_sampled[inside]
        needs_a_label = np.isin(self._verdicts[inside], list(WEIGHTS))
        if not labelled.any() or set(groups[needs_a_label]) - set(groups[labelled]):
            return None
        figures = corrected_mean(groups, self._differences[inside], (-1, 1), pairs.clusters, 1 - alpha)
        questions = set(map(self.paired.runs[1].questions.get, self._rates.ids[inside][labelled]))
        unlabelled = int((needs_a_label & ~labelled).sum())
        return Estimate(subject, *figures, mean_of(pairs.complete().least), len(questions), unlabelled)

    def _to_settle(self, found: Estimate) -> Finding:
        if not found.unlabelled:
            return Finding("nothing_left_to_label")
        error = (found.high - found.low) / 2 / 1.96
        distance = max(found.value + self.margin, -found.value, 0.01)  # to a ship or to a hold
        needed = found.questions * ((POWER_FACTOR * error / distance) ** 2 - 1)
        return Finding("label_more", questions=min(found.unlabelled, 10 * max(1, math.ceil(needed / 10))))

    @functools.cached_property
    def _rates(self) -> Pairs:
        return self.paired.pass_rates([self.whole.evaluator])

    @functools.cached_property
    def _verdicts(self) -> NDArray[np.str_]:
        rates = self._rates
        old, new = (answer_keys(run, self.whole.evaluator) for run in self.paired.runs)
        is_same = np.array([old.get(row_id) == new.get(row_id) for row_id in rates.ids], bool)
        cases = [is_same, rates.least != rates.most, rates.least > 0, rates.least < 0, rates.baseline == 1]
        return np.select(cases, [SAME, UNSCORED, "gained", "lost", "both passed"], "both failed")

    @functools.cached_property
    def _in_a_suspect_slice(self) -> NDArray[np.bool_]:
        inside = [self._slices()[subject].ids for subject in self._suspects if subject in self._slices()]
        return self._rates.ids.isin([row_id for ids in inside for row_id in ids])

    @functools.cached_property
    def _groups(self) -> NDArray[np.str_]:
        return np.char.add(self._verdicts, np.where(self._in_a_suspect_slice, ", in the slice", ""))

    @functools.cached_property
    def _differences(self) -> NDArray[np.float64]:
        """Each question's change by people, or NaN unless both of its answers were drawn and labelled."""
        drawn = [{key: label.passed for key, label in side.items() if label.chosen != PICKED} for side in self.labels]
        old, new = (np.array([side.get(row_id, math.nan) for row_id in self._rates.ids], float) for side in drawn)
        return np.where(self._verdicts == SAME, 0, new - old)

    @functools.cached_property
    def _is_sampled(self) -> NDArray[np.bool_]:
        return ~np.isnan(self._differences) & (self._verdicts != SAME)
