"""Results as DataFrames."""

import functools
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from evalkit.dataset.dataset import Dataset
from evalkit.dataset.fields import folded
from evalkit.dataset.groups import BLANK, group_text
from evalkit.dataset.inputs import label, references, words
from evalkit.store.folder import RESULT_FIELDS
from evalkit.store.records import SCORED, Result

# A result's fields, without those that only the store needs.
COLUMNS = [name for name in RESULT_FIELDS if name not in ("own_verdict", "key", "other_metrics")]
NO_ANSWER = "(no answer)"


def long_frame(results: Iterable[Result]) -> pd.DataFrame:
    """One line per row, evaluator and metric. `primary` marks the metric that the totals count."""
    lines, cells_of = [], attrgetter(*COLUMNS)
    for result in results:
        line = cells_of(result)
        lines.append([*line, True])
        for other in result.other_metrics:
            lines.append([*(other.get(column, value) for column, value in zip(COLUMNS, line, strict=True)), False])
    frame = pd.DataFrame(lines, columns=[*COLUMNS, "primary"])
    reason = COLUMNS.index("reason")
    frame["reason"] = pd.Series([line[reason] for line in lines], dtype=object)  # pandas' text type drops the facts
    return frame.astype({"score": float, "threshold": float, "reused": bool, "primary": bool})


def groups_frame(data: Dataset, ids: pd.Index, fields: Iterable[str]) -> pd.DataFrame:
    """These fields as text, indexed by row id."""
    return pd.DataFrame({name: group_texts(data, name) for name in fields}, index=ids)


def group_texts(data: Dataset, name: str) -> list[str]:
    """One field as text, so that 7 and "7", or "Returns" and "returns", are one group."""
    of_text = functools.cache(functools.partial(group_text, name))  # a column has few texts, and many rows
    values = [of_text(cell) if type(cell) is str else group_text(name, cell) for cell in data.values(data.field(name))]
    spelling = {folded(value): value for value in sorted(set(values))}
    return [spelling[folded(value)] for value in values]


def cluster_codes(groups: pd.Series) -> pd.Series:
    """A number for each cluster. A row with no value is a cluster of its own."""
    codes = pd.factorize(groups.where(groups != BLANK))[0]
    return pd.Series(np.where(codes < 0, -1 - np.arange(len(codes)), codes), index=groups.index)


def confusion(results: pd.DataFrame, expected: Mapping[str, Any]) -> pd.DataFrame | None:
    """Expected against given labels, if the results hold any. `expected` serves the rows that have no answer."""
    scored = results.loc[results["outcome"].isin(SCORED), "details"]
    if not any("given_label" in details for details in scored):
        return None
    pairs = [
        (details["expected_label"], details["given_label"])
        if "given_label" in details
        else (label("".join(references(expected[str(row_id)])[:1])), NO_ANSWER)
        for row_id, details in scored.items()
    ]
    lines = pd.DataFrame(pairs, columns=["expected", "given"])
    table = pd.crosstab(lines["expected"], lines["given"])
    others = table.sum().drop(table.index, errors="ignore").sort_values(ascending=False, kind="stable")
    return table.reindex(columns=pd.Index([*table.index, *others.index], name="given"), fill_value=0)


def flaky(results: Mapping[str, pd.DataFrame], questions: pd.Series, queries: Mapping[str, Any]) -> pd.DataFrame:
    """`questions` says, by row id, which question each row answers."""
    lines: list[list[Any]] = []
    asked = {question: row_id for row_id, question in questions.items()}
    for name, frame in results.items():
        counts = pd.DataFrame({kind: frame["outcome"] == kind for kind in SCORED}).groupby(questions).sum()
        for question, passed, failed in counts[counts.all(axis="columns")].itertuples():
            lines.append([question, name, passed, failed, words(queries[str(asked[question])], "query")])
    lines.sort(key=lambda line: -min(line[2:4]))
    return pd.DataFrame(lines, columns=["question_id", "evaluator", "passed", "failed", "query"])
