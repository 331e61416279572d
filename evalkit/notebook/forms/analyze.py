"""The form of 03_analyze.ipynb: pick runs, set the bar, read rows, write the report."""

from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as w

from evalkit.notebook.forms.base import LABEL, BaseForm, checkbox, dropdown, heading, row, text_field
from evalkit.notebook.forms.explorer import Explorer
from evalkit.notebook.headless import Notebooks
from evalkit.notebook.options import AnalyzeOptions
from evalkit.notebook.parameters import convert
from evalkit.report.row_index import RowIndex
from evalkit.results.history import runs
from evalkit.store.experiment import members_of


class Form(BaseForm):
    def build(self) -> list[w.Widget]:
        p = self.p
        found = runs().dropna(subset="name")
        listed = [(_caption(line), line["path"]) for line in found.to_dict("records")]
        parents = dict.fromkeys(str(Path(path).parent) for _, path in listed)
        experiments = [(f"{path} (all its variants)", path) for path in parents if members_of(path)]

        def picker(label: str, name: str, *first: tuple[str, str]) -> w.Widget:
            options, value = [*first, *listed], getattr(p, name)
            options += [] if value in [path for _, path in options] else [(value, value)]
            return self.bound(dropdown(label, options, value, "520px"), name)

        gates = text_field("Gates", ", ".join(p.gates), "such as pass_rate >= 0.8, relevance.mean >= 4")
        self._verdict, self._written = w.HTML(), w.HTML()
        self._explorer = Explorer(self)
        self._row_text = checkbox("with the rows' text", True)
        self._write = self.button(
            "Write the report", lambda: self.in_background(self._write_report, [self._write]), primary=True
        )
        exports = [self.button(f"Export {kind}", lambda kind=kind: self._export(kind)) for kind in ("xlsx", "csv")]  # type: ignore[misc]
        sharing = [heading("3. Share"), row(self._write, self._row_text, *exports), self._written]
        self._ready = w.VBox([self._verdict, heading("2. Read and label rows"), *self._explorer.widgets, *sharing])
        return [
            heading("1. Runs and the bar to meet"),
            picker("Run", "run_dir", ("the latest", "latest"), *experiments),
            picker("Baseline", "baseline", ("none", "")),
            *([self._rivals(listed)] if "rivals" in p.to_dict() else []),
            self.bound(gates, "gates", lambda text: convert(text, list[str])),
            self.message,
            self._ready,
        ]

    def refresh(self) -> None:
        self._ready.layout.display, self._written.value = "none", ""
        options = AnalyzeOptions.of(self.p)
        report = options.report(options.run())
        self._run, self._folder = report.run, report.folder
        totals = report.variants() if report.ranking else report.pass_rates()
        self._verdict.value = report.verdict().html + totals.html
        self._explorer.show(RowIndex(self._run, report.comparison))
        self._ready.layout.display = None

    def _rivals(self, listed: list[tuple[str, str]]) -> w.Widget:
        options = listed + [(path, path) for path in self.p.rivals if path not in [path for _, path in listed]]
        layout = {"width": "520px", "max_width": "98%"}
        choice = w.SelectMultiple(
            options=options, value=self.p.rivals, description="Also rank", rows=3, style=LABEL, layout=layout
        )
        return row(self.bound(choice, "rivals", list), self.button("None", lambda: setattr(choice, "value", ())))

    def _write_report(self) -> None:
        self._written.value = "Running the saved 03_analyze.ipynb to write the report..."
        try:
            with Notebooks(Path.cwd()) as notebooks:
                notebooks.analyze(self._folder, self.p.to_dict(), self._row_text.value)
        finally:
            self._written.value = ""
        self._note_file(self._folder / "report.html")

    def _export(self, kind: str) -> None:
        self._note_file(self._run.export(self._run.path / f"results.{kind}"))

    def _note_file(self, path: Path) -> None:
        self._written.value = f"Wrote <code>{escape(str(path))}</code>. Download it from the file list on the left."


def _caption(run: dict[Any, Any]) -> str:
    facts = ", ".join(filter(None, [run["data"], run["answered_by"], run["note"]]))
    return f"{run['path']} ({facts})"
