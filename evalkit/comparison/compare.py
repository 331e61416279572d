"""`compare`: may the candidate replace the baseline?"""

from collections.abc import Iterable

import pandas as pd

from evalkit.comparison.changes import Pairs, compare_family, slice_changes
from evalkit.comparison.decision import decide, hidden_fall
from evalkit.comparison.pairing import Pairing, shared_measures
from evalkit.dataset.values import text
from evalkit.display import blocks, tables
from evalkit.errors import GateError, counted
from evalkit.results.gate import refuse_bad_options
from evalkit.results.run import Folder, Run, load_run
from evalkit.stats.significance import holm

ANSWERS = ["baseline_response", "candidate_response"]
FLIP_COLUMNS = ["row_id", "evaluator", "baseline_score", "candidate_score", "query", *ANSWERS, "reason"]


class Comparison:
    """Two runs paired by row id. `decision` is "ship", "hold" or "inconclusive", and `reason` says why."""

    def __init__(self, baseline: Run, candidate: Run, margin: float, by: list[str] | None, cluster: str | None) -> None:
        self.baseline, self.candidate, self.margin = baseline, candidate, margin
        self.measures = shared_measures(baseline.measures, candidate.measures)
        pairing = Pairing(baseline, candidate)
        self._ids, self._sides = pairing.ids, {name: pairing.sides(name) for name in self.measures}
        self._slice_values, one_sided = pairing.found_groups(cluster) if by is None else (pairing.named_groups(by), [])
        clusters = pairing.clusters(cluster)
        rates, means = (
            {
                name: Pairs.of(old, new, self.measures[name], statistic, clusters)
                for name, (old, new) in self._sides.items()
            }
            for statistic in ("pass_rate", "mean")
        )
        index = pd.Index(list(self.measures), name="evaluator")
        mean_changes = pd.DataFrame([pairs.change() for pairs in means.values()], index=index).add_prefix("mean_")
        self._summary = compare_family(list(rates.values()), holm).set_axis(index).join(mean_changes)
        self._slices = slice_changes(rates, self._slice_values)
        doubts = [hidden_fall(self.measures[name], rates[name], means[name], margin) for name in self.measures]
        self.decision, self.reason = decide(
            self._summary, self._slices, rates, margin, one_sided, list(filter(None, doubts))
        )
        unseen = [
            f"{name} is in run {run.name} only, so it is not compared."
            for run in (baseline, candidate)
            for name in run.measures
            if name not in self.measures
        ]
        unseen += [
            f"Both runs skipped {counted(skipped, 'row')} on {name}."
            for name, pairs in rates.items()
            if (skipped := len(self._ids) - len(pairs.ids))
        ]
        self.notes = [*unseen, *pairing.notes, *self._cautions()]
        if unseen and self.passed:  # shipping must not sound like more than was looked at
            self.reason = f"{self.reason[:-1]} ({'; '.join(note[:-1] for note in unseen)})."

    @property
    def passed(self) -> bool:
        return self.decision == "ship"

    def summary(self) -> pd.DataFrame:
        """Per evaluator: the change in pass rate and in mean score, with 95% limits and exact McNemar p-values."""
        return self._summary.drop(columns="at_risk")

    def slices(self) -> pd.DataFrame:
        """The change in pass rate within each slice, worst first."""
        return self._slices.drop(columns="at_risk")

    def regressions(self) -> pd.DataFrame:
        """Rows that passed in the baseline and fail in the candidate, those of a worse slice first."""
        return self._flips("pass", "fail")

    def improvements(self) -> pd.DataFrame:
        """Rows that failed in the baseline and pass in the candidate."""
        return self._flips("fail", "pass")

    def raise_unless_passed(self) -> None:
        if not self.passed:
            raise GateError(self.reason)

    def _cautions(self) -> list[str]:
        notes = []
        for name, line in zip(self.measures, self._summary.to_dict("records"), strict=True):
            fell = line["mean_high"] < 0 if self.measures[name].higher_is_better else line["mean_low"] > 0
            if fell and line["verdict"] != "worse":
                notes.append(
                    f"The mean score of {name} got worse ({line['mean_change']:+.2f}). "
                    "The decision rests on pass rates."
                )
            if line["detectable"] > 0.1:
                notes.append(f"{name} has too few rows to detect a change of 10 points.")
        return notes

    def _flips(self, before: str, after: str) -> pd.DataFrame:
        queries, groups = self.candidate.values("query"), self._slice_values.to_dict("index")
        old_answers, new_answers = self.baseline.values("response"), self.candidate.values("response")
        worse = set(self._slices.query("verdict == 'worse'")[["evaluator", "column", "value"]].itertuples(index=False))
        ranked = []
        for name, (old, new) in self._sides.items():
            flipped = (old["outcome"] == before) & (new["outcome"] == after)
            width = (self.measures[name].high or 1) - (self.measures[name].low or 0) or 1
            for row_id, was, now, reason in zip(
                self._ids[flipped], old["score"][flipped], new["score"][flipped], new["reason"][flipped], strict=True
            ):
                in_worse_slice = any((name, column, value) in worse for column, value in groups[row_id].items())
                answers = text(old_answers[row_id]), text(new_answers[row_id])
                line = [row_id, name, was, now, text(queries[row_id]), *answers, reason, *groups[row_id].values()]
                ranked.append((in_worse_slice, abs(now - was) / width, line))
        ranked.sort(key=lambda entry: entry[:2], reverse=True)
        columns = [*FLIP_COLUMNS, *(f"input.{c}" if c in FLIP_COLUMNS else c for c in self._slice_values.columns)]
        return pd.DataFrame([line for _, _, line in ranked], columns=columns)

    def __bool__(self) -> bool:
        return self.passed

    def _view(self) -> blocks.Block:
        return tables.changes(self.summary(), self.notes, self.reason, self.decision)

    def __repr__(self) -> str:
        return repr(self._view())

    def _repr_html_(self) -> str:
        return self._view().html


def compare(
    baseline: Run | Folder,
    candidate: Run | Folder,
    margin: float = 0.05,
    by: str | Iterable[str] | None = None,
    cluster: str | None = None,
) -> Comparison:
    """Decide whether the candidate may ship.

    `margin` is the largest fall in pass rate to accept. `by` names the columns to slice by; None finds them.
    `cluster` names a column whose rows belong together, such as a conversation id.
    """
    refuse_bad_options(margin=margin)
    columns = [by] if isinstance(by, str) else None if by is None else list(by)
    return Comparison(load_run(baseline), load_run(candidate), margin, columns, cluster)
