"""What generating a run's answers took: seconds, tokens and money."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from evalkit.dataset.spending import FIGURES
from evalkit.stats.intervals import Floats

RECORDED = ["latency", "prompt_tokens", "completion_tokens", "cost"]
QUANTITIES = ("latency", "cost", "tokens")
STATISTIC = re.compile(r"total|mean|max|p\d\d")
HEADLINES = {"cost": ("cost", "total"), "latency_p50": ("latency", "p50"), "latency_p95": ("latency", "p95")}


def spending_frame(
    spent: Mapping[str, Mapping[str, Any]], ids: pd.Index, prices: Sequence[float] | None
) -> pd.DataFrame:
    """A line for each row. What is not known is NaN, and never 0."""
    frame = pd.DataFrame([spent.get(row_id, {}) for row_id in ids], index=ids, columns=RECORDED)
    frame = frame.apply(pd.to_numeric, errors="coerce").astype(float)
    if prices:
        priced = (frame["prompt_tokens"] * prices[0] + frame["completion_tokens"] * prices[1]) / 1e6
        frame["cost"] = frame["cost"].fillna(priced)
    return frame.assign(tokens=frame["prompt_tokens"] + frame["completion_tokens"])


def with_recorded(frame: pd.DataFrame, recorded: Mapping[str, Sequence[object]]) -> pd.DataFrame:
    """The frame with the figures that the answers' own file holds."""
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
    """Over the rows for which each is known."""
    return {name: statistic_of(frame[column].dropna().to_numpy(), how) for name, (column, how) in HEADLINES.items()}


def spending_change(baseline: pd.DataFrame, candidate: pd.DataFrame) -> pd.DataFrame:
    """Figures for one answer, so that runs of different sizes compare."""
    figures = [("latency", "p50"), ("latency", "p95"), ("tokens", "mean"), ("cost", "mean")]
    lines = {
        f"{column}.{how}": [statistic_of(side[column].dropna().to_numpy(), how) for side in (baseline, candidate)]
        for column, how in figures
    }
    frame = pd.DataFrame.from_dict(lines, orient="index", columns=["baseline", "candidate"]).dropna(how="all")
    return frame.assign(change=frame["candidate"] / frame["baseline"].where(frame["baseline"] > 0) - 1)
