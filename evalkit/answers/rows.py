"""A row is a question and an answer. A new answer replaces all that came with the old one, and none of the question."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evalkit.dataset import Dataset
from evalkit.dataset.conversation import read
from evalkit.dataset.fields import (
    Row,
    conversation_column,
    field_value,
    has_values,
    with_answer_in_conversation,
)
from evalkit.dataset.groups import is_named_like_a_category, slice_fields, with_objects_opened
from evalkit.dataset.shapes import messages_in
from evalkit.dataset.spending import figure_in
from evalkit.dataset.turns import with_history
from evalkit.dataset.values import is_blank, structured

Roles = Mapping[str, str]  # the column that plays each role
REFERENCES = ("ground_truth", "relevant_ids", "expected_tool_calls")  # what an answer is held against
RETRIEVED = ("context", "retrieved_ids")  # what an app may hand back with its answer
QUESTION = ("id", "query", "messages", "system_message", "tool_definitions", *REFERENCES, "reference_contexts")
GENERATED = "generated_"  # put before the name of a column that an answer brings, if the question has one too


def reference_columns(roles: Roles) -> list[str]:
    return [roles[role] for role in (*REFERENCES, "reference_contexts") if role in roles]


def belongs_to_the_question(column: str, data: Dataset, roles: Roles) -> bool:
    """Whether it plays one of the question's roles, or sorts the questions into categories."""
    if column in ("id", *(roles.get(role) for role in QUESTION)):
        return True
    if column in (roles.get(role) for role in (*RETRIEVED, "tool_calls")) or column not in data.columns:
        return False
    cells = [{column: row.get(column)} for row in data.rows]
    is_category = is_named_like_a_category(column) or slice_fields(with_objects_opened(cells, ()) or cells, ())
    return bool(is_category) and has_values(cells, column)


def without_old_columns(data: Dataset, roles: Roles, asked_with: Collection[str]) -> Dataset:
    """The data without its old answers' spending, and without the other columns that are known to be theirs.

    The columns that the new answers are `asked_with` stay. So do those that a new answer always overwrites.
    """
    has_old_answers = "response" in roles and has_values(data.rows, roles["response"])
    spending = [column for column in data.columns if has_old_answers and _holds_spending(column, data)]
    kept_roles = {*QUESTION, "response", "retrieved_ids", "tool_calls"} - {"system_message"}
    old = {*spending, *data.answer_columns} - {*asked_with, *(roles.get(role) for role in kept_roles)}
    if not old:
        return data
    return _with_rows(data, [{column: cell for column, cell in row.items() if column not in old} for row in data.rows])


def _holds_spending(column: str, data: Dataset) -> bool:
    """By its name and its cells, since a question may well have a `usage` that is text."""
    cells = (structured(row[column]) for row in data.rows if not is_blank(row.get(column)))
    if column == "usage":
        return any(isinstance(cell, dict) for cell in cells)
    return bool(figure_in(column)) and any(
        re.match(r"\W?\d", str(cell)) for cell in cells if not isinstance(cell, list)
    )


def response_columns(response: Any, roles: Roles) -> Row:
    """A response in its column, which comes first, with the old one's tool calls and retrieved ids emptied."""
    references = reference_columns(roles)
    choices = [roles.get("response", "response"), "response", f"{GENERATED}answer"]
    column = next(column for column in choices if column not in references)
    emptied = [roles[role] for role in ("tool_calls", "retrieved_ids") if role in roles]
    return {column: response} | {column: None for column in emptied if column not in references}


def with_answers(data: Dataset, roles: Roles, answers: Sequence[Row]) -> Dataset:
    """The data with an answer in each row. An answer is its columns, of which the response is the first."""
    rows = [answered(row, roles, columns) for row, columns in zip(data.rows, answers, strict=True)]
    return with_answered_rows(data, rows, [column for columns in answers for column in columns])


def with_answered_rows(data: Dataset, rows: list[Row], brought: Sequence[str]) -> Dataset:
    """The data with these rows, which record that the columns `brought` are the answers' and the others are older."""
    answer_columns = list(dict.fromkeys([*data.answer_columns, *brought]))
    older = [column for column in data.columns if column not in answer_columns and has_values(data.rows, column)]
    return replace(_with_rows(data, rows), answer_columns=answer_columns, older_columns=older)


def answered(row: Row, roles: Roles, columns: Row) -> Row:
    """The row with an answer's columns, and with its response in the conversation too."""
    new = row | columns
    # Under None, the old answer's value in the conversation would show through.
    new |= {name: "" for name in columns if new[name] is None and field_value(new, name) is not None}
    response = next(iter(columns.values()))
    new = with_answer_in_conversation(new, response)
    mapped_conversation = roles.get("messages", "messages")
    if mapped_conversation not in ("messages", conversation_column(new)):
        new[mapped_conversation] = new.get("messages")
    return new


def with_system_prompts(data: Dataset, roles: Roles, requests: Sequence[Mapping[str, Any]]) -> Dataset:
    """The data with the system prompts that are sent, so that no answer is held to one that its model never saw."""
    firsts = [request["messages"][0] for request in requests]
    rows = [
        _with_system_prompt(row, roles, first) if first["role"] == "system" else row
        for row, first in zip(data.rows, firsts, strict=True)
    ]
    prompted = _with_rows(data, rows)
    return replace(prompted, answer_columns=[column for column in prompted.columns if column not in data.columns])


def _with_system_prompt(row: Row, roles: Roles, sent: dict[str, Any]) -> Row:
    own = [part.content for part in read(with_history(row, roles)) if part.role == "system"]
    if "\n".join(own) == sent["content"]:
        return row
    changed: Row = {}
    for column in {roles.get("query", "query"), conversation_column(row)} & row.keys():
        messages = messages_in(row[column])
        others = [message for message in messages if [part.role for part in read([message])] != ["system"]]
        if len(others) < len(messages):
            changed[column] = {"messages": [sent, *others]} if column == "conversation" else [sent, *others]
    if "system_message" in roles or not changed:
        changed[roles.get("system_message", "system_message")] = sent["content"]
    return row | changed


def _with_rows(data: Dataset, rows: list[Row]) -> Dataset:
    turns = None if data.uncut else data.turns  # rows that were cut into turns must not be cut again
    return replace(data, rows=rows, notes=list(data.notes), turns=turns, uncut=None)
