"""What CI systems read: results.json, summary.md and junit.xml."""

import json
import re
from typing import Any

import pandas as pd

from evalkit.comparison.compare import Comparison
from evalkit.comparison.ranking import runs_in
from evalkit.display import blocks, tables
from evalkit.display.wording import OUTCOME_COUNTS, Finding, Names, say
from evalkit.errors import InputError
from evalkit.report import sections
from evalkit.results.naming import Naming
from evalkit.results.spending import headline_figures
from evalkit.store.folder import RunFolder
from evalkit.store.records import LOST

NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write(report: Any, names: Naming) -> str:
    """Write the three files, and return the summary."""
    folder, summary = RunFolder(report.folder), markdown(report, names)
    for run in runs_in(report.ranking or report.run):
        if RunFolder(run.path).stamp() != run.stamp:
            raise InputError(f"The scores in {run.name} have changed since it was opened. Load the run again.")
    folder.drop_reports(unless=report.fingerprint)
    folder.write("results.json", [json.dumps(results(report, names), ensure_ascii=False, indent=2), "\n"])
    folder.write("junit.xml", [junit(report, names), "\n"])
    folder.write("summary.md", [summary])
    return summary


def results(report: Any, names: Naming) -> dict[str, Any]:
    sentences = [Finding("note", caution=report.headline), *report.findings]
    content: dict[str, Any] = {
        "metrics": report.summary["mean"].to_dict(),
        "passed": report.passed,
        "total_examples": len(report.run.rows),
        "sample": report.run.manifest.sample is not None,
        "failed_examples": len(report.rows_with("fail")),
        "incomplete_examples": len(report.rows_with(*LOST)),
        "outcome": report.outcome,
        "verdict": say("{all:sentences}", all=[*(finding.words(names) for finding in sentences), *names.notes()]),
        "evaluators": report.summary.assign(judge=list(report.run.judges.values())).to_dict("index"),
        "gates": [],
        "comparison": None,
        "usage": report.run.usage,
        "generation": headline_figures(report.run.spending),
        "labels": {name: agreement.figures() for name, agreement in report.agreements.items()},
        "stopped": bool(report.run.manifest.stopped),
        "fingerprint": report.fingerprint,
    }
    if ranking := report.ranking:
        variants = ranking.summary().to_dict("index")
        for name, line in variants.items():
            comparison, run = ranking.comparisons.get(name), ranking.runs[name]
            line |= {"may_ship": name in ranking.may_ship, "folder": run.name, "usage": run.usage}
            line["reason"] = None if comparison is None else comparison.reason.words(names)
        content |= {"best": ranking.best, "tied": ranking.tied, "cheapest": ranking.cheapest, "variants": variants}
    if report.gate is not None:
        content["gates"] = report.gate.to_frame().drop(columns="lost_rows").reset_index().to_dict("records")
    if report.comparison is not None:
        content["comparison"] = {
            "decision": report.comparison.decision,
            "reason": report.comparison.reason.words(names),
            "evaluators": report.comparison.summary().to_dict("index"),
            "worse_slices": _worse_slices(report.comparison, names).to_dict("records"),
            "spending": report.comparison.spending().to_dict("index"),
            "notes": [note.words(names) for note in report.comparison.notes],
        }
    return json.loads(json.dumps(content), parse_constant=lambda _: None)  # JSON has no NaN or infinity


def markdown(report: Any, names: Naming) -> str:
    lines = {say(title): sections.theme_lines(found, names) for title, found in report.themes_by_title.items()}
    if report.rivalry:
        lines = {say("Variants"): tables.ranking_lines(report.rivalry.summary(), report.rivalry.best), **lines}
    lines[say("Gates")] = [] if report.gate is None else report.gate.lines()
    lines[say("Pass rates")] = report.rate_lines()
    notes = [Finding("note", caution=report.run.headline).words(), *tables.judge_notes(report.run.judges)]
    if report.comparison is not None:
        worse = _worse_slices(report.comparison, names)
        lines[say("Change from the baseline")] = tables.change_lines(report.comparison.summary())
        lines[say("Latency and cost")] = tables.spending_lines(report.comparison.spending())
        lines[say("Slices that got worse")] = sections.slice_lines(worse.head(20), Names())
        notes += [note.words(names) for note in report.comparison.notes]
    reasons = [finding.words(names) for finding in report.findings]
    content = {"headline": report.headline, "reasons": reasons, "tables": lines, "notes": [*notes, *names.notes()]}
    return blocks.render("summary.md", literal=_literal, **content)


def junit(report: Any, names: Names) -> str:
    """One of its test cases fails exactly when the command's exit code is not 0."""
    cases = []
    for name, line in report.summary.to_dict("index").items():
        cases.append(("scoring", name, "error" if name in report.unscored else "", OUTCOME_COUNTS.format_map(line)))
    for rule in [] if report.gate is None else report.gate.rules:
        status = "" if rule.outcome == "pass" else "failure"
        cases.append(("gate", rule.rule, status, f"{rule.outcome}: {rule.reason}"))
    if report.comparison is not None:
        status, reason = "" if report.comparison.passed else "failure", report.comparison.reason.words(names)
        cases.append(("comparison", f"against {report.comparison.baseline.name}", status, reason))
    return NOT_XML.sub("\ufffd", blocks.render("junit.xml", suite=report.run.manifest.name, cases=cases))


def _literal(value: object) -> str:
    """Text that Markdown shows as it is, and that mentions nobody."""
    escaped = re.sub(r"[\\`*\[\]<>|#$&~!]|(?<!\w)_|_(?!\w)|(?<=_)_|_(?=_)", r"\\\g<0>", " ".join(str(value).split()))
    return escaped.replace("@", "@<!-- -->")


def _worse_slices(comparison: Comparison, names: Names) -> pd.DataFrame:
    worse = comparison.slices().query("verdict == 'worse'")
    columns, values = worse["column"], worse["value"]
    return worse.assign(column=list(map(names.column, columns)), value=list(map(names.group, columns, values)))
