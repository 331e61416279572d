"""The fields of a row, and the part that each plays in an evaluation."""

import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from evalkit.dataset.conversation import answer_start, answer_starts, last_question
from evalkit.dataset.shapes import is_messages, messages_in
from evalkit.dataset.values import follow, id_text, is_blank, structured, text

Row = dict[str, Any]

ROLES = tomllib.loads(Path(__file__).with_name("roles.toml").read_text(encoding="utf-8"))
PREFIX = re.compile(rf"^({'|'.join(ROLES['prefixes'])})\.".lower())
CATEGORY_NAMES = ("category", "topic", "intent", "type", "language", "difficulty", "カテゴリ", "カテゴリー", "分類")
DERIVED = ("query", "response", "context", "messages")
CONVERSATION_COLUMNS = ("messages", "conversation", "conversation.messages")
MADE_BY_THE_APP = ("response", "context", "tool_calls", "retrieved_ids")
JOIN = " + "  # between the columns of a field that is made of several
CUT = "scored_turns"  # the column that marks the rows which a choice of turns has made
MOST_NESTED_FIELDS = 500
MOST_CATEGORIES = 100
PLAIN = {str, int, float, bool, type(None)}


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A name without its case, width and spaces, visible or not."""
    return re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


@lru_cache(maxsize=4096)
def spelling(name: str) -> str:
    """A name as roles.toml matches it: folded, and without a prefix, _ or -."""
    return re.sub(r"[_-]", "", PREFIX.sub("", folded(name)))


USUAL, LOOSE, LAST_RESORT = (
    {spelling(name): role for role, names in ROLES[tier].items() for name in names.split()}
    for tier in ("usual", "loose", "last_resort")
)


@lru_cache(maxsize=4096, typed=True)
def role_of(name: object) -> str | None:
    if not isinstance(name, str) or len(name) >= 60:
        return None
    return next((names[spelling(name)] for names in (USUAL, LOOSE, LAST_RESORT) if spelling(name) in names), None)


def sure_role_of(name: str) -> str | None:
    """As `role_of`, without the names that are as likely to be a category's, such as `target`."""
    return None if spelling(name) in LAST_RESORT else role_of(name)


def names_an_exchange(names: Iterable[object]) -> bool:
    """Whether these are a row's names. One like `answers` alone could be a list of rows, so it takes two."""
    roles = {name: role for name in names if (role := role_of(name)) in ("query", "response", "messages")}
    return len(set(roles.values())) > 1 or any(sure_role_of(str(name)) for name in roles)


def field_value(row: Row, field: str) -> Any:
    value = row.get(field)
    if value is None and field in DERIVED:
        return from_conversation(row).get(field)
    if field not in row and JOIN in field:
        parts = (field_value(row, part) for part in field.split(JOIN))
        return "\n\n".join(text(part) for part in parts if not is_blank(part)) or None
    return value if field in row else follow(row, field)


def with_lists_joined(mapping: Mapping[str, str | Sequence[str]] | None) -> dict[str, str]:
    """The mapping with each list of columns as the one field that they make."""
    return {role: JOIN.join(name) if isinstance(name, list | tuple) else name for role, name in (mapping or {}).items()}  # type: ignore[misc]


def has_values(rows: Sequence[Row], field: str) -> bool:
    return not all(is_blank(field_value(row, field)) for row in rows)


def from_conversation(row: Row) -> Row:
    """A whole conversation cut after its last user turn, with the context that Azure keeps on the answer."""
    messages = messages_in(row.get(conversation_column(row)))
    if not messages:
        return {}
    cut = answer_start(messages)
    query, response = messages[:cut] or None, messages[cut:] or None
    own_questions = [value for name, value in row.items() if value and USUAL.get(spelling(name)) == "query"]
    if own_questions and _last_question(query) not in map(_last_question, own_questions):
        return {"messages": messages}  # the history before the row's own question, which it does not answer
    return {"query": query, "response": response, "context": follow(messages[-1], "context"), "messages": messages}


def _last_question(value: Any) -> str:
    asked = last_question(value)
    return (text(value) if asked is None else asked).strip()


def with_answer_in_conversation(row: Row, answer: Any) -> Row:
    """The row with `answer` in place of all that its conversation holds after the user's last turn."""
    parts = from_conversation(row)
    if parts and row.get(CUT) == "whole":
        parts = {"query": parts["messages"][: min(answer_starts(parts["messages"]), default=0)], "context": None}
    if not parts.get("query"):
        return row
    answer = "" if answer is None else answer
    *turns, last = answer if is_messages(answer) else [{"role": "assistant", "content": messages_in(answer) or answer}]
    context = {} if parts["context"] is None else {"context": field_value(row, "context")}
    messages, column = [*parts["query"], *turns, context | last], conversation_column(row)
    held = structured(row[column])
    return row | {column: held | {"messages": messages} if follow(held, "messages") else messages}


def conversation_column(row: Row) -> str:
    return "messages" if row.get("messages") else "conversation" if row.get("conversation") else "conversation.messages"


def nested_fields(rows: Iterable[Row]) -> list[str]:
    """Dotted paths into objects, and into the first item of each list that is not a conversation."""
    found: dict[str, None] = {}

    def visit(prefix: str, value: Any) -> None:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            if prefix and (len(found) < MOST_NESTED_FIELDS or role_of(f"{prefix}{key}")):
                found[f"{prefix}{key}"] = None
            # A list that opens with two messages is a conversation, and the rest of it need not be read.
            if isinstance(item, dict) or (isinstance(item, list) and not (is_messages(item[:2]) or is_messages(item))):
                visit(f"{prefix}{key}.", item)

    for row in rows:
        if not PLAIN.issuperset(map(type, row.values())):
            visit("", row)
    return list(found)


def categorical_fields(rows: Sequence[Row], exclude: Iterable[str | None] = ()) -> list[str]:
    """The fields with a few short values that repeat, so neither ids nor free text. Row ids depend on this rule."""
    return [field for field in other_fields(rows, exclude) if _is_categorical(field_value(row, field) for row in rows)]


def other_fields(rows: Sequence[Row], exclude: Iterable[str | None]) -> list[str]:
    """Columns and the fields of objects, without those in `exclude` and all that lies inside them."""
    excluded = set(exclude)
    columns = dict.fromkeys(chain.from_iterable(rows))
    nested = [field for field in nested_fields(rows) if "0" not in field.split(".")]
    return [field for field in [*columns, *nested] if not lies_in(field, excluded)]


def lies_in(field: str, columns: Iterable[str | None]) -> bool:
    """Whether the field is one of these columns, or a dotted path into one."""
    return any(f"{field}.".startswith(f"{column}.") for column in columns)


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
    mostly_short = sum(len(str(value)) <= 60 for value in counts) >= len(counts) / 2
    values_repeat = counts.total() >= 2 * len(counts)
    return len(counts) > 1 and mostly_short and values_repeat


def candidates(rows: Sequence[Row], columns: Sequence[str], fields: Sequence[str]) -> dict[str, list[str]]:
    """For each role that is found, the fields that could play it, going by `roles.toml`."""
    found = {role: _named(role, rows, columns, fields) for role in ROLES["usual"]}
    for layout in ROLES["layouts"].values():
        if all(mark.partition(".")[0] in columns and has_values(rows, mark) for mark in layout["marks"]):
            for role in layout.keys() - {"marks"}:
                found[role] = [field for field in layout[role] if has_values(rows, field)][:1]
    if any(field.startswith("outputs.") for field in found["response"]):  # these went with the older answer
        found["tool_calls"] = [field for field in found["tool_calls"] if not field.startswith("inputs.")]
    return {role: named for role, named in found.items() if named}


def _named(role: str, rows: Sequence[Row], columns: Sequence[str], fields: Sequence[str]) -> list[str]:
    """The fields that are named like the role. Each step drops the weaker ones, if that leaves any."""
    if role == "messages":
        return [role] if any(map(from_conversation, rows)) else []
    named = [field for field in fields if role_of(field) == role]
    named = [field for field in named if not any(other.startswith(f"{field}.") for other in named)]
    # A result file holds what the app made under outputs, beside the older values that its data came with.
    made = [field for field in named if field.startswith("outputs.")]
    named = (made if role in MADE_BY_THE_APP else [field for field in named if field not in made]) or named
    filled = [field for field in named if has_values(rows, field)]
    if role == "id":
        named = [field for field in filled if folded(field) == "id" or _identifies(rows, field)]
    else:
        named = filled or named
    named = [field for field in named if spelling(field) not in LAST_RESORT] or named
    if role not in columns and any(all(row.get(field) for row in rows) for field in named):
        named = [field for field in named if field != role]  # a full column beats a derived field
    if any(spelling(field) == spelling(role) for field in named):
        return [field for field in named if spelling(field) not in LOOSE]
    return named


def _identifies(rows: Sequence[Row], field: str) -> bool:
    return len({id_text(field_value(row, field)) for row in rows} - {""}) == len(rows)
