"""The tables that only a report has: slices, and how the run was made."""

import math
from collections.abc import Mapping
from html import escape
from typing import Any

import pandas as pd

from evalkit.display.blocks import Block, badge, card, private, range_bar, replaceable, table
from evalkit.display.tables import Lines, amount, change_cells, percent, row_count, with_interval
from evalkit.display.wording import Names, counted
from evalkit.results.frames import NO_ANSWER, confusion
from evalkit.results.run import Run
from evalkit.results.spending import headline_figures
from evalkit.store.folder import Manifest
from evalkit.store.records import Measure

MOST_SLICES, MOST_LABELS = 10, 15


def slice_lines(slices: pd.DataFrame, unnamed: Names) -> Lines:
    return [_slice(line, unnamed) | change_cells(line, slices) for line in slices.to_dict("records")]


def changes_by_slice(slices: pd.DataFrame, unnamed: Names) -> Block:
    shown = slices.head(max(MOST_SLICES, (slices["verdict"] == "worse").sum()))
    return _slice_card(slice_lines(shown, unnamed), len(slices))


def rates_by_slice(slices: pd.DataFrame, unnamed: Names) -> Block:
    shown = slices.head(max(MOST_SLICES, slices["weak"].sum()))
    lines = [
        _slice(line, unnamed)
        | {
            "verdict": badge("weak" if line["weak"] else "no clear gap"),
            "pass rate (95% interval)": with_interval(line, "pass_rate"),
            "": range_bar(line["pass_rate"], line["low"], line["high"], (0, 1), "weak" if line["weak"] else ""),
            "other rows": percent(line["other_rows"]),
            "rows": row_count(line),
        }
        for line in shown.to_dict("records")
    ]
    return _slice_card(lines, len(slices))


def confusions(run: Run) -> list[Block]:
    """A table for each evaluator that compares labels."""
    tables = {name: confusion(results, run.values("ground_truth")) for name, results in run.by_evaluator.items()}
    return [_confusion_card(name, counts) for name, counts in tables.items() if counts is not None]


def _confusion_card(evaluator: str, table_of_counts: pd.DataFrame) -> Block:
    counts: dict[Any, dict[Any, int]] = table_of_counts.to_dict("index")
    most_mistaken = sorted(counts, key=lambda label: counts[label][label] - sum(counts[label].values()))
    shown = sorted(most_mistaken[:MOST_LABELS])
    named = [label for label in table_of_counts.columns if label in (*shown, NO_ANSWER)]
    lines = []
    for label in shown:
        given, rows = counts[label], sum(counts[label].values())
        cells: dict[str, Any] = {name: given[name] or "" for name in named}
        cells[label] = Block(f"<b>{given[label]}</b>", str(given[label]))
        if len(named) < len(given):
            cells["(other)"] = rows - sum(given[name] for name in named) or ""
        lines.append({"expected ↓  given →": label, **cells, "(right)": percent(given[label] / rows)})
    notes = [f"The {len(shown)} labels with the most mistakes are shown."] if len(shown) < len(counts) else []
    whole = card(f"{evaluator}: which labels are confused?", [table(lines, kind="ek-confusion")], notes)
    return Block(f'<div class="ek-text">{whole.html}</div>', whole.text)  # labels are row text


def provenance(run: Run, baseline: Run | None, portal_link: bool) -> Block:
    measures, usage = run.measures, run.usage
    evaluators = [
        {"evaluator": name, "measures": m.about, **_scale_and_mark(m), "judge": m.judge, "version": m.version}
        for name, m in measures.items()
    ]
    sources = [_source(side, of.manifest) for side, of in {"this run": run, "baseline": baseline}.items() if of]
    notes: list[str | Block] = [f"{name}: {m.note}" for name, m in measures.items() if m.note]
    if run.manifest.made_by:
        notes.append(_generation(run))
    if usage["calls"]:
        cost = "" if usage["cost"] is None else f", costing {usage['cost']:,.4g}"
        notes.append(
            f"Used {usage['calls']:,} calls, {usage['prompt_tokens']:,} prompt and {usage['completion_tokens']:,} "
            f"reply tokens{cost}."
        )
    if usage["reused"]:
        notes.append(f"Reused from identical inputs, at no cost: {counted(usage['reused'], 'result')}.")
    if portal_link and run.report_url:
        notes.append(Block(f'<a href="{escape(run.report_url)}">This run in the Foundry portal</a>', run.report_url))
    prompt = run.manifest.variant.get("prompt")
    folded = (
        f'<details class="ek-text"><summary>The prompt</summary><code>{escape(prompt)}</code></details>'
        if prompt
        else ""
    )
    return card(
        parts=[table(evaluators), table(sources), Block(folded, "")], notes=[*notes, *map(private, run.manifest.notes)]
    )


def _generation(run: Run) -> str:
    figures = headline_figures(run.spending)
    said = f"Answered by {run.manifest.made_by}"
    if not math.isnan(figures["latency_p50"]):
        median, slow = (amount(figures[name], " s") for name in ("latency_p50", "latency_p95"))
        said += f", half within {median} and 95% within {slow}"
    return said + ("." if math.isnan(figures["cost"]) else f", at a cost of {amount(figures['cost'])}.")


def _scale_and_mark(measure: Measure) -> dict[str, str]:
    scale = "not declared" if measure.low is None else f"{measure.low:g} to {measure.high:g}"
    if measure.threshold is None or measure.yes_or_no:
        return {"scale": scale, "passes at": ""}
    return {"scale": scale, "passes at": f"{measure.threshold:g} or {'more' if measure.higher_is_better else 'less'}"}


def _source(side: str, manifest: Manifest) -> dict[str, str]:
    return {
        "run": side,
        "data": manifest.data_name,
        "data hash": manifest.data_hash[:16],
        "definition": manifest.name,
        "backend": manifest.backend,
        "started (UTC)": manifest.created[:16].replace("T", " "),
        "versions": ", ".join(f"{name} {version}" for name, version in manifest.versions.items()),
    }


def _slice_card(lines: Lines, tried: int) -> Block:
    if not tried:
        return card(notes=["No column of categories could be used to slice by."])
    shown = f" The worst {len(lines):,} are shown." if len(lines) < tried else ""
    return card(parts=[table(lines)], notes=[f"The verdicts allow for the {tried:,} tests made.{shown}"])


def slice_name(column: str, value: str, unnamed: Names) -> Block:
    group = replaceable(value, unnamed.group(column, value))
    heading = replaceable(column, unnamed.column(column))
    return Block(f'<span class="ek-soft">{heading.html}:</span> <b>{group.html}</b>', f"{column}: {value}")


def _slice(line: Mapping[Any, Any], unnamed: Names) -> dict[str, Any]:
    return {"slice": slice_name(line["column"], line["value"], unnamed), "evaluator": line["evaluator"]}
