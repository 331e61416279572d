"""The form of 03_analyze.ipynb: pick runs, set the bar, read rows, write the report."""

import functools
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as w
import pandas as pd

from evalkit.comparison.ranking import Ranking, runs_in
from evalkit.errors import GateError, ServiceError
from evalkit.files import user_path
from evalkit.notebook.edits import remember, remembered
from evalkit.notebook.forms.base import BaseForm
from evalkit.notebook.forms.checker import Checker
from evalkit.notebook.forms.controls import (
    LANGUAGES,
    checkbox,
    dropdown,
    fold,
    heading,
    hint,
    labelled,
    link,
    offer,
    row,
    say,
    text_field,
    visible,
)
from evalkit.notebook.forms.explorer import Explorer
from evalkit.notebook.forms.outcomes import prompts_of
from evalkit.notebook.headless import Notebooks
from evalkit.notebook.options import AnalyzeOptions
from evalkit.notebook.parameters import convert
from evalkit.report.row_index import RowIndex
from evalkit.results.history import runs
from evalkit.results.labels import carry_labels_over
from evalkit.store.experiment import members_of
from evalkit.store.folder import FOR_CI, MANIFEST, REPORTS, ROWS, SCORES, RunFolder

BARS = {f"pass_rate >= {share:g}": share for share in (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99, 1)}
WITH_TEXT = "with the rows' text"
MARKED_RUN = "the run that the pass marks were chosen for"


class Form(BaseForm):
    def build(self) -> list[w.Widget]:
        self._run_choice = self.bound(dropdown(say("Run"), [], None, "520px"), "run_dir")
        self._baseline = self.bound(dropdown(say("Baseline"), [], None, "520px"), "baseline")
        bars = {say("{share:.0%} of answers pass each evaluator", share=share): rule for rule, share in BARS.items()}
        bar = next((rule for rule in self.p.gates if rule in BARS), "")
        self._bar = self.watch(dropdown(say("Target"), {say("none"): ""} | bars, bar, "520px"), self._choose_gates)
        typed = ", ".join(rule for rule in self.p.gates if rule != bar)
        example = say("such as groundedness.mean > 4, pass_rate >= 1 where suite = must-pass")
        self._gates = self.watch(text_field(say("Gates"), typed, example), self._choose_gates)
        self._rivals = w.SelectMultiple(rows=3, **labelled(say("Also rank"), "520px"))
        no_rivals = self.button(say("none"), lambda: setattr(self._rivals, "value", ()))
        subset = checkbox(say("the run is meant to cover only some of the baseline's questions"), self.p.subset)
        more = fold(
            say("Rules of your own, and more runs to rank"),
            self._gates,
            row(self.bound(self._rivals, "rivals", list), no_rivals),
            self.bound(subset, "subset"),
        )
        more.selected_index = 0 if typed or self.p.rivals or self.p.subset else None
        self._verdict, self._written, self._prompt = w.HTML(), w.HTML(), w.HTML()
        self._variant = self.watch(dropdown(say("Variant"), [], None, "520px"), self._show_rows)
        self._explorer, self._was_latest = Explorer(self, self._show_labels, self._hold_the_run), False
        self._checker = Checker(self, self._show_marks)
        self._unmark = self.button(say("Go back to the run's own thresholds"), self._drop_pass_marks)
        self._row_text = checkbox(say("with the rows' text"), remembered(WITH_TEXT, True))
        self.watch(self._row_text, lambda: remember(WITH_TEXT, self._row_text.value), self._written)
        chosen = self.p.language if self.p.language in LANGUAGES.values() else "en"
        language = self.bound(dropdown(say("Report in"), LANGUAGES, chosen, "240px"), "language")
        write = self.button(say("Write the report"), self._write_report, primary=True, beside=self._written)
        exports = [
            self.button(say("Export {kind}", kind=kind), functools.partial(self._export, kind), beside=self._written)
            for kind in ("xlsx", "csv")
        ]
        sharing = [
            heading(say("3. Share")),
            row(language, self._row_text),
            row(write, hint(say("from this notebook as it was last saved"))),
            self._written,
            row(*exports, hint(say("every row, with its text and scores"))),
        ]
        reading = [heading(say("2. Read and label rows")), self._variant, self._prompt, *self._explorer.widgets]
        self._ready = w.VBox([self._verdict, self._unmark, self._checker, *reading, *sharing])
        return [
            heading(say("1. Runs, and the target to meet")),
            self._run_choice,
            row(self._baseline, hint(say("An earlier run, which this one must not fall behind"))),
            self._bar,
            more,
            self.message,
            self._ready,
            link(say("Score another version"), "02_run.ipynb"),
        ]

    def _choose_gates(self) -> None:
        rules = [self._bar.value, *convert(self._gates.value, list[str])]
        self.edit(gates=list(dict.fromkeys(filter(None, rules))))

    def edit(self, **values: Any) -> None:
        if "pass_marks" in values:
            remember(MARKED_RUN, str(self._folder))
        self._was_latest &= "run_dir" not in values
        super().edit(**values)

    def _hold_the_run(self, is_labelling: bool) -> None:
        """While its sample is labelled the run is named, so that no newer one takes its place, even under Run All."""
        if is_labelling and self.p.run_dir == "latest":
            self.edit(run_dir=str(self._folder))
            self._was_latest = True
        elif not is_labelling and self._was_latest:
            self.edit(run_dir="latest")

    def files(self) -> list[Path]:
        o = AnalyzeOptions.of(self.p)
        named = [user_path(folder) / SCORES for folder in [o.run_dir, o.baseline, *o.rivals] if folder]
        folders = sorted(found.parent for found in Path("runs").rglob(MANIFEST))
        return [*named, *(folder / name for folder in folders for name in (ROWS, SCORES))]

    def refresh(self) -> None:
        options = AnalyzeOptions.of(self.p)
        found = runs().dropna(subset="name")
        self._list_runs(options, found)
        try:
            self._folder = options.folder()
            if "pass_marks" in self.p.edited and remembered(MARKED_RUN, "") != str(self._folder):
                return self._drop_pass_marks()
            self._chosen = options.run()
            for run in runs_in(self._chosen):
                carry_labels_over(run, map(RunFolder, found["path"]))
            self._show_labels()
        except Exception:
            self._ready.layout.display = "none"
            raise
        visible(self._unmark, "pass_marks" in self.p.edited)
        ranking = self._report.ranking
        names = list(ranking.runs) if ranking else []
        is_kept = self._variant.value in names  # a gate may change the winner, but not the rows that are being read
        with self.quietly():
            offer(self._variant, list(zip(names, names, strict=True)))
            if ranking and not is_kept:
                self._variant.value = ranking.nearest
        visible(self._variant, bool(names))
        self._show_rows()
        self._ready.layout.display = None

    def _show_rows(self) -> None:
        report, name = self._report, self._variant.value
        run, comparison = report.run, report.comparison
        if report.ranking:
            run, comparison = report.ranking.runs[name], report.ranking.comparisons.get(name)
        self._prompt.value = prompts_of({name or "": run.manifest.variant})
        self._explorer.show(RowIndex(run, comparison, report.labels))

    def _show_labels(self) -> None:
        """Decide again, with the labels as they stand. What was written before is out of date."""
        chosen, self._written.value = self._chosen, ""
        if isinstance(chosen, Ranking):
            chosen = Ranking(chosen.runs, chosen.standard, chosen.path)
        self._report = AnalyzeOptions.of(self.p).report(chosen)
        totals = self._report.variants() if self._report.ranking else self._report.pass_rates()
        self._verdict.value = self._report.verdict().html + totals.html
        self._checker.show(self._report.comparison, self._report.ranking.nearest if self._report.ranking else "")

    def _show_marks(self) -> None:
        self._show_labels()
        self._explorer.show_row()

    def _drop_pass_marks(self) -> None:
        self.p.reset("pass_marks")
        self._redraw()

    def _list_runs(self, options: AnalyzeOptions, found: pd.DataFrame) -> None:
        parents = dict.fromkeys(Path(path).parent for path in found["path"])
        members = {parent: held.folders for parent in parents if (held := members_of(parent))}
        variants = {parent / inner: name for parent in members for name, inner in members[parent].items()}
        listed = {line["path"]: _caption(line, variants.get(Path(line["path"]))) for line in found.to_dict("records")}
        experiments = {str(parent): say("{path} (all its variants)", path=parent) for parent in members}

        def choices(captions: dict[str, str], chosen: list[str]) -> list[tuple[str, str]]:
            return [(captions.get(path, path), path) for path in dict.fromkeys([*captions, *chosen])]

        with self.quietly():
            offer(self._run_choice, choices({"latest": say("the latest")} | experiments | listed, [options.run_dir]))
            offer(self._baseline, choices({"": say("none")} | listed, [options.baseline]))
            self._rivals.options = choices(listed, options.rivals)
            self._run_choice.value, self._baseline.value = options.run_dir, options.baseline
            self._rivals.value = options.rivals

    def _write_report(self) -> None:
        report, folder, parameters, row_text = self._report, self._folder, self._values, self._row_text.value
        name = REPORTS[0] if row_text else REPORTS[1]

        def write() -> None:
            self._written.value = say("Running the saved 03_analyze.ipynb to write the report...")
            earlier = {path: path.read_bytes() for file in (name, *FOR_CI) if (path := report.folder / file).exists()}
            try:
                with Notebooks(Path.cwd()) as notebooks:
                    error = notebooks.analyze(folder, parameters, row_text, name)
                is_verdict = isinstance(error, GateError) or (report.unscored and isinstance(error, ServiceError))
                if error and not is_verdict:
                    raise error
            except Exception:
                (report.folder / name).unlink(missing_ok=True)  # it would stop at the cell that failed
                if RunFolder(report.run.path).stamp() == report.run.stamp:
                    for path, content in earlier.items():
                        path.write_bytes(content)
                raise
            self._note_files(report.folder / name)

        self.in_background(write, beside=self._written)

    def _export(self, kind: str) -> None:
        self._note_files(*self._report.export(kind))

    def _note_files(self, *paths: Path) -> None:
        written = ", ".join(f"<code>{escape(str(path))}</code>" for path in paths)
        self._written.value = say("Wrote {files}. Download from the file list on the left.", files=written)


def _caption(run: dict[Any, Any], variant: str | None) -> str:
    facts = ", ".join(filter(None, [run["data"], run["answered_by"], run["note"]]))
    return f"{f'{variant}: ' if variant else ''}{run['path']} ({facts})"
