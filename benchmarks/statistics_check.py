"""Seeded simulations: do the intervals cover the truth, how often does harm ship, and what happens to equal prompts?

python benchmarks/statistics_check.py [REPEATS]
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

from evalkit.comparison.changes import Pairs, overall_changes, slice_changes
from evalkit.comparison.decision import decide
from evalkit.comparison.doubts import harms
from evalkit.stats.agreement import corrected_mean
from evalkit.stats.intervals import Floats, bounded_interval

SIZES, RATES = (20, 50, 500), (0.5, 0.9, 0.99)
LEAST_COVERAGE, MOST_FALSE_HOLDS, MOST_HARM_SHIPPED, MOST_SHIPS_LOST = 0.94, 0.05, 0.15, 0.03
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
    _, low, high = corrected_mean(judged, np.where(np.arange(1000) < labels, good, np.nan), (0, 1))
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


def unharmed(old: Floats, new: Floats, categories: Floats) -> None:
    """Equal prompts."""


def wipe_out(old: Floats, new: Floats, categories: Floats) -> None:
    """A category of 8 rows, of which none passes any more."""
    categories[:8], new[:8] = 10, 0


def fall(old: Floats, new: Floats, categories: Floats) -> None:
    """In one category of 50 rows, 12 passing answers turn bad: 24 points."""
    new[np.flatnonzero((categories == 0) & (new == 1))[:12]] = 0


def fall_on_average(old: Floats, new: Floats, categories: Floats) -> None:
    """Each passing answer of that category may turn bad, so the fall in these rows is often under 20 points."""
    new[(categories == 0) & (random.random(len(new)) < 0.24 / 0.9)] = 0


def ships(harm: Callable[..., None], columns: int, redrawn: float, gain: float) -> tuple[bool, bool]:
    """Whether it ships, and whether it would without the signs of harm.

    500 rows in ten categories, of which 90% pass. A share of the verdicts is `redrawn` in each run, and the candidate
    mends a share of the failures outside the first category, its `gain`. Each further column has five random values.
    """
    rows, categories = 500, np.arange(500) // 50
    usual = random.random(rows) < 0.9
    old, new = (np.where(random.random(rows) < redrawn, random.random(rows) < 0.9, usual) * 1.0 for _ in "ab")
    new[(categories > 0) & (random.random(rows) < gain)] = 1
    harm(old, new, categories)
    groups = pd.DataFrame(
        {"category": categories} | {f"c{at}": random.integers(0, 5, rows) for at in range(1, columns)}
    )
    groups = groups.astype(str)
    pairs = {"quality": Pairs(groups.index, old, new, new - old, new - old, None, 1)}
    tested = overall_changes(pairs), slice_changes(pairs, groups), {"quality": 0.05}
    return decide(*tested, doubts=harms(pairs, groups, {}).values()).outcome == "ship", decide(
        *tested
    ).outcome == "ship"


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
    print(f'"Ship" (without the signs of harm), {repeats:,} repeats; 10% then 30% redrawn, each with 1 then 11 columns')
    for harm, gain in ((wipe_out, 0.3), (fall, 0.3), (fall_on_average, 0.3), (unharmed, 0)):
        settings = [(columns, redrawn) for redrawn in (0.1, 0.3) for columns in (1, 11)]
        shares = [np.mean([ships(harm, *setting, gain) for _ in range(repeats)], axis=0) for setting in settings]
        for now, without in shares:
            met &= harm is not unharmed or without - now <= MOST_SHIPS_LOST
            met &= harm not in (wipe_out, fall) or now <= MOST_HARM_SHIPPED
        line = " | ".join(f"{now:.1%} ({without:.1%})" for now, without in shares)
        print(f"| {harm.__name__} | {line} |", flush=True)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 4000))
