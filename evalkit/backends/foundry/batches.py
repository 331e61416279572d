"""Sort tasks into cloud runs, and lay each out as the rows and the eval that the service takes.

A run gives every row to every evaluator. So rows share a run only if they need the same evaluators and have the same
inputs for them: complete data makes one run, and no evaluator meets a row that lacks its input or has its score.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from evalkit.backends.foundry.items import ROW_ID, answer_column
from evalkit.backends.foundry.project import Json
from evalkit.backends.foundry.wire import wire_criterion
from evalkit.dataset.conversation import as_azure, azure_block, input_parts, read, tool_calls, with_calls_matched
from evalkit.dataset.inputs import NOTHING_RETRIEVED, as_text
from evalkit.dataset.slots import repointed, slot
from evalkit.dataset.values import structured, text
from evalkit.evaluators.catalogue import Spec
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Task
from evalkit.planning.schema import type_rule
from evalkit.store.records import Answer

MOST_ROWS = 100_000
TARGET_CALLS = 16  # at once; the service's default is one
Row = Sequence[Task]  # one row's tasks, in the definition's order


class Batch:
    """One cloud run. With a `target` it generates the answers; otherwise any that are needed are in `answers`."""

    def __init__(self, rows: Sequence[Row], target: Json | None, answers: Mapping[str, Answer]) -> None:
        self.rows, self.target = rows, target
        self.ids = [row[0].row_id for row in rows]
        self.steps = [task.step for task in rows[0]]
        self.columns: dict[str, list[Any]] = {ROW_ID: self.ids}
        self._fields: dict[str, str] = {}
        self.sources: list[dict[str, str]] = []  # for each step, input to "item.column" or "sample.x"
        for at, step in enumerate(self.steps):
            spec, sources = step.criterion.spec, {}
            for name in rows[0][at].inputs:
                values = [_wire_value(spec, name, row[at].inputs[name]) for row in rows]
                sources[name] = self._column(name, step.fields[name], values)
            for name, reference in step.generated.items():
                if target:
                    sources[name] = reference
                else:
                    key = answer_column(reference)
                    values = [_wire_value(spec, name, answers[row_id].columns.get(key, [])) for row_id in self.ids]
                    sources[name] = self._column(key if "." in name else name, reference, values)
            self.sources.append(sources)
        self._asking = (
            self._input_messages([row[0].asked or {} for row in rows]) if target and "prompt" in target else {}
        )

    def lines(self) -> list[bytes]:
        rows = zip(*self.columns.values(), strict=True)
        return [json.dumps(dict(zip(self.columns, row, strict=True))).encode() + b"\n" for row in rows]

    def eval_body(self, name: str, deployment_of: Callable[[Criterion], str | None]) -> Json:
        properties = {column: type_rule(values) for column, values in self.columns.items()}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        return {
            "name": name,
            "data_source_config": {"type": "custom", "item_schema": schema, "include_sample_schema": bool(self.target)},
            "testing_criteria": [
                wire_criterion(step, deployment_of(step.criterion), sources)
                for step, sources in zip(self.steps, self.sources, strict=True)
            ],
        }

    def data_source(self, dataset_id: str) -> Json:
        source = {"type": "jsonl", "source": {"type": "file_id", "id": dataset_id}}
        if not self.target:
            return source
        target = {key: value for key, value in self.target.items() if key not in ("prompt", "input_messages")}
        return source | {
            "type": "azure_ai_target_completions",
            "input_messages": self._asking or repointed(self.target["input_messages"], self.sources[0]),
            "target": target,
            "item_generation_params": {"type": "target_completion", "max_concurrency": TARGET_CALLS},
        }

    def _input_messages(self, asked: Sequence[Json]) -> Json:
        """A template, as in Microsoft's samples, if the rows are plain questions. Otherwise a column of messages."""
        chats = [request.get("messages", []) for request in asked]
        shapes = {tuple(message["role"] for message in messages) for messages in chats}
        if shapes not in ({("user",)}, {("system", "user")}):
            histories = [as_azure(read(messages)) for messages in chats]
            return {"type": "item_reference", "item_reference": self._column("history", "", histories)}
        template = []
        for at, role in enumerate(shapes.pop()):
            texts = [messages[at]["content"] for messages in chats]
            is_fixed = role == "system" and len(set(texts)) == 1 and "{{" not in texts[0]
            field = next((step.fields["query"] for step in self.steps if "query" in step.fields), "")
            content = texts[0] if is_fixed else slot(self._column("query" if role == "user" else role, field, texts))
            template.append({"type": "message", "role": role, "content": {"type": "input_text", "text": content}})
        return {"type": "template", "template": template}

    def _column(self, name: str, field: str, values: list[Any]) -> str:
        """Share or add a column, named after its input where that is safe."""
        for column, held in self._fields.items():
            if held == field and self.columns[column] == values:
                return f"item.{column}"
        base = re.sub(r"[^A-Za-z0-9_]+", "_", name.removeprefix("item.")).strip("_")
        base = base if base[:1].isalpha() else f"column{base}"
        # The service fails a run whose rows carry, under its own name, an input that an evaluator leaves unmapped.
        unmapped = any(
            base in task.step.criterion.spec.inputs and base not in {*task.inputs, *task.step.generated}
            for task in self.rows[0]
        )
        names = itertools.chain([] if unmapped else [base], (f"{base}_{n}" for n in itertools.count(1)))
        column = next(name for name in names if name not in self.columns)
        self.columns[column], self._fields[column] = values, field
        return f"item.{column}"


def plan(tasks: Iterable[Task], target: Json | None, answers: Mapping[str, Answer]) -> list[Batch]:
    """The runs that score these tasks, largest first. `answers` are those that the target has given already."""
    rows: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        rows[task.row_id].append(task)
    # A row to be answered stays whole, so that all its evaluators see one answer.
    unanswered = _alike(row for row_id, row in rows.items() if target and row_id not in answers)
    answered = [row for row_id, row in rows.items() if not target or row_id in answers]
    # Scattered gaps make many kinds of row; one run for each evaluator is then the smaller number.
    scoring = min(_alike(answered), _alike([task] for row in answered for task in row), key=len)
    batches = [
        Batch(group[start : start + MOST_ROWS], generator, answers)
        for groups, generator in ((unanswered, target), (scoring, None))
        for group in groups
        for start in range(0, len(group), MOST_ROWS)
    ]
    return sorted(batches, key=lambda batch: -len(batch.ids))


def _alike(rows: Iterable[Row]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple((task.step, *task.inputs) for task in row)].append(row)
    return list(groups.values())


def _wire_value(spec: Spec, name: str, value: Any) -> Any:
    if name in spec.takes_lists or (spec.kind == "unknown" and "." not in name):
        if name == "tool_calls" and (calls := tool_calls(value)):
            return [azure_block(call) for call, _ in with_calls_matched(calls)]
        parts = input_parts(name, value)
        if name in ("query", "response", "messages") and (messages := as_azure(parts)):
            return messages
        if name not in ("query", "response", "context"):
            return structured(value)
    if spec.reads_source and not read(value):  # the user's own code reads it
        return text(value)
    return as_text(name, value, verbatim=True) or (NOTHING_RETRIEVED if name == "context" else "")
