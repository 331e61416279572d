"""Can this judge be trusted? Set it against people's labels, or against another judge."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from evalkit.dataset.ids import comparable
from evalkit.dataset.inputs import words
from evalkit.display import blocks, tables
from evalkit.display.wording import Finding, listed, restated, say
from evalkit.errors import InputError
from evalkit.results.labels import AT_RANDOM, Label, Labels, Reading
from evalkit.results.run import Run
from evalkit.results.summary import corrected_rate
from evalkit.stats.agreement import Threshold, better_threshold, cohens_kappa, confusion
from evalkit.stats.intervals import exact_interval
from evalkit.store.records import SCORED

FEWEST_TO_CORRECT = 10  # labels, before the corrected rate stands in a verdict


class Agreement(blocks.Shown):
    """A judge against a reference, on the rows that both gave a verdict."""

    def __init__(
        self, run: Run, evaluator: str, labels: Mapping[str, Label], reference: str, notes: Iterable[Finding] = ()
    ) -> None:
        self._notes = list(notes)
        self.run, self.measure, self.reference = run, run.measure(evaluator), reference
        judged = _scored(run, evaluator)
        ids = judged.index[judged.index.isin(list(labels))]
        if ids.empty:
            raise InputError(
                f"No row that {evaluator} scored has a label. ek.sample_to_label(run) draws rows to label."
            )
        self._table = table = pd.DataFrame(
            {
                "judge_passed": judged["outcome"][ids] == "pass",
                "judge_score": judged["score"][ids],
                "reference_passed": [labels[row_id].passed for row_id in ids],
                "reference_score": pd.Series([labels[row_id].score for row_id in ids], index=ids, dtype=float),
                "reason": judged["reason"][ids],
            }
        )
        self.rows, self.unjudged = len(ids), len(labels) - len(ids)
        self.confusion = confusion(table["judge_passed"], table["reference_passed"])
        self.accuracy = float((table["judge_passed"] == table["reference_passed"]).mean())
        self.kappa = cohens_kappa(self.confusion)
        # Bare verdicts stand in for scores, turned so that agreement is positive on a lower-is-better scale too.
        verdicts = table["reference_passed"] * (1.0 if self.measure.higher_is_better else -1.0)
        theirs = table["reference_score"] if table["reference_score"].notna().all() else verdicts
        varied = table["judge_score"].nunique() > 1 and theirs.nunique() > 1
        self.pearson = float(table["judge_score"].corr(theirs)) if varied else math.nan
        self.spearman = float(table["judge_score"].corr(theirs, method="spearman")) if varied else math.nan
        self._passed = int((judged["outcome"] == "pass").sum()), len(judged)
        self._drawn = table[[labels[row_id].chosen == AT_RANDOM for row_id in ids]]  # others would bias the rate
        drawn = dict(zip(self._drawn.index, self._drawn["reference_passed"], strict=True))
        self.corrected_pass_rate, self.low, self.high = corrected_rate(judged, drawn)
        self._better = self._better_threshold()
        # The pass mark that agrees clearly better with the labels than the present one, if any does.
        self.threshold = self._better and self._better.value

    def pass_rates(self) -> pd.DataFrame:
        """The judge's rate, the labels' own, and the judge's corrected by the labels, with 95% limits."""
        labelled = int(self._drawn["reference_passed"].sum()), len(self._drawn)
        lines = {
            name: [total, passed / total if total else math.nan, *exact_interval(passed, total)]
            for name, (passed, total) in {"judge alone": self._passed, "labels alone": labelled}.items()
        }
        lines["judge corrected by labels"] = [self._passed[1], self.corrected_pass_rate, self.low, self.high]
        return pd.DataFrame.from_dict(lines, orient="index", columns=["rows", "pass_rate", "low", "high"])

    def disagreements(self) -> pd.DataFrame:
        """Rows where verdict or score differs: opposite verdicts first, then by the size of the gap."""
        table = self._table
        gap = (table["judge_score"] - table["reference_score"]).abs()
        opposite = table["judge_passed"] != table["reference_passed"]
        from_threshold = (table["judge_score"] - (self.measure.threshold or 0)).abs()
        ranked = table.assign(opposite=opposite, gap=gap.fillna(from_threshold))
        ranked = ranked[opposite | (gap > 0)].sort_values(["opposite", "gap"], ascending=False).drop(columns="opposite")
        for role in ("query", "response"):
            values = self.run.values(role)
            ranked[role] = [words(values[row_id], role) for row_id in ranked.index]
        return ranked.reset_index()

    def _better_threshold(self) -> Threshold | None:
        if self.measure.yes_or_no or self.measure.low is None:
            return None
        fixed = [row_id for row_id, result in self.run.results_of[self.measure.name].items() if result.own_verdict]
        table = self._table.drop(fixed, errors="ignore").sort_index()  # no threshold moves those
        sign = 1 if self.measure.higher_is_better else -1
        verdicts = (table[column].to_numpy(bool) for column in ("judge_passed", "reference_passed"))
        found = better_threshold(sign * table["judge_score"].to_numpy(float), *verdicts)
        return found and found._replace(value=sign * found.value)

    def figures(self) -> dict[str, float]:
        """The corrected pass rate with its limits, and the labels behind it."""
        corrected = {"pass_rate": self.corrected_pass_rate, "low": self.low, "high": self.high}
        return corrected | {"agreement": self.accuracy, "rows": self.rows, "random_rows": len(self._drawn)}

    def _view(self) -> blocks.Block:
        who = {"name": self.measure.name, "judge": say(self.measure.judge), "reference": say(self.reference)}
        counts = {"share": self.accuracy, "rows": self.rows}
        title = say("{name}: {judge} agrees with {reference} on {share:.0%} of {rows:row}", **who, **counts)
        figures = {"kappa": self.kappa, "pearson": self.pearson, "spearman": self.spearman}
        written = {name: say("undefined") if math.isnan(value) else f"{value:.2f}" for name, value in figures.items()}
        notes = [
            say("Cohen's kappa {kappa}; correlation {pearson} (Pearson), {spearman} (Spearman).", **written),
            say("The corrected rate covers the scored rows, and holds only if the labelled rows were drawn at random."),
        ]
        if better := self._better:
            call = f'run.with_thresholds({{"{self.measure.name}": {better.value}}})'
            notes.insert(0, Finding("better_threshold", better=better, call=call).words())
        if picked := self.rows - len(self._drawn):
            notes.append(say("The pass rates leave out {rows:row} labelled outside the random sample.", rows=picked))
        if self.unjudged:
            notes.append(say("Left out: {rows:label} on rows that the judge did not score.", rows=self.unjudged))
        return blocks.card(title, self._tables(), [*notes, *(note.words() for note in self._notes)])

    def _tables(self) -> Iterator[blocks.Block]:
        """The verdicts against each other, the pass rates, and the worst disagreements."""
        counts = self.confusion.rename(
            index=lambda verdict: f"{say('judge')}: {say(verdict)}",
            columns=lambda verdict: f"{say('reference')}: {say(verdict)}",
        )
        yield blocks.table(counts.reset_index(names="").to_dict("records"), kind="ek-narrow")
        rates = []
        for name, line in self.pass_rates().to_dict("index").items():
            rate = {say("pass rate (95% interval)"): tables.with_interval(line, "pass_rate")}
            rates.append({say("source"): say(str(name)), **rate, say("rows"): f"{line['rows']:,}"})
        yield blocks.table(rates, kind="ek-narrow")
        differing = [
            {say("row"): line["row_id"], say("question"): line["query"], say("answer"): line["response"]}
            | {say(side): _side(line[f"{side}_passed"], line[f"{side}_score"]) for side in ("judge", "reference")}
            | {say("the judge's reason"): restated(line["reason"])}
            for line in self.disagreements().head(5).to_dict("records")
        ]
        quoting = [say("row"), say("question"), say("answer"), say("the judge's reason")]
        yield blocks.table(differing, private=quoting, kind="ek-peek")


def _side(passed: bool, score: float) -> blocks.Block:
    outcome = "pass" if passed else "fail"
    return blocks.badge(outcome, "" if math.isnan(score) else f"{say(outcome)} {score:.3g}")


def calibrate(
    run: Run,
    evaluator: str,
    labels: Any = None,
    *,
    column: str | None = None,
    id_column: str | None = None,
    passing: Collection[Any] | None = None,
) -> Agreement:
    """Measure a judge against `labels`, which are verdicts (pass, fail) or scores on the evaluator's scale.

    `labels` is a column of the run's data; a file or DataFrame (with `column` and `id_column`, if they are not
    "label" and "row_id"); a dict by row id; a list of those; another judge's Run of the same answers; or None for
    those saved in the form. `passing` lists the values that pass, where the labels have words of their own.
    """
    if isinstance(labels, Run):
        return Agreement(run, evaluator, _other_judge(run, labels, evaluator), labels.measure(evaluator).judge)
    given = {} if labels is None else {evaluator: labels}
    found = Labels([run], given, Reading(column, id_column, passing, is_alone=labels is not None))
    return Agreement(run, evaluator, found.on(run, evaluator), "the labels", found.notes(evaluator))


def agreements(run: Run, labels: Labels) -> dict[str, Agreement]:
    """For each evaluator that has a label on a row that it scored."""
    found = {name: labels.on(run, name) for name in run.measures}
    return {
        name: Agreement(run, name, its_labels, "the labels", labels.notes(name))
        for name, its_labels in found.items()
        if its_labels and _scored(run, name).index.isin(list(its_labels)).any()
    }


def _other_judge(run: Run, other: Run, evaluator: str) -> dict[str, Label]:
    ours, theirs = run.measure(evaluator), other.measure(evaluator)
    if (ours.low, ours.high, ours.threshold) != (theirs.low, theirs.high, theirs.threshold):
        raise InputError(
            f"{evaluator} has another scale or threshold in run {other.name!r}. with_thresholds aligns thresholds."
        )
    answers, others = run.values("response"), other.values("response")
    if differing := [key for key in others if key in answers and comparable(answers[key]) != comparable(others[key])]:
        raise InputError(
            f"Run {other.name!r} is about different answers than run {run.name!r} scored (rows "
            f"{listed(differing, 5)}), so it cannot show how good the judge is. To compare prompts, use ek.compare."
        )
    scored = (result for result in other.results_of[evaluator].values() if result.outcome in SCORED)
    return {result.row_id: Label(result.outcome == "pass", result.score) for result in scored}


def _scored(run: Run, evaluator: str) -> pd.DataFrame:
    results = run.by_evaluator[evaluator]
    return results[results["outcome"].isin(SCORED)]
