"""The fields of a row, and the part that each plays in an evaluation."""

import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from evalkit.dataset.values import answer_start, is_blank, is_messages, structured, text

Row = dict[str, Any]

NAMES, LOOSE_NAMES = tomllib.loads(Path(__file__).with_name("roles.toml").read_text(encoding="utf-8")).values()
CATEGORY_NAMES = ("category", "topic", "intent", "type", "language", "difficulty", "カテゴリ", "カテゴリー", "分類")
DERIVED = ("query", "response", "context", "messages")
MOST_NESTED_FIELDS = 500
MOST_CATEGORIES = 100


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A name without its case, width and spaces, visible or not."""
    return re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def _spelling(name: str) -> str:
    return re.sub(r"^(item|inputs)\.|[_-]", "", folded(name))


_LOOSE = {_spelling(name): role for role, names in LOOSE_NAMES.items() for name in names.split()}
_ROLES = {_spelling(name): role for role, names in NAMES.items() for name in names.split()} | _LOOSE


def role_of(name: object) -> str | None:
    return _ROLES.get(_spelling(name)) if isinstance(name, str) and len(name) < 60 else None


def names_an_exchange(names: Iterable[object]) -> bool:
    return any(role_of(name) in ("query", "response", "messages") for name in names)


def contenders(role: str, fields: list[str]) -> list[str]:
    """Of the fields that could play a role, those left once loose names have given way."""
    if any(_spelling(field) == _spelling(role) for field in fields):
        return [field for field in fields if _spelling(field) not in _LOOSE]
    return fields


def field_value(row: Row, field: str) -> Any:
    value = row.get(field)
    if value is None and field in DERIVED:
        return from_conversation(row).get(field)
    return value if field in row else _follow(row, field)


def _follow(value: Any, path: str) -> Any:
    if isinstance(value, dict) and path in value:
        return value[path]
    step, _, rest = path.partition(".")
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        return _follow(value[int(step)], rest) if rest else value[int(step)]
    while isinstance(value, dict) and rest:
        if step in value:
            return _follow(value[step], rest)
        more, _, rest = rest.partition(".")  # a key may hold dots itself
        step = f"{step}.{more}"
    return None


def from_conversation(row: Row) -> Row:
    """A whole conversation cut after its last user turn, with the context that Azure keeps on the answer."""
    messages = structured(row.get(_conversation_column(row)))
    if isinstance(messages, dict):
        messages = messages.get("messages")
    if not is_messages(messages):
        return {}
    cut = answer_start(messages)
    query, response = messages[:cut] or None, messages[cut:] or None
    own = [row[name] for name in row if role_of(name) == "query" and _spelling(name) not in _LOOSE and row[name]]
    if own and text(query).strip() not in [text(structured(question)).strip() for question in own]:
        return {"messages": messages}  # the history before the row's own question, which it does not answer
    return {"query": query, "response": response, "context": messages[-1].get("context"), "messages": messages}


def with_answer_in_conversation(row: Row, answer: Any) -> Row:
    """The row with `answer` in place of all that its conversation holds after the user's last turn."""
    parts = from_conversation(row)
    if not parts.get("query"):
        return row
    *turns, last = answer if is_messages(answer) else [{"role": "assistant", "content": text(answer)}]
    context = {} if parts["context"] is None else {"context": field_value(row, "context")}
    messages, column = [*parts["query"], *turns, context | last], _conversation_column(row)
    held = structured(row[column])
    return row | {column: held | {"messages": messages} if isinstance(held, dict) else messages}


def _conversation_column(row: Row) -> str:
    return "messages" if row.get("messages") else "conversation" if row.get("conversation") else "conversation.messages"


def nested_fields(rows: Iterable[Row]) -> list[str]:
    """Dotted paths into objects, and into the first item of each list that is not a conversation."""
    found: dict[str, None] = {}

    def visit(prefix: str, value: Any) -> None:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            if prefix and (len(found) < MOST_NESTED_FIELDS or role_of(f"{prefix}{key}")):
                found[f"{prefix}{key}"] = None
            if isinstance(item, dict | list) and not is_messages(item):
                visit(f"{prefix}{key}.", item)

    for row in rows:
        visit("", row)
    return list(found)


def categorical_fields(rows: Sequence[Row], exclude: Iterable[str | None] = ()) -> list[str]:
    """The fields with a few short values that repeat, so neither ids nor free text. Row ids depend on this rule."""
    return [field for field in other_fields(rows, exclude) if _is_categorical(field_value(row, field) for row in rows)]


def other_fields(rows: Sequence[Row], exclude: Iterable[str | None]) -> list[str]:
    """Columns and the fields of objects, without those in `exclude` and all that lies inside them."""
    excluded = tuple(f"{field}." for field in exclude)
    columns = dict.fromkeys(column for row in rows for column in row)
    nested = [field for field in nested_fields(rows) if "0" not in field.split(".")]
    return [field for field in [*columns, *nested] if not f"{field}.".startswith(excluded)]


def _is_categorical(values: Iterable[Any]) -> bool:
    counts: Counter[Any] = Counter()
    for value in values:
        if is_blank(value):
            continue
        if not isinstance(value, str | int | float):
            return False
        counts[value] += 1
        if len(counts) > MOST_CATEGORIES:
            return False
    short = sum(len(str(value)) <= 60 for value in counts)
    return 2 <= len(counts) <= min(counts.total() / 2, 2 * short)
