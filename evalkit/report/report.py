"""A Report: one run, its gates and its comparison, as a verdict and the sections that the analysis notebook shows."""

import functools
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evalkit.comparison.compare import Comparison, compare
from evalkit.display import blocks, tables
from evalkit.errors import GateError, InputError, ServiceError, counted, listed
from evalkit.report import charts, ci, rows
from evalkit.report.row_index import Browser
from evalkit.results.gate import refuse_bad_options
from evalkit.results.run import Folder, Run, load_run
from evalkit.results.summary import lost_rows
from evalkit.settings import setting
from evalkit.store.folder import RunFolder
from evalkit.store.records import LOST, NO_ANSWER, SCORED

HEADLINES = {
    "ship": "Ship: the new version is shown to be no worse",
    "hold": "Hold: the new version is worse where it matters",
    "inconclusive": "Inconclusive: not enough evidence to ship",
    "pass": "Passed: every quality bar is met",
    "fail": "Hold: a quality bar is not met",
    "broken": "No verdict: the scoring failed",
    "scored": "Scored, with no gate or baseline to decide by",
}
FEW_ROWS, MOST_ROWS = 8, 1000
FEW_BYTES, BYTES_PER_ROW = 120_000, 2_800


class Report:
    """`gates`, `confidence` and `max_skipped` are as for `Run.gate`; `margin`, `by` and `cluster` as for `compare`."""

    def __init__(
        self,
        run: Run | Folder,
        baseline: Run | Folder | None = None,
        gates: Iterable[str] = (),
        *,
        confidence: float | None = None,
        max_skipped: float = 0.1,
        margin: float = 0.05,
        by: Iterable[str] | None = None,
        cluster: str | None = None,
    ) -> None:
        refuse_bad_options(confidence or None, max_skipped, margin)
        self.run, self._by, self._cluster = load_run(run), by or None, cluster or None
        rules = [gates] if isinstance(gates, str) else list(gates)
        self.gate = (
            self.run.gate(*rules, confidence=confidence or None, max_skipped=max_skipped, cluster=cluster)
            if rules
            else None
        )
        self.comparison = _compared(load_run(baseline), self.run, margin, self._by, self._cluster) if baseline else None
        self.baseline = self.comparison.baseline if self.comparison is not None else None
        self.summary = self.run.summary(cluster)
        judged = {r.evaluator for r in self.run.results if r.outcome in SCORED and r.reason != NO_ANSWER}
        unanswered = self.summary.index[
            (self.summary["failed"] > 0) & (self.summary["errored"] + self.summary["missing"] == 0)
        ]
        self.unscored = [name for name in self.run.measures if name not in judged and name not in unanswered]

    @property
    def outcome(self) -> str:
        """A key of HEADLINES."""
        found = [
            *([self.gate.outcome] if self.gate is not None else []),
            *([self.comparison.decision] if self.comparison is not None else []),
        ]
        ranked = (outcome for outcome in ("hold", "fail", "inconclusive", "ship", "pass") if outcome in found)
        return "broken" if self.unscored else next(ranked, "scored")

    @property
    def headline(self) -> str:
        sampled = (
            "" if self.run.manifest.sample is None else f", on a sample of only {counted(len(self.run.rows), 'row')}"
        )
        return HEADLINES[self.outcome] + sampled

    @property
    def passed(self) -> bool | None:
        """None when there was neither a gate nor a baseline."""
        return None if self.gate is None and self.comparison is None else self.outcome in ("ship", "pass")

    @property
    def reasons(self) -> list[str]:
        said = [f"No row has a score for {listed(self.unscored)}."] if self.unscored else []
        if self.comparison is not None:
            sentence = self.comparison.reason.partition(": ")[2]
            said.append(
                f"Against {self.comparison.baseline.name} ({self.comparison.baseline.manifest.data_name}), {sentence}"
            )
        if self.gate is not None:
            unmet = [rule for rule in self.gate.rules if rule.outcome != "pass"]
            met = len(self.gate.rules) - len(unmet)
            said.append(
                f"Quality bars met: {met} of {len(self.gate.rules)}."
                + (f" Not met: {listed([rule.rule for rule in unmet], 4)}." if unmet else "")
            )
        if self.passed is None and not self.unscored:
            good = self._rows_with("pass") - self._rows_with("fail", *LOST)
            said.append(f"{len(good):,} of {counted(len(self.run.rows), 'answer')} passed every check that applied.")
        if unchecked := len(self.run.rows) - len(self._rows_with(*SCORED, *LOST)):
            said.append(f"Every evaluator skipped {counted(unchecked, 'row')}.")
        if lost := self._rows_with(*LOST):
            said.append(f"A result is errored or missing in {counted(len(lost), 'row')}.")
        return said

    def verdict(self) -> blocks.Block:
        parts = [] if self.gate is None else [blocks.table(tables.gate_lines(self.gate.rules))]
        tone = "fail" if self.unscored else self.outcome
        return blocks.card(self.headline, parts, [f"{self.run.headline}."], tone, "\n".join(self.reasons))

    def pass_rates(self) -> blocks.Block:
        return tables.pass_rates(self.summary, self.run.measures, self.run.by_evaluator)

    def distributions(self) -> blocks.Block:
        earlier = (
            {name: self.comparison.baseline.by_evaluator[name] for name in self.comparison.measures}
            if self.comparison is not None
            else {}
        )
        return charts.distributions(self.run.by_evaluator, self.run.measures, earlier)

    def change(self) -> blocks.Block:
        if self.comparison is None:
            return blocks.card(notes=["No baseline was given."])
        margin = (
            f"The margin, the largest fall in a pass rate that may ship, is {self.comparison.margin * 100:g} points."
        )
        return tables.changes(self.comparison.summary(), [margin, *self.comparison.notes])

    def slices(self) -> blocks.Block:
        """Where the change is worst or, with no baseline, where the run is weakest."""
        if self.comparison is not None:
            return tables.slice_changes(self.comparison.slices())
        return tables.weak_spots(self.run.slices(self._by, self._cluster))

    def worst_rows(self, count: int = FEW_ROWS) -> blocks.Block:
        failed = self._rows_with("fail")
        ids = [row_id for row_id in self._browser.worst_first if row_id in failed]
        return self._few_rows(ids, count, "failed", paired=False)

    def regressed_rows(self, count: int = FEW_ROWS) -> blocks.Block:
        if self.comparison is None:
            return blocks.card(notes=["No baseline was given."])
        ids = list(dict.fromkeys(self.comparison.regressions()["row_id"]))
        return self._few_rows(ids, count, "passed an evaluator before and fail it now", paired=True)

    def rows(self) -> blocks.Block:
        ids = self._browser.worst_first[:MOST_ROWS]
        table, notes = rows.row_table(
            [self._browser.view(row_id) for row_id in ids], BYTES_PER_ROW * max(500, len(ids)), "ek-browse"
        )
        if len(ids) < len(self.run.rows):
            notes.insert(
                0,
                f"A sample: {len(ids):,} of {len(self.run.rows):,} rows, failures first. "
                "The figures above cover all rows.",
            )
        return blocks.card(parts=[table], notes=notes)

    def provenance(self, portal_link: bool = False) -> blocks.Block:
        return tables.provenance(
            self.run.manifest,
            self.run.measures,
            self.run.usage,
            self.baseline.manifest if self.baseline else None,
            self.run.report_url if portal_link else None,
        )

    def to_dict(self) -> dict[str, Any]:
        """The content of results.json."""
        compared = self.comparison
        return _strict(
            {
                "metrics": self.summary["mean"].to_dict(),
                "passed": self.passed,
                "total_examples": len(self.run.rows),
                "failed_examples": len(self._rows_with("fail")),
                "incomplete_examples": len(self._rows_with(*LOST)),
                "outcome": self.outcome,
                "verdict": f"{self.headline}. {' '.join(self.reasons)}",
                "evaluators": self.summary.assign(judge=[m.judge for m in self.run.measures.values()]).to_dict("index"),
                "gates": []
                if self.gate is None
                else self.gate.to_frame().drop(columns="lost_rows").reset_index().to_dict("records"),
                "comparison": None
                if compared is None
                else {
                    "decision": compared.decision,
                    "reason": compared.reason,
                    "evaluators": compared.summary().to_dict("index"),
                    "worse_slices": compared.slices().query("verdict == 'worse'").to_dict("records"),
                    "notes": compared.notes,
                },
                "usage": self.run.usage,
            }
        )

    def write(self) -> None:
        """Write results.json, junit.xml and summary.md in the run folder, and add the summary to GitHub's job page."""
        folder, summary = RunFolder(self.run.path), self._markdown()
        folder.write("results.json", [json.dumps(self.to_dict(), ensure_ascii=False, indent=2), "\n"])
        folder.write("junit.xml", [ci.junit(self.run.manifest.name, self._cases())])
        folder.write("summary.md", [summary])
        if job_page := setting("GITHUB_STEP_SUMMARY"):
            with Path(job_page).open("a", encoding="utf-8") as page:
                page.write(summary + "\n")

    def raise_unless_passed(self) -> None:
        lost = [
            f"{name}: rows {found}" for name, results in self.run.by_evaluator.items() if (found := lost_rows(results))
        ]
        message = "\n".join([f"{self.headline}.", *self.reasons, *lost])
        if self.unscored:
            raise ServiceError(message)
        if self.passed is False:
            raise GateError(message)

    def __bool__(self) -> bool:
        return bool(self.passed)

    def __repr__(self) -> str:
        return repr(self.verdict())

    def _repr_html_(self) -> str:
        return self.verdict().html

    @functools.cached_property
    def _browser(self) -> Browser:
        return Browser(self.run, self.baseline)

    def _rows_with(self, *outcomes: str) -> set[str]:
        return {result.row_id for result in self.run.results if result.outcome in outcomes}

    def _few_rows(self, ids: list[str], count: int, what: str, paired: bool) -> blocks.Block:
        table, notes = rows.row_table([self._browser.view(row_id, paired) for row_id in ids[:count]], FEW_BYTES)
        order = "those of a worse slice and the largest falls" if paired else "the worst"
        shown = f"; {count} are shown, {order} first" if len(ids) > count else ""
        return blocks.card(parts=[table], notes=[f"{counted(len(ids), 'row')} {what}{shown}.", *notes])

    def _markdown(self) -> str:
        sections = {
            "Gates": tables.gate_lines(self.gate.rules) if self.gate is not None else [],
            "Pass rates": tables.rate_lines(self.summary),
        }
        notes = [f"{self.run.headline}.", *tables.judge_notes(self.run.measures)]
        if self.comparison is not None:
            sections["Change from the baseline"] = tables.change_lines(self.comparison.summary())
            sections["Slices that got worse"] = tables.slice_lines(
                self.comparison.slices().query("verdict == 'worse'").head(20)
            )
            notes += self.comparison.notes
        return ci.markdown(self.headline, self.reasons, sections, notes)

    def _cases(self) -> list[ci.Case]:
        """They fail exactly when the exit code does."""
        cases = [
            ci.Case("scoring", str(name), "error" if name in self.unscored else "", ci.COUNTS.format_map(line))
            for name, line in self.summary.to_dict("index").items()
        ]
        for rule in [] if self.gate is None else self.gate.rules:
            cases.append(
                ci.Case(
                    "gate", rule.rule, "" if rule.outcome == "pass" else "failure", f"{rule.outcome}: {rule.reason}"
                )
            )
        if (compared := self.comparison) is not None:
            cases.append(
                ci.Case(
                    "comparison",
                    f"against {compared.baseline.name}",
                    "" if compared.passed else "failure",
                    compared.reason,
                )
            )
        return cases


def _compared(baseline: Run, run: Run, margin: float, by: Iterable[str] | None, cluster: str | None) -> Comparison:
    """The baseline's scores are held to the run's thresholds, and the report says so."""
    if baseline.path.resolve() == run.path.resolve():
        raise InputError(f"The baseline is the run itself ({run.name}). Choose an earlier run.")
    moved = {
        name: m.threshold
        for name, m in run.measures.items()
        if name in baseline.measures and m.threshold not in (None, baseline.measures[name].threshold)
    }
    comparison = compare(baseline.with_thresholds(moved), run, margin, by, cluster)
    comparison.notes += [
        f"The baseline's {name} scores are held to this run's threshold, {to}." for name, to in moved.items()
    ]
    return comparison


def _strict(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _strict(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_strict(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
