"""Totals and changes as people read them, from frames and plain values."""

import difflib
import itertools
import math
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import pandas as pd
import regex

from evalkit.display.blocks import Block, badge, card, private, table
from evalkit.display.wording import UNSPACED, restated, say

COUNTS = ("passed", "failed", "errored", "skipped", "missing")
SPENDING = {
    "latency.p50": "median latency",
    "latency.p95": "95th percentile of latency",
    "tokens.mean": "tokens",
    "cost.mean": "cost",
}
LONGEST_PROMPT = 160  # characters that a ranking shows unfolded
WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+|\s+|.", regex.DOTALL)
Lines = list[dict[str, Any]]


def percent(share: float) -> str:
    return "–" if math.isnan(share) else f"{share:.1%}"


def points(change: float) -> str:
    return "–" if math.isnan(change) else f"{change * 100:+.1f}"


def with_interval(line: Mapping[Any, Any], key: str, write: Any = percent, prefix: str = "") -> Block:
    value, low, high = line[key], line[f"{prefix}low"], line[f"{prefix}high"]
    main = "–" if math.isnan(value) else write(value)
    limits = "" if math.isnan(low) else say(" ({low} to {high})", low=write(low), high=write(high))
    page = f'<span class="ek-limits"><b>{main}</b> <span class="ek-soft">{limits.strip()}</span></span>'
    return Block(page, main + limits)


def rate_lines(summary: pd.DataFrame, corrected: Mapping[str, Mapping[str, float]] | None = None) -> Lines:
    """`corrected` holds, for the evaluators that have labels, the pass rate by them and the judge's agreement."""
    lines = []
    counts = [count for count in COUNTS if count in ("passed", "failed") or summary[count].any()]
    for name, line in summary.to_dict("index").items():
        cells = {say("evaluator"): name, say("pass rate (95% interval)"): with_interval(line, "pass_rate")}
        if corrected:
            labels = corrected.get(str(name))
            agreeing = say("{share:.0%} of {rows:,}", share=labels["agreement"], rows=labels["rows"]) if labels else ""
            cells[say("corrected by labels")] = with_interval(labels, "pass_rate") if labels else ""
            cells[say("agrees with labels")] = agreeing
        cells |= {say(count): f"{line[count]:,}" for count in counts}
        lines.append(cells | {say("mean score"): with_interval(line, "mean", "{:.2f}".format, "mean_")})
    return lines


def change_lines(summary: pd.DataFrame) -> Lines:
    lines = []
    for name, line in summary.to_dict("index").items():
        cells = {say("evaluator"): name} | change_cells(line)
        if summary["by_labels"].notna().any():
            by_people = {say("change by people (95% interval)"): with_interval(line, "by_labels", points, "by_labels_")}
            cells = dict([*list(cells.items())[:4], *by_people.items()]) | cells  # beside the judge's
        lines.append(
            cells | {say("change in mean score"): with_interval(line, "mean_change", "{:+.2f}".format, "mean_")}
        )
    return lines


def judge_notes(judges: Mapping[str, str]) -> list[str]:
    """`judges` is by evaluator."""
    scored: dict[str, list[str]] = {}
    for name, judge in judges.items():
        scored.setdefault(judge, []).append(name)
    return [
        say("Scored by {judge}: {names:first 99}.", judge=say(judge), names=names) for judge, names in scored.items()
    ]


def pass_rates(
    lines: Lines, judges: Mapping[str, str], lost: Mapping[str, str], cautions: Iterable[str], title: str = ""
) -> Block:
    """`lost` names each evaluator's rows that have no result. `cautions` may quote a row."""
    notes: list[str | Block] = [
        private(say("{name} has no result for rows {rows}", name=name, rows=rows)) for name, rows in lost.items()
    ]
    if notes:
        notes.append(say("A rate covers the scored rows. Its interval allows for whatever the others might have been."))
    return card(
        title, [table(lines)], [*(private(restated(caution)) for caution in cautions), *notes, *judge_notes(judges)]
    )


def amount(value: float) -> str:
    """Three figures, and never an exponent: the cost of one answer can be tiny."""
    if math.isnan(value):
        return "–"
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def seconds(value: float) -> str:
    return "–" if math.isnan(value) else say("{amount} s", amount=amount(value))


def spending_lines(change: pd.DataFrame) -> Lines:
    lines = []
    for name, line in change.to_dict("index").items():
        write = seconds if str(name).startswith("latency") else amount
        sides = {say(side): write(line[side]) for side in ("baseline", "candidate")}
        difference = "–" if math.isnan(line["change"]) else f"{line['change']:+.0%}"
        lines.append({say("for one answer"): say(SPENDING[str(name)]), **sides, say("change"): difference})
    return lines


def variant_change(old: Mapping[str, Any], new: Mapping[str, Any]) -> Block:
    """Each side's model and prompt, with the words that differ marked."""
    if not (old and new):
        return Block("", "")
    lines: Lines = [{"": say("model"), say("baseline"): old["model"], say("candidate"): new["model"]}]
    if old["prompt"] != new["prompt"]:
        before, after = (f'<span class="ek-text">{page}</span>' for page in word_diff(old["prompt"], new["prompt"]))
        cells = {say("baseline"): Block(before, old["prompt"]), say("candidate"): Block(after, new["prompt"])}
        lines.append({"": say("prompt"), **cells})
    return table(lines, kind="ek-prompts")


def standing(line: Mapping[Any, Any]) -> tuple[str, str]:
    """The outcome and the words for a variant of a ranking's summary, by its comparison and its gates together."""
    if line["decision"] == "baseline":
        return "baseline", say("current version")
    if line["decision"] == "hold":
        return "hold", say("worse")
    if line["gates"] == "fail":
        return "hold", say("misses a target")
    if line["decision"] == "inconclusive" or line["gates"] == "inconclusive":
        return "inconclusive", say("stopped early" if line["stopped"] else "not sure yet")
    return "ship", say("OK to ship, and better" if line["better"] else "OK to ship")


def ranking_lines(summary: pd.DataFrame, best: str) -> Lines:
    lines = []
    has_winner = summary.loc[best, "decision"] != "baseline"
    for rank, (name, line) in enumerate(summary.to_dict("index").items(), 1):
        marks = [say("best") if name == best else say("tied with the best")] if line["tied"] and has_winner else []
        outcome, words = standing(line)
        marks += [say("stopped early")] if line["stopped"] and outcome != "inconclusive" else []
        aside = f'<span class="ek-field ek-soft">{say(", ").join(marks)}</span>' if marks else ""
        plain = f"{name} ({', '.join(marks)})" if marks else str(name)
        cells = {
            say("variant"): Block(f'<span class="ek-soft">{rank}.</span> <b>{escape(str(name))}</b>{aside}', plain),
            say("verdict"): badge(outcome, words),
            say("pass every evaluator (95% interval)"): with_interval(line, "pass_rate"),
            say("rows"): row_count(line),
        }
        if summary["cost"].notna().any():
            cells[say("cost of 1,000 answers")] = amount(1000 * line["cost_per_answer"])
        if summary["latency_p50"].notna().any():
            cells[say("latency: median, 95%")] = f"{seconds(line['latency_p50'])}, {seconds(line['latency_p95'])}"
        lines.append(cells)
    return lines


def ranking_table(summary: pd.DataFrame, best: str, prompts: Mapping[str, str]) -> Block:
    """With each variant's prompt, in which the words that the baseline's lacks are marked."""
    lines = ranking_lines(summary, best)
    if any(prompts.values()):
        first = prompts.get(summary.index[summary["decision"] == "baseline"][0]) or next(iter(prompts.values()))
        for name, line in zip(summary.index, lines, strict=True):
            line[say("prompt")] = _prompt(prompts.get(name, ""), first)
    return table(lines, private=[say("prompt")])


def _prompt(prompt: str, baseline: str) -> Block:
    """A long one is folded under the passage in which it first differs."""
    page = word_diff(baseline, prompt)[1]
    if len(prompt) > LONGEST_PROMPT:
        differing = (at for at, (new, old) in enumerate(itertools.zip_longest(prompt, baseline)) if new != old)
        start = max(0, next(differing, 0) - LONGEST_PROMPT // 5)
        end = start + LONGEST_PROMPT
        passage = "…" * bool(start) + prompt[start:end] + "…" * (end < len(prompt))
        page = f'<details class="ek-prompt"><summary>{escape(passage)}</summary>{page}</details>'
    return Block(page, prompt)


def change_cells(line: Mapping[Any, Any]) -> dict[str, Any]:
    return {
        say("verdict"): badge(line["verdict"]),
        say("pass rate"): f"{percent(line['baseline'])} → {percent(line['candidate'])}",
        say("change in percentage points (95% interval)"): with_interval(line, "change", points),
        say("rows"): row_count(line),
        say("got better / worse"): f"{line['gained']:,} / {line['lost']:,}",
    }


def row_count(line: Mapping[Any, Any]) -> str:
    lost = say(" ({rows:,} with no result)", rows=line["incomplete"]) if line["incomplete"] else ""
    return f"{line['rows']:,}{lost}"


def word_diff(old: str, new: str) -> tuple[str, str]:
    """Both texts as HTML, with the words that only one has marked. Japanese is compared by character."""
    old_words, new_words = WORD.findall(old), WORD.findall(new)
    old_page = new_page = ""
    matcher = difflib.SequenceMatcher(None, old_words, new_words, autojunk=len(new_words) > 2000)
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        removed, added = escape("".join(old_words[old_start:old_end])), escape("".join(new_words[new_start:new_end]))
        old_page += f"<del>{removed}</del>" if removed and change != "equal" else removed
        new_page += f"<ins>{added}</ins>" if added and change != "equal" else added
    return old_page, new_page
