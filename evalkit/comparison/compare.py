"""`compare`: may the candidate replace the baseline?"""

import difflib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping

import pandas as pd

from evalkit.comparison.changes import Pairs, changes_frame, overall_changes, slice_changes
from evalkit.comparison.decision import MARGIN, Margin, decide, margins_of
from evalkit.comparison.doubts import beyond_the_sample, harms, hidden_fall, lenient_judge
from evalkit.comparison.paired_runs import PairedRuns, shared_measures
from evalkit.dataset.groups import is_named_like_a_category
from evalkit.dataset.inputs import words
from evalkit.display import blocks, tables
from evalkit.display.wording import Finding, Names, listed
from evalkit.errors import GateError
from evalkit.files import AnyPath
from evalkit.results.gate import refuse_bad_options
from evalkit.results.naming import Naming
from evalkit.results.run import Run, load_run
from evalkit.results.spending import spending_change
from evalkit.results.themes import themes_frame
from evalkit.store.records import Result

ANSWERS = ["baseline_response", "candidate_response"]
FLIP_COLUMNS = ["row_id", "evaluator", "baseline_score", "candidate_score", "query", *ANSWERS, "reason"]


class Comparison(blocks.Shown):
    """Two runs paired by row id. `decision` is "ship", "hold" or "inconclusive", and `reason` says why.

    Where the candidate is one of several variants `tried`, each claim takes more evidence.
    """

    def __init__(
        self,
        baseline: Run,
        candidate: Run,
        margin: Margin,
        by: list[str] | None,
        cluster: str | None,
        max_skipped: float,
        tried: int = 1,
    ) -> None:
        self.measures = shared_measures(baseline.measures, candidate.measures)
        margins = margins_of(margin, candidate.measures)
        self.margins = {name: margins[name] for name in self.measures}
        self.paired = PairedRuns(baseline, candidate, self.measures, cluster)
        self.baseline, self.candidate = self.paired.runs
        self._as_given, self._tried = (baseline, candidate), tried
        self._groups, watched, one_sided = self._slicing(by, cluster)
        rates = {name: self.paired.pass_rates([name]) for name in self.measures}
        self._scores = {name: self.paired.scores(measure) for name, measure in self.measures.items()}
        self._overall, self._slices = overall_changes(rates, tried), slice_changes(rates, self._groups, tried)
        doubts = list(filter(None, self._doubts(rates, watched, cluster, max_skipped)))
        self.worse_slices = {change.subject for change in self._slices if change.verdict == "worse"}
        self.decided = decide(self._overall, self._slices, self.margins, one_sided, doubts, tried)
        self.decision = self.decided.outcome
        if self.paired.same_answers():
            self.decided.findings.append(Finding("same_answers"))
        if self.passed and (unseen := list(self._unseen())):  # a ship must not sound like more than was looked at
            self.decided.findings.append(Finding("unseen", notes=unseen))
        self._unnamed = Naming([self.candidate, self.baseline], by or (), row_text=False)

    @property
    def passed(self) -> bool:
        """Whether the candidate may ship."""
        return self.decision == "ship"

    @property
    def reason(self) -> Finding:
        """The decision, in one sentence."""
        return Finding(self.decision, clauses=self.decided.findings)

    @functools.cached_property
    def notes(self) -> list[Finding]:
        """What else a reader should know, such as rows that could not be paired."""
        cautions = [*self._unseen(), *self.paired.notes, *self.answerer_changed()]
        for change in self._overall:
            name = change.subject.evaluator
            mean = self._means[name]
            fell = mean["high"] < 0 if self.measures[name].higher_is_better else mean["low"] > 0
            if fell and change.verdict != "worse":
                cautions.append(Finding("mean_fell", evaluator=name, change=mean["change"]))
            if change.detectable > 0.1:
                cautions.append(Finding("low_power", evaluator=name))
        if self._tried > 1:
            cautions.append(Finding("widened"))
        return [Finding("note", caution=caution) for caution in cautions]

    def answerer_changed(self) -> Iterator[Finding]:
        """A caution, if both runs asked for one model by name and other models replied."""
        first, second = (run.manifest.variant for run in self._as_given)
        is_one_name = first.get("is_model") and second.get("is_model") and first["model"] == second["model"]
        old, new = ({spent["model"] for spent in run.answered.values() if spent.get("model")} for run in self._as_given)
        if is_one_name and old and new and old.isdisjoint(new):
            yield Finding("answerer_changed", name=first["model"], old=listed(sorted(old)), new=listed(sorted(new)))

    def summary(self) -> pd.DataFrame:
        """Per evaluator: the change in pass rate and in mean score, with 95% limits and exact McNemar p-values."""
        rates = changes_frame(self._overall).drop(columns=["column", "value"]).set_index("evaluator")
        return rates.join(pd.DataFrame.from_dict(self._means, orient="index").add_prefix("mean_"))

    def slices(self) -> pd.DataFrame:
        """The change in pass rate within each slice, worst first."""
        return changes_frame(self._slices)

    def spending(self) -> pd.DataFrame:
        """Latency, tokens and cost of an answer on each side, and the change as a share. Empty if neither run knows."""
        return spending_change(*(run.spending for run in self._as_given))

    def prompt_diff(self) -> str:
        """The baseline's prompt against the candidate's, as a unified diff. Empty if they are equal or not known."""
        old, new = (run.manifest.variant.get("prompt") for run in self._as_given)
        if old is None or new is None:
            return ""
        return "\n".join(difflib.unified_diff(old.splitlines(), new.splitlines(), "baseline", "candidate", lineterm=""))

    def card(self, unnamed: Names, *first_notes: Finding, title: str | blocks.Block = "") -> blocks.Block:
        """The change in each evaluator and, where the runs know them, in latency, cost, model and prompt."""
        summary, notes = self.summary(), [*first_notes, *self.notes]
        if sizes := [f"{name} {size * 100:.1f}" for name, size in summary["detectable"].dropna().items()]:
            notes.insert(0, Finding("detectable", sizes=sizes))
        parts = [
            blocks.table(tables.change_lines(summary)),
            blocks.table(tables.spending_lines(self.spending()), kind="ek-narrow"),
            tables.variant_change(*(run.manifest.variant for run in self._as_given)),
        ]
        outcome = self.decision if title else ""
        return blocks.card(title, parts, [blocks.worded(note, unnamed) for note in notes], outcome)

    def regressions(self) -> pd.DataFrame:
        """Rows that passed in the baseline and fail in the candidate, those of a worse slice first."""
        return self._flips("regressed")

    def improvements(self) -> pd.DataFrame:
        """Rows that failed in the baseline and pass in the candidate."""
        return self._flips("improved")

    def themes(self) -> pd.DataFrame:
        """The regressions grouped by what went wrong, the largest group first."""
        return themes_frame(self.candidate.themes_among(self.regressed))

    @property
    def regressed(self) -> list[Result]:
        """The candidate's results that fail where the baseline's passed."""
        return [r for r in self.candidate.results if self.flips.get((r.row_id, r.evaluator)) == "regressed"]

    @functools.cached_property
    def flips(self) -> dict[tuple[str, str], str]:
        """By row id and evaluator, each result that "regressed" or "improved"."""
        flips: dict[tuple[str, str], str] = {}
        for change in self._overall:
            both = change.pairs.complete()
            for kind, moved in {"regressed": both.least < 0, "improved": both.least > 0}.items():
                flips |= {(row_id, change.subject.evaluator): kind for row_id in both.ids[moved]}
        return flips

    def raise_unless_passed(self) -> None:
        """Raise GateError with the reason."""
        if not self.passed:
            raise GateError(self.reason)

    def _slicing(self, by: list[str] | None, cluster: str | None) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
        """The columns to test, those to watch for harm, and the tested ones that only one run has."""
        tested, one_sided = self.paired.found_groups(cluster, besides=by or ())
        watched = dict(tested)
        # A harmed row must not escape its category by being filed under another in the candidate.
        for column in filter(is_named_like_a_category, tested):
            named = self.paired.named_groups(column)
            watched[column] = [agreed or own for agreed, own in zip(tested[column], named, strict=True)]
        if by is not None:  # naming columns chooses the tests, but harm in the other columns still counts
            tested = {column: self.paired.named_groups(column) for column in by}
            watched = tested | {column: groups for column, groups in watched.items() if column not in one_sided}
            one_sided = []
        ids = pd.Index(self.paired.ids, dtype=object)
        return pd.DataFrame(tested, ids, dtype=object), pd.DataFrame(watched, ids, dtype=object), one_sided

    def _doubts(
        self, rates: Mapping[str, Pairs], watched: pd.DataFrame, cluster: str | None, max_skipped: float
    ) -> Iterator[Finding | None]:
        """Each reason not to ship, other than a proven fall or a wide interval."""
        for name, measure in self.measures.items():
            skipped = sorted(set(self.paired.ids).difference(rates[name].ids))
            if len(skipped) / len(self.paired.ids) > max_skipped:
                yield Finding("mostly_skipped", evaluator=name, rows=len(skipped), ids=skipped, max_skipped=max_skipped)
            yield hidden_fall(measure, rates[name], self._scores[name], self.margins[name])
            yield from (lenient_judge(run, measure) for run in self.paired.runs)
        for name, measure in (self.baseline.measures | self.candidate.measures).items():
            if measure.safety and name not in self.measures:
                yield Finding("safety_in_one_run", evaluator=name)
        safety = {name: self.paired.safety(name) for name, measure in self.measures.items() if measure.safety}
        yield from harms(rates, watched, safety, set_aside=set(watched.columns) - set(self._groups.columns))
        for run in self.paired.runs:
            if run.manifest.stopped:
                yield Finding("stopped", run=run.name, why=run.manifest.stopped)
        yield beyond_the_sample(self._as_given[1], self.measures, cluster)

    @functools.cached_property
    def _means(self) -> dict[str, dict[str, float]]:
        return {name: scores.levels() | scores.limits() for name, scores in self._scores.items()}

    def _unseen(self) -> Iterator[Finding]:
        for run in (self.baseline, self.candidate):
            for name in run.measures:
                if name not in self.measures:
                    yield Finding("in_one_run", evaluator=name, run=run.name)
        if self.candidate.manifest.sample is not None:
            yield Finding("samples_only", rows=len(self.candidate.rows))
        for change in self._overall:
            if skipped := len(self.paired.ids) - change.rows:
                yield Finding("both_skipped", rows=skipped, evaluator=change.subject.evaluator)

    def _flips(self, kind: str) -> pd.DataFrame:
        queries, groups = self.candidate.values("query"), self._groups.to_dict("index")
        answers = [run.values("response") for run in self.paired.runs]
        ranked = []
        for row_id, name in [key for key, flip in self.flips.items() if flip == kind]:
            old, new = (run.results_of[name][row_id] for run in self.paired.runs)
            was, now = (math.nan if result.score is None else float(result.score) for result in (old, new))
            width = (self.measures[name].high or 1) - (self.measures[name].low or 0) or 1
            in_worse_slice = any((name, column, value) in self.worse_slices for column, value in groups[row_id].items())
            texts = [words(queries[row_id], "query"), *(words(side[row_id]) for side in answers), new.reason]
            line = [row_id, name, was, now, *texts, *groups[row_id].values()]
            ranked.append((in_worse_slice, abs(now - was) / width, line))
        ranked.sort(key=lambda entry: entry[:2], reverse=True)
        columns = [*FLIP_COLUMNS, *(f"input.{c}" if c in FLIP_COLUMNS else c for c in self._groups.columns)]
        return pd.DataFrame([line for _, _, line in ranked], columns=columns)

    def __bool__(self) -> bool:
        return self.passed

    def _view(self) -> blocks.Block:
        return self.card(self._unnamed, title=blocks.worded(self.reason, self._unnamed))


def compare(
    baseline: Run | AnyPath,
    candidate: Run | AnyPath,
    margin: Margin = MARGIN,
    by: str | Iterable[str] | None = None,
    cluster: str | None = None,
    max_skipped: float = 0.1,
) -> Comparison:
    """Decide whether the candidate may ship.

    `margin` is the largest fall in pass rate to accept: one number, or a dict by evaluator in which "*" is the rest.
    `by` names the columns to slice by; None finds them. `cluster` names a column whose rows belong together, such as
    a conversation id. `max_skipped` is the share of rows that an evaluator may skip in both runs.
    """
    refuse_bad_options(max_skipped=max_skipped)
    columns = [by] if isinstance(by, str) else None if by is None else list(by)
    return Comparison(load_run(baseline), load_run(candidate), margin, columns, cluster, max_skipped)
