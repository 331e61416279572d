"""A Report: one run, its gates and its comparison, as a verdict and the sections that the analysis notebook shows."""

import functools
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

import pandas as pd

from evalkit.comparison.compare import Comparison
from evalkit.comparison.decision import MARGIN, Margin, margins_of
from evalkit.comparison.ranking import Ranking, Standard, named_runs
from evalkit.dataset.inputs import is_no_answer
from evalkit.display import blocks, tables
from evalkit.display.wording import Finding, Names, counted
from evalkit.errors import GateError, InputError, ServiceError
from evalkit.files import AnyPath, user_path
from evalkit.report import charts, ci, rows, sections, variants
from evalkit.report.row_index import RowIndex
from evalkit.results.naming import Naming
from evalkit.results.run import Run, load_run
from evalkit.results.spending import headline_figures
from evalkit.settings import setting
from evalkit.store.experiment import members_of
from evalkit.store.folder import RunFolder
from evalkit.store.records import LOST, SCORED

HEADLINES = {
    "ship": "Ship: the new version is no worse than the margin allows",
    "hold": "Hold: the new version is worse where it matters",
    "inconclusive": "Inconclusive: not enough evidence to ship",
    "pass": "Passed: every quality bar is met",
    "fail": "Hold: a quality bar is not met",
    "broken": "No verdict: the scoring failed",
    "scored": "Scored, with no gate or baseline to decide by",
}
AMONG_VARIANTS = {
    "ship": "Ship: {best}",
    "hold": "Hold: no variant may ship",
    "fail": "Hold: no variant may ship",
    "inconclusive": "Inconclusive: no variant has shown enough to ship",
}
NO_BASELINE, ONE_RUN = "No baseline was given.", "There are no variants to rank."
FEW_ROWS, MOST_ROWS = 8, 1000
FEW_BYTES, BYTES_PER_ROW = 120_000, 2_800


class Report(blocks.Shown):
    """`gates`, `confidence` and `max_skipped` are as for `Run.gate`; the rest as for `compare`.

    Of a ranking or an experiment's folder, the sections on one run are about the variant nearest to shipping.
    """

    def __init__(
        self,
        run: Run | Ranking | AnyPath,
        baseline: Run | AnyPath | None = None,
        gates: Iterable[str] = (),
        *,
        confidence: float | None = None,
        max_skipped: float = 0.1,
        margin: Margin = MARGIN,
        by: Iterable[str] | None = None,
        cluster: str | None = None,
    ) -> None:
        standard = Standard(gates, confidence or None, max_skipped, margin, by, cluster or None)  # type: ignore[arg-type]
        self.comparison: Comparison | None = None
        self.ranking = _ranking_of(run, baseline, standard)
        if self.ranking:
            standard, nearest = self.ranking.standard, self.ranking.nearest
            self.run, self.gate = self.ranking.runs[nearest], self.ranking.gates[nearest]
            self.comparison = self.ranking.comparisons.get(nearest)
        else:
            self.run = load_run(cast("Run | AnyPath", run))
            margins_of(margin, self.run.measures)
            self.gate = standard.gate(self.run)
            self.comparison = self._compared(load_run(baseline), standard) if baseline else None
        self.baseline = None if self.comparison is None else self.comparison.baseline
        self.folder = (self.ranking and self.ranking.path) or self.run.path  # where `write` writes
        self._by, self._cluster = list(standard.by), standard.cluster
        self._unnamed = self._naming(row_text=False)
        self.summary = self.run.summary(self._cluster)
        self.unscored = [name for name in self.run.measures if self._scored_nothing(name)]

    @property
    def outcome(self) -> str:
        """The worse of the gate's outcome and the comparison's, as a key of HEADLINES."""
        found = {getattr(self.gate, "outcome", None), getattr(self.comparison, "decision", None)}
        ranked = (outcome for outcome in ("hold", "fail", "inconclusive", "ship", "pass") if outcome in found)
        return "broken" if self.unscored else next(ranked, "scored")

    @property
    def headline(self) -> str:
        """The outcome in a few words."""
        headline = HEADLINES[self.outcome]
        if self._variants:
            headline = AMONG_VARIANTS.get(self.outcome, headline).format(best=self._variants.best)
        if self.run.manifest.sample is None or (self._variants and self.run.manifest.stopped):
            return headline
        sample = "stopped early, after" if self.run.manifest.stopped else "on a sample of only"
        return f"{headline}, {sample} {counted(len(self.run.rows), 'row')}"

    @property
    def passed(self) -> bool | None:
        """None when there was neither a gate nor a baseline."""
        return None if self.gate is None and self.comparison is None else self.outcome in ("ship", "pass")

    @property
    def reasons(self) -> list[str]:
        """The sentences under the headline."""
        return [finding.words() for finding in self._findings()]

    def verdict(self) -> blocks.Block:
        """The headline, its reasons, and each gate rule."""
        parts = [] if self.gate is None else [blocks.table(self.gate.lines())]
        tone = "fail" if self.unscored else self.outcome
        neutral = [finding.words(self._unnamed) for finding in self._findings()]
        lead = blocks.replaceable("\n".join(self.reasons), "\n".join(neutral))
        return blocks.card(self.headline, parts, [f"{self.run.headline}."], tone, lead)

    def variants(self) -> blocks.Block:
        """The ranked table, and quality against cost."""
        return variants.ranked(self._variants, self._unnamed) if self._variants else blocks.absent(ONE_RUN)

    def variants_by_slice(self) -> blocks.Block:
        """Each variant's pass rate in each slice."""
        return variants.by_slice(self._variants, self._unnamed) if self._variants else blocks.absent(ONE_RUN)

    def side_by_side(self) -> blocks.Block:
        """Each question with every variant's answer."""
        return variants.side_by_side(self._variants, self._unnamed) if self._variants else blocks.absent(ONE_RUN)

    def flaky(self, count: int = 20) -> blocks.Block:
        """The questions whose repeats both pass and fail."""
        return variants.flaky(self.run, self._unnamed, count)

    def pass_rates(self) -> blocks.Block:
        """Each evaluator's counts, pass rate and mean score."""
        title = f"From here on, the report is about {self._variants.nearest}." if self._variants else ""
        return tables.pass_rates(self.summary, self.run.judges, self.run.lost(), title)

    def distributions(self) -> blocks.Block:
        """A histogram of each evaluator's scores, over the baseline's, and which labels were mistaken for which."""
        earlier = self.baseline.by_evaluator if self.baseline else {}
        drawn = charts.distributions(self.run.by_evaluator, self.run.measures, earlier)
        tables = sections.confusions(self.run)
        return blocks.card(parts=[drawn, *tables]) if tables else drawn

    def change(self) -> blocks.Block:
        """Each evaluator's change from the baseline."""
        if self.comparison is None:
            return blocks.absent(NO_BASELINE)
        each = [Finding("margin_of", evaluator=name, margin=margin) for name, margin in self.comparison.margins.items()]
        notes = [Finding("margin", margins=each), *self.comparison.remarks]
        worded = [blocks.worded(note, self._unnamed) for note in notes]
        return tables.changes(self.comparison.summary(), worded, more=self.comparison.how_made())

    def slices(self) -> blocks.Block:
        """Where the change is worst or, with no baseline, where the run is weakest."""
        if self.comparison is not None:
            return sections.changes_by_slice(self.comparison.slices(), self._unnamed)
        return sections.rates_by_slice(self.run.slices(self._by, self._cluster), self._unnamed)

    def worst_rows(self, count: int = FEW_ROWS) -> blocks.Block:
        """The rows that failed most evaluators, and by most."""
        failed = self._rows_with("fail")
        ids = [row_id for row_id in self._index.worst_first if row_id in failed]
        return self._few_rows(ids, count, "failed", paired=False)

    def regressed_rows(self, count: int = FEW_ROWS) -> blocks.Block:
        """Rows that passed in the baseline and fail now, with both answers."""
        if self.comparison is None:
            return blocks.absent(NO_BASELINE)
        ids = list(dict.fromkeys(self.comparison.regressions()["row_id"]))
        return self._few_rows(ids, count, "passed an evaluator before and fail it now", paired=True)

    def rows(self) -> blocks.Block:
        """Up to 1,000 rows, failures first, in a table that the HTML report can search and sort."""
        views = [self._index.view(row_id) for row_id in self._index.worst_first[:MOST_ROWS]]
        table, notes = rows.row_table(views, BYTES_PER_ROW * max(500, len(views)), "ek-browse")
        if len(views) < len(self.run.rows):
            sampled = f"A sample: {len(views):,} of {len(self.run.rows):,} rows, failures first."
            notes.insert(0, f"{sampled} The figures above cover all rows.")
        return blocks.card(parts=[table], notes=notes)

    def provenance(self, portal_link: bool = False) -> blocks.Block:
        """The evaluators, judges, data and cost. The link to Foundry's portal encodes the subscription."""
        return sections.provenance(self.run, self.baseline, portal_link)

    def to_dict(self, row_text: bool = True) -> dict[str, Any]:
        """The content of results.json. Without `row_text` it names no id, and no value of a column outside `by`."""
        names = self._naming(row_text)
        content: dict[str, Any] = {
            "metrics": self.summary["mean"].to_dict(),
            "passed": self.passed,
            "total_examples": len(self.run.rows),
            "sample": self.run.manifest.sample is not None,
            "failed_examples": len(self._rows_with("fail")),
            "incomplete_examples": len(self._rows_with(*LOST)),
            "outcome": self.outcome,
            "verdict": " ".join([f"{self.headline}.", *(finding.words(names) for finding in self._findings())]),
            "evaluators": self.summary.assign(judge=list(self.run.judges.values())).to_dict("index"),
            "gates": [],
            "comparison": None,
            "usage": self.run.usage,
            "generation": headline_figures(self.run.spending),
            "stopped": bool(self.run.manifest.stopped),
        }
        if self.ranking:
            content |= variants.as_json(self.ranking, names)
        if self.gate is not None:
            content["gates"] = self.gate.to_frame().drop(columns="lost_rows").reset_index().to_dict("records")
        if self.comparison is not None:
            content["comparison"] = {
                "decision": self.comparison.decision,
                "reason": self.comparison.sentence.words(names),
                "evaluators": self.comparison.summary().to_dict("index"),
                "worse_slices": _worse_slices(self.comparison, names).to_dict("records"),
                "spending": self.comparison.spending().to_dict("index"),
                "notes": [note.words(names) for note in self.comparison.remarks],
            }
        return json.loads(json.dumps(content), parse_constant=lambda _: None)  # JSON has no NaN or infinity

    def write(self, row_text: bool = True) -> None:
        """Write results.json, junit.xml and summary.md in the run folder, and add the summary to GitHub's job page."""
        row_text = row_text and not os.environ.get(ci.NO_ROW_TEXT)
        names = self._naming(row_text)
        folder, summary = RunFolder(self.folder), self._markdown(names)
        for run in self.ranking.runs.values() if self.ranking else [self.run]:
            if RunFolder(run.path).stamp() != run.stamp:
                raise InputError(f"The scores in {run.name} have changed since it was opened. Load the run again.")
        folder.write("results.json", [json.dumps(self.to_dict(row_text), ensure_ascii=False, indent=2), "\n"])
        folder.write("junit.xml", [ci.junit(self.run.manifest.name, list(self._cases(names)))])
        folder.write("summary.md", [summary])
        if job_page := setting("GITHUB_STEP_SUMMARY"):
            with user_path(job_page).open("a", encoding="utf-8") as page:
                page.write(summary + "\n")

    def raise_unless_passed(self) -> None:
        """Raise GateError if a gate or the comparison did not pass, or ServiceError if the scoring failed."""
        lost = [f"{name}: rows {found}" for name, found in self.run.lost().items()]
        message = "\n".join([f"{self.headline}.", *self.reasons, *lost])
        if self.unscored:
            raise ServiceError(message)
        if self.passed is False:
            raise GateError(message)

    def __bool__(self) -> bool:
        return bool(self.passed)

    def _view(self) -> blocks.Block:
        return self.verdict()

    @functools.cached_property
    def _index(self) -> RowIndex:
        return RowIndex(self.run, self.baseline)

    @property
    def _variants(self) -> Ranking | None:
        return self.ranking if self.ranking and self.ranking.comparisons else None

    def _compared(self, baseline: Run, standard: Standard) -> Comparison:
        """The baseline's scores are held to the run's thresholds, and the report says so."""
        if baseline.path.resolve() == self.run.path.resolve():
            raise InputError(f"The baseline is the run itself ({self.run.name}). Choose an earlier run.")
        moved = {
            name: m.threshold
            for name, m in self.run.measures.items()
            if name in baseline.measures and m.threshold not in (None, baseline.measures[name].threshold)
        }
        aligned = baseline.with_thresholds(moved)
        comparison = standard.compare(aligned, self.run)
        comparison.cautions += [Finding("threshold_moved", evaluator=name, threshold=to) for name, to in moved.items()]
        return comparison

    def _naming(self, row_text: bool) -> Naming:
        others = self.ranking.runs.values() if self.ranking else ()
        return Naming([self.run, *filter(None, [self.baseline]), *others], self._by, row_text)

    def _scored_nothing(self, evaluator: str) -> bool:
        """Whether no row was really scored. An empty answer fails by rule, which does not show that a judge works."""
        results = self.run.by_evaluator[evaluator]["outcome"]
        if not results.isin(LOST).any():
            return not results.isin(SCORED).any()
        answers = self.run.values("response")
        scored = (r for r in self.run.results if r.evaluator == evaluator and r.outcome in SCORED)
        return all(r.outcome == "fail" and r.own_verdict and is_no_answer(answers[r.row_id]) for r in scored)

    def _findings(self) -> Iterator[Finding]:
        if self.unscored:
            yield Finding("unscored", evaluators=self.unscored)
        if self._variants and self.comparison is not None:
            yield from self._variants.findings
            yield Finding("variant_decision", name=self._variants.nearest, decision=self.comparison.sentence)
        elif self.comparison is not None:
            old = self.comparison.baseline
            yield Finding(
                "against", run=old.name, data=old.manifest.data_name, clauses=self.comparison.decided.findings
            )
        if self.gate is not None:
            rules, unmet = len(self.gate.rules), [rule.rule for rule in self.gate.rules if rule.outcome != "pass"]
            yield Finding("bars_unmet" if unmet else "all_bars_met", met=rules - len(unmet), rules=rules, unmet=unmet)
        if self.passed is None and not self.unscored:
            good = self._rows_with("pass") - self._rows_with("fail", *LOST)
            yield Finding("answers_passed", count=len(good), rows=len(self.run.rows))
        if unchecked := len(self.run.rows) - len(self._rows_with(*SCORED, *LOST)):
            yield Finding("unchecked", rows=unchecked)
        if lost := self._rows_with(*LOST):
            yield Finding("lost", rows=len(lost))

    def _rows_with(self, *outcomes: str) -> set[str]:
        return {result.row_id for result in self.run.results if result.outcome in outcomes}

    def _few_rows(self, ids: list[str], count: int, what: str, paired: bool) -> blocks.Block:
        table, notes = rows.row_table([self._index.view(row_id, paired) for row_id in ids[:count]], FEW_BYTES)
        order = "those of a worse slice and the largest falls" if paired else "the worst"
        shown = f"; {count} are shown, {order} first" if len(ids) > count else ""
        return blocks.card(parts=[table], notes=[f"{counted(len(ids), 'row')} {what}{shown}.", *notes])

    def _markdown(self, names: Names) -> str:
        lines = {"Gates": [] if self.gate is None else self.gate.lines(), "Pass rates": tables.rate_lines(self.summary)}
        if self._variants:
            lines = {"Variants": tables.ranking_lines(self._variants.summary(), self._variants.best), **lines}
        notes = [f"{self.run.headline}.", *tables.judge_notes(self.run.judges)]
        if self.comparison is not None:
            worse = _worse_slices(self.comparison, names)
            lines["Change from the baseline"] = tables.change_lines(self.comparison.summary())
            lines["Latency and cost"] = tables.spending_lines(self.comparison.spending())
            lines["Slices that got worse"] = sections.slice_lines(worse.head(20), Names())
            notes += [note.words(names) for note in self.comparison.remarks]
        return ci.markdown(self.headline, [finding.words(names) for finding in self._findings()], lines, notes)

    def _cases(self, names: Names) -> Iterator[ci.Case]:
        """JUnit's test cases, of which one fails exactly when the command's exit code is not 0."""
        for name, line in self.summary.to_dict("index").items():
            yield ci.Case("scoring", str(name), "error" if name in self.unscored else "", ci.COUNTS.format_map(line))
        for rule in [] if self.gate is None else self.gate.rules:
            status = "" if rule.outcome == "pass" else "failure"
            yield ci.Case("gate", rule.rule, status, f"{rule.outcome}: {rule.reason}")
        if self.comparison is not None:
            status = "" if self.comparison.passed else "failure"
            yield ci.Case(
                "comparison", f"against {self.comparison.baseline.name}", status, self.comparison.sentence.words(names)
            )


def _ranking_of(run: Any, baseline: Run | AnyPath | None, standard: Standard) -> Ranking | None:
    """A ranking keeps its own options, apart from those that the report is given."""
    if not isinstance(run, Ranking):
        is_experiment = not isinstance(run, Run) and members_of(run)
        return Ranking(named_runs(filter(None, [baseline, run])), standard, user_path(run)) if is_experiment else None
    if baseline:
        raise InputError("A ranking's baseline is its first run, so the report takes no other.")
    given = {name: value for name, value in vars(standard).items() if value != getattr(Standard(), name)}
    return Ranking(run.runs, replace(run.standard, **given), run.path) if given else run


def _worse_slices(comparison: Comparison, names: Names) -> pd.DataFrame:
    worse = comparison.slices().query("verdict == 'worse'")
    return worse.assign(
        column=list(map(names.column, worse["column"])), value=list(map(names.group, worse["column"], worse["value"]))
    )
