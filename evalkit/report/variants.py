"""The sections of a report on several variants."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from evalkit.comparison.ranking import Ranking
from evalkit.dataset.ids import positions
from evalkit.display import blocks, tables
from evalkit.display.blocks import Block
from evalkit.display.wording import Finding, Names, say
from evalkit.report import rows, sections
from evalkit.results.run import Run

MOST_SLICES, MOST_QUESTIONS, BYTES_PER_ANSWER = 20, 500, 900
# What quality is charted against: the first of these that two variants know.
AXES = {
    "cost of 1,000 answers": lambda spending: 1000 * spending["cost"].mean(skipna=False),
    "median latency in seconds": lambda spending: spending["latency"].median(),
}
MOST_TRIALS = 10


def ranked(ranking: Ranking, unnamed: Names) -> Block:
    summary = ranking.summary()
    parts = [tables.ranking_table(summary, ranking.best, ranking.prompts)]
    for what, figure in AXES.items():
        spent = pd.Series({name: figure(ranking.runs[name].spending) for name in ranking.order}).dropna()
        if len(spent) > 1:
            from evalkit.report import charts  # matplotlib is slow to load

            parts.append(charts.quality_against(summary, spent, say(what)))
            break
    return blocks.card(parts=parts, notes=[blocks.worded(remark, unnamed) for remark in ranking.remarks])


def by_slice(ranking: Ranking, unnamed: Names) -> Block:
    rates = ranking.slices()
    if rates.empty:
        return blocks.absent(say("No column of categories could be used to slice by."))
    worse = {(name, one.column, one.value) for name, each in ranking.comparisons.items() for one in each.worse_slices}
    lines = []
    for (column, value), line in zip(rates.index, rates.head(MOST_SLICES).to_dict("records"), strict=False):
        cells = {name: tables.percent(rate) for name, rate in line.items()}
        marked = {name: blocks.badge("worse", cells[name]) for name in cells if (name, column, value) in worse}
        named = {_heading(ranking, str(name)): cell for name, cell in (cells | marked).items()}
        lines.append({say("slice"): sections.slice_name(column, value, unnamed), **named})
    key = say("The share of rows that pass every evaluator. A ✗ marks a clear fall from the baseline in one of them.")
    cut = Finding("slices_cut", shown=len(lines), all=len(rates)).words()
    return blocks.card(
        parts=[blocks.table(lines, kind="ek-by-variant")], notes=[key, cut] if len(lines) < len(rates) else [key]
    )


def side_by_side(ranking: Ranking, unnamed: Names) -> Block:
    """A line for each question, those on which the variants are most evenly split first."""
    first = ranking.runs[ranking.baseline]
    names = [ranking.baseline, *(name for name in ranking.order if name != ranking.baseline)]
    ids = {name: _rows_by_question(ranking.runs[name]) for name in names}
    answers = {name: ranking.runs[name].values("response") for name in names}
    asked, outcomes = first.values("query"), ranking.outcomes

    def split(question: str) -> tuple[int, int]:
        found = [outcomes[name][row_id] for name in names for row_id in ids[name].get(question, ())]
        return min(found.count("pass"), found.count("fail")), found.count("fail")

    def cell(name: str, question: str, cut: rows.Cut) -> Block:
        if not (repeats := ids[name].get(question)):
            not_asked = f'<span class="ek-soft">{say("not asked")}</span>'
            return Block(not_asked, "not asked", {"outcome": "missing", "sort": ""})
        found = [outcomes[name][row_id] for row_id in repeats]
        shown = next((row_id for row_id in repeats if outcomes[name][row_id] != "pass"), repeats[0])
        outcome, passed = outcomes[name][shown], found.count("pass")
        tally = say("{passed} of {all} pass", passed=passed, all=len(found)) if len(found) > 1 else ""
        verdict = blocks.badge(outcome, tally)
        answer = f'<span class="ek-field ek-text">{rows.shown_answer(answers[name][shown], cut)}</span>'
        return Block(verdict.html + answer, verdict.text, {"outcome": outcome, "sort": f"{passed / len(found):.3g}"})

    def draw(questions: Sequence[str], cut: rows.Cut) -> Block:
        lines = []
        for question in questions:
            row_id = ids[ranking.baseline][question][0]
            line: dict[str, Any] = {say("row"): blocks.replaceable(question, unnamed.row(row_id))}
            line[say("question")] = Block(rows.shown_question(asked[row_id], cut), "")
            each = {_heading(ranking, name).strip(): cell(name, question, cut) for name in names}
            lines.append(line | {say("answers"): blocks.results(each)})
        return blocks.table(lines, private=[say("question")], kind="ek-rows ek-browse ek-sides")

    questions = sorted(ids[ranking.baseline], key=split, reverse=True)
    most_bytes = BYTES_PER_ANSWER * MOST_QUESTIONS * min(len(names) + 1, 5)
    notes = [say("The questions on which the variants disagree come first.")]
    if len(questions) > MOST_QUESTIONS:
        notes.append(say("{shown} of {all:,} are shown.", shown=MOST_QUESTIONS, all=len(questions)))
    return rows.fitted(questions[:MOST_QUESTIONS], draw, most_bytes, *notes)


def flaky(run: Run, unnamed: Names, count: int) -> Block:
    found, reliability = run.flaky(), run.pass_k()
    if len(reliability) < 2:
        return blocks.absent("Each question was asked once.")
    chances = [
        {
            say("trials"): k,
            say("all pass"): tables.percent(line["pass_all"]),
            say("one or more pass"): tables.percent(line["pass_any"]),
        }
        for k, line in reliability.head(MOST_TRIALS).to_dict("index").items()
    ]
    by_trials = blocks.table(chances, kind="ek-narrow")
    if found.empty:
        return blocks.card(parts=[by_trials], notes=[say("No question both passed and failed.")])
    ids = _rows_by_question(run)
    lines = []
    for line in found.head(count).to_dict("records"):
        question = line["question_id"]
        neutral = unnamed.row(ids[question][0]) if question in ids else say("question")
        named = {say("row"): blocks.replaceable(question, neutral), say("question"): line["query"][:300]}
        lines.append(named | {say(key): line[key] for key in ("evaluator", "passed", "failed")})
    questions = found["question_id"].nunique()
    note = say("{count:question} both passed and failed.", count=questions)
    return blocks.card(parts=[by_trials, blocks.table(lines, private=[say("question")])], notes=[note])


def _rows_by_question(run: Run) -> dict[str, list[str]]:
    ids = list(run.rows)
    return {question: [ids[at] for at in places] for question, places in positions(run.questions.values()).items()}


def _heading(ranking: Ranking, name: str) -> str:
    """It ends in a space, so that a variant called "row" or "question" keeps a column of its own."""
    mark = "(baseline)" if name == ranking.baseline else "(stopped)" if ranking.runs[name].manifest.stopped else ""
    return f"{name} {say(mark)} " if mark else f"{name} "
