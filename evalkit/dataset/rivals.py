"""What the cells of a column say about its role, where its name alone could mislead."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from evalkit.dataset.fields import JOIN, PREFIX, ROLES, Row, field_value, other_fields, role_of, spelling, sure_role_of
from evalkit.dataset.inputs import references
from evalkit.dataset.values import is_blank, structured, text

FIRST_ROWS = 200  # that are looked at
NAMES_ANSWERS, NAMES_OTHERS = (
    re.compile(rf"(?<![a-z])(?:{'|'.join(ROLES['words'][kind].split())})(?![a-z])") for kind in ("answers", "others")
)
MAY_BE_GOLD = ("answer", "回答")  # a test set's own answers are as often called this as a model's
PROSE = re.compile(r"(?:\S+\s+){3}\S|[\u3040-\u9fff].{7}")
LINK = re.compile(
    r"(?i)(?:\w+://|www\.)\S+|(?:\S+ ){0,4}\S+\.(?:pdf|docx?|html?|md|txt|pptx?|xlsx?|csv|png|jpg)(?:#\S*)?"
)


def unread_prose(rows: Sequence[Row], read: Collection[str]) -> list[str]:
    """The fields besides those that are `read` which hold sentences, and other ones from row to row."""
    return [field for field, cells in _spare_texts(rows, read).items() if _is_prose(cells)]


def other_answers(rows: Sequence[Row], chosen: str, read: Collection[str], reference: str | None) -> list[str]:
    """The fields that could hold the answers as well as `chosen`, which may be empty."""
    own = set(_texts(field_value(row, chosen) for row in rows[:FIRST_ROWS]))
    is_older = chosen.startswith("inputs.")  # a result file has the app's answers under outputs
    any_prose_could = not own or is_older or (spelling(chosen) in MAY_BE_GOLD and not reference)
    its_reference = _texts(field_value(row, reference) for row in rows[:FIRST_ROWS]) if reference else None
    is_the_gold = spelling(chosen) in MAY_BE_GOLD and its_reference == _texts(
        field_value(row, chosen) for row in rows[:FIRST_ROWS]
    )
    found = []
    for field, cells in _spare_texts(rows, [chosen, *read]).items():
        parent, name = _parent_and_name(rows, field)
        is_beside = not own or parent == ("outputs" if is_older else _parent_and_name(rows, chosen)[0])
        if NAMES_OTHERS.search(name) or name == "model" or set(cells) == own or not is_beside:
            continue
        are_words = _vary(cells) and all(re.search(r"[^\W\d]", cell) for cell in cells[:5])
        are_answers = are_words or 2 * sum(cell in own for cell in cells) > len(cells)
        are_all_lost = not cells and sure_role_of(field) == "response"  # and `chosen` is then the gold
        is_named_so = NAMES_ANSWERS.search(name) or is_the_gold
        if are_all_lost or (is_named_so and are_answers) or (any_prose_could and _is_prose(cells)):
            found.append(field)
    return found


def holds_links(rows: Sequence[Row], field: str) -> bool:
    """Whether most of its values are addresses or the names of files."""
    values = [each for row in rows[:FIRST_ROWS] for each in references(field_value(row, field))]
    parts = [re.split(r"[,;\n]\s*", value.strip()) for value in values]
    return 2 * sum(all(map(LINK.fullmatch, each)) for each in parts) > len(values)


def _parent_and_name(rows: Sequence[Row], field: str) -> tuple[str, str]:
    """The object that holds the field, and its own name as lower-case words. The dot in gpt-6.1-sol opens no object."""
    is_column = field in rows[0] and not PREFIX.match(field)
    parent, _, name = ("", "", field) if is_column else field.rpartition(".")
    return parent, re.sub("(?<=[a-z]{2})(?=[A-Z])", " ", name).lower()


def _spare_texts(rows: Sequence[Row], read: Collection[str]) -> dict[str, list[str]]:
    taken = [part for field in read for part in field.split(JOIN)]
    fields = [field for field in other_fields(rows[:FIRST_ROWS], taken) if role_of(field) != "id"]
    values = {field: [structured(field_value(row, field)) for row in rows[:FIRST_ROWS]] for field in fields}
    # An object is no text, and the fields inside it are looked at instead.
    return {field: _texts(cells) for field, cells in values.items() if not any(map(_holds_objects, cells))}


def _holds_objects(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value))


def _texts(values: Iterable[Any]) -> list[str]:
    return [text(value) for value in values if not is_blank(value)]


def _vary(cells: list[str]) -> bool:
    return 2 * len(set(cells)) > len(cells)


def _is_prose(cells: list[str]) -> bool:
    sentences = [cell for cell in cells if PROSE.search(cell[:200])]
    return _vary(cells) and 2 * len(sentences) > len(cells)
