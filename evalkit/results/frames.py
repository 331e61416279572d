"""Results as DataFrames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from evalkit.dataset.fields import field_value, folded
from evalkit.dataset.values import text
from evalkit.display.wording import did_you_mean, listed
from evalkit.errors import InputError
from evalkit.store.records import Result

BLANK = "(blank)"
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
    columns = _columns(rows)
    values = [[row.get(column) for column in columns] for row in rows.values()]
    return pd.DataFrame(values, index=pd.Index(list(rows), name="row_id"), columns=columns, dtype=object)


def wide_frame(rows: pd.DataFrame, results: Mapping[str, pd.DataFrame], parts: Sequence[str]) -> pd.DataFrame:
    """The input columns, then `evaluator.part` columns. An input column of such a name gains the prefix `input.`."""
    added = {f"{name}.{part}": frame[part] for name, frame in results.items() for part in parts}
    clashes = {column: f"input.{column}" for column in rows.columns if column in added or column == "row_id"}
    return rows.rename(columns=clashes).assign(**added).reset_index()


def find_field(rows: Mapping[str, dict[str, Any]], name: str) -> str | None:
    """The field of that name, else a column that differs from it only by case or spaces."""
    if any(name in row or field_value(row, name) is not None for row in rows.values()):
        return name
    return next((column for column in _columns(rows) if folded(column) == folded(name)), None)


def groups_frame(rows: Mapping[str, dict[str, Any]], fields: Iterable[str], run_name: str) -> pd.DataFrame:
    """These fields as text, indexed by row id, so that 7 and "7", or "Returns" and "returns", are one group."""
    groups = {}
    for name in fields:
        if not (field := find_field(rows, name)):
            columns = _columns(rows)
            raise InputError(
                f"Run {run_name!r} has no column {name!r}.{did_you_mean(name, columns)} Columns found: "
                f"{listed(columns)}."
            )
        values = [text(field_value(row, field)).strip() or BLANK for row in rows.values()]
        spelling = {folded(value): value for value in sorted(set(values))}
        groups[name] = [spelling[folded(value)] for value in values]
    return pd.DataFrame(groups, index=pd.Index(list(rows), name="row_id"))


def cluster_codes(groups: pd.Series) -> pd.Series:
    """A number for each cluster. A row with no value is a cluster of its own."""
    codes = pd.factorize(groups.where(groups != BLANK))[0]
    return pd.Series(np.where(codes < 0, -1 - np.arange(len(codes)), codes), index=groups.index)


def _columns(rows: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(column for row in rows.values() for column in row))
