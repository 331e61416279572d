"""One cell as a JSON value and as text, whatever file it came from."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from evalkit.dataset.strict import strict_json

QUOTED = re.compile(r"""(?:'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)(\s+(?=['"]))?""")
NUMPY = re.compile(rf"(?P<quoted>{QUOTED.pattern})|(?P<gap>(?<=[}})])\s+(?={{|array))|\barray|,\s*dtype=\w+")


class JsonCell:
    """A cell whose text may be a list or an object. It is parsed once, when first needed."""

    def __init__(self, written: str) -> None:
        self.written = written

    @cached_property
    def value(self) -> Any:
        return parse(self.written)


# A Dataset holds its own cells, so these go when the data does.
_LOADED_CELLS: WeakValueDictionary[str, JsonCell] = WeakValueDictionary()


def json_cells(rows: Iterable[dict[str, Any]]) -> list[JsonCell]:
    """While the result is kept, `structured` parses each cell of these rows once."""
    cells = {value: JsonCell(value) for row in rows for value in row.values() if _is_bracketed(value)}
    _LOADED_CELLS.update(cells)
    return list(cells.values())


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or value in ([], {})


def structured(value: Any) -> Any:
    """The list or object that a cell holds as JSON or Python text. Any other value comes back as it is.

    Others share the result, so do not change it. `parse` gives one of your own.
    """
    if not _is_bracketed(value):
        return value
    cell = _LOADED_CELLS.get(value)
    return cell.value if cell else parse(value)


def parse(value: Any) -> Any:
    if _is_bracketed(value):
        for reader in (json.loads, _python_literal):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return strict_json(reader(value.strip()))
    return value


def _is_bracketed(value: Any) -> bool:
    return (
        isinstance(value, str) and (cell := value.strip()).endswith(("]", "}")) and cell[0] + cell[-1] in ("[]", "{}")
    )


def _python_literal(cell: str) -> Any:
    # numpy prints a list of texts without commas, and Python would join them into one.
    cell = QUOTED.sub(lambda match: match[0] + ("," if match[1] else ""), cell)
    cell = NUMPY.sub(lambda match: match["quoted"] or ("," if match["gap"] else ""), cell)
    with warnings.catch_warnings(action="ignore"):  # a stray backslash is the user's text, not our warning
        return ast.literal_eval(cell)


def text(value: Any) -> str:
    """Text as it is, and anything else as JSON. None is empty. What a judge reads comes from `inputs.py` instead."""
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def id_text(value: Any) -> str:
    """7, 7.0 and "7" are one id; "007" is another."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if is_blank(value) else text(value).strip()


def follow(value: Any, path: str) -> Any:
    """What a dotted path leads to, or None. It leads into JSON text too, as a CSV file holds objects."""
    if not isinstance(value, dict):
        value = structured(value)
    if isinstance(value, dict) and (path in value or "." not in path):
        return value.get(path)
    step, _, rest = path.partition(".")
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        return follow(value[int(step)], rest) if rest else value[int(step)]
    while isinstance(value, dict) and rest:
        if step in value:
            return follow(value[step], rest)
        more, _, rest = rest.partition(".")  # a key may hold dots itself
        step = f"{step}.{more}"
    return None


def first(value: Any, paths: Iterable[str]) -> Any:
    """What the first of these paths that leads anywhere leads to."""
    value = structured(value)
    for path in paths if isinstance(value, dict | list) else ():
        may_lead_on = isinstance(value, list) or path in value or "." in path  # most do not, and a call is slow
        if may_lead_on and (found := follow(value, path)) is not None:
            return found
    return None
