"""The form of 03_analyze.ipynb: pick runs, set the bar, read rows, write the report."""

from html import escape
from pathlib import Path

import ipywidgets as w

from evalkit.notebook.forms.base import BaseForm, checkbox, dropdown, heading, row, text_field
from evalkit.notebook.forms.explorer import Explorer
from evalkit.notebook.parameters import convert
from evalkit.report.report import Report
from evalkit.report.row_index import Browser
from evalkit.results.history import latest_run, runs
from evalkit.results.run import load_run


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
        self._ready = w.VBox(
            [
                self._verdict,
                heading("2. Read and label rows"),
                *self._explorer.widgets,
                heading("3. Share"),
                row(self._write, self._row_text, *exports),
                self._written,
            ]
        )
        return [
            heading("1. Runs and the bar to meet"),
            picker("Run", "run_dir", ("the latest", "latest")),
            picker("Baseline", "baseline", ("none", "")),
            self.bound(gates, "gates", lambda text: convert(text, list[str])),
            self.message,
            self._ready,
        ]

    def refresh(self) -> None:
        p = self.p
        self._ready.layout.display, self._written.value = "none", ""
        self._run = load_run(latest_run() if p.run_dir == "latest" else p.run_dir).with_thresholds(p.pass_marks)
        strictness = {"confidence": p.confidence, "max_skipped": p.max_skipped, "margin": p.margin}
        report = Report(self._run, p.baseline, p.gates, by=p.by, cluster=p.cluster, **strictness)
        self._verdict.value = report.verdict().html + report.pass_rates().html
        self._explorer.show(Browser(self._run, report.baseline))
        self._ready.layout.display = None

    def _write_report(self) -> None:
        from evalkit.notebook import headless

        self._written.value = "Running the saved 03_analyze.ipynb to write the report..."
        try:
            headless.analyze(self._run.path, self.p.to_dict(), Path.cwd(), self._row_text.value)
        finally:
            self._written.value = ""
        self._note_file(self._run.path / "report.html")

    def _export(self, kind: str) -> None:
        self._note_file(self._run.export(self._run.path / f"results.{kind}"))

    def _note_file(self, path: Path) -> None:
        self._written.value = f"Wrote <code>{escape(str(path))}</code>. Download it from the file list on the left."
