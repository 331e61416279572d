"""Groups of rows that share a value of a categorical column, and those in which a run is weak."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.dataset.fields import folded
from evalkit.dataset.groups import groups_in
from evalkit.results.summary import estimate
from evalkit.stats.intervals import Units
from evalkit.stats.significance import ALPHA, benjamini_hochberg, p_passes_less
from evalkit.store.records import LOST, SCORED, Measure

SMALLEST = 6  # with fewer rows no paired change is significant, and trying would only weaken the other tests
KEYS = ["evaluator", "column", "value"]


def weak_spots(
    results: Mapping[str, pd.DataFrame],
    measures: Mapping[str, Measure],
    groups: pd.DataFrame,
    clusters: pd.Series | None,
) -> pd.DataFrame:
    """Each slice's pass rate against the other rows', weakest first."""
    lines = []
    for name, measure in measures.items():
        counted = results[name][results[name]["outcome"] != "skipped"]
        passed, scored = (counted["outcome"] == "pass").to_numpy(), counted["outcome"].isin(SCORED).to_numpy()
        shrink = 1.0 if clusters is None else _design_effect(passed[scored], clusters[counted.index[scored]])
        for column, value, chosen in each_slice(groups.loc[counted.index]):
            inside, outside = ([(side & passed).sum(), (side & scored & ~passed).sum()] for side in (chosen, ~chosen))
            rest = outside[0] / sum(outside) if sum(outside) else np.nan
            independent = np.rint(np.divide([inside, outside], shrink)).astype(int)
            p_value = p_passes_less(independent)
            lost = int(counted["outcome"][chosen].isin(LOST).sum())
            rate = estimate(counted[chosen], measure, "pass_rate", clusters)
            lines.append([name, column, value, int(chosen.sum()), lost, *rate, rest, p_value])
    figures = ["rows", "incomplete", "pass_rate", "low", "high", "other_rows", "p_value"]
    frame = pd.DataFrame(lines, columns=[*KEYS, *figures])
    frame["p_adjusted"] = benjamini_hochberg(frame["p_value"])
    frame["weak"] = frame["p_adjusted"] < ALPHA
    return frame.sort_values(["p_value", *KEYS], ignore_index=True)


def each_slice(groups: pd.DataFrame, smallest: int = SMALLEST) -> Iterator[tuple[str, str, NDArray[np.bool_]]]:
    """Column, value and a mask of the rows, for each group that is large enough to test. Tags overlap."""
    for column in groups.columns:
        codes, values = pd.factorize(groups[column], sort=True)
        sizes = np.bincount(codes[codes >= 0])
        holders: dict[str, set[int]] = defaultdict(set)
        spelling: dict[str, str] = {}
        for code, cell in enumerate(values):
            for name in groups_in(cell):
                holders[spelling.setdefault(folded(name), name)].add(code)
        for name, held in sorted(holders.items()):
            if sum(sizes[code] for code in held) >= smallest:
                yield column, name, np.isin(codes, list(held)) if len(held) > 1 else codes == min(held)


def _design_effect(passed: NDArray[Any], clusters: pd.Series) -> float:
    """How many clustered rows carry the information of one independent row (Rao and Scott's correction)."""
    if passed.all() or not passed.any():
        return 1.0
    return max(1.0, (Units.of(passed, clusters).standard_error / Units.of(passed).standard_error) ** 2)
