"""How reliably a question's trials pass: all of k (pass^k), or at least one of k (pass@k)."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from evalkit.results.summary import mean_of
from evalkit.stats.intervals import Floats


def tallies(outcomes: Mapping[str, str], questions: Mapping[str, Hashable]) -> dict[str, Counter[str]]:
    """The outcomes of each question's trials, under the id of its first row. Skipped trials are left out."""
    first: dict[Hashable, str] = {}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row_id, outcome in outcomes.items():
        if outcome != "skipped":
            counts[first.setdefault(questions[row_id], row_id)][outcome] += 1
    return counts


def chance_range(counts: Mapping[str, Counter[str]], k: int, needs_all: bool) -> tuple[Floats, Floats]:
    """For each question, the least and the most chance that k of its trials would do. A lost trial could be either."""

    def chance(passed: int, trials: int) -> float:
        ways = math.comb(trials, k)
        return math.comb(passed, k) / ways if needs_all else 1 - math.comb(trials - passed, k) / ways

    ends = []
    for tally in counts.values():
        trials = max(tally.total(), k)  # one that is lacking is lost too
        ends.append((chance(tally["pass"], trials), chance(trials - tally["fail"], trials)))
    least, most = np.array(ends, float).reshape(-1, 2).T
    return least, most


def pass_k(counts: Mapping[str, Counter[str]]) -> pd.DataFrame:
    """Over the questions that have k trials or more. A trial without a result counts as failed."""
    lines = {}
    for k in range(1, max((tally.total() for tally in counts.values()), default=0) + 1):
        enough = {key: tally for key, tally in counts.items() if tally.total() >= k}
        lines[k] = [*(mean_of(chance_range(enough, k, needs_all)[0]) for needs_all in (True, False)), len(enough)]
    return pd.DataFrame.from_dict(lines, "index", columns=["pass_all", "pass_any", "questions"]).rename_axis("k")
