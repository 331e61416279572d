"""Rows that lie inside other JSON values, and the dotted paths that lead to them."""

from collections.abc import Iterator
from typing import Any

from evalkit.dataset.fields import Row, names_an_exchange, role_of, sure_role_of
from evalkit.dataset.shapes import is_messages
from evalkit.dataset.spending import figure_in
from evalkit.dataset.values import structured

ROW_KEYS = ("data", "rows", "records", "items", "examples", "results", "tests", "test_cases", "samples")
LISTS_IN_A_ROW = ("choices", "candidates", "modelResponses", "conversationTurns")
FIRST_ITEMS = 10  # of a list, in which further lists are looked for
DEEPEST = 8


def lists_of_rows(value: Any, prefix: str = "") -> dict[str, list[Any]]:
    """By its path, each list that could hold rows. Where a path passes through a list, the longest at its end."""
    found: dict[str, list[Any]] = {}
    for key, inner in value.items() if isinstance(value, dict) and prefix.count(".") < DEEPEST else ():
        if not isinstance(inner, dict | list) or sure_role_of(key) or key in LISTS_IN_A_ROW or is_messages(inner):
            continue
        if isinstance(inner, list) and (key in ROW_KEYS or any(isinstance(item, dict) for item in inner)):
            found[prefix + key] = inner
        for item in inner[:FIRST_ITEMS] if isinstance(inner, list) else [inner]:
            deeper = lists_of_rows(item, f"{prefix}{key}.")
            found |= {path: max(rows, found.get(path, []), key=len) for path, rows in deeper.items()}
    return found


def holds_exchanges(rows: list[Any]) -> bool:
    return any(isinstance(row, dict) and names_an_exchange(row) for row in rows)


def further_rows(rows: list[Row]) -> list[str]:
    """The paths at which these rows hold further questions or answers."""
    lists = (pair for row in rows[:FIRST_ITEMS] for pair in lists_of_rows(row).items())
    return list(dict.fromkeys(path for path, inner in lists if holds_exchanges(inner)))


def rows_at(value: Any, path: str) -> Iterator[Row]:
    """Each row at the path, with the plain values and the inputs that stand above it. Raises LookupError."""
    key, _, rest = path.partition(".")
    inner = structured(value.get(key)) if isinstance(value, dict) else None
    items = [inner] if rest and isinstance(inner, dict) else inner
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise LookupError(path)
    above = {name: held for name, held in value.items() if role_of(name) or not isinstance(held, dict | list)}
    above.pop(key, None)
    rows = [row for item in items for row in (rows_at(item, rest) if rest else [item])]
    if len(rows) > 1:  # what they took together is not what each took
        above = {name: held for name, held in above.items() if not figure_in(name)}
    yield from (above | row for row in rows)
