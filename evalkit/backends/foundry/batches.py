"""Sort tasks into cloud runs, and lay each out as the rows and the eval that the service takes.

A run gives every row to every evaluator. So rows share a run only if they need the same evaluators and have the same
inputs for them: complete data makes one run, and no evaluator meets a row that lacks its input or has its score.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evalkit.backends.foundry.items import ROW_ID, answer_column
from evalkit.backends.foundry.project import Json
from evalkit.backends.foundry.wire import wire_criterion
from evalkit.dataset.conversation import as_azure, azure_block, input_parts, read, tool_calls, with_calls_matched
from evalkit.dataset.inputs import as_text
from evalkit.dataset.passages import NOTHING_RETRIEVED
from evalkit.dataset.slots import repointed, slot
from evalkit.dataset.tools import definitions
from evalkit.dataset.values import structured
from evalkit.evaluators.catalogue import Spec
from evalkit.planning.binding import ANSWER
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Task
from evalkit.planning.schema import as_any_of, type_rule
from evalkit.store.records import Answer

MOST_ROWS = 100_000
# A run needs a criterion. This one costs nothing, and serves where only the target's answers are wanted.
CARRIER = {"type": "string_check", "name": "answered", "input": slot(ANSWER), "operation": "ne", "reference": ""}
# A mark on a target. The run that answers would grade the reasoning too, so the judges wait for a second one.
MAY_REASON = "may_reason"
Row = Sequence[Task]  # one row's tasks, in the definition's order


class Batch:
    """One cloud run. With a `target` it generates the answers; otherwise any that are needed are in `answers`."""

    def __init__(
        self, rows: Sequence[Row], target: Json | None, answers: Mapping[str, Answer], live: Mapping[str, Spec]
    ) -> None:
        self.rows, self.target = rows, target
        self.ids = [row[0].row_id for row in rows]
        self.steps = [task.step for task in rows[0] if not (target and _scores_afterwards(task, target))]
        self._keeps_names = any(step.criterion.spec.reads_the_row for step in self.steps)
        self.columns: dict[str, list[Any]] = {ROW_ID: self.ids}
        self._fields: dict[str, str] = {}
        self.sources: list[dict[str, str]] = []  # for each step, input to "item.column" or "sample.x"
        for at, step in enumerate(task.step for task in rows[0]):
            spec, sources = _with_live_types(step.criterion.spec, live), {}
            # Of an evaluator that is not in this run, only what the target's own messages read is uploaded.
            for name in [name for name in rows[0][at].inputs if self.steps or name.startswith("item.")]:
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
        properties = {column: as_any_of(type_rule(values)) for column, values in self.columns.items()}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        return {
            "name": name,
            "data_source_config": {"type": "custom", "item_schema": schema, "include_sample_schema": bool(self.target)},
            "testing_criteria": [
                wire_criterion(step, deployment_of(step.criterion), sources)
                for step, sources in zip(self.steps, self.sources, strict=False)
            ]
            or [CARRIER],
        }

    def run_body(self, dataset_id: str, target_calls: int) -> Json:
        level = {"evaluation_level": "conversation"} if any(s.criterion.on_conversations for s in self.steps) else {}
        return {"data_source": self._data_source(dataset_id, target_calls), **level}

    def _data_source(self, dataset_id: str, target_calls: int) -> Json:
        source = {"type": "jsonl", "source": {"type": "file_id", "id": dataset_id}}
        if not self.target:
            return source
        target = {
            key: value for key, value in self.target.items() if key not in ("prompt", "input_messages", MAY_REASON)
        }
        return source | {
            "type": "azure_ai_target_completions",
            "input_messages": self._asking or repointed(self.target["input_messages"], self.sources[0]),
            "target": target,
            "item_generation_params": {"type": "target_completion", "max_concurrency": target_calls},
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
            if held == field and self.columns[column] == values and not self._keeps_names:
                return f"item.{column}"
        base = re.sub(r"[^A-Za-z0-9_]+", "_", name.removeprefix("item.")).strip("_")
        base = name if self._keeps_names else base if base[:1].isalpha() else f"column{base}"
        # The service fails a run whose rows carry, under its own name, an input that an evaluator leaves unmapped.
        unmapped = any(
            base in task.step.criterion.spec.inputs and base not in {*task.inputs, *task.step.generated}
            for task in self.rows[0]
        )
        names = itertools.chain([] if unmapped else [base], (f"{base}_{n}" for n in itertools.count(1)))
        column = next(name for name in names if name not in self.columns)
        self.columns[column], self._fields[column] = values, field
        return f"item.{column}"


def plan(
    tasks: Iterable[Task], target: Json | None, answers: Mapping[str, Answer], live: Mapping[str, Spec]
) -> list[Batch]:
    """The runs that can start now, largest first. `answers` are those that the target has given already.

    `live` is what the project says of its built-in evaluators, by name.
    """
    to_answer: dict[str, list[Task]] = defaultdict(list)
    to_score: dict[object, dict[str, list[Task]]] = defaultdict(lambda: defaultdict(list))
    for task in tasks:
        criterion = task.step.criterion
        if target and task.row_id not in answers:
            to_answer[task.row_id].append(task)
        elif not task.step.evaluator:
            # A run has one level, and code that reads the row itself needs the columns' names to itself.
            company = task.step if criterion.spec.reads_the_row else criterion.on_conversations
            to_score[company][task.row_id].append(task)
    # A row is answered once, in the run of all the evaluators that can read the answer there.
    rows = ([task for task in row if not _scores_afterwards(task, target)] or row[:1] for row in to_answer.values())
    groups: list[tuple[list[Row], Json | None]] = [(group, target) for group in _alike(rows)]
    for by_row in to_score.values():
        # Scattered gaps make many kinds of row; one run for each evaluator is then the smaller number.
        fewest = min(_alike(by_row.values()), _alike([task] for row in by_row.values() for task in row), key=len)
        groups += [(group, None) for group in fewest]
    batches = [
        Batch(group[start : start + MOST_ROWS], generator, answers, live)
        for group, generator in groups
        for start in range(0, len(group), MOST_ROWS)
    ]
    return sorted(batches, key=lambda batch: -len(batch.ids))


def _scores_afterwards(task: Task, target: Json | None) -> bool:
    """Whether it can only be scored once the target's answer has come back."""
    return bool(task.step.evaluator or task.step.criterion.spec.reads_the_row or (target and target.get(MAY_REASON)))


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
    is_messages = name.removeprefix("item.") in ("query", "response") and read(value)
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
