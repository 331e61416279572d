"""Sort tasks into cloud runs, and lay each out as the rows and the eval that the service takes.

A run gives every row to every evaluator. So rows share a run only if they need the same evaluators and have the same
inputs for them: complete data makes one run, and no evaluator meets a row that lacks its input or has its score.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evalkit.backends.foundry.items import ROW_ID
from evalkit.backends.foundry.project import Json
from evalkit.backends.foundry.wire import wire_criterion
from evalkit.dataset.conversation import as_azure, azure_block, input_parts, read, tool_calls, with_calls_matched
from evalkit.dataset.inputs import NOTHING_RETRIEVED, as_text, definitions
from evalkit.dataset.values import structured
from evalkit.display.wording import listed
from evalkit.evaluators.catalogue import Spec
from evalkit.planning.binding import ANSWER
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Task
from evalkit.planning.schema import as_any_of, type_rule

MOST_ROWS = 100_000
MOST_ROW_BYTES = 2_000_000
Row = Sequence[Task]  # one row's tasks, in the definition's order


@dataclass
class Upload:
    """One cloud run, as the service takes it."""

    title: str  # of its eval
    columns: dict[str, list[Any]]
    criteria: list[Json]
    data_source: Json  # but for the rows
    keys: dict[str, list[str]]  # these three are for its CloudRun
    models: dict[str, str]
    thresholds: dict[str, float | None]
    on_conversations: bool = False

    def lines(self) -> list[bytes]:
        return [json.dumps(row).encode() + b"\n" for row in rows_of(self.columns)]

    def eval_body(self) -> Json:
        properties = {column: as_any_of(type_rule(values)) for column, values in self.columns.items()}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        config = {"type": "custom", "item_schema": schema, "include_sample_schema": "target" in self.data_source}
        return {"name": self.title, "data_source_config": config, "testing_criteria": self.criteria}

    def run_body(self, dataset_id: str) -> Json:
        level = {"evaluation_level": "conversation"} if self.on_conversations else {}
        return {"data_source": self.data_source | {"source": {"type": "file_id", "id": dataset_id}}, **level}


class Batch:
    """The rows of one cloud run that scores."""

    def __init__(self, rows: Sequence[Row], live: Mapping[str, Spec]) -> None:
        self.rows = rows
        self.steps = [task.step for task in rows[0]]
        self.columns: dict[str, list[Any]] = {ROW_ID: [row[0].row_id for row in rows]}
        self._fields: dict[str, str] = {}  # by column, the field of the data that it holds
        self.sources: list[dict[str, str]] = []  # for each step, input to "item.column"
        for at, step in enumerate(self.steps):
            spec, sources = _with_live_types(step.criterion.spec, live), {}
            for name in rows[0][at].inputs:
                values = [_wire_value(spec, name, row[at].inputs[name]) for row in rows]
                sources[name] = f"item.{self._column(name, step.fields[name], values)}"
            self.sources.append(sources)

    def upload(self, title: str, deployment_of: Callable[[Criterion], str | None], models: Mapping[str, str]) -> Upload:
        criteria = [
            wire_criterion(step, deployment_of(step.criterion), sources)
            for step, sources in zip(self.steps, self.sources, strict=True)
        ]
        keys = {step.measure.name: [row[at].key for row in self.rows] for at, step in enumerate(self.steps)}
        thresholds = {step.measure.name: step.measure.threshold for step in self.steps}
        on_conversations = any(step.criterion.on_conversations for step in self.steps)
        return Upload(
            title, self.columns, criteria, {"type": "jsonl"}, keys, dict(models), thresholds, on_conversations
        )

    def _column(self, name: str, field: str, values: list[Any]) -> str:
        """Share or add a column, named after its input where that is safe."""
        if self.steps[0].criterion.spec.reads_the_row:  # it is alone in its run, and its code goes by the name
            column = name if name not in self.columns else column_name(name, self.columns)
        else:
            for column, held in self._fields.items():
                if held == field and self.columns[column] == values:
                    return column
            # The service fails a run whose rows carry, under its own name, an input that an evaluator leaves unmapped.
            unmapped = [
                one for task in self.rows[0] for one in task.step.criterion.spec.inputs if one not in task.inputs
            ]
            column = column_name(name, [*self.columns, *unmapped])
        self.columns[column], self._fields[column] = values, field
        return column


def column_name(name: str, taken: Collection[str]) -> str:
    """The nearest name that the service takes."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", name.removeprefix("item.").removeprefix("sample.")).strip("_")
    plain = plain if plain[:1].isalpha() else f"column{plain}"
    names = itertools.chain([plain], (f"{plain}_{number}" for number in itertools.count(1)))
    return next(name for name in names if name not in taken)


def rows_of(columns: Mapping[str, list[Any]]) -> list[Json]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def too_large(rows: Mapping[str, Json]) -> Iterator[str]:
    """A problem, if the service would refuse any of these rows, which go by their places in the data."""
    if large := [place for place, row in rows.items() if len(json.dumps(row)) >= MOST_ROW_BYTES]:
        yield f"Foundry takes at most 2 MB a row, which is too little for {listed(large)}. Shorten or remove them."


def plan(tasks: Iterable[Task], live: Mapping[str, Spec]) -> list[Batch]:
    """The runs for these tasks, largest first. `live` is what the project says of its built-in evaluators, by name."""
    by_company: dict[object, dict[str, list[Task]]] = defaultdict(lambda: defaultdict(list))
    for task in tasks:
        criterion = task.step.criterion
        # A run has one level, and code that reads the row itself needs the columns' names to itself.
        company = task.step if criterion.spec.reads_the_row else criterion.on_conversations
        by_company[company][task.row_id].append(task)
    groups: list[list[Row]] = []
    for by_row in by_company.values():
        # Scattered gaps make many kinds of row; one run for each evaluator is then the smaller number.
        together, apart = _alike(by_row.values()), _alike([task] for row in by_row.values() for task in row)
        groups += together if len(together) <= len(apart) else apart
    parts = [group[start : start + MOST_ROWS] for group in groups for start in range(0, len(group), MOST_ROWS)]
    return [Batch(rows, live) for rows in sorted(parts, key=len, reverse=True)]


def _alike(rows: Iterable[Row]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple((task.step, *task.inputs) for task in row)].append(row)
    return list(groups.values())


def _with_live_types(spec: Spec, live: Mapping[str, Spec]) -> Spec:
    """Whether an input may be a list is the project's to say."""
    if not (newer := live.get(spec.name)) or spec.kind in ("unknown", "grader"):
        return spec
    return replace(spec, takes_lists=[*newer.takes_lists, *(set(spec.takes_lists) - set(newer.inputs))])


def _wire_value(spec: Spec, name: str, value: Any) -> Any:
    is_messages = name.removeprefix("item.") in ("query", "response", ANSWER) and read(value)
    if (spec.reads_source or spec.reads_the_row) and not is_messages:  # the user's own code takes it as it is
        return value
    if name in spec.takes_lists or (spec.kind == "unknown" and "." not in name):
        if name == "tool_calls" and (calls := tool_calls(value)):
            return [azure_block(call) for call, _ in with_calls_matched(calls)]
        if name == "tool_definitions" and (tools := definitions(value)):
            return tools
        parts = input_parts(name, value)
        if name in ("query", "response", "messages", "actions") and (messages := as_azure(parts)):
            return messages
        if name not in ("query", "response", "context"):
            return structured(value)
    return as_text(name, value, verbatim=True) or (NOTHING_RETRIEVED if name == "context" else "")
