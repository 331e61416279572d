"""The form of 03_analyze.ipynb: pick runs, set the bar, read rows, write the report."""

from html import escape
from pathlib import Path

import ipywidgets as w

from evalkit.notebook.forms.base import BaseForm, checkbox, dropdown, heading, row, text_field
from evalkit.notebook.forms.explorer import Explorer
from evalkit.notebook.headless import Notebooks
from evalkit.notebook.options import AnalyzeOptions
from evalkit.notebook.parameters import convert
from evalkit.report.row_index import RowIndex
from evalkit.results.history import runs


class Form(BaseForm):
    def build(self) -> list[w.Widget]:
        p = self.p
        found = runs().dropna(subset="name")
        listed = [(f"{line['path']} ({line['data']})", line["path"]) for line in found.to_dict("records")]

        def picker(label: str, name: str, default: tuple[str, str]) -> w.Widget:
            options, value = [default, *listed], getattr(p, name)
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
            picker("Run", "run_dir", ("the latest", "latest")),
            picker("Baseline", "baseline", ("none", "")),
            self.bound(gates, "gates", lambda text: convert(text, list[str])),
            self.message,
            self._ready,
        ]

    def refresh(self) -> None:
        self._ready.layout.display, self._written.value = "none", ""
        options = AnalyzeOptions.of(self.p)
        self._run = options.run()
        report = options.report(self._run)
        self._verdict.value = report.verdict().html + report.pass_rates().html
        self._explorer.show(RowIndex(self._run, report.baseline))
        self._ready.layout.display = None

    def _write_report(self) -> None:
        self._written.value = "Running the saved 03_analyze.ipynb to write the report..."
        try:
            with Notebooks(Path.cwd()) as notebooks:
                notebooks.analyze(self._run.path, self.p.to_dict(), self._row_text.value)
        finally:
            self._written.value = ""
        self._note_file(self._run.path / "report.html")

    def _export(self, kind: str) -> None:
        self._note_file(self._run.export(self._run.path / f"results.{kind}"))

    def _note_file(self, path: Path) -> None:
        self._written.value = f"Wrote <code>{escape(str(path))}</code>. Download it from the file list on the left."
