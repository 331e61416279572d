"""`compare`: may the candidate replace the baseline?"""

import difflib
import functools
from collections.abc import Iterable, Iterator

import pandas as pd

from evalkit.comparison.changes import Pairs, changes_frame, overall_changes, slice_changes
from evalkit.comparison.decision import MARGIN, Margin, decide, margins_of
from evalkit.comparison.doubts import beyond_the_sample, harms, hidden_fall, lenient_judge, mostly_skipped
from evalkit.comparison.pairing import Pairing, shared_measures
from evalkit.dataset.groups import is_named_like_a_category
from evalkit.dataset.inputs import words
from evalkit.display import blocks, tables
from evalkit.display.wording import Finding
from evalkit.errors import GateError
from evalkit.files import AnyPath
from evalkit.results.gate import refuse_bad_options
from evalkit.results.naming import Naming
from evalkit.results.run import Run, load_run
from evalkit.results.spending import spending_change
from evalkit.results.themes import themes_frame
from evalkit.store.records import Result

ANSWERS = ["baseline_response", "candidate_response"]
FLIPS = {"regressed": ("pass", "fail"), "improved": ("fail", "pass")}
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
        pairing = Pairing(baseline, candidate)
        self._own = {"baseline": baseline, "candidate": candidate}
        baseline, candidate = pairing.runs
        self.baseline, self.candidate, self.margin = baseline, candidate, margin
        self._ids, self._sides = pairing.ids, {name: pairing.sides(name) for name in self.measures}
        self._groups, one_sided = pairing.found_groups(cluster, besides=by or ())
        # A harmed row must not escape its category by being filed under another in the candidate.
        watched = self._groups.fillna(pairing.named_groups(filter(is_named_like_a_category, self._groups.columns)))
        if by is not None:  # naming columns chooses the tests, but harm in the other columns still counts
            self._groups = pairing.named_groups(by)
            watched, one_sided = self._groups.join(watched.drop(columns=one_sided)), []
        clusters = pairing.clusters(cluster)
        rates, safety, self._means, doubts = {}, {}, {}, []
        for name, (old, new) in self._sides.items():
            measure = self.measures[name]
            rates[name] = Pairs.of(old, new, measure, "pass_rate", clusters)
            if measure.safety:
                safety[name] = Pairs.of(pairing.without_silence(old), new, measure, "pass_rate", clusters)
            scores = Pairs.of(old, new, measure, "mean", clusters)
            self._means[name] = scores.levels()
            doubts.append(mostly_skipped(name, self._ids.difference(rates[name].ids), len(self._ids), max_skipped))
            doubts.append(hidden_fall(measure, rates[name], scores, self.margins[name]))
            doubts += [lenient_judge(run.by_evaluator[name], measure) for run in (baseline, candidate)]
        for name, measure in (baseline.measures | candidate.measures).items():
            if measure.safety and name not in self.measures:
                doubts.append(Finding("safety_in_one_run", evaluator=name))
        doubts += harms(rates, watched, safety, set_aside=watched.columns.difference(self._groups.columns))
        doubts += [
            Finding("stopped", run=run.name, why=run.manifest.stopped) for run in pairing.runs if run.manifest.stopped
        ]
        doubts.append(beyond_the_sample(self._own["candidate"], self.measures, cluster))
        self._overall, self._slices = overall_changes(rates, tried), slice_changes(rates, self._groups, tried)
        self.decided = decide(self._overall, self._slices, self.margins, one_sided, list(filter(None, doubts)), tried)
        self.decision = self.decided.outcome
        unseen = list(self._unseen())
        if pairing.same_answers():
            self.decided.findings.append(Finding("same_answers"))
        if unseen and self.passed:  # a ship must not sound like more than was looked at
            self.decided.findings.append(Finding("unseen", notes=unseen))
        self.cautions = [*unseen, *pairing.notes, *self._cautions()]
        if tried > 1:
            self.cautions.append(Finding("widened"))
        self.unnamed = Naming([candidate, baseline], by or (), row_text=False)

    @property
    def passed(self) -> bool:
        """Whether the candidate may ship."""
        return self.decision == "ship"

    @property
    def reason(self) -> str:
        """The decision, in one sentence."""
        return self.sentence.words()

    @property
    def sentence(self) -> Finding:
        """The decision, ready to be worded."""
        return Finding(self.decision, clauses=self.decided.findings)

    @property
    def notes(self) -> list[str]:
        """What else a reader should know, such as rows that could not be paired."""
        return [note.words() for note in self.remarks]

    @property
    def remarks(self) -> list[Finding]:
        """The notes, ready to be worded."""
        return [Finding("note", caution=caution) for caution in self.cautions]

    def summary(self) -> pd.DataFrame:
        """Per evaluator: the change in pass rate and in mean score, with 95% limits and exact McNemar p-values."""
        rates = changes_frame(self._overall).drop(columns=["column", "value"]).set_index("evaluator")
        return rates.join(pd.DataFrame.from_dict(self._means, orient="index").add_prefix("mean_"))

    def slices(self) -> pd.DataFrame:
        """The change in pass rate within each slice, worst first."""
        return changes_frame(self._slices)

    def spending(self) -> pd.DataFrame:
        """Latency, tokens and cost of an answer on each side, and the change as a share. Empty if neither run knows."""
        return spending_change(self._own["baseline"].spending, self._own["candidate"].spending)

    def prompt_diff(self) -> str:
        """The baseline's prompt against the candidate's, as a unified diff. Empty if they are equal or not known."""
        old, new = (run.manifest.variant.get("prompt") for run in self._own.values())
        if old is None or new is None:
            return ""
        return "\n".join(difflib.unified_diff(old.splitlines(), new.splitlines(), "baseline", "candidate", lineterm=""))

    def how_made(self) -> list[blocks.Block]:
        """The change in latency and cost, and in the model and the prompt, where the runs know them."""
        variants = [run.manifest.variant for run in self._own.values()]
        return [tables.spending_change(self.spending()), tables.variant_change(*variants)]

    def regressions(self) -> pd.DataFrame:
        """Rows that passed in the baseline and fail in the candidate, those of a worse slice first."""
        return self._flips(*FLIPS["regressed"])

    def improvements(self) -> pd.DataFrame:
        """Rows that failed in the baseline and pass in the candidate."""
        return self._flips(*FLIPS["improved"])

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
        return {
            (row_id, name): change
            for change, (before, after) in FLIPS.items()
            for name, (old, new) in self._sides.items()
            for row_id in self._ids[(old["outcome"] == before) & (new["outcome"] == after)]
        }

    def raise_unless_passed(self) -> None:
        """Raise GateError with the reason."""
        if not self.passed:
            raise GateError(self.reason)

    def _unseen(self) -> Iterator[Finding]:
        for run in (self.baseline, self.candidate):
            for name in run.measures:
                if name not in self.measures:
                    yield Finding("in_one_run", evaluator=name, run=run.name)
        if self.candidate.manifest.sample is not None:
            yield Finding("samples_only", rows=len(self.candidate.rows))
        for change in self._overall:
            if skipped := len(self._ids) - change.rows:
                yield Finding("both_skipped", rows=skipped, evaluator=change.subject.evaluator)

    def _cautions(self) -> Iterator[Finding]:
        for change in self._overall:
            name = change.subject.evaluator
            mean = self._means[name]
            fell = mean["high"] < 0 if self.measures[name].higher_is_better else mean["low"] > 0
            if fell and change.verdict != "worse":
                yield Finding("mean_fell", evaluator=name, change=mean["change"])
            if change.detectable > 0.1:
                yield Finding("low_power", evaluator=name)

    def _flips(self, before: str, after: str) -> pd.DataFrame:
        queries, groups = self.candidate.values("query"), self._groups.to_dict("index")
        old_answers, new_answers = self.baseline.values("response"), self.candidate.values("response")
        worse = {change.subject for change in self._slices if change.verdict == "worse"}
        ranked = []
        for name, (old, new) in self._sides.items():
            flipped = (old["outcome"] == before) & (new["outcome"] == after)
            width = (self.measures[name].high or 1) - (self.measures[name].low or 0) or 1
            for row_id, was, now, reason in zip(
                self._ids[flipped], old["score"][flipped], new["score"][flipped], new["reason"][flipped], strict=True
            ):
                in_worse_slice = any((name, column, value) in worse for column, value in groups[row_id].items())
                answers = words(old_answers[row_id]), words(new_answers[row_id])
                line = [
                    row_id,
                    name,
                    was,
                    now,
                    words(queries[row_id], "query"),
                    *answers,
                    reason,
                    *groups[row_id].values(),
                ]
                ranked.append((in_worse_slice, abs(now - was) / width, line))
        ranked.sort(key=lambda entry: entry[:2], reverse=True)
        columns = [*FLIP_COLUMNS, *(f"input.{c}" if c in FLIP_COLUMNS else c for c in self._groups.columns)]
        return pd.DataFrame([line for _, _, line in ranked], columns=columns)

    def __bool__(self) -> bool:
        return self.passed

    def _view(self) -> blocks.Block:
        title, *notes = (blocks.worded(finding, self.unnamed) for finding in [self.sentence, *self.remarks])
        return tables.changes(self.summary(), notes, title, self.decision, self.how_made())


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
