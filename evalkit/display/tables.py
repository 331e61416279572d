"""Statistics as people read them."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import pandas as pd

from evalkit.display.blocks import Block, badge, card, private, range_bar, table
from evalkit.errors import counted
from evalkit.results.gate import RuleResult
from evalkit.results.summary import COUNTS, lost_rows
from evalkit.store.folder import Manifest
from evalkit.store.records import Measure

MOST_SLICES = 10
Lines = list[dict[str, Any]]


def percent(share: float) -> str:
    return "–" if math.isnan(share) else f"{share:.1%}"


def points(change: float) -> str:
    return "–" if math.isnan(change) else f"{change * 100:+.1f}"


def with_interval(line: Mapping[Any, Any], key: str, write: Any = percent, prefix: str = "") -> Block:
    value, low, high = line[key], line[f"{prefix}low"], line[f"{prefix}high"]
    main = "–" if math.isnan(value) else write(value)
    limits = "" if math.isnan(low) else f" ({write(low)} to {write(high)})"
    return Block(
        f'<span class="ek-limits"><b>{main}</b> <span class="ek-soft">{limits.strip()}</span></span>', main + limits
    )


def rate_lines(summary: pd.DataFrame) -> Lines:
    return [
        {"evaluator": name, "pass rate (95% interval)": with_interval(line, "pass_rate")}
        | {"": range_bar(line["pass_rate"], line["low"], line["high"], (0, 1))}
        | {count: f"{line[count]:,}" for count in COUNTS}
        | {"mean score": with_interval(line, "mean", "{:.2f}".format, "mean_")}
        for name, line in summary.to_dict("index").items()
    ]


def gate_lines(rules: Sequence[RuleResult]) -> Lines:
    return [{"rule": rule.rule, "outcome": badge(rule.outcome), "why": rule.reason} for rule in rules]


def change_lines(summary: pd.DataFrame) -> Lines:
    return [
        {"evaluator": name}
        | _change(line, summary)
        | {"change in mean score": with_interval(line, "mean_change", "{:+.2f}".format, "mean_")}
        for name, line in summary.to_dict("index").items()
    ]


def slice_lines(slices: pd.DataFrame) -> Lines:
    return [_slice(line) | _change(line, slices) for line in slices.to_dict("records")]


def judge_notes(measures: Mapping[str, Measure]) -> list[str]:
    judges: dict[str, list[str]] = {}
    for name, measure in measures.items():
        judges.setdefault(measure.judge, []).append(name)
    return [f"Scored by {judge}: {', '.join(names)}." for judge, names in judges.items()]


def pass_rates(
    summary: pd.DataFrame, measures: Mapping[str, Measure], results: Mapping[str, pd.DataFrame], title: str = ""
) -> Block:
    notes: list[str | Block] = [
        private(f"{name} has no result for rows {lost}") for name in measures if (lost := lost_rows(results[name]))
    ]
    if notes:
        notes.append(
            "A rate covers the scored rows. Its interval allows for whatever errored and missing rows might have been."
        )
    return card(title, [table(rate_lines(summary))], [*notes, *judge_notes(measures)])


def changes(summary: pd.DataFrame, notes: Sequence[str], title: str = "", decision: str = "") -> Block:
    sizes = [f"{name} {size * 100:.1f}" for name, size in summary["detectable"].dropna().items()]
    power = (
        [f"The smallest change that this many rows would usually detect, in points: {', '.join(sizes)}."]
        if sizes
        else []
    )
    return card(title, [table(change_lines(summary))], [*power, *notes], decision)


def slice_changes(slices: pd.DataFrame) -> Block:
    shown = slices.head(max(MOST_SLICES, (slices["verdict"] == "worse").sum()))
    return _slice_card(slice_lines(shown), len(slices))


def weak_spots(slices: pd.DataFrame) -> Block:
    shown = slices.head(max(MOST_SLICES, slices["weak"].sum()))
    lines = [
        _slice(line)
        | {
            "verdict": badge("weak" if line["weak"] else "no clear gap"),
            "pass rate (95% interval)": with_interval(line, "pass_rate"),
            "": range_bar(line["pass_rate"], line["low"], line["high"], (0, 1), "weak" if line["weak"] else ""),
            "other rows": percent(line["other_rows"]),
            "rows": _rows(line),
        }
        for line in shown.to_dict("records")
    ]
    return _slice_card(lines, len(slices))


def provenance(
    run: Manifest,
    measures: Mapping[str, Measure],
    usage: Mapping[str, Any],
    baseline: Manifest | None,
    portal: str | None,
) -> Block:
    evaluators = [
        {
            "evaluator": name,
            "measures": m.about,
            "scale": "not declared" if m.low is None else f"{m.low:g} to {m.high:g}",
            "passes at": ""
            if m.threshold is None or m.yes_or_no
            else f"{m.threshold:g} or {'more' if m.higher_is_better else 'less'}",
            "judge": m.judge,
            "version": m.version,
        }
        for name, m in measures.items()
    ]
    sources = [
        {
            "run": side,
            "data": of.data_name,
            "data hash": of.data_hash[:16],
            "definition": of.name,
            "backend": of.backend,
        }
        | {
            "started (UTC)": of.created[:16].replace("T", " "),
            "versions": ", ".join(map(" ".join, of.versions.items())),
        }
        for side, of in (("this run", run), ("baseline", baseline))
        if of
    ]
    notes: list[str | Block] = [f"{name}: {m.note}" for name, m in measures.items() if m.note]
    if usage["calls"]:
        cost = "" if usage["cost"] is None else f", costing {usage['cost']:,.4g}"
        notes.append(
            f"Used {usage['calls']:,} calls, {usage['prompt_tokens']:,} prompt and {usage['completion_tokens']:,} "
            f"reply tokens{cost}."
        )
    if usage["reused"]:
        notes.append(f"Reused from identical inputs, at no cost: {counted(usage['reused'], 'result')}.")
    if portal:
        notes.append(Block(f'<a href="{escape(portal)}">This run in the Foundry portal</a>', portal))
    return card(parts=[table(evaluators), table(sources)], notes=[*notes, *map(private, run.notes)])


def agreement(
    title: str, notes: Sequence[str], confusion: pd.DataFrame, rates: pd.DataFrame, worst: pd.DataFrame
) -> Block:
    counts = [
        {"": f"judge: {ours}", **{f"reference: {k}": v for k, v in line.items()}}
        for ours, line in confusion.to_dict("index").items()
    ]
    lines = [
        {"source": name, "pass rate (95% interval)": with_interval(line, "pass_rate"), "rows": f"{line['rows']:,}"}
        for name, line in rates.to_dict("index").items()
    ]
    differing = [
        {"row": line["row_id"], "question": line["query"], "answer": line["response"]}
        | {side: _side(line[f"{side}_passed"], line[f"{side}_score"]) for side in ("judge", "reference")}
        | {"the judge's reason": line["reason"]}
        for line in worst.to_dict("records")
    ]
    disagreements = table(differing, private=("question", "answer", "the judge's reason"), kind="ek-peek")
    return card(title, [table(counts), table(lines), disagreements], notes)


def _side(passed: bool, score: float) -> Block:
    outcome = "pass" if passed else "fail"
    return badge(outcome, outcome if math.isnan(score) else f"{outcome} {score:.3g}")


def _slice_card(lines: Lines, tried: int) -> Block:
    if not tried:
        return card(notes=["No column of categories could be used to slice by."])
    note = f"The verdicts allow for the {tried:,} tests made." + (
        f" The worst {len(lines):,} are shown." if len(lines) < tried else ""
    )
    return card(parts=[table(lines)], notes=[note])


def _change(line: Mapping[Any, Any], among: pd.DataFrame) -> dict[str, Any]:
    reach = max(0.1, *among["low"].abs(), *among["high"].abs())  # one track for the table, so that bars compare
    return {
        "verdict": badge(line["verdict"]),
        "pass rate": f"{percent(line['baseline'])} → {percent(line['candidate'])}",
        "change in points (95% interval)": with_interval(line, "change", points),
        "": range_bar(line["change"], line["low"], line["high"], (-reach, reach), line["verdict"]),
        "rows": _rows(line),
        "gained / lost": f"{line['gained']:,} / {line['lost']:,}",
        "corrected p": "<0.001" if line["p_adjusted"] < 0.001 else f"{line['p_adjusted']:.3f}",
    }


def _slice(line: Mapping[Any, Any]) -> dict[str, Any]:
    column, value = line["column"], line["value"]
    named = Block(f'<span class="ek-soft">{escape(column)}:</span> <b>{escape(value)}</b>', f"{column}: {value}")
    return {"slice": named, "evaluator": line["evaluator"]}


def _rows(line: Mapping[Any, Any]) -> str:
    return f"{line['rows']:,}" + (f" ({line['incomplete']:,} with no result)" if line["incomplete"] else "")
