"""Results as DataFrames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from evalkit.results.result import Measure, Result

COLUMNS = [
    "row_id",
    "evaluator",
    "metric",
    "outcome",
    "score",
    "threshold",
    "reason",
    "details",
    "judge",
    "version",
    "reused",
]


def long_frame(results: Iterable[Result]) -> pd.DataFrame:
    """One line per row, evaluator and metric. `primary` marks the metric that the totals count."""
    lines = []
    for result in results:
        line = [getattr(result, column) for column in COLUMNS]
        lines.append([*line, True])
        for other in result.other_metrics:
            lines.append([*(other.get(column, value) for column, value in zip(COLUMNS, line, strict=True)), False])
    frame = pd.DataFrame(lines, columns=[*COLUMNS, "primary"])
    return frame.astype({"score": float, "threshold": float, "reused": bool, "primary": bool})


def by_evaluator(long: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each evaluator's primary results, indexed by row id: the form that the analysis takes."""
    primary = long[long["primary"]]
    return {str(name): part.set_index("row_id") for name, part in primary.groupby("evaluator", sort=False)}


def rows_frame(rows: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """The input rows, indexed by row id, with nothing retyped."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    values = [[row.get(column) for column in columns] for row in rows.values()]
    return pd.DataFrame(values, index=pd.Index(list(rows), name="row_id"), columns=columns, dtype=object)


def wide_frame(
    rows: pd.DataFrame, results: Mapping[str, pd.DataFrame], measures: Sequence[Measure], parts: Sequence[str]
) -> pd.DataFrame:
    """The input columns, then `evaluator.part` columns. An input column of such a name gains the prefix `input.`."""
    added = {f"{m.name}.{part}": results[m.name][part] for m in measures for part in parts}
    clashes = {column: f"input.{column}" for column in rows.columns if column in added or column == "row_id"}
    return rows.rename(columns=clashes).assign(**added).reset_index()
