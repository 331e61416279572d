"""`compare`: may the candidate replace the baseline?"""

import difflib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.comparison.changes import Subject, changes_frame
from evalkit.comparison.decision import MARGIN, Margin
from evalkit.comparison.evidence import Evidence
from evalkit.comparison.paired_runs import PairedRuns, shared_measures
from evalkit.comparison.people import Estimate, People
from evalkit.comparison.standard import Standard
from evalkit.dataset.inputs import words
from evalkit.display import blocks, tables
from evalkit.display.wording import Finding, Names, listed, sentences
from evalkit.errors import GateError
from evalkit.files import AnyPath
from evalkit.results.labels import Labels
from evalkit.results.models import model_cautions
from evalkit.results.naming import Naming
from evalkit.results.run import Run, load_run
from evalkit.results.spending import spending_change
from evalkit.results.spreadsheet import export
from evalkit.results.summary import measure_named
from evalkit.results.themes import themes_frame
from evalkit.store.records import Result

ANSWERS = ["baseline_response", "candidate_response"]
FLIP_COLUMNS = ["row_id", "evaluator", "baseline_score", "candidate_score", "query", *ANSWERS, "reason"]


class Comparison(blocks.Shown):
    """Two runs paired by row id. `decision` is "ship", "hold" or "inconclusive", and `reason` says why.

    Where the candidate is one of several variants `tried`, each claim takes more evidence.
    """

    def __init__(self, baseline: Run, candidate: Run, standard: Standard, labels: Labels, tried: int = 1) -> None:
        baseline, candidate = (run.not_sliced_by(labels.columns) for run in (baseline, candidate))
        self.measures = shared_measures(baseline.measures, candidate.measures)
        self.paired = PairedRuns(baseline, candidate, self.measures, standard.cluster or None, standard.subset)
        self.baseline, self.candidate = self.paired.runs
        self._as_given, self._tried, self.labels = (baseline, candidate), tried, labels
        self._evidence = evidence = Evidence(self.paired, self.measures, standard, labels, tried, candidate)
        self.margins, self._groups, self._scores = evidence.margins, evidence.groups, evidence.scores
        self._overall, self._slices = evidence.judged.overall, evidence.judged.slices
        self.worse_slices = {change.subject for change in self._slices if change.verdict == "worse"}
        self.decided = evidence.decision()
        self.decision = self.decided.outcome
        if self.paired.same_answers():
            self.decided.findings.append(Finding("same_answers"))
        if "length" not in standard.allow and (length := evidence.answers.length_change()):
            self.decided.findings.append(length)
        # A ship must not sound like more than was looked at.
        if unseen := list(self._unseen() if self.passed else self.paired.coverage.notes(self.measures)):
            self.decided.findings.append(Finding("unseen", notes=unseen))
        self.decided.findings.extend(Finding("cautioned", caution=one) for one in model_cautions(self._as_given))
        self._unnamed = Naming([self.candidate, self.baseline], standard.by, row_text=False)

    @property
    def passed(self) -> bool:
        """Whether the candidate may ship."""
        return self.decision == "ship"

    @property
    def reason(self) -> Finding:
        """The decision in one sentence, and whether people have checked it."""
        return sentences(Finding(self.decision, clauses=self.decided.findings), *self.checks or [Finding("no_person")])

    @property
    def checks(self) -> list[Finding]:
        """What people's labels say, for each evaluator that has any."""
        checks = [found for people in self._evidence.people.values() for found in people.findings()]
        return checks + [sign for sign in (self._evidence.signs if checks else ()) if sign.kind == "vouched_for"]

    @property
    def deciding_evaluator(self) -> str:
        """The one that the judge's verdict turns on."""
        blamed = [*self._evidence.judged.worse, *self._evidence.judged.harms]
        closest = min(self._overall, key=lambda change: change.limits["low"] + self.margins[change.subject.evaluator])
        return [*blamed, closest.subject][0].evaluator

    def people(self, evaluator: str) -> People:
        return self._evidence.people[measure_named(evaluator, self.measures).name]

    def answer_changes(self) -> pd.DataFrame:
        """On each side, the share of answers of each kind that evaluators may pass, and the median length."""
        return self._evidence.answers.frame()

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
        for column, figure in {"by_labels": "value", "by_labels_low": "low", "by_labels_high": "high"}.items():
            rates[column] = [getattr(self.by_people.get(name), figure, math.nan) for name in rates.index]
        return rates.join(pd.DataFrame.from_dict(self._means, orient="index").add_prefix("mean_"))

    def slices(self) -> pd.DataFrame:
        """The change in pass rate within each slice, worst first."""
        return changes_frame(self._slices)

    def rows_in(self, subject: Subject) -> list[str]:
        """The candidate's rows that a line of `slices` counts."""
        pairs = next(change for change in self._slices if change.subject == subject).pairs
        return list(dict.fromkeys(filter(None, map(self.paired.own_ids.get, pairs.ids))))

    def groups_for(self, subject: Subject) -> pd.DataFrame:
        """Each row's groups, as the verdict on that subject saw them."""
        is_only_watched = subject.column and subject not in self.worse_slices
        return self._evidence.watched if is_only_watched else self._groups

    def spending(self) -> pd.DataFrame:
        """Latency, tokens and cost of a compared answer on each side, and the change as a share. It may be empty."""
        sides = zip(self._as_given, zip(*self.paired.partners, strict=True), strict=True)
        return spending_change(*(run.spending.loc[sorted(set(ids))] for run, ids in sides))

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

    def export(self, path: AnyPath) -> Path:
        """As `Run.export` for the candidate, with the baseline's answers and results, and the rows that changed."""
        beside: dict[str, dict[str, Any]] = self.labels.columns_for(self.candidate)
        for name in self.measures:
            old = self.baseline.results_of[name]
            beside[f"{name}.change"] = {row_id: self.flips.get((row_id, name)) for row_id in old}
            beside[f"{name}.baseline_score"] = {row_id: result.score for row_id, result in old.items()}
            beside[f"{name}.baseline_outcome"] = {row_id: result.outcome for row_id, result in old.items()}
        beside |= self.labels.columns_for(self.baseline, "baseline_label")
        beside["baseline_response"] = self.baseline.values("response")
        wide = self.candidate.to_wide(reasons=True, beside=beside).set_index("row_id")
        own = [row_id for row_id in self._as_given[1].rows if row_id in self.pair_of]
        return export(wide.loc[[self.pair_of[row_id] for row_id in own]].set_axis(pd.Index(own, name="row_id")), path)

    def themes(self) -> pd.DataFrame:
        """The regressions grouped by what went wrong, the largest group first."""
        return themes_frame(self._as_given[1].themes_among(self.regressed))

    @property
    def regressed(self) -> list[Result]:
        """The candidate's results that fail where the baseline's passed."""
        results = self._as_given[1].results
        return [r for r in results if self.flips.get((self.pair_of.get(r.row_id, ""), r.evaluator)) == "regressed"]

    @functools.cached_property
    def pair_of(self) -> dict[str, str]:
        """For each of the candidate's rows, the pair to show: one that got worse, if it is in several."""
        own_ids = self.paired.own_ids
        worse = [key for (key, _), flip in self.flips.items() if flip == "regressed"]
        return {own_ids[key]: key for key in [*reversed(own_ids), *worse]}

    @property
    def by_people(self) -> dict[str, Estimate]:
        """By evaluator, the overall change by people's labels, where they show it."""
        estimates = {name: self.people(name).estimates.get(Subject(name)) for name in self.measures}
        return {name: estimate for name, estimate in estimates.items() if estimate}

    @property
    def gain(self) -> float:
        """The changes in pass rate added up, each by people's labels where they show it."""
        judged = {change.subject.evaluator: change.change for change in self._overall}
        return sum((judged | {name: found.value for name, found in self.by_people.items()}).values())

    @property
    def overruled(self) -> list[str]:
        """The evaluators whose judge gives a change that people's labels rule out."""
        return [name for name, found in self.by_people.items() if found.rules_out_the_judge]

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

    @functools.cached_property
    def _means(self) -> dict[str, dict[str, float]]:
        return {name: scores.levels() | scores.limits() for name, scores in self._scores.items()}

    def _unseen(self) -> Iterator[Finding]:
        yield from self.paired.coverage.notes(self.measures)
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
        flipped = [key for key, flip in self.flips.items() if flip == kind]
        groups = self._groups.loc[list({row_id for row_id, _ in flipped})].to_dict("index")
        queries = self.candidate.values("query")
        answers = [run.values("response") for run in self.paired.runs]
        ranked = []
        for row_id, name in flipped:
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
    *,
    labels: Mapping[str, Any] | None = None,
    allow: str | Iterable[str] = (),
    subset: bool = False,
) -> Comparison:
    """Decide whether the candidate may ship.

    `margin` is the largest fall in pass rate to accept: one number, or a dict by evaluator in which "*" is the rest.
    `by` names the columns to slice by; None finds them. `cluster` names a column whose rows belong together, such as
    a conversation id. `max_skipped` is the share of rows that an evaluator may skip in both runs.

    `labels` gives, by evaluator, a sheet, a file, a column or a list of them. Those saved in the form are always used.
    `allow` names the changes in the answers that are meant, such as "refusals". With `subset`, the candidate is meant
    to cover only some of the baseline's questions.
    """
    runs = [load_run(baseline), load_run(candidate)]
    standard = Standard().unless(
        margin=margin, by=by, cluster=cluster, max_skipped=max_skipped, allow=allow, subset=subset
    )
    return Comparison(runs[0], runs[1], standard, Labels(runs, labels))
