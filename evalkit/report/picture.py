"""The first screen's picture: how many answers pass, in each category or in each variant."""

import math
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

MOST_BARS = 8
FEWEST_TO_TELL = 20  # answers; in a smaller category, one of them moves the bar by over 5 points


class Bar(NamedTuple):
    name: str | blocks.Block
    rows: int
    before: float  # NaN without a baseline
    now: float
    mark: blocks.Block | None = None
    tone: str = "good"


def picture(report: Any, focus: Subject | None, unnamed: Names) -> blocks.Block:
    if report.unscored:
        return blocks.Block("", "")
    evaluator = "" if report.rivalry or not focus else focus.evaluator
    check = check_name(report.run.measures[evaluator]) if evaluator else ""
    title = say("Answers that pass the check {check}", check=check) if check else say("Answers that pass every check")
    if report.rivalry:
        bars, column = _variants(report.rivalry), ""
    else:
        bars, column = _categories(report, focus or Subject(""), unnamed)
    is_paired = report.comparison is not None and not report.rivalry
    page = blocks.render(
        "picture.html",
        title=title,
        column=blocks.replaceable(*(say("By {column}", column=name) for name in (column, unnamed.column(column))))
        if column
        else "",
        fewest=FEWEST_TO_TELL,
        bars=bars[: MOST_BARS + 1],
        left_out=len(bars[MOST_BARS + 1 :]),
        is_paired=is_paired,
        is_in_part=is_paired and bars[0].rows < len(report.run.rows),
        share=lambda rate: "–" if math.isnan(rate) else share(rate),
    )
    return blocks.Block(page, "")


def _variants(ranking: Any) -> list[Bar]:
    """In their order, but for the two that the sentences name, which must not be left out."""
    lines = ranking.summary().to_dict("index")
    kept = {ranking.baseline, ranking.nearest}
    kept |= set([name for name in lines if name not in kept][: MOST_BARS - 1])
    bars = []
    for name in sorted(lines, key=lambda name: name not in kept):
        line = lines[name]
        outcome, words = tables.standing(line)
        tone = blocks.TONES.get(outcome, "unsure")
        bars.append(Bar(name, line["scored"], math.nan, line["pass_rate"], blocks.badge(outcome, words), tone))
    return bars


def _categories(report: Any, focus: Subject, unnamed: Names) -> tuple[list[Bar], str]:
    """All the answers, and then each category: the marked ones, then the worst."""
    passed, groups = _passes(report, focus)
    column = focus.column or _usual_column(groups)
    if column and column not in groups:  # a gate can name any column
        groups = report.run.groups([column]).reindex(passed.index)

    def bar(name: str | blocks.Block, chosen: Any, subject: Subject) -> Bar:
        before, now = (mean_of(passed[side].to_numpy()[chosen]) for side in ("before", "now"))
        mark = _mark(report, subject, focus)
        return Bar(
            name, int(chosen.sum()), before, now, mark, "bad" if mark and report.outcome != "inconclusive" else "good"
        )

    bars = []
    for _, value, chosen in each_slice(groups[[column]], smallest=1) if column else ():
        name = blocks.replaceable(Names().group(column, value), unnamed.group(column, value))
        bars.append(bar(name, chosen, Subject(focus.evaluator, column, value)))
    bars.sort(key=lambda one: (one.mark is None, one.now - np.nan_to_num(one.before)))
    return [bar(say("All questions"), np.ones(len(passed), bool), Subject(focus.evaluator)), *bars], column


def _passes(report: Any, focus: Subject) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Whether each row passed before and passes now, and its groups: the rows that the sentences' figures count."""
    comparison, run = report.comparison, report.run
    if comparison is None:
        outcomes = pd.Series(run.outcomes([focus.evaluator] if focus.evaluator else run.measures), dtype=object)
        counted = outcomes[outcomes != "skipped"]
        passed = pd.DataFrame({"before": math.nan, "now": (counted == "pass").astype(float)})
        return passed, run.groups(report.slice_columns).loc[passed.index]
    evaluators = [focus.evaluator] if focus.evaluator in comparison.measures else comparison.measures
    pairs = comparison.paired.pass_rates(evaluators).complete()
    groups = comparison.groups_for(focus)
    return pd.DataFrame({"before": pairs.baseline, "now": pairs.candidate}, pairs.ids), groups.loc[pairs.ids]


def _usual_column(groups: pd.DataFrame) -> str:
    """One that is named like a category, or else has the fewest values. Numbers and ids tell a reader little."""
    values = {column: groups[column].dropna().unique() for column in groups.columns if not is_numbering(column)}
    worded = [column for column in values if any(map(str.isalpha, "".join(values[column]).replace(BLANK, "")))]
    return min(worded, key=lambda column: (not is_named_like_a_category(column), len(values[column])), default="")


def _mark(report: Any, subject: Subject, focus: Subject) -> blocks.Block | None:
    is_the_focus = focus.evaluator and (subject.column == "") == (focus.column == "")
    is_the_focus = is_the_focus and label(subject.value) == label(focus.value)
    if report.outcome == "hold" and (is_the_focus or subject in report.comparison.worse_slices):
        return blocks.badge("worse")
    if report.outcome == "fail" and is_the_focus:
        return blocks.badge("fail", say("misses a target"))
    if report.outcome == "inconclusive" and is_the_focus:
        return blocks.badge("inconclusive", say("not sure yet"))
    return None
