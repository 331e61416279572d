"""Which fields sort rows into groups, and which groups a cell puts its row in."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from evalkit.dataset.fields import CATEGORY_NAMES, ROLES, Row, field_value, folded, other_fields, sure_role_of
from evalkit.dataset.values import is_blank, structured, text

BLANK = "(blank)"
FEWEST_ROWS = 5  # that make a group worth a look
MOST_GROUPS, LONGEST_NAME = 1000, 200
TAG_FIELD = re.compile(r"(?i)(?<![a-z])(tags?|labels|keywords|categories|topics|intents)$|タグ$")


def group_text(field: str, value: Any) -> str:
    """A cell as text. Tags become a sorted JSON list, however they were written."""
    value = structured(value)
    if isinstance(value, str) and TAG_FIELD.search(field):
        value = re.split("[,;|、]", value)
    if isinstance(value, list):
        value = [tag.get("name", tag) if isinstance(tag, dict) and TAG_FIELD.search(field) else tag for tag in value]
    if isinstance(value, list) and not any(isinstance(tag, dict | list) for tag in value):
        tags = sorted({text(tag).strip() for tag in value} - {""})
        value = json.dumps(tags, ensure_ascii=False) if len(tags) > 1 else "".join(tags)
    return BLANK if is_blank(value) else text(value).strip()


def groups_in(cell: str) -> list[str]:
    """The groups that a result of `group_text` names: each of its tags, or else itself."""
    tags = structured(cell)
    return tags if isinstance(tags, list) and all(isinstance(tag, str) for tag in tags) else [cell]


def is_named_like_a_category(field: str) -> bool:
    return any(name in folded(field) for name in CATEGORY_NAMES)


def is_numbering(field: str) -> bool:
    """Whether it is named like an id, as that of a conversation is."""
    return bool(re.search(ROLES["numbering"], field))


def repeats_a_grade(field: str, grades: Iterable[str]) -> bool:
    """Whether it is nested under, or as, the name of one: a log that has `reward` may also have `info.reward`."""
    names = (re.escape(grade.rpartition(".")[2]) for grade in grades)
    return "." in field and any(re.search(rf"(?i)(^|\.){name}([._]|$)", field) for name in names)


def with_objects_opened(rows: Sequence[Row], inputs: Iterable[str]) -> list[Row] | None:
    """The rows with objects in place of their JSON text, as a CSV file holds metadata. None if there is none."""
    columns = {column for row in rows for column, value in row.items() if isinstance(value, str) and value[:1] == "{"}
    columns -= set(inputs)
    return [row | {column: structured(row.get(column)) for column in columns} for row in rows] if columns else None


def slice_fields(rows: Sequence[Row], exclude: Iterable[str]) -> list[str]:
    """The fields to slice by: categories, tags, or a flag on a few rows. Never a question or an answer."""
    fields = (field for field in other_fields(rows, exclude) if sure_role_of(field) in (None, "id"))
    fields = (field for field in fields if not re.match(ROLES["grades"], field))
    return [field for field in fields if _makes_groups(field, [field_value(row, field) for row in rows])]


def _makes_groups(field: str, values: list[Any]) -> bool:
    plain = Counter(value for value in values if not isinstance(value, dict | list))
    cells = Counter(group_text(field, value) for value in values if isinstance(value, list))
    for value, count in plain.items():
        cells[group_text(field, value)] += count
    sizes: Counter[str] = Counter()
    for cell, count in cells.items():
        for name in groups_in(cell):
            sizes[name] += count
    short_names = [name for name in sizes if len(name) <= LONGEST_NAME and not name.startswith(("{", "[{", "[["))]
    if len(cells) < 2 or short_names in ([], [BLANK]):
        return False
    mostly_short_names = len(short_names) >= len(sizes) / 2
    few_enough_groups = len(sizes) <= min(max(100, len(values) // 10), MOST_GROUPS, len(values) / 2)
    if mostly_short_names and few_enough_groups:
        return True
    # Among many values, numbers are measurements. Names can be a few large categories and a long tail.
    common = [name for name in short_names if sizes[name] >= FEWEST_ROWS and name != BLANK]
    are_names = is_named_like_a_category(field) or any(map(str.isalpha, "".join(common)))
    return are_names and 0 < len(common) <= MOST_GROUPS
