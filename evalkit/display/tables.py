"""Totals and changes as people read them, from frames and plain values."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import pandas as pd

from evalkit.display.blocks import Block, badge, card, private, range_bar, table
from evalkit.display.diff import word_diff

COUNTS = ("passed", "failed", "errored", "skipped", "missing")
SPENDING = {
    "latency.p50": "median latency",
    "latency.p95": "95th percentile of latency",
    "tokens.mean": "tokens",
    "cost.mean": "cost",
}
Lines = list[dict[str, Any]]


def percent(share: float) -> str:
    return "–" if math.isnan(share) else f"{share:.1%}"


def points(change: float) -> str:
    return "–" if math.isnan(change) else f"{change * 100:+.1f}"


def with_interval(line: Mapping[Any, Any], key: str, write: Any = percent, prefix: str = "") -> Block:
    value, low, high = line[key], line[f"{prefix}low"], line[f"{prefix}high"]
    main = "–" if math.isnan(value) else write(value)
    limits = "" if math.isnan(low) else f" ({write(low)} to {write(high)})"
    page = f'<span class="ek-limits"><b>{main}</b> <span class="ek-soft">{limits.strip()}</span></span>'
    return Block(page, main + limits)


def rate_lines(summary: pd.DataFrame) -> Lines:
    return [
        {"evaluator": name, "pass rate (95% interval)": with_interval(line, "pass_rate")}
        | {"": range_bar(line["pass_rate"], line["low"], line["high"], (0, 1))}
        | {count: f"{line[count]:,}" for count in COUNTS}
        | {"mean score": with_interval(line, "mean", "{:.2f}".format, "mean_")}
        for name, line in summary.to_dict("index").items()
    ]


def change_lines(summary: pd.DataFrame) -> Lines:
    return [
        {"evaluator": name}
        | change_cells(line, summary)
        | {"change in mean score": with_interval(line, "mean_change", "{:+.2f}".format, "mean_")}
        for name, line in summary.to_dict("index").items()
    ]


def judge_notes(judges: Mapping[str, str]) -> list[str]:
    """`judges` is by evaluator."""
    scored: dict[str, list[str]] = {}
    for name, judge in judges.items():
        scored.setdefault(judge, []).append(name)
    return [f"Scored by {judge}: {', '.join(names)}." for judge, names in scored.items()]


def pass_rates(summary: pd.DataFrame, judges: Mapping[str, str], lost: Mapping[str, str], title: str = "") -> Block:
    """`lost` names each evaluator's rows that have no result."""
    notes: list[str | Block] = [private(f"{name} has no result for rows {rows}") for name, rows in lost.items()]
    if notes:
        notes.append("A rate covers the scored rows. Its interval allows for whatever the others might have been.")
    return card(title, [table(rate_lines(summary))], [*notes, *judge_notes(judges)])


def changes(
    summary: pd.DataFrame,
    notes: Sequence[str | Block],
    title: str | Block = "",
    decision: str = "",
    more: Sequence[Block] = (),
) -> Block:
    sizes = [f"{name} {size * 100:.1f}" for name, size in summary["detectable"].dropna().items()]
    if sizes:
        power = f"The smallest change that this many rows would usually detect, in points: {', '.join(sizes)}."
        notes = [power, *notes]
    return card(title, [table(change_lines(summary)), *more], notes, decision)


def amount(value: float, unit: str = "") -> str:
    """Three figures, and never an exponent: the cost of one answer can be tiny."""
    if math.isnan(value):
        return "–"
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}{unit}"


def spending_lines(change: pd.DataFrame) -> Lines:
    return [
        {"for one answer": SPENDING[name]}
        | {side: amount(line[side], " s" * name.startswith("latency")) for side in ("baseline", "candidate")}
        | {"change": "–" if math.isnan(line["change"]) else f"{line['change']:+.0%}"}
        for name, line in zip(change.index, change.to_dict("records"), strict=True)
    ]


def spending_change(change: pd.DataFrame) -> Block:
    return table(spending_lines(change), kind="ek-narrow")


def variant_change(old: Mapping[str, Any], new: Mapping[str, Any]) -> Block:
    """Each side's model and prompt, with the words that differ marked."""
    if not (old and new):
        return Block("", "")
    lines: Lines = [{"": "model", "baseline": old["model"], "candidate": new["model"]}]
    if old["prompt"] != new["prompt"]:
        marked = word_diff(old["prompt"], new["prompt"])
        cells = [
            Block(f'<span class="ek-text">{page}</span>', side["prompt"])
            for page, side in zip(marked, (old, new), strict=True)
        ]
        lines.append({"": "prompt", "baseline": cells[0], "candidate": cells[1]})
    return table(lines, kind="ek-prompts")


def ranking_lines(summary: pd.DataFrame, best: str) -> Lines:
    lines = []
    for name, line in summary.to_dict("index").items():
        has_winner = summary.loc[best, "decision"] != "baseline"
        marks = ["best" if name == best else "tied with the best"] if line["tied"] and has_winner else []
        marks += ["stopped early"] * line["stopped"] + ["a gate is not met"] * (line["gates"] not in ("", "pass"))
        aside = f'<span class="ek-field ek-soft">{", ".join(marks)}</span>' if marks else ""
        decision = "ship, and better" if line["better"] and line["decision"] == "ship" else line["decision"]
        cells = {
            "variant": Block(
                f"<b>{escape(str(name))}</b>{aside}", f"{name} ({', '.join(marks)})" if marks else str(name)
            ),
            "against the baseline": badge(line["decision"], decision),
            "pass every evaluator (95% interval)": with_interval(line, "pass_rate"),
            "": range_bar(line["pass_rate"], line["low"], line["high"], (0, 1), line["decision"]),
            "rows": row_count(line),
        }
        if summary["cost"].notna().any():
            cells["cost of 1,000 answers"] = amount(1000 * line["cost_per_answer"])
        if summary["latency_p50"].notna().any():
            cells["latency: median, 95%"] = f"{amount(line['latency_p50'], ' s')}, {amount(line['latency_p95'], ' s')}"
        lines.append(cells)
    return lines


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
    disagreements = table(differing, private=("row", "question", "answer", "the judge's reason"), kind="ek-peek")
    return card(title, [table(counts), table(lines), disagreements], notes)


def _side(passed: bool, score: float) -> Block:
    outcome = "pass" if passed else "fail"
    return badge(outcome, outcome if math.isnan(score) else f"{outcome} {score:.3g}")


def change_cells(line: Mapping[Any, Any], among: pd.DataFrame) -> dict[str, Any]:
    reach = max(0.1, *among["low"].abs(), *among["high"].abs())  # one track for the table, so that bars compare
    return {
        "verdict": badge(line["verdict"]),
        "pass rate": f"{percent(line['baseline'])} → {percent(line['candidate'])}",
        "change in points (95% interval)": with_interval(line, "change", points),
        "": range_bar(line["change"], line["low"], line["high"], (-reach, reach), line["verdict"]),
        "rows": row_count(line),
        "gained / lost": f"{line['gained']:,} / {line['lost']:,}",
        "corrected p": "<0.001" if line["p_adjusted"] < 0.001 else f"{line['p_adjusted']:.3f}",
    }


def row_count(line: Mapping[Any, Any]) -> str:
    return f"{line['rows']:,}" + (f" ({line['incomplete']:,} with no result)" if line["incomplete"] else "")
