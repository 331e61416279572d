"""Which fields of the data could play each role, going by `roles.toml`."""

from collections.abc import Sequence
from statistics import median

from evalkit.dataset.fields import (
    LAST_RESORT,
    LOOSE,
    ROLES,
    Row,
    field_value,
    folded,
    from_conversation,
    role_of,
    spelling,
)
from evalkit.dataset.ids import id_text
from evalkit.dataset.values import is_blank

MADE_BY_THE_APP = ("response", "context", "tool_calls", "retrieved_ids")
GRADERS_PROSE = ("reason", "explanation", "rationale", "feedback", "error")


def has_values(rows: Sequence[Row], field: str) -> bool:
    return not all(is_blank(field_value(row, field)) for row in rows)


def candidates(rows: Sequence[Row], columns: Sequence[str], fields: Sequence[str]) -> dict[str, list[str]]:
    found = {role: _named(role, rows, columns, fields) for role in ROLES["usual"]}
    for layout in ROLES["layouts"].values():
        if all(mark.partition(".")[0] in columns and has_values(rows, mark) for mark in layout["marks"]):
            for role in layout.keys() - {"marks"}:
                found[role] = [field for field in layout[role] if has_values(rows, field)][:1]
    if any(field.startswith("inputs.") for field in found["response"]):
        found["response"] += _other_outputs(rows, columns)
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


def _other_outputs(rows: Sequence[Row], columns: Sequence[str]) -> list[str]:
    """The outputs of an app that could be its answers, under a name that we do not know."""
    outputs = [column for column in columns if column.startswith("outputs.") and column.count(".") == 1]
    unknown = [column for column in outputs if not role_of(column) and not any(w in column for w in GRADERS_PROSE)]
    lengths = {column: [len(row[column]) for row in rows if isinstance(row.get(column), str)] for column in unknown}
    return [column for column in unknown if lengths[column] and median(lengths[column]) > len("not applicable")]
