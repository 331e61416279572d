"""What generating a run's answers took: seconds, tokens and money."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from evalkit.dataset.spending import FIGURES
from evalkit.display.wording import Finding
from evalkit.stats.intervals import Floats
from evalkit.store.records import TOKENS, Usage, cost_of

# The crowd is the calls that evalkit, unasked, made at once to a function.
RECORDED = ["latency", *TOKENS, "cost", "crowd"]
QUANTITIES = ("latency", "cost", "tokens")
STATISTIC = re.compile(r"total|mean|max|p\d\d")
HEADLINES = {"cost": ("cost", "total"), "latency_p50": ("latency", "p50"), "latency_p95": ("latency", "p95")}


def spending_frame(
    spent: Mapping[str, Mapping[str, Any]], usage: Sequence[Usage], ids: pd.Index, prices: Sequence[float] | None
) -> pd.DataFrame:
    """A line for each row, with any paid replies that gave no answer. What is not known is NaN, never 0."""
    lines = {row_id: dict(figures) for row_id, figures in spent.items()}
    wasted_here = defaultdict(list)
    for one in (one for one in usage if one.wasted_on):
        wasted_here[one.wasted_on].append(one.counts)
        lines.setdefault(one.wasted_on, dict.fromkeys(TOKENS, 0))
    for row_id, line in lines.items():
        # An answer carries its own waste, unless the cache was off when an earlier call failed.
        for wasted in max(line.get("wasted", []), wasted_here.get(row_id, []), key=len):
            for kind in TOKENS:
                line[kind] = line.get(kind, 0 if "cache" in kind else math.nan) + wasted.get(kind, math.nan)
    in_order = [lines.get(row_id, {}) for row_id in ids.tolist()]
    given = {name: _numbers([line.get(name) for line in in_order]) for name in RECORDED}
    if prices:
        cache_unused = {kind: _or_else(given[kind], 0) for kind in ("cached_tokens", "cache_write_tokens")}
        given["cost"] = _or_else(given["cost"], cost_of(given | cache_unused, prices))
    given["tokens"] = given["prompt_tokens"] + given["completion_tokens"]
    return pd.DataFrame(given | {"from_cache": [line.get("from_cache") is True for line in in_order]}, ids)


def timed_outcome(
    frame: pd.DataFrame, statistic: str, holds: Callable[[float], bool], outcome: Any
) -> tuple[Any, list[Finding]]:
    """A latency rule's outcome, with its cautions. Old timings must not earn a pass, nor evalkit's own load a fail."""
    latency = frame["latency"].dropna()
    cached, crowd = frame["from_cache"][latency.index], frame["crowd"][latency.index].fillna(1)
    cautions = [Finding("latency_cached", rows=int(cached.sum()))] if cached.any() else []
    if outcome == "pass" and cached.any() and not cached.all():
        fresh = latency.mask(cached, latency[~cached].mean()) if statistic == "total" else latency[~cached]
        if not holds(today := statistic_of(fresh.to_numpy(), statistic)):
            return "inconclusive", [*cautions, Finding("slower_today", value=today)]
    if outcome == "fail" and (usual := latency[crowd > 1].median()) > 0:
        quickest = (latency if (crowd > 1).all() else latency[crowd == 1]).min()
        unhindered = latency / crowd.clip(upper=max(usual / quickest, 1) if quickest else None)
        if holds(alone := statistic_of(unhindered.to_numpy(), statistic)):
            return "inconclusive", [*cautions, Finding("faster_alone", value=alone)]
    return outcome, cautions


def with_recorded(frame: pd.DataFrame, recorded: Mapping[str, Sequence[object]]) -> pd.DataFrame:
    """The frame with the figures that the answers' own file holds."""
    if not recorded:
        return frame
    cells = pd.DataFrame(recorded, frame.index, [*FIGURES, "cache_reads", "cache_writes"], dtype=object)
    given = cells.apply(pd.to_numeric, errors="coerce").astype(float)
    given["latency"] = given.pop("latency_s").fillna(given.pop("latency_ms") / 1000)
    given["prompt_tokens"] += given.pop("cache_reads").fillna(0) + given.pop("cache_writes").fillna(0)
    given["tokens"] = given["tokens"].fillna(given["prompt_tokens"] + given["completion_tokens"])
    return frame.assign(**given.where(given >= 0).to_dict("series"))


def statistic_of(values: Floats, statistic: str) -> float:
    """A percentile is the value of a row: the least that so many in a hundred stay within."""
    if not len(values):
        return math.nan
    if statistic in ("total", "mean"):
        return round(math.fsum(values) / (1 if statistic == "total" else len(values)), 12)
    share = 1.0 if statistic == "max" else float(statistic[1:]) / 100
    return float(np.sort(values)[max(math.ceil(round(share * len(values), 9)), 1) - 1])


def headline_figures(frame: pd.DataFrame) -> dict[str, float]:
    """Latency is over the rows for which it is known. The cost is known only if every row's is."""
    figures = {name: statistic_of(frame[column].dropna().to_numpy(), how) for name, (column, how) in HEADLINES.items()}
    return figures | ({"cost": math.nan} if frame["cost"].hasnans else {})


def spending_change(baseline: pd.DataFrame, candidate: pd.DataFrame) -> pd.DataFrame:
    """Figures for one answer, so that runs of different sizes compare."""
    figures = [("latency", "p50"), ("latency", "p95"), ("tokens", "mean"), ("cost", "mean")]
    lines = {
        f"{column}.{how}": [statistic_of(side[column].dropna().to_numpy(), how) for side in (baseline, candidate)]
        for column, how in figures
    }
    frame = pd.DataFrame.from_dict(lines, orient="index", columns=["baseline", "candidate"]).dropna(how="all")
    return frame.assign(change=frame["candidate"] / frame["baseline"].where(frame["baseline"] > 0) - 1)


def _numbers(cells: Sequence[Any]) -> Floats:
    return np.asarray(pd.to_numeric(np.array(cells, object), errors="coerce"), float)


def _or_else(figures: Floats, others: Floats | float) -> Floats:
    return np.where(np.isnan(figures), others, figures)
