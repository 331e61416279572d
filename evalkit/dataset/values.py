"""One cell as a JSON value and as text, whatever file it came from."""

import ast
import json
import re
import warnings
from collections.abc import Iterable
from typing import Any

from evalkit.dataset.strict import strict_json

QUOTED = re.compile(r"""(?:'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)(\s+(?=['"]))?""")
NUMPY = re.compile(rf"(?P<quoted>{QUOTED.pattern})|(?P<gap>(?<=[}})])\s+(?={{|array))|\barray|,\s*dtype=\w+")


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or value in ([], {})


def structured(value: Any) -> Any:
    """The list or object that a cell holds as JSON or Python text. Any other value comes back as it is."""
    if not isinstance(value, str):
        return value
    cell = value.strip()
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return value
    for parse in (json.loads, _python_literal):
        try:
            return strict_json(parse(cell))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return value


def _python_literal(cell: str) -> Any:
    # numpy prints a list of texts without commas, and Python would join them into one.
    cell = QUOTED.sub(lambda match: match[0] + ("," if match[1] else ""), cell)
    cell = NUMPY.sub(lambda match: match["quoted"] or ("," if match["gap"] else ""), cell)
    with warnings.catch_warnings(action="ignore"):  # a stray backslash is the user's text, not our warning
        return ast.literal_eval(cell)


def text(value: Any) -> str:
    """Text as it is, and anything else as JSON. None is empty. What a judge reads comes from `inputs.py` instead."""
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def follow(value: Any, path: str) -> Any:
    """What a dotted path leads to, or None. It leads into JSON text too, as a CSV file holds objects."""
    value = structured(value)
    if isinstance(value, dict) and path in value:
        return value[path]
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
    return next((found for path in paths if (found := follow(value, path)) is not None), None)
