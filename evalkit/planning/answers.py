"""New answers in the place of old ones, so that nothing of an old answer is scored as the new."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from evalkit.dataset import Dataset
from evalkit.dataset.fields import Row, conversation_column, field_value, with_answer_in_conversation
from evalkit.planning.columns import REFERENCES


def with_answers(data: Dataset, roles: Mapping[str, str], answers: Sequence[Any]) -> Dataset:
    """Each answer is a response, a dict of columns that has one, or None for an empty answer."""
    given = [columns_of(answer, roles) for answer in answers]
    made = list(dict.fromkeys(name for columns in given for name in columns))
    rows = [answered(row, roles, columns, made) for row, columns in zip(data.rows, given, strict=True)]
    return replace(data.only(range(len(data))), rows=rows, generation=None, turns=None if data.uncut else data.turns)


def columns_of(answer: Any, roles: Mapping[str, str]) -> Row:
    """The answer's values by the columns that they go in, with the response first. A reference is never replaced."""
    given = answer if isinstance(answer, dict) else {"response": "" if answer is None else answer}
    references = [roles[role] for role in (*REFERENCES, "reference_contexts") if role in roles]
    choices = [roles.get("response", "response"), "response", "generated_answer"]
    columns = {next(column for column in choices if column not in references): given["response"]}
    columns |= {roles["tool_calls"]: None} if "tool_calls" in roles else {}
    others = {roles.get(name, name): value for name, value in given.items() if name != "response"}
    return columns | {column: value for column, value in others.items() if column not in references}


def answered(row: Row, roles: Mapping[str, str], columns: Row, made: Sequence[str] = ()) -> Row:
    """The row with these columns. Others that are `made` for some rows are left empty in this one."""
    new = row | dict.fromkeys(made) | columns
    # None would let the conversation's old value show through.
    new |= {name: "" for name in made if new[name] is None and field_value(new, name) is not None}
    new = with_answer_in_conversation(new, next(iter(columns.values())))
    if (source := roles.get("messages", "messages")) not in ("messages", conversation_column(new)):
        new[source] = new.get("messages")
    return new
