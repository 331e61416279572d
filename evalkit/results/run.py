"""A Run: a folder of results, and the questions that can be asked of it. It needs no network and no model."""

import copy
import dataclasses
import functools
from collections.abc import Collection, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import pandas as pd

from evalkit.dataset.dataset import Dataset
from evalkit.dataset.fields import Row, field_value
from evalkit.dataset.groups import repeats_a_grade, slice_fields, with_objects_opened
from evalkit.dataset.repeats import questions_of
from evalkit.dataset.slots import references_in
from evalkit.dataset.spending import figure_in, recorded_spending
from evalkit.dataset.trials import Trials, trials_in
from evalkit.display import blocks, tables
from evalkit.display.wording import Finding, say
from evalkit.errors import InputError
from evalkit.files import AnyPath
from evalkit.results import frames, reliability
from evalkit.results.gate import Gate, gate_of
from evalkit.results.labels import Label, Labels
from evalkit.results.slices import weak_spots
from evalkit.results.spending import spending_frame, with_recorded
from evalkit.results.spreadsheet import export
from evalkit.results.summary import lost_rows, measure_named, summarize
from evalkit.results.themes import Theme, themes_frame, themes_of
from evalkit.results.units import Rows, questions_in
from evalkit.store.folder import Manifest, RunFolder
from evalkit.store.records import SCORED, TOKENS, Measure, Result

SEVERITY = {"skipped": 0, "pass": 1, "missing": 2, "error": 3, "fail": 4}


class Run(blocks.Shown):
    """Every row has exactly one result for each evaluator."""

    def __init__(self, folder: RunFolder, manifest: Manifest, rows: Mapping[str, Row] | None = None) -> None:
        """`rows` are the folder's, where the caller has them already."""
        self.path, self.manifest = folder.path, manifest
        self.measures = {measure.name: measure for measure in manifest.measures}
        self.stamp = folder.stamp()
        self.stored_rows = rows or folder.rows(manifest.row_count)  # all of them, even for a sample
        generated, stored = folder.generated(), folder.results()
        tried = self.stored_rows.keys() if manifest.sample is None else set(manifest.sample)
        self.rows = {key: row for key, row in self.stored_rows.items() if key in tried}
        for key in generated.keys() & tried:
            self.rows[key] = self.rows[key] | generated[key].columns
        self.answered = {key: answer.spent for key, answer in generated.items()}  # what each generated answer took
        self.data = Dataset(list(self.rows.values()), f"Run {self.name!r}", [], range(1, len(self.rows) + 1), "row")
        # Formats 1 and 2 did not record which columns are older than generated answers, so any of them may be.
        is_unrecorded = manifest.older_columns is None and "identity" in manifest.variant
        self.data.older_columns = self.data.columns if is_unrecorded else manifest.older_columns or ()
        self.results = [
            stored.get((row_id, m.name))
            or Result(row_id, m.name, m.metric, "missing", threshold=m.threshold, judge=m.judge, version=m.version)
            for row_id in self.rows
            for m in manifest.measures
        ]
        self._spent = folder.usage()
        # What Foundry itself reported: ids, its own counts and the portal link. Empty for a local run.
        self.service: dict[str, Any] = folder.state().get("service", {})

    @functools.cached_property
    def name(self) -> str:
        """The folder's name."""
        return self.path.resolve().name

    @property
    def report_url(self) -> str | None:
        """The run in Foundry's portal. The link encodes the subscription, so reports leave it out by default."""
        return self.service.get("report_url")

    @property
    def result_counts(self) -> dict[str, int] | None:
        """Foundry's own totals, in which a passed row can hide an error. Decide by `summary`."""
        return self.service.get("result_counts")

    @property
    def usage(self) -> dict[str, Any]:
        """Calls and tokens spent, the cost of all but the `uncosted` calls, and how many results were reused."""
        costs = [usage.cost for usage in self._spent if usage.cost is not None]
        return {
            "calls": sum(usage.calls for usage in self._spent),
            **{kind: sum(getattr(usage, kind) for usage in self._spent) for kind in TOKENS},
            "cost": round(sum(costs), 9) if costs else None,
            "uncosted": sum(usage.calls for usage in self._spent if usage.cost is None),
            "reused": sum(result.reused for result in self.results),
        }

    @functools.cached_property
    def spending(self) -> pd.DataFrame:
        """For each row, the seconds, tokens and cost of its answer: as it was generated, or as its file records."""
        frame = spending_frame(self.answered, self._spent, self._ids, self.manifest.variant.get("prices"))
        if self.is_generated:
            return frame
        was_cut = any(isinstance(note, Finding) and note.kind == "turns_scored" for note in self.manifest.notes)
        return with_recorded(frame, recorded_spending(self.groupable, self.manifest.roles, was_cut))

    def flaky(self) -> pd.DataFrame:
        """The questions whose trials both pass and fail an evaluator, the most evenly split first."""
        return frames.flaky(self.by_evaluator, pd.Series(self.trial_groups), self.values("query"))

    def pass_k(self, evaluator: str | None = None) -> pd.DataFrame:
        """By k, the chance that all of k trials of a question pass, and that any does. By default, every evaluator."""
        names = [self.measure(evaluator).name] if evaluator else self.measures
        return reliability.pass_k(reliability.tallies(self.outcomes(names), self.trial_groups))

    def to_frame(self) -> pd.DataFrame:
        """One line per row, evaluator and metric."""
        return frames.long_frame(self.results)

    def to_wide(self, reasons: bool = False, beside: Mapping[str, Mapping[str, Any]] | None = None) -> pd.DataFrame:
        """One line per row: the input columns, `evaluator.score` and `evaluator.outcome`, then any `beside` by id."""
        parts = ["score", "outcome", "reason"] if reasons else ["score", "outcome"]
        added = {f"{name}.{part}": frame[part] for name, frame in self.by_evaluator.items() for part in parts}
        added |= {column: pd.Series(cells, dtype=object) for column, cells in (beside or {}).items()}
        rows = self.data.to_frame().set_axis(self._ids)
        clashes = {column: f"input.{column}" for column in rows.columns if column in added or column == "row_id"}
        return rows.rename(columns=clashes).assign(**added).reset_index()

    def export(self, path: AnyPath, labels: Mapping[str, Any] | Labels | None = None) -> Path:
        """Write the wide table, with reasons and people's labels, as .csv or .xlsx. `labels` are as for `gate`."""
        return export(self.to_wide(reasons=True, beside=Labels.of([self], labels).columns_for(self)), path)

    @functools.cached_property
    def by_evaluator(self) -> dict[str, pd.DataFrame]:
        """Each evaluator's results, indexed by row id."""
        long = self.to_frame()
        parts = long[long["primary"]].groupby("evaluator", sort=False)
        return {str(name): part.set_index("row_id") for name, part in parts}

    @functools.cached_property
    def results_of(self) -> dict[str, dict[str, Result]]:
        """The same without pandas, which is slow on many small runs: by evaluator, then by row id."""
        return {name: {r.row_id: r for r in self.results if r.evaluator == name} for name in self.measures}

    def results_for(self, row_id: str) -> list[Result]:
        """One row's result from each evaluator."""
        return [results[row_id] for results in self.results_of.values()]

    def outcomes(
        self, evaluators: Iterable[str], labels: Mapping[str, Mapping[str, Label]] | None = None
    ) -> dict[str, str]:
        """Each row's worst outcome among these evaluators. It passes if it passed each that applied."""
        worst = dict.fromkeys(self.rows, "skipped")
        for name in evaluators:
            labelled = (labels or {}).get(name, {})
            for row_id, result in self.results_of[name].items():
                outcome = result.outcome
                if row_id in labelled and outcome != "skipped":
                    outcome = "pass" if labelled[row_id].passed else "fail"
                if SEVERITY[outcome] > SEVERITY[worst[row_id]]:
                    worst[row_id] = outcome
        return worst

    def summary(self, cluster: str | None = None) -> pd.DataFrame:
        """Counts, pass rate and mean of the scored rows, with 95% limits that allow for errored and missing rows."""
        return summarize(self.by_evaluator, self.measures, self.clusters(cluster))

    def gate(
        self,
        *rules: str | Iterable[str],
        confidence: float | None = None,
        max_skipped: float = 0.1,
        cluster: str | None = None,
        labels: Mapping[str, Any] | Labels | None = None,
    ) -> Gate:
        """Test rules such as "groundedness.pass_rate >= 0.8", "pass^4 >= 0.2" or "latency.p95 <= 2".

        A rule that ends like "where suite = must-pass" tests that slice.

        With `confidence`, and always on a sample of the rows, the interval has to clear the bar. `labels` are as for
        `compare`, and outrank the judge in a rule on a pass rate.
        """
        texts = [text for rule in rules for text in ([rule] if isinstance(rule, str) else rule)]
        return gate_of(self, texts, confidence, max_skipped, cluster, labels)

    @property
    def unanswered(self) -> int:
        """How many of its experiment's questions its file of answers has no row for."""
        notes = [note for note in self.manifest.notes if isinstance(note, Finding)]
        return sum(note.facts["questions"] for note in notes if note.kind == "questions_unanswered")

    def slices(self, by: str | Iterable[str] | None = None, cluster: str | None = None) -> pd.DataFrame:
        """Each slice's pass rate against the other rows'. `weak` marks the gaps that are more than chance."""
        columns = [by] if isinstance(by, str) else by or self.slice_columns(cluster)
        return weak_spots(self.by_evaluator, self.measures, self.groups(columns), self.clusters(cluster))

    def themes(self) -> pd.DataFrame:
        """The failures grouped by what went wrong, the largest group first."""
        return themes_frame(self.themes_among(self.results))

    def themes_among(self, results: Iterable[Result]) -> list[Theme]:
        """Those of the failures among these results, ready to be worded."""
        failures = [result for result in results if result.outcome == "fail"]
        texts = {role: self.values(role) for role in ("query", "response", "context", "ground_truth")}
        return themes_of(failures, texts, self.groups(self.slice_columns()))

    def confusion(self, evaluator: str = "label_match") -> pd.DataFrame:
        """How many rows of each expected label, down the side, were given each label, along the top."""
        self.measure(evaluator)
        table = frames.confusion(self.by_evaluator[evaluator], self.values("ground_truth"))
        if table is None:
            raise InputError(f"{evaluator!r} compared no labels. A confusion table is for label_match.")
        return table

    def with_thresholds(self, thresholds: Mapping[str, float] | None = None, /, **more: float) -> Self:
        """The same scores under other pass marks. It makes no call and leaves the folder as it is."""
        moved = with_thresholds(self.measures, {**(thresholds or {}), **more})
        if not moved:
            return self
        results = [_rejudged(r, moved[r.evaluator]) if r.evaluator in moved else r for r in self.results]
        return self._changed(measures=self.measures | moved, results=results)

    @property
    def moved_thresholds(self) -> dict[str, float | None]:
        """Those that are not the ones it was scored with."""
        now = {name: measure.threshold for name, measure in self.measures.items()}
        return {m.name: now[m.name] for m in self.manifest.measures if now[m.name] != m.threshold}

    def measure(self, evaluator: str) -> Measure:
        """An evaluator's scale, pass mark and judge."""
        return measure_named(evaluator, self.measures)

    def values(self, role: str) -> dict[str, Any]:
        """Each row's query, response, context or ground_truth, by row id; None where it has none."""
        field = self.manifest.roles.get(role)
        return {row_id: field and field_value(row, field) for row_id, row in self.rows.items()}

    def rearranged(self, places: Mapping[str, int]) -> Self:
        """A run with a row for each id, taken from the row at that index. It leaves the folder as it is."""
        ids = list(self.rows)
        sources = {row_id: ids[at] for row_id, at in places.items()}
        if list(sources) == list(sources.values()) == ids:
            return self
        results: list[Result] = []
        for new, old in sources.items():
            own = self.results_for(old)
            results += own if new == old else (dataclasses.replace(result, row_id=new) for result in own)
        return self._changed(
            rows={new: self.rows[old] for new, old in sources.items()},
            data=self.data.only(list(places.values())),
            results=results,
            answered={new: self.answered[old] for new, old in sources.items() if old in self.answered},
        )

    def with_the_rest_missing(self) -> "Run":
        """A sample as a run of all its data, under the thresholds that it was scored with."""
        return Run(RunFolder(self.path), dataclasses.replace(self.manifest, sample=None), self.stored_rows)

    def on_questions(self, questions: Collection[str]) -> Self:
        """The part of the run that answers these questions, with all their repeats."""
        return self.rearranged({key: at for at, key in enumerate(self.rows) if self.questions[key] in questions})

    @functools.cached_property
    def questions(self) -> dict[str, str]:
        """For each row, the id that it would have without repeats."""
        return dict(zip(self.rows, questions_of(self.data, list(self.rows)), strict=True))

    @functools.cached_property
    def groupable(self) -> Dataset:
        """The data, in which the fields of metadata that was saved as JSON text can be named too."""
        opened = with_objects_opened(self.data.rows, self.manifest.roles.values())
        return dataclasses.replace(self.data, rows=opened) if opened else self.data

    def slice_columns(self, cluster: str | None = None) -> list[str]:
        """The columns that hold categories."""
        return [field for field in self._slice_fields if not (cluster and f"{field}.".startswith(f"{cluster}."))]

    def not_sliced_by(self, columns: Iterable[str]) -> Self:
        """For columns that grade the answers, and so would fake a change."""
        graded = set(map(self.data.find_field, columns))
        if not graded or graded.isdisjoint(self._slice_fields):
            return self
        return self._changed(_slice_fields=[field for field in self._slice_fields if field not in graded])

    @functools.cached_property
    def _slice_fields(self) -> list[str]:
        mappings = [entry.get("data_mapping") or {} for entry in self.manifest.definition.get("testing_criteria", [])]
        recorded = references_in([mapping.get(role) for mapping in mappings for role in ("score", "reason")])
        scores = [found.removeprefix("item.") for found in recorded]
        fields = slice_fields(self.groupable.rows, [*self.manifest.roles.values(), *scores])
        return [field for field in fields if not (figure_in(field) or repeats_a_grade(field, scores))]

    def groups(self, columns: Iterable[str]) -> pd.DataFrame:
        """These columns as text, indexed by row id."""
        return frames.groups_frame(self.groupable, self._ids, columns)

    def group_of(self, column: str) -> dict[str, str]:
        """One of them, by row id. It is kept, since a baseline is asked for it once for each rival."""
        data = self.groupable
        return data.once(("group", column), lambda: dict(zip(self.rows, frames.group_texts(data, column), strict=True)))

    def clusters(self, column: str | None) -> pd.Series | None:
        """A number for each independent unit: a value of the column, or else a conversation, or else a question."""
        if column := column or self.manifest.roles.get("cluster"):
            return frames.cluster_codes(self.groups([column])[column])
        codes, distinct = pd.factorize(pd.Series(self.units))
        return pd.Series(codes, self._ids) if len(distinct) < len(codes) else None

    @functools.cached_property
    def trials(self) -> Trials | None:
        return trials_in(self.data, self.manifest.roles)

    @functools.cached_property
    def units(self) -> dict[str, Hashable]:
        """Each row's question, which its repeats share."""
        return dict(zip(self.rows, questions_in(self.to_pair, self.trials), strict=True))

    @property
    def to_pair(self) -> Rows:
        return Rows(self.data, list(self.rows), self.manifest.roles)

    @functools.cached_property
    def trial_groups(self) -> dict[str, str]:
        """A name for each row's question. Under another filter or prompt, it is no trial of the same thing."""
        if not self.trials:
            first: dict[Hashable, str] = {}
            return {row_id: first.setdefault(unit, row_id) for row_id, unit in self.units.items()}
        settings = [self.group_of(column).values() for column in self.trials.settings]
        return dict(zip(self.rows, map(", ".join, zip(self.trials.questions, *settings, strict=True)), strict=True))

    @property
    def is_generated(self) -> bool:
        return bool(self.answered or self.manifest.variant)

    @property
    def headline(self) -> str:
        """The run's name, size and data."""
        facts = {"name": self.name, "rows": len(self.rows), "data": self.manifest.data_name}
        if self.manifest.sample is None:
            said = say("Run {name}: {rows:row} of {data}", **facts)
        else:
            said = say("Run {name}: a sample of {rows:row} of {data}", **facts)
        if self.manifest.made_by:
            said += say(", answered by {model}", model=self.manifest.made_by)
        if reused := sum(result.reused for result in self.results):
            said += say(", with {reused:score} reused from the cache", reused=reused)
        if self.manifest.stopped:
            said += say(". Stopped early: {why}", why=self.manifest.stopped)
        return said

    @property
    def judges(self) -> dict[str, str]:
        """Who scored each evaluator."""
        return {name: measure.judge for name, measure in self.measures.items()}

    def models(self, evaluator: str) -> set[str]:
        """The models that the judge's replies named. Empty where none did."""
        return {result.model for result in self.results_of[evaluator].values()} - {""}

    def lost(self) -> dict[str, str]:
        """For each evaluator that has any, its rows without a result and the causes, which may quote row text."""
        return {name: rows for name, results in self.by_evaluator.items() if (rows := lost_rows(results))}

    def never_passed(self) -> list[Finding]:
        """For each evaluator that failed every row it scored, a row to look at. The cause is often a wrong column."""
        found = []
        for name, results in self.results_of.items():
            scored = [result for result in results.values() if result.outcome in SCORED]
            if len(scored) > 2 and all(result.outcome == "fail" for result in scored):
                found.append(Finding("never_passed", evaluator=name, ids=[scored[0].row_id], reason=scored[0].reason))
        return found

    @functools.cached_property
    def _ids(self) -> pd.Index:
        return pd.Index(list(self.rows), name="row_id")

    def _changed(self, **attributes: Any) -> Self:
        """A copy, which works out again whatever was derived from the rows and results."""
        changed = copy.copy(self)
        for name, member in vars(Run).items():
            if isinstance(member, functools.cached_property) and name != "_slice_fields":
                vars(changed).pop(name, None)
        vars(changed).update(attributes)
        return changed

    def _view(self) -> blocks.Block:
        lines = tables.rate_lines(self.summary())
        return tables.pass_rates(lines, self.judges, self.lost(), self.never_passed(), self.headline)


def load_run(path: AnyPath | Run) -> Run:
    """Open a run folder. A Run is returned as it is."""
    if isinstance(path, Run):
        return path
    folder = RunFolder(path)
    return Run(folder, folder.existing_manifest())


def with_thresholds(measures: Mapping[str, Measure], thresholds: Mapping[str, float]) -> dict[str, Measure]:
    """The measures that `thresholds` names, with those pass marks."""
    moved = {}
    for name, threshold in thresholds.items():
        m = measure_named(name, measures)
        if m.yes_or_no or m.low is None or m.high is None:
            raise InputError(f"{name!r} answers yes or no, or has no known scale, so its threshold cannot move.")
        if not isinstance(threshold, int | float) or not m.low <= threshold <= m.high:
            raise InputError(f"The threshold of {name!r} must be from {m.low:g} to {m.high:g}; found {threshold!r}.")
        moved[name] = dataclasses.replace(m, threshold=threshold)
    return moved


def _rejudged(result: Result, measure: Measure) -> Result:
    outcome = result.outcome
    if outcome in SCORED and result.score is not None and not result.own_verdict:
        outcome = "pass" if measure.passes(result.score) else "fail"
    return dataclasses.replace(result, outcome=outcome, threshold=measure.threshold)
