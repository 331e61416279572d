"""Seeded simulations: do the intervals cover the truth, and how often do equal prompts get a "hold"?

python benchmarks/statistics_check.py [REPEATS]
"""

import sys

import numpy as np
import pandas as pd

from evalkit.comparison.changes import Pairs, overall_changes, slice_changes
from evalkit.comparison.decision import decide
from evalkit.stats.agreement import confusion, corrected_pass_rate
from evalkit.stats.intervals import Floats, bounded_interval

SIZES, RATES = (20, 50, 500), (0.5, 0.9, 0.99)
LEAST_COVERAGE, MOST_FALSE_HOLDS = 0.94, 0.05
random = np.random.default_rng(0)


def covers(values: Floats, scale: tuple[float, float], truth: float, clusters: Floats | None = None) -> bool:
    low, high = bounded_interval(values, values, scale, clusters)
    return low <= truth <= high


def pass_rate(rows: int, rate: float) -> bool:
    return covers(random.binomial(1, rate, rows), (0, 1), rate)


def mean_score(rows: int, rate: float) -> bool:
    chances = [(1 - rate) / 2] * 2 + [0.2 * rate, 0.3 * rate, 0.5 * rate]
    return covers(random.choice([1, 2, 3, 4, 5], rows, p=chances), (1, 5), np.dot([1, 2, 3, 4, 5], chances))


def paired_change(rows: int, rate: float) -> bool:
    lost, gained = 0.08 * rate, 0.1 * (1 - rate)
    return covers(random.choice([-1, 0, 1], rows, p=[lost, 1 - lost - gained, gained]), (-1, 1), gained - lost)


def clustered_rate(rows: int, rate: float) -> bool:
    """Clusters of five rows, correlated at 0.3."""
    clusters, spread = np.arange(rows) // 5, 1 / 0.3 - 1
    rates = random.beta(rate * spread, (1 - rate) * spread, rows // 5)
    return covers(random.binomial(1, rates[clusters]), (0, 1), rate, clusters)


def corrected_rate(labels: int, rate: float) -> bool:
    """Of 1,000 rows, the judge passes 95% of the good and 30% of the bad."""
    good = random.random(1000) < rate
    judged = random.random(1000) < np.where(good, 0.95, 0.3)
    table = confusion(pd.Series(judged[:labels]), pd.Series(good[:labels]))
    _, low, high = corrected_pass_rate(table, judged.sum(), 1000)
    return low <= rate <= high


def decision(rows: int, rate: float, clustered: bool = False, drop: float = 0) -> str:
    """Three evaluators and ten overlapping slices. Each answer's verdict is drawn afresh 30% of the time."""
    ids = pd.Index(range(rows))
    units = np.arange(rows) // 5 if clustered else np.arange(rows)
    groups = pd.DataFrame(
        {name: random.integers(0, n, rows)[units].astype(str) for name, n in (("a", 5), ("b", 3), ("c", 2))}
    )
    pairs = {}
    for name in ("first", "second", "third"):
        usual = random.random(rows) < rate
        old, new = (np.where(random.random(rows) < 0.3, random.random(rows) < rate, usual)[units] * 1.0 for _ in "ab")
        if name == "first":
            new[(groups["a"] == "0") & (random.random(rows) < drop / rate)] = 0
        pairs[name] = Pairs(ids, old, new, new - old, new - old, units if clustered else None, 1)
    return decide(overall_changes(pairs), slice_changes(pairs, groups), dict.fromkeys(pairs, 0.05)).outcome


def main(repeats: int) -> int:
    def cells(shares: list[float]) -> str:
        return " / ".join(f"{share:.1%}" for share in shares)

    met = True
    print(f"Coverage at rates {RATES}, {repeats:,} repeats")
    for trial in (pass_rate, mean_score, paired_change, clustered_rate, corrected_rate):
        table = [[np.mean([trial(rows, rate) for _ in range(repeats)]) for rate in RATES] for rows in SIZES]
        met &= np.min(table) >= LEAST_COVERAGE
        print(f"| {trial.__name__} | {' | '.join(map(cells, table))} |", flush=True)
    repeats //= 4
    print(f'"Hold" between equal prompts, {repeats:,} repeats')
    for clustered in (False, True):
        table = [[np.mean([decision(n, r, clustered) == "hold" for _ in range(repeats)]) for r in RATES] for n in SIZES]
        met &= np.max(table) <= MOST_FALSE_HOLDS
        print(f"| {'clustered' if clustered else 'independent'} | {' | '.join(map(cells, table))} |", flush=True)
    found = np.mean([decision(500, 0.9, drop=0.19) == "hold" for _ in range(repeats)])
    print(f'"Hold" when one fifth of 500 rows falls 19 points from 90%: {found:.1%}')
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 4000))
