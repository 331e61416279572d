"""Charts as inline SVG: visible with no JavaScript and no network, in the colour of the surrounding text."""

import contextlib
import io
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from html import escape

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from evalkit.display.blocks import Block, absent, card
from evalkit.display.tables import standing
from evalkit.display.wording import counted, say
from evalkit.store.records import SCORED, Measure

GOOD, BAD, GREY = "#0072b2", "#d55e00", "#8a8a8a"  # from Okabe and Ito's colour-blind safe set
INK = "#010203"  # a stand-in that becomes currentColor
MOST_TICKS = 8
STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so Japanese needs no font here
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
} | dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], INK)


def distributions(
    results: Mapping[str, pd.DataFrame], measures: Mapping[str, Measure], baseline: Mapping[str, pd.DataFrame]
) -> Block:
    """A histogram for each evaluator, with the baseline's as an outline where there is one."""
    drawn: list[str] = []
    for name, measure in measures.items():
        scored = results[name][results[name]["outcome"].isin(SCORED)].dropna(subset="score")
        if scored.empty:
            continue
        before = baseline[name]["score"].dropna() if name in baseline else scored["score"][:0]
        edges = _bin_edges(pd.concat([scored["score"], before]), measure)
        with _chart(drawn, say("Scores of {name}", name=name)) as axes:
            passed, failed = (np.histogram(scored["score"][scored["outcome"] == kind], edges)[0] for kind in SCORED)
            middles, width = (edges[1:] + edges[:-1]) / 2, np.diff(edges) * 0.86
            axes.bar(middles, failed, width, facecolor=BAD, hatch="////", edgecolor="white", linewidth=0)
            axes.bar(middles, passed, width, failed, color=GOOD)
            if len(before):
                axes.stairs(np.histogram(before, edges)[0], edges, color=INK, linestyle=":", linewidth=1.2)
            axes.use_sticky_edges = False
            axes.set_ylim(bottom=0)
            axes.set(title=name, ylabel=say("rows"))
            axes.set_xlabel(say("score" if measure.higher_is_better else "score (lower is better)"))
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=edges[-1] - edges[0] > 1.5, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    key = [say("Solid blue rows pass and hatched orange rows fail.")]
    if baseline:
        key.append(say("The dotted outline is the baseline."))
    return card(parts=[_gallery(drawn)], notes=key) if drawn else absent(say("No row has a score."))


def trend(lines: pd.DataFrame) -> Block:
    """Chart the pass rates of a `history`, without samples. Only runs that can be compared are joined by a line."""
    drawn: list[str] = []
    whole = lines[~lines["sample"]]
    for name, runs in whole.groupby("evaluator", sort=False):
        with _chart(drawn, f"Pass rate of {name} over runs", height=2.4) as axes:
            runs = runs.reset_index(drop=True)
            scoring = runs[["judge", "version", "threshold", "questions"]].astype(str)
            scoring_changed = (scoring != scoring.shift()).any(axis="columns")
            for _, alike in runs.groupby(scoring_changed.cumsum()):
                fill = GOOD if alike["questions"].iloc[0] == runs["questions"].iloc[-1] else "none"
                axes.vlines(alike.index, alike["low"], alike["high"], color=GREY)
                axes.plot(alike.index, alike["pass_rate"], marker="o", color=GOOD, markerfacecolor=fill)
            labelled = runs["run"][:: math.ceil(len(runs) / MOST_TICKS)]
            names = [re.sub(r"-[0-9a-f]{8}$", "", run)[-24:] for run in labelled]
            axes.set_xticks(labelled.index, names, rotation=30, ha="right")
            axes.set(title=name, ylabel="pass rate", xlim=(-0.5, len(runs) - 0.5))
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    notes = ["Bars are 95% intervals. The line breaks where the judge, the threshold or the questions changed."]
    if whole["questions"].nunique() > 1:
        notes.append("A hollow point is a run on other questions than the latest.")
    if samples := len(lines[lines["sample"]].drop_duplicates(["run", "created"])):
        notes.append(f"Left out, as only some of their rows were scored: {counted(samples, 'run')}.")
    return card(parts=[_gallery(drawn)], notes=notes)


def quality_against(summary: pd.DataFrame, spent: pd.Series, what: str) -> Block:
    """Each variant of a ranking's summary: its pass rate and interval, against what one of its answers takes."""
    drawn: list[str] = []
    with _chart(drawn, say("Pass rate against {what}", what=what), height=2.6, width=4.2) as axes:
        for rank, line in enumerate(summary.assign(spent=spent).to_dict("records"), 1):
            colour = {"ship": GOOD, "hold": BAD}.get(standing(line)[0], GREY)
            point = line["spent"], line["pass_rate"]
            axes.vlines(line["spent"], line["low"], line["high"], color=colour, linewidth=1)
            axes.plot(*point, "o", color=colour, markersize=13)
            axes.annotate(str(rank), point, color="white", ha="center", va="center")
        axes.set(xlabel=what, ylabel=say("pass every evaluator"), xlim=(0, 1.08 * spent.max() or 1))
        axes.set_title(say("Each number is a rank in the table"))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _gallery(drawn)


def _bin_edges(scores: pd.Series, measure: Measure) -> np.ndarray:
    low = scores.min() if measure.low is None else measure.low
    high = scores.max() if measure.high is None else measure.high
    if low == high or ((scores % 1 == 0).all() and high - low <= 20):
        return np.arange(low - 0.5, high + 1)
    return np.linspace(low, high, 17 if (high - low) % 4 == 0 else 21)


@contextlib.contextmanager
def _chart(drawn: list[str], label: str, height: float = 1.9, width: float = 3.4) -> Iterator[Axes]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure.subplots()
        out = io.StringIO()
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(out, format="svg", transparent=True, metadata=unsigned)
    svg = out.getvalue().partition("<svg")[2].replace(INK, "currentColor")
    # matplotlib's style sheet would apply to the whole page, and its font may be missing on the reader's machine.
    svg = re.sub(r"<style.*?</style>|font-family:[^;\"]*;?", "", svg, flags=re.DOTALL)
    drawn.append(f'<svg role="img" aria-label="{escape(label)}"{svg}')


def _gallery(drawn: list[str]) -> Block:
    return Block(f'<div class="ek-charts">{"".join(drawn)}</div>', "(chart)")
