"""New answers in the place of old ones, so that nothing of an old answer is scored as the new."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from evalkit.dataset import Dataset
from evalkit.dataset.conversation import read
from evalkit.dataset.fields import Row, conversation_column, field_value, role_of, with_answer_in_conversation
from evalkit.dataset.shapes import messages_in
from evalkit.dataset.turns import with_history
from evalkit.planning.columns import REFERENCES, RETRIEVED


def with_answers(data: Dataset, roles: Mapping[str, str], answers: Sequence[Any]) -> Dataset:
    """Each answer is a response, a dict of columns that has one, or None for an empty answer."""
    given = [columns_of(answer, roles) for answer in answers]
    made = list(dict.fromkeys(name for columns in given for name in columns))
    rows = [answered(row, roles, columns, made) for row, columns in zip(data.rows, given, strict=True)]
    data = replace(data.only(range(len(data))), generation=None, turns=None if data.uncut else data.turns)
    older = [column for column in data.columns if column not in made]
    return replace(data, rows=rows, answer_columns=made, older_columns=older)


def columns_of(answer: Any, roles: Mapping[str, str]) -> Row:
    """The answer's values by the columns that they go in, with the response first.

    The question, the id and the references are never replaced.
    """
    given = answer if isinstance(answer, dict) else {"response": "" if answer is None else answer}
    references = [roles[role] for role in (*REFERENCES, "reference_contexts") if role in roles]
    choices = [roles.get("response", "response"), "response", "generated_answer"]
    columns = {next(column for column in choices if column not in references): given["response"]}
    columns |= {roles["tool_calls"]: None} if "tool_calls" in roles else {}
    for name, value in given.items():
        role = role_of(name) if role_of(name) in (*RETRIEVED, "tool_calls") else name
        column = roles.get(str(role), name)
        if column in (roles.get("query"), roles.get("id")):
            column = f"generated_{name}"
        if name != "response" and column not in references:
            columns[column] = value
    return columns


def as_asked(data: Dataset, roles: Mapping[str, str], requests: Sequence[Mapping[str, Any]], add: bool) -> Dataset:
    """The data with the system prompts that were sent, so that no answer is held to one that its model never saw.

    With `add`, rows that had none get a column for it.
    """
    rows = []
    for row, request in zip(data.rows, requests, strict=True):
        sent = [message for message in request["messages"][:1] if message["role"] == "system"]
        had = [part.content for part in read(with_history(row, roles)) if part.role == "system"]
        if not sent or "\n".join(had) == sent[0]["content"] or not (had or add):
            rows.append(row)
            continue
        new: Row = {}
        for column in {roles.get("query", "query"), conversation_column(row)} & row.keys():
            messages = messages_in(row[column])
            if len(others := [one for one in messages if [part.role for part in read([one])] != ["system"]]) < len(
                messages
            ):
                new[column] = {"messages": [*sent, *others]} if column == "conversation" else [*sent, *others]
        if "system_message" in roles or not new:
            new[roles.get("system_message", "system_message")] = sent[0]["content"]
        rows.append(row | new)
    return replace(data, rows=rows, notes=list(data.notes), turns=None if data.uncut else data.turns, uncut=None)


def answered(row: Row, roles: Mapping[str, str], columns: Row, made: Sequence[str] = ()) -> Row:
    """The row with these columns. Others that are `made` for some rows are left empty in this one."""
    new = row | dict.fromkeys(made) | columns
    # None would let the conversation's old value show through.
    new |= {name: "" for name in made if new[name] is None and field_value(new, name) is not None}
    new = with_answer_in_conversation(new, next(iter(columns.values())))
    if (source := roles.get("messages", "messages")) not in ("messages", conversation_column(new)):
        new[source] = new.get("messages")
    return new
