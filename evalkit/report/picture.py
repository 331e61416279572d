"""The first screen's picture: how many answers pass, in each category or in each variant."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evalkit.comparison.changes import Subject
from evalkit.dataset.groups import BLANK, is_named_like_a_category, is_numbering
from evalkit.dataset.inputs import label
from evalkit.display import blocks, tables
from evalkit.display.wording import Names, say, share
from evalkit.report.briefing import check_name
from evalkit.results.slices import each_slice
from evalkit.results.summary import mean_of
from evalkit.store.records import LOST

MOST_BARS = 8
FEWEST_TO_TELL = 20  # answers; in a smaller category, one of them moves the bar by over 5 points


class Bar(NamedTuple):
    name: str | blocks.Block
    size: str
    rates: list[float]  # the current version's, if it is shown, and then this one's
    mark: blocks.Block | None
    tone: str


def picture(report: Any, focus: Subject | None, unnamed: Names) -> blocks.Block:
    """It counts the rows that the sentences count, so a gate that decides is drawn on the run's own rows."""
    if report.unscored:
        return blocks.Block("", "")
    is_paired = report.comparison is not None and not (report.rivalry or report.is_gated_out)
    compared = report.comparison.measures if is_paired else report.run.measures
    if report.rivalry:
        compared = report.rivalry.evaluators
    if report.rivalry or not focus or focus.evaluator not in (*compared, ""):
        focus = Subject("")
    title = say("Answers that pass every check at once")
    if focus.evaluator:
        title = say("Answers that pass the check {check}", check=check_name(report.run.measures[focus.evaluator]))
    elif len(compared) < len(report.run.measures):
        title = say("Answers that pass every check that the versions share")
    bars, heading = (
        (_variants(report.rivalry), "") if report.rivalry else _categories(report, focus, is_paired, unnamed)
    )
    page = blocks.render(
        "picture.html",
        title=title,
        runs=[] if report.rivalry else [run.name for run in (is_paired and report.baseline, report.run) if run],
        heading=heading,
        bars=bars[: MOST_BARS + 1],
        notes=list(_notes(report, is_paired, left_out=len(bars[MOST_BARS + 1 :]))),
        is_overruled=report.comparison is not None and report.comparison.overruled,
        share=lambda rate: "–" if math.isnan(rate) else share(rate),
    )
    return blocks.Block(page, "")


def _notes(report: Any, is_paired: bool, left_out: int) -> Iterator[str]:
    if is_paired and (len(report.comparison.paired.partners) < len(report.run.rows) or report.rows_with(*LOST)):
        yield say("Only the questions that have a result for both versions are counted here.")
    if report.rivalry and len({frozenset(run.questions.values()) for run in report.rivalry.runs.values()}) > 1:
        yield say("The versions were not all asked the same questions, so their bars do not compare directly.")
    if is_paired and any(note.kind == "groups_differ" for note in report.comparison.paired.notes):
        yield say("Questions that the two versions put in different categories count only in the total.")
    if left_out:
        yield say("{count:,} more are in the details.", count=left_out)


def _variants(ranking: Any) -> list[Bar]:
    """In their order, but for the two that the sentences name, which must not be left out."""
    lines = ranking.summary().to_dict("index")
    kept = {ranking.baseline, ranking.nearest}
    kept |= set([name for name in lines if name not in kept][: MOST_BARS - 1])
    bars = []
    for name in sorted(lines, key=lambda name: name not in kept):
        line = lines[name]
        outcome, words = tables.standing(line)
        size, tone = say("{rows:answer}", rows=line["scored"]), blocks.TONES.get(outcome, "unsure")
        bars.append(Bar(name, size, [line["pass_rate"]], blocks.badge(outcome, words), tone))
    return bars


def _categories(report: Any, focus: Subject, is_paired: bool, unnamed: Names) -> tuple[list[Bar], str | blocks.Block]:
    """All the answers, and then each category: the marked ones, then the worst. With the categories' heading."""
    rows, groups = _pairs(report, focus) if is_paired else _own_rows(report, focus)
    column, marks = focus.column or _usual_column(groups), _marks(report, focus)

    def bar(name: str | blocks.Block, inside: pd.DataFrame, value: str = "") -> Bar:
        mark = marks.get((label(column) if value else "", label(value)))
        answers, lost = inside["id"].nunique(), int(inside["lost"].sum())
        size = say("{rows:answer}", rows=answers)
        if lost:
            size += say(", of which {count:,} could not be checked", count=lost)
        elif value and not mark and answers < FEWEST_TO_TELL:
            size += say(", too few to tell")
        rates = [mean_of(inside[side].to_numpy()) for side in ("before", "now") if side in inside]
        return Bar(name, size, rates, mark, "bad" if mark and report.outcome != "inconclusive" else "good")

    whole, bars = bar(say("All questions"), rows), []
    if not column:
        return [whole], ""
    for _, value, chosen in each_slice(groups[[column]], smallest=1):
        name = blocks.replaceable(Names().group(column, value), unnamed.group(column, value))
        bars.append(bar(name, rows[chosen], value))
    bars.sort(key=lambda one: (one.mark is None, one.rates[-1] - sum(one.rates[:-1])))
    headings = (say("By {column}", column=name) for name in (column, unnamed.column(column)))
    return [whole, *bars], blocks.replaceable(*headings)


def _pairs(report: Any, focus: Subject) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Whether each row passed before and passes now, and its groups."""
    comparison = report.comparison
    pairs = comparison.paired.pass_rates([focus.evaluator] if focus.evaluator else comparison.measures).complete()
    ids = pairs.ids.map(comparison.paired.own_ids)
    rows = pd.DataFrame({"id": ids, "before": pairs.baseline, "now": pairs.candidate, "lost": False})
    return rows, comparison.groups_for(focus).loc[pairs.ids]


def _own_rows(report: Any, focus: Subject) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As in a gate, a skipped row is left out and a lost one does not pass."""
    run = report.run
    outcomes = pd.Series(run.outcomes([focus.evaluator] if focus.evaluator else run.measures), dtype=object)
    counted = outcomes[outcomes != "skipped"]
    rows = pd.DataFrame({"id": counted.index, "now": np.where(counted == "pass", 1.0, 0.0), "lost": counted.isin(LOST)})
    return rows, run.groups([focus.column] if focus.column else report.slice_columns).loc[counted.index]


def _usual_column(groups: pd.DataFrame) -> str:
    """One that is named like a category, or else has the fewest values. Numbers and ids tell a reader little."""
    values = {column: groups[column].dropna().unique() for column in groups.columns if not is_numbering(column)}
    worded = [column for column in values if any(map(str.isalpha, "".join(values[column]).replace(BLANK, "")))]
    return min(worded, key=lambda column: (not is_named_like_a_category(column), len(values[column])), default="")


def _marks(report: Any, focus: Subject) -> dict[tuple[str, str], blocks.Block]:
    """By column and value, the bars that stop the ship. Both are empty for all the answers."""
    if not focus.evaluator or report.passed:
        return {}
    mark, places = blocks.badge("inconclusive", say("not sure yet")), [(focus.column, focus.value)]
    if report.outcome == "hold":
        mark = blocks.badge("worse")
        places += [
            (one.column, one.value) for one in report.comparison.worse_slices if one.evaluator == focus.evaluator
        ]
    elif report.outcome == "fail":
        mark = blocks.badge("fail", say("misses a target"))
        missed = [result.tested for result in report.gate.rules if result.outcome == "fail"]
        places = [
            next(iter(rule.where), ("", ""))
            for rule in missed
            if rule.evaluator == focus.evaluator and not rule.where[1:]
        ]
    return {(label(column), label(value)): mark for column, value in places}
