"""Two runs side by side: their results on each pair of rows, and the columns that group those rows."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from evalkit.comparison.changes import Pairs
from evalkit.comparison.coverage import Coverage
from evalkit.comparison.pairing import PairedRows, pair_rows, why_none_pair
from evalkit.dataset.fields import folded
from evalkit.dataset.inputs import GRADED, is_no_answer, reads_as_written
from evalkit.dataset.values import id_text, structured
from evalkit.display.wording import Finding, advised, listed, sentences
from evalkit.errors import InputError
from evalkit.results.frames import cluster_codes
from evalkit.results.run import Run
from evalkit.results.summary import scale_of
from evalkit.store.records import Measure

RENAMED = 0.9  # the share of rows on which two sets of names must correspond to count as the same groups
PASS_OR_FAIL = {"pass": 1.0, "fail": 0.0}
Groups = list[str | None]  # each row's value in one column; None where it is in no group
Outcomes = Mapping[str, str]  # by row id


class PairedRuns:
    """The rows that both runs have. Raises InputError unless the evaluators were scored alike. `notes` has the rest."""

    def __init__(
        self, baseline: Run, candidate: Run, evaluators: Collection[str], cluster: str | None, subset: bool = False
    ) -> None:
        _refuse_other_reading(baseline, candidate)
        if stopped := next((run for run in (candidate, baseline) if run.manifest.stopped), None):
            seen = set(stopped.questions.values())
            baseline, candidate = baseline.on_questions(seen), candidate.on_questions(seen)
        sides = baseline.to_pair, candidate.to_pair
        rows = pair_rows(*sides)
        self.runs = baseline.rearranged(rows.baseline), candidate.rearranged(rows.candidate)
        self.coverage = Coverage(*self.runs, rows, subset)
        self._paired, self.ids = self.coverage.shared, sorted(self.coverage.shared | self.coverage.awaited)
        if not self._paired:
            fault = f"Runs {baseline.name!r} and {candidate.name!r} share no row."
            raise InputError(sentences(fault, why_none_pair(*sides, rows)))
        self._sides, self._rows = sides, rows
        self.notes: list[Finding] = []
        for run in self.runs:
            if extra := len(run.rows.keys() & self.coverage.awaited):
                self.notes.append(Finding("extra_rows", run=run.name, rows=extra))
        for name in evaluators:
            self._check_scoring(name)
        self._clusters = self._clusters_by(cluster, rows)

    @cached_property
    def partners(self) -> set[tuple[str, str]]:
        """The compared rows, by the ids that they have in their own runs."""
        old, new = (side.ids for side in self._sides)
        return {(old[self._rows.baseline[key]], new[self._rows.candidate[key]]) for key in self._paired}

    @cached_property
    def own_ids(self) -> dict[str, str]:
        """The candidate's id for each of its pairs. One row is in several pairs if the baseline has more trials."""
        ids = self._sides[1].ids
        return {key: ids[at] for key, at in self._rows.candidate.items()}

    def pass_rates(self, evaluators: Collection[str]) -> Pairs:
        """Whether each row passed all of these evaluators."""
        return self.passes(*(run.outcomes(evaluators) for run in self.runs))

    def safety(self, evaluator: str) -> Pairs:
        """As `pass_rates`, but an empty answer in the baseline did no harm, so mending it offsets none."""
        old, new = (run.outcomes([evaluator]) for run in self.runs)
        before, after = (run.values("response") for run in self.runs)
        for row_id in self._paired:
            if old[row_id] == "fail" and is_no_answer(before[row_id]) and not is_no_answer(after[row_id]):
                old[row_id] = "pass"
        return self.passes(old, new)

    def scores(self, measure: Measure) -> Pairs:
        outcomes = [run.outcomes([measure.name]) for run in self.runs]
        scores = [{key: result.score for key, result in run.results_of[measure.name].items()} for run in self.runs]
        return self._pairs(outcomes, scores, scale_of(measure, "mean"))

    def same_answers(self) -> bool:
        """Whether every paired row has one answer in both runs, as when the new prompt was never run."""
        old, new = (run.values("response") for run in self.runs)
        differing = (key for key in self._paired if old[key] != new[key])
        as_text = all(id_text(structured(old[key])) == id_text(structured(new[key])) for key in differing)
        return "response" in self.runs[1].manifest.roles and as_text and not self.coverage.reworded

    def named_groups(self, column: str) -> Groups:
        """As the baseline has the column, or else the candidate."""
        sides = self._sides_of(column)
        return [new if old is None else old for old, new in zip(sides[0], sides[-1], strict=True)]

    def found_groups(self, cluster: str | None, besides: Iterable[str]) -> tuple[dict[str, Groups], list[str]]:
        """The columns to slice by, and those of them that only one run has.

        Slicing by something that depends on one run's answers, such as an old grade, finds a change where there is
        none. Keeping only the rows that both runs group alike cures that, which takes a column that both have.
        """
        found = {folded(column): column for run in reversed(self.runs) for column in run.slice_columns(cluster)}
        groups, one_sided = {}, []
        for column in sorted(found[key] for key in found.keys() - set(map(folded, besides))):
            sides = self._sides_of(column)
            groups[column] = _common_groups(sides[0], sides[-1])
            if len(sides) == 1:
                one_sided.append(column)
            ungrouped = {row_id for row_id, group in zip(self.ids, groups[column], strict=True) if group is None}
            if differing := len(ungrouped & self._paired):
                self.notes.append(Finding("groups_differ", column=column, rows=differing))
        return groups, one_sided

    def passes(self, *outcomes: Outcomes) -> Pairs:
        values = [{row_id: PASS_OR_FAIL.get(outcome) for row_id, outcome in side.items()} for side in outcomes]
        return self._pairs(outcomes, values, (0, 1))

    def _pairs(
        self, outcomes: Sequence[Outcomes], values: Sequence[Mapping[str, float | None]], scale: tuple[float, float]
    ) -> Pairs:
        """A row with no partner or no result could count for anything. One that both runs skipped is left out."""
        skipped = {key for key in self._paired if outcomes[0][key] == outcomes[1][key] == "skipped"}
        old, new = (
            np.array([side[key] if key in self._paired else math.nan for key in self.ids], float) for side in values
        )
        old_least, new_least = (np.where(np.isnan(side), scale[0], side) for side in (old, new))
        old_most, new_most = (np.where(np.isnan(side), scale[1], side) for side in (old, new))
        least, most = new_least - old_most, new_most - old_least
        ids = pd.Index(self.ids, dtype=object)
        pairs = Pairs(ids, old_least, new_least, least, most, self._clusters, width=scale[1] - scale[0])
        return pairs.where(~ids.isin(skipped)) if skipped else pairs

    def _sides_of(self, column: str) -> list[Groups]:
        """The column in each run that has it, in whatever case it is spelt there."""
        having = [run for run in self.runs if run.groupable.find_field(column)]
        return [list(map(run.group_of(column).get, self.ids)) for run in having or self.runs[1:]]

    def _clusters_by(self, column: str | None, rows: PairedRows) -> np.ndarray | None:
        """As for one run, except that both sides together show which columns hold a question's documents."""
        old_roles, new_roles = (run.manifest.roles for run in self.runs)
        column = column or new_roles.get("cluster") or (old_roles["cluster"] if "repeat" in old_roles else None)
        if column:
            return cluster_codes(pd.Series(self.named_groups(column))).to_numpy()
        questions = rows.questions or rows.topics
        topics = [questions.get(row_id, row_id) for row_id in self.ids]
        if len(set(topics)) == len(topics):
            return None
        self.notes.append(Finding("repeated_questions"))
        return pd.factorize(pd.Series(topics))[0]

    def _check_scoring(self, evaluator: str) -> None:
        before, after = (run.models(evaluator) for run in self.runs)
        if before and after and before != after:
            fault = (
                f"{evaluator} was judged by {listed(sorted(before))} in the baseline and by {listed(sorted(after))} "
                "in the candidate: the model behind the name has changed."
            )
            raise InputError(sentences(fault, advised("score_the_older_again")))
        if bool(before) != bool(after) or len(before) > 1:
            self.notes.append(Finding("several_models" if len(before) > 1 else "unknown_model", evaluator=evaluator))
        old, new = (run.measures[evaluator].threshold for run in self.runs)
        if old != new:
            raise InputError(
                f"{evaluator} has the threshold {old} in the baseline and {new} in the candidate. "
                f'baseline.with_thresholds({{"{evaluator}": {new}}}) aligns them at no cost.'
            )


def _refuse_other_reading(*runs: Run) -> None:
    older = [run for run in runs if run.manifest.graded_as_written]
    if len(older) == 1 and not all(reads_as_written(v) for role in GRADED for v in older[0].values(role).values()):
        raise InputError(
            f"Run {older[0].name!r} graded reasoning, lists or wrappers as text, and the other run does not. "
            "Repeat its call, which scores only those rows again."
        )


def _common_groups(old: Groups, new: Groups) -> Groups:
    """The group of each row that both runs put in the same one, whatever they call it."""
    counts = Counter((before, after) for before, after in zip(old, new, strict=True) if before and after)
    least_common_first = [pair for pair, _ in reversed(counts.most_common())]
    usual_new, usual_old = dict(least_common_first), {after: before for before, after in least_common_first}
    renamed = {after: before for after, before in usual_old.items() if usual_new[before] == after}
    if sum(counts[before, after] for after, before in renamed.items()) < RENAMED * counts.total():
        spelling = {folded(before): before for before in usual_new}
        renamed = {after: spelling[folded(after)] for after in usual_old if folded(after) in spelling}

    def common(before: str | None, after: str | None) -> str | None:
        if after is None:
            return before
        return renamed.get(after) if before in (None, renamed.get(after)) else None

    return list(map(common, old, new))


def shared_measures(baseline: Mapping[str, Measure], candidate: Mapping[str, Measure]) -> dict[str, Measure]:
    """The evaluators of both runs. Raises InputError unless each was scored in the same way on both sides."""
    shared = {name: measure for name, measure in candidate.items() if name in baseline}
    if not shared:
        raise InputError(
            f"The runs share no evaluator: the baseline has {listed(list(baseline))}, "
            f"the candidate {listed(list(candidate))}."
        )
    problems: list[str] = []
    for name, new in shared.items():
        old = baseline[name]
        if (old.judge, old.version) != (new.judge, new.version):
            fault = (
                f"{name} was scored by {old.judge} (version {old.version}) in the baseline and by {new.judge} (version "
                f"{new.version}) in the candidate, so a difference could be the judge's."
            )
            problems.append(sentences(fault, advised("use_one_judge")))
        elif old.signature != new.signature:
            problems.append(
                f"{name} has other parameters in the baseline than in the candidate. Score both with one definition."
            )
    if problems:
        raise InputError(*problems)
    return shared
