"""Find rows of a run and gather what is known about each, for the report and the analysis form."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from evalkit.comparison.compare import Comparison
from evalkit.dataset.fields import field_value, folded
from evalkit.dataset.groups import groups_in
from evalkit.dataset.values import text
from evalkit.display.wording import Names
from evalkit.report.rows import LABELS, RowView
from evalkit.results.complaints import plain
from evalkit.results.labels import Labels
from evalkit.results.naming import Naming
from evalkit.results.run import Run
from evalkit.store.records import LOST, SCORED, Result

MOST_TAGS = 8
ROOM = {"regressed": 0.8, "improved": 0.2}  # the share of a full table that each may take


class RowIndex:
    def __init__(self, run: Run, comparison: Comparison | None = None, labels: Labels | None = None) -> None:
        labels = labels or Labels([run])
        baseline = None if comparison is None else comparison.baseline
        self.run, self.baseline, self._flips = run, baseline, {} if comparison is None else comparison.flips
        self._labels = [{name: labels.on(each, name) for name in run.measures} for each in (run, baseline or run)]
        self.groups = run.groups(run.slice_columns())
        self._unnamed = Naming([run], (), row_text=False)

    @functools.cached_property
    def worst_first(self) -> list[str]:
        """Failures, by how many and how deep; then rows with a lost result; then the rest as in the data."""

        def badness(row_id: str) -> tuple[int, float, int]:
            results = self.run.results_for(row_id)
            failed = [result for result in results if result.outcome == "fail"]
            return len(failed), sum(map(self._shortfall, failed)), sum(result.outcome in LOST for result in results)

        return sorted(self.run.rows, key=badness, reverse=True)

    def view(self, row_id: str, paired: bool = False) -> RowView:
        roles, row = self.run.manifest.roles, self.run.rows[row_id]
        texts = {role: field_value(row, roles[role]) for role in LABELS if role in roles}
        groups = [
            f"{column}: {Names().group(column, name)}"
            for column in self.groups.columns[:4]
            for name in list(groups_in(str(self.groups.at[row_id, column])))[:MOST_TAGS]
        ]
        alone = RowView(row_id, self._unnamed.row(row_id), texts, groups, self.run.results_for(row_id))
        alone = replace(alone, overruled=self._overruled(0, alone.results))
        if not (paired and self.baseline and row_id in self.baseline.rows):
            return alone
        answer = field_value(self.baseline.rows[row_id], self.baseline.manifest.roles.get("response", "response"))
        flips = {name: self._flips[row_id, name] for name in self.run.measures if (row_id, name) in self._flips}
        before = self.baseline.results_for(row_id)
        paired_with = {"baseline_answer": answer, "baseline_overruled": self._overruled(1, before)}
        return replace(alone, baseline_results=before, flips=flips, **paired_with)

    def find(
        self, evaluator: str = "", outcome: str = "", group: tuple[str, str] | None = None, words: str = ""
    ) -> list[str]:
        """Matching rows, worst first. `outcome` may also be "regressed" or "improved", against the baseline."""
        sought = plain(words).split()

        def has_outcome(result: Result) -> bool:
            found = ("", result.outcome, self._flips.get((result.row_id, result.evaluator)))
            return evaluator in ("", result.evaluator) and outcome in found

        def matches(row_id: str) -> bool:
            is_found = all(word in self._searchable[row_id] for word in sought)
            return is_found and any(map(has_outcome, self.run.results_for(row_id)))

        return [row_id for row_id in self.worst_first if (not group or self._is_in(row_id, *group)) and matches(row_id)]

    def chosen(self, most: int) -> list[str]:
        """The worst rows, with room kept for those that regressed or improved."""
        if len(self.worst_first) <= most:
            return self.worst_first
        kept = [row_id for flip, room in ROOM.items() for row_id in self.find(outcome=flip)[: int(room * most)]]
        taken = set(list(dict.fromkeys([*kept, *self.worst_first]))[:most])
        return [row_id for row_id in self.worst_first if row_id in taken]

    def _overruled(self, side: int, results: Sequence[Result]) -> dict[str, str]:
        labels = [(r, self._labels[side].get(r.evaluator, {}).get(r.row_id)) for r in results if r.outcome in SCORED]
        verdicts = [(r, "pass" if label.passed else "fail") for r, label in labels if label]
        return {r.evaluator: verdict for r, verdict in verdicts if verdict != r.outcome}

    def _is_in(self, row_id: str, column: str, name: str) -> bool:
        return folded(name) in map(folded, groups_in(str(self.groups.at[row_id, column])))

    @functools.cached_property
    def _searchable(self) -> dict[str, str]:
        return {key: plain("\n".join([key, *map(text, row.values())])) for key, row in self.run.rows.items()}

    def _shortfall(self, result: Result) -> float:
        measure = self.run.measures[result.evaluator]
        if result.score is None or measure.best is None or measure.worst is None:
            return 1.0
        return (result.score - measure.best) / (measure.worst - measure.best)
