"""A Report: one run, its gates and its comparison, as a verdict and the sections that explain it."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from evalkit.comparison.calibration import agreements, calibrate
from evalkit.comparison.compare import Comparison
from evalkit.comparison.decision import Margin, margins_of
from evalkit.comparison.lineup import aligned
from evalkit.comparison.ranking import Ranking, runs_in
from evalkit.comparison.standard import Standard, is_experiment
from evalkit.dataset.inputs import is_no_answer
from evalkit.dataset.strict import digest
from evalkit.display import blocks, tables
from evalkit.display.wording import SENTENCES, Finding, refuse_unknown_language, say, speaking
from evalkit.errors import GateError, InputError, ServiceError
from evalkit.files import AnyPath, user_path
from evalkit.report import outputs, page, rows, sections, variants
from evalkit.report.first_screen import first_screen
from evalkit.report.reasons import reasons_for
from evalkit.report.row_index import RowIndex
from evalkit.results.labels import Labels
from evalkit.results.naming import Naming
from evalkit.results.run import Run, load_run
from evalkit.results.themes import Theme
from evalkit.settings import setting
from evalkit.store.folder import RunFolder, is_the_report_of
from evalkit.store.rankings import ranking_folder
from evalkit.store.records import LOST, SCORED

NO_BASELINE, ONE_RUN = "No baseline was given.", "There are no variants to rank."
NO_LABELS = "No row has a label. Give some in the form above, or as labels."
FEW_ROWS = 8
FEW_BYTES, BYTES_PER_ROW, BYTES_PER_BASELINE_ROW = 120_000, 2_800, 700
Class = TypeVar("Class", bound=type)


def _in_its_language(cls: Class) -> Class:
    """Have every public method word its result in the report's language."""

    def spoken(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(report: "Report", *arguments: Any, **keywords: Any) -> Any:
            with speaking(report.language):
                return method(report, *arguments, **keywords)

        return functools.wraps(method)(call)

    for name, member in vars(cls).items():
        if isinstance(member, property):
            setattr(cls, name, property(spoken(cast(Any, member.fget))))
        elif callable(member) and not name.startswith("_"):
            setattr(cls, name, spoken(member))
    return cls


@_in_its_language
class Report(blocks.Shown):
    """`gates`, `confidence` and `max_skipped` are as for `Run.gate`; the rest as for `compare`.

    A ranking or an experiment's folder keeps those that are not given, and its sections on one run are about the
    variant nearest to shipping. `language` is "en" or "ja".
    """

    def __init__(
        self,
        run: Run | Ranking | AnyPath,
        baseline: Run | AnyPath | None = None,
        gates: Iterable[str] | None = None,
        *,
        confidence: float | None = None,
        max_skipped: float | None = None,
        margin: Margin | None = None,
        by: Iterable[str] | None = None,
        cluster: str | None = None,
        labels: Mapping[str, Any] | None = None,
        allow: Iterable[str] | None = None,
        subset: bool | None = None,
        language: str = "en",
    ) -> None:
        refuse_unknown_language(language)
        self.language = language
        given = labels.items() if isinstance(labels, Mapping) else ()
        judges = {name: other for name, other in given if isinstance(other, Run)}  # shown, but they outrank nobody
        labels = {name: source for name, source in given if name not in judges} if judges else labels
        kept = run.standard if isinstance(run, Ranking) else Standard.of(run)
        self.standard = standard = kept.unless(
            gates=gates,
            confidence=confidence,
            max_skipped=max_skipped,
            margin=margin,
            by=by,
            cluster=cluster,
            allow=allow,
            subset=subset,
        )
        self.ranking = _ranking_of(run, baseline, standard, labels)
        if self.ranking:
            nearest = self.ranking.nearest
            self.run, self.gate = self.ranking.runs[nearest], self.ranking.gates[nearest]
            self.comparison, self.labels = self.ranking.comparisons.get(nearest), self.ranking.labels
        else:
            runs = [load_run(cast("Run | AnyPath", each)) for each in (baseline, run) if each]
            self.labels = Labels(runs, labels)
            self.run = runs[-1].not_sliced_by(self.labels.columns)
            margins_of(standard.margin, self.run.measures)
            self.gate = standard.gate(self.run, self.labels)
            self.comparison = self._compared(runs[0], standard) if baseline else None
        self.rivalry = self.ranking if self.ranking and self.ranking.comparisons else None  # not the baseline alone
        self.baseline = None if self.comparison is None else self.comparison.baseline
        self.folder = self.run.path  # where `write` writes
        if self.ranking:
            self.folder = self.ranking.path or ranking_folder([run.path for run in runs_in(self.ranking)])
        self._by, self._cluster = list(standard.by), standard.cluster or None
        self.slice_columns = self._by or self.run.slice_columns(self._cluster)
        self._unnamed = self.naming(row_text=False)
        self.summary = self.run.summary(self._cluster)
        self.unscored = [name for name in self.run.measures if self._scored_nothing(name)]
        self.agreements = agreements(self.run, self.labels)
        self.agreements |= {name: calibrate(self.run, name, other) for name, other in judges.items()}

    @property
    def outcome(self) -> str:
        """The worse of the gate's outcome and the comparison's, or "broken", or with neither of them "scored"."""
        found = {getattr(self.gate, "outcome", None), getattr(self.comparison, "decision", None)}
        ranked = (outcome for outcome in ("hold", "fail", "inconclusive", "ship", "pass") if outcome in found)
        return "broken" if self.unscored else next(ranked, "scored")

    @property
    def is_gated_out(self) -> bool:
        """Whether a gate is what stops the ship."""
        return self.gate is not None and self.gate.outcome == self.outcome != "pass"

    @property
    def headline(self) -> str:
        """The outcome in a few words."""
        headline = Finding(f"headline_{self.outcome}").words()
        if self.rivalry and f"variants_{self.outcome}" in SENTENCES:
            headline = Finding(f"variants_{self.outcome}", best=self.rivalry.best).words()
        if self.run.manifest.sample is None or (self.rivalry and self.run.manifest.stopped):
            return headline
        if self.run.manifest.stopped:
            return say("{headline}, stopped early, after {rows:answer}", headline=headline, rows=len(self.run.rows))
        return say("{headline}, on a sample of only {rows:answer}", headline=headline, rows=len(self.run.rows))

    @property
    def passed(self) -> bool | None:
        """None when there was neither a gate nor a baseline."""
        return None if self.gate is None and self.comparison is None else self.outcome in ("ship", "pass")

    @property
    def reasons(self) -> list[str]:
        """The sentences under the headline."""
        return [finding.words() for finding in self.findings]

    def verdict(self) -> blocks.Block:
        """The first screen, in everyday words. Folded beneath it, and as text, are the exact reasons and gate rules."""
        return first_screen(self, self._unnamed)

    def sections(self, portal_link: bool = False) -> blocks.Block:
        """All that follows the verdict, folded under headings. A section that does not apply is left out."""
        printed: list[str] = []
        html = blocks.render("sections.html", report=self, link=portal_link, absent=blocks.ABSENT, printed=printed)
        return blocks.Block(html, "\n\n".join(printed))

    def to_html(self, path: AnyPath, row_text: bool = True, portal_link: bool = False) -> Path:
        """Write the verdict and the sections as one file that is safe to send. It needs no notebook.

        As the run folder's own report.html, it brings the files for CI with it, so that they agree.
        """
        if is_the_report_of(path, self.folder) and not RunFolder(self.folder).agrees("results.json", self.fingerprint):
            outputs.write(self, self.naming(_may_show(row_text)))
        content = f"<h1>{say('May these answers ship?')}</h1>{self.verdict().html}{self.sections(portal_link).html}"
        return page.save_page(page.safe_page(content, _may_show(row_text), self.folder), path)

    def themes(self) -> blocks.Block:
        """What the regressions have in common, and what all the failures have."""
        cards: list[blocks.Block] = []
        for title, found in self.themes_by_title.items():
            cards.append(sections.themes_card(say(title), found, self._index, self._unnamed, with_examples=not cards))
        return blocks.joined(cards) if cards else blocks.absent("No row failed.")

    def agreement(self) -> blocks.Block:
        """The judge against the user's labels."""
        cards = [agreement._view() for agreement in self.agreements.values()]
        return blocks.joined(cards) if cards else blocks.absent(NO_LABELS)

    def variants(self) -> blocks.Block:
        """The ranked table, and quality against cost."""
        return variants.ranked(self.rivalry, self._unnamed) if self.rivalry else blocks.absent(ONE_RUN)

    def variants_by_slice(self) -> blocks.Block:
        """Each variant's pass rate in each slice."""
        return variants.by_slice(self.rivalry, self._unnamed) if self.rivalry else blocks.absent(ONE_RUN)

    def side_by_side(self) -> blocks.Block:
        """Each question with every variant's answer."""
        return variants.side_by_side(self.rivalry, self._unnamed) if self.rivalry else blocks.absent(ONE_RUN)

    def flaky(self, count: int = 20) -> blocks.Block:
        """How often all of a question's trials pass, and the questions that both pass and fail."""
        return variants.flaky(self.run, self._unnamed, count)

    def pass_rates(self) -> blocks.Block:
        """Each evaluator's counts, pass rate and mean score, and which labels were mistaken for which."""
        title = say("From here on, the report is about {name}.", name=self.rivalry.nearest) if self.rivalry else ""
        lines = self.rate_lines()
        for line, measure in zip(lines, self.run.measures.values(), strict=True):
            line[say("evaluator")] = sections.explained(measure)
        rates = tables.pass_rates(lines, self.run.judges, self.run.lost(), self.run.never_passed(), title)
        return blocks.joined([rates, *sections.confusions(self.run)])

    def distributions(self) -> blocks.Block:
        """A histogram of each evaluator's scores, over the baseline's. It is not one of `sections`."""
        from evalkit.report import charts  # matplotlib is slow to load

        earlier = self.baseline.by_evaluator if self.baseline else {}
        return charts.distributions(self.run.by_evaluator, self.run.measures, earlier)

    def change(self) -> blocks.Block:
        """Each evaluator's change from the baseline."""
        if self.comparison is None:
            return blocks.absent(NO_BASELINE)
        each = [Finding("margin_of", evaluator=name, margin=margin) for name, margin in self.comparison.margins.items()]
        return self.comparison.card(self._unnamed, Finding("margin", margins=each))

    def slices(self) -> blocks.Block:
        """Where the change is worst or, with no baseline, where the run is weakest."""
        slices = self.run.slices(self._by, self._cluster) if self.comparison is None else self.comparison.slices()
        return sections.slices_card(slices, self._index, self._unnamed)

    def worst_rows(self, count: int = FEW_ROWS) -> blocks.Block:
        """The rows that failed most evaluators, and by most."""
        if not (ids := self._index.find(outcome="fail")):
            return blocks.absent("No row failed.")
        notes = [say("{rows:row} failed.", rows=len(ids))]
        if len(ids) > count:
            notes.append(say("The worst {count:,} are shown.", count=count))
        return self._few_rows(ids[:count], notes, paired=False)

    def regressed_rows(self, count: int = FEW_ROWS) -> blocks.Block:
        """Rows that passed in the baseline and fail now, with both answers."""
        if self.comparison is None:
            return blocks.absent(NO_BASELINE)
        ids = list(dict.fromkeys(self.comparison.regressions()["row_id"].map(self.comparison.paired.own_ids)))
        notes = [say("{rows:row} passed an evaluator before and fail it now.", rows=len(ids))]
        if len(ids) > count:
            notes.append(say("{count} are shown, those of a worse slice and the largest falls first.", count=count))
        return self._few_rows(ids[:count], notes, paired=True)

    def rows(self) -> blocks.Block:
        """Up to 1,000 rows, the worst first, in a table that the HTML report can search and sort."""
        views = [self._index.view(row_id, paired=True) for row_id in self._index.shown]
        each = BYTES_PER_ROW + (BYTES_PER_BASELINE_ROW if self.baseline else 0)
        sample = Finding("rows_sampled", shown=len(views), all=len(self.run.rows)).words()
        notes = [sample] if len(views) < len(self.run.rows) else []
        draw = functools.partial(rows.row_table, kind="ek-browse")
        return rows.fitted(views, draw, each * max(500, len(views)), *notes)

    def provenance(self, portal_link: bool = False) -> blocks.Block:
        """The evaluators, judges, data and cost. The link to Foundry's portal encodes the subscription."""
        return sections.provenance(self.run, self.baseline, portal_link, self.agreements)

    def to_dict(self, row_text: bool = True) -> dict[str, Any]:
        """The content of results.json. Without `row_text` it names no id, and no value of a column outside `by`."""
        return outputs.results(self, self.naming(row_text))

    def write(self, row_text: bool = True) -> None:
        """Write results.json, junit.xml and summary.md in the run folder, and add the summary to GitHub's job page.

        A report in that folder that gives another verdict is removed.
        """
        summary = outputs.write(self, self.naming(_may_show(row_text)))
        if job_page := setting("GITHUB_STEP_SUMMARY"):
            with user_path(job_page).open("a", encoding="utf-8") as file:
                file.write(summary + "\n")

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for the same verdict on the same scores, in any language and with or without row text."""
        rules = [] if self.gate is None else [(rule.rule, rule.findings) for rule in self.gate.rules]
        return digest(self.findings, rules, self.summary.to_json())[:16]

    def export(self, kind: str = "xlsx") -> list[Path]:
        """Write each run's rows in its folder, as "xlsx" or "csv", with people's labels and the baseline's results."""
        runs = self.ranking.runs if self.ranking else {"": self.run}
        comparisons = self.ranking.comparisons if self.ranking else {"": self.comparison}
        written = []
        for name, run in runs.items():
            path = run.path / f"{'results' if run.manifest.sample is None else 'results-of-a-sample'}.{kind}"
            comparison = comparisons.get(name)
            written.append(run.export(path, self.labels) if comparison is None else comparison.export(path))
        return written

    def raise_unless_passed(self) -> None:
        """Raise GateError if a gate or the comparison did not pass, or ServiceError if the scoring failed."""
        lost = [f"{name}: rows {found}" for name, found in self.run.lost().items()]
        message = "\n".join([Finding("note", caution=self.headline).words(), *self.reasons, *lost])
        if self.unscored:
            raise ServiceError(message)
        if self.passed is False:
            raise GateError(message)

    def rate_lines(self) -> tables.Lines:
        """The table of pass rates, with those that labels correct."""
        return tables.rate_lines(self.summary, {name: found.figures() for name, found in self.agreements.items()})

    def __bool__(self) -> bool:
        return bool(self.passed)

    def _view(self) -> blocks.Block:
        return self.verdict()

    @functools.cached_property
    def themes_by_title(self) -> dict[str, list[Theme]]:
        """By title, those of the regressions first. The failures' are left out if they are the same."""
        worse = self.run.themes_among([] if self.comparison is None else self.comparison.regressed)
        failing = self.run.themes_among(self.run.results)
        titled = {"Answers that got worse": worse, "All failing answers": [] if failing == worse else failing}
        return {title: found for title, found in titled.items() if found}

    @functools.cached_property
    def _index(self) -> RowIndex:
        return RowIndex(self.run, self.comparison, self.labels)

    def _compared(self, baseline: Run, standard: Standard) -> Comparison:
        """The baseline's scores are held to the run's thresholds, and the report says so."""
        if baseline.path.resolve() == self.run.path.resolve():
            raise InputError(f"The baseline is the run itself ({self.run.name}). Choose an earlier run.")
        baseline, _ = aligned(self.run, baseline).values()
        comparison = Comparison(baseline, self.run, standard, self.labels)
        for name, threshold in baseline.moved_thresholds.items():
            moved = Finding("threshold_moved", evaluator=name, threshold=threshold)
            comparison.notes.append(Finding("note", caution=moved))
        return comparison

    def naming(self, row_text: bool) -> Naming:
        """What rows and groups are called in the files for CI."""
        others = self.ranking.runs.values() if self.ranking else ()
        return Naming([self.run, *filter(None, [self.baseline]), *others], self._by, row_text)

    def _scored_nothing(self, evaluator: str) -> bool:
        """Whether no row was really scored. An empty answer fails by rule, which does not show that a judge works."""
        results, answers = self.run.results_of[evaluator].values(), self.run.values("response")
        scored = [result for result in results if result.outcome in SCORED]
        if not any(result.outcome in LOST for result in results):
            return not scored
        return all(r.outcome == "fail" and r.own_verdict and is_no_answer(answers[r.row_id]) for r in scored)

    @functools.cached_property
    def findings(self) -> list[Finding]:
        """The reasons, ready to be worded."""
        return list(reasons_for(self))

    def rows_with(self, *outcomes: str) -> set[str]:
        """The ids of the rows that have one of these for any evaluator."""
        return {result.row_id for result in self.run.results if result.outcome in outcomes}

    def _few_rows(self, ids: list[str], notes: list[str], paired: bool) -> blocks.Block:
        views = [self._index.view(row_id, paired) for row_id in ids]
        return rows.fitted(views, rows.row_table, FEW_BYTES, say("{all:sentences}", all=notes))


def _may_show(row_text: bool) -> bool:
    return row_text and not os.environ.get(page.NO_ROW_TEXT)


def _ranking_of(
    run: Run | Ranking | AnyPath, baseline: Run | AnyPath | None, standard: Standard, labels: Any
) -> Ranking | None:
    if not isinstance(run, Ranking):
        return Ranking(aligned(run, baseline), standard, user_path(run), labels) if is_experiment(run) else None
    if baseline:
        raise InputError("A ranking's baseline is its first run, so the report takes no other.")
    is_as_it_was = standard == run.standard and not labels
    return run if is_as_it_was else Ranking(run.runs, standard, run.path, labels or run.labels)
