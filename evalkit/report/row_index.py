"""Find rows of a run and gather what is known about each, for the report and the analysis form."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from html import escape

from evalkit.comparison.changes import Subject
from evalkit.comparison.compare import Comparison
from evalkit.dataset.fields import field_value, folded
from evalkit.dataset.groups import groups_in
from evalkit.dataset.values import text
from evalkit.display.blocks import Block
from evalkit.display.wording import Names
from evalkit.report.rows import LABELS, RowView
from evalkit.results.complaints import plain
from evalkit.results.labels import Labels
from evalkit.results.naming import Naming
from evalkit.results.run import Run
from evalkit.store.records import LOST, SCORED, Result

MOST_TAGS, MOST_ROWS = 8, 1000
ROOM = {"regressed": 0.8, "improved": 0.2}  # the share of a full table that each may take


class RowIndex:
    def __init__(self, run: Run, comparison: Comparison | None = None, labels: Labels | None = None) -> None:
        labels = labels or Labels([run])
        baseline = None if comparison is None else comparison.baseline
        self.run, self.baseline = run, baseline
        self._pairs, self._flips = ({}, {}) if comparison is None else (comparison.pair_of, comparison.flips)
        self._labels = [{name: labels.on(each, name) for name in run.measures} for each in (run, baseline or run)]
        self.groups = run.groups(run.slice_columns())
        self._comparison, self._unnamed = comparison, Naming([run], (), row_text=False)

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
        results, place = self.run.results_for(row_id), self._places[row_id]
        alone = RowView(row_id, self._unnamed.row(row_id), place, texts, groups, results, self.run.measures)
        alone = replace(alone, overruled=self._overruled(0, alone.results))
        pair = self._pairs.get(row_id, "")
        if not (paired and self.baseline and pair in self.baseline.rows):
            return alone
        answer = field_value(self.baseline.rows[pair], self.baseline.manifest.roles.get("response", "response"))
        flips = {name: self._flips[pair, name] for name in self.run.measures if (pair, name) in self._flips}
        before = self.baseline.results_for(pair)
        paired_with = {"baseline_answer": answer, "baseline_overruled": self._overruled(1, before)}
        return replace(alone, baseline_results=before, flips=flips, **paired_with)

    def find(
        self, evaluator: str = "", outcome: str = "", group: tuple[str, str] | None = None, words: str = ""
    ) -> list[str]:
        """Matching rows, worst first. `outcome` may also be "regressed" or "improved", against the baseline."""
        sought = plain(words).split()

        def has_outcome(result: Result) -> bool:
            found = ("", result.outcome, self._flips.get((self._pairs.get(result.row_id, ""), result.evaluator)))
            return evaluator in ("", result.evaluator) and outcome in found

        def matches(row_id: str) -> bool:
            is_found = all(word in self._searchable[row_id] for word in sought)
            is_inside = not group or _is_in(self.run.group_of(group[0])[row_id], group[1])
            return is_found and is_inside and any(map(has_outcome, self.run.results_for(row_id)))

        return list(filter(matches, self.worst_first))

    @functools.cached_property
    def shown(self) -> list[str]:
        """The report's rows: those that got worse, then the worst. Room is kept for those that improved."""
        flipped = {flip: self.find(outcome=flip) if self._flips else [] for flip in ROOM}
        ordered = list(dict.fromkeys([*flipped["regressed"], *self.worst_first]))
        kept = [row_id for flip, room in ROOM.items() for row_id in flipped[flip][: int(room * MOST_ROWS)]]
        taken = set(list(dict.fromkeys([*kept, *ordered]))[:MOST_ROWS])
        return [row_id for row_id in ordered if row_id in taken]

    def rows_of(self, subject: Subject) -> list[str]:
        """Those that a slice's figures count."""
        if self._comparison is not None:
            return self._comparison.rows_in(subject)
        results, cells = self.run.results_of[subject.evaluator], self.run.group_of(subject.column)
        matching = {cell for cell in set(cells.values()) if _is_in(cell, subject.value)}
        return [row_id for row_id, cell in cells.items() if cell in matching and results[row_id].outcome != "skipped"]

    def link(self, ids: Collection[str], evaluator: str = "", text: str = "") -> Block:
        """Their count, which in the HTML report opens those rows. An id can be row text, so places stand for them."""
        wanted, text = set(ids), text or f"{len(ids):,}"
        places = " ".join(str(self._places[row_id]) for row_id in self.shown if row_id in wanted)
        data = f'data-places="{places}" data-rows="{len(ids)}" data-name="{escape(evaluator)}"'
        return Block(f"<span {data}>{escape(text)}</span>", text)

    def _overruled(self, side: int, results: Sequence[Result]) -> dict[str, str]:
        labels = [(r, self._labels[side].get(r.evaluator, {}).get(r.row_id)) for r in results if r.outcome in SCORED]
        verdicts = [(r, "pass" if label.passed else "fail") for r, label in labels if label]
        return {r.evaluator: verdict for r, verdict in verdicts if verdict != r.outcome}

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {row_id: place for place, row_id in enumerate(self.run.rows)}

    @functools.cached_property
    def _searchable(self) -> dict[str, str]:
        reasons = {row_id: [result.reason for result in self.run.results_for(row_id)] for row_id in self.run.rows}
        rows = self.run.rows.items()
        return {row_id: plain("\n".join([row_id, *map(text, row.values()), *reasons[row_id]])) for row_id, row in rows}

    def _shortfall(self, result: Result) -> float:
        measure = self.run.measures[result.evaluator]
        if result.score is None or measure.best is None or measure.worst is None:
            return 1.0
        return (result.score - measure.best) / (measure.worst - measure.best)


def _is_in(cell: str, group: str) -> bool:
    return folded(group) in map(folded, groups_in(cell))
