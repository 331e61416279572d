"""Strict JSON: the limits on input, the one conversion of any value, and its hash."""

import datetime
import hashlib
import json
import math
import re
import sys
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from evalkit.display.wording import Finding

MAX_FILE_BYTES = 1_000_000_000
MAX_ROW_CHARACTERS = 20_000_000
MAX_COLUMNS = 2_000
MAX_DEPTH = 64
MAX_DIGITS = 300  # every number within it fits a float
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, which is the limit. Flatten it."
TOO_LONG = f"holds more than {MAX_ROW_CHARACTERS:,} characters, which is the limit for a row. Shorten it."
TOO_MANY_DIGITS = f"holds a number of more than {MAX_DIGITS} digits. Put it in quotes."

LARGEST_INTEGER = 10**MAX_DIGITS
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
SURROGATE = re.compile("[\ud800-\udfff]")


def strict_json(value: Any, changes: set[str] | None = None, depth: int = 0) -> Any:
    """A copy of `value` in strict JSON types. What had to change is added to `changes`; the rest is a ValueError."""
    changes = set() if changes is None else changes
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    if type(value) is str:
        if value.isascii() or not SURROGATE.search(value):
            return value
        changes.add(Finding("lone_surrogate"))
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if value is None or type(value) is bool:
        return value
    if type(value) is int:
        if abs(value) >= LARGEST_INTEGER:
            raise ValueError(TOO_MANY_DIGITS)
        return value
    if type(value) is float:
        if math.isinf(value):
            changes.add(Finding("infinite_number"))
            return "Infinity" if value > 0 else "-Infinity"
        return None if math.isnan(value) else value
    if isinstance(value, list | tuple):
        return [strict_json(item, changes, depth + 1) for item in value]
    if isinstance(value, dict | Mapping):
        copy = {}
        for key, item in value.items():
            name = key if type(key) is str and key.isascii() else strict_json(str(key), changes)
            is_plain = type(item) is str and item.isascii() and depth < MAX_DEPTH  # most are, and a call is slow
            # Interned, so that 100,000 rows share one copy of each name.
            copy[sys.intern(name)] = item if is_plain else strict_json(item, changes, depth + 1)
        if len(copy) < len(value):
            raise ValueError("has two keys that are the same as text. Rename one.")
        return copy
    return strict_json(_builtin(value), changes, depth + 1)


def _builtin(value: Any) -> Any:
    """The nearest built-in to a value from pandas, numpy, an SDK or the standard library."""
    kind = type(value).__name__
    if isinstance(value, ValueError):  # a reader left it here, to be reported with its row
        raise value
    if kind in ("NAType", "NaTType"):
        return None
    if kind in ("datetime64", "timedelta64"):
        return None if str(value) == "NaT" else str(value)
    if kind in ("float16", "float32", "longdouble"):
        return float(str(value))  # widening would turn 0.1 into 0.10000000149
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, str | Decimal | UUID | PurePath | datetime.timedelta) or kind in ("Period", "Interval"):
        return "".join(str(value))  # the join makes a plain str of a subclass
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise ValueError(f"holds a value of type {kind}, which JSON cannot hold. Convert it to text, a number or a list.")


def characters(value: Any) -> int:
    """About how long a strict JSON value is as text."""
    if isinstance(value, dict):
        sizes = [len(item) if type(item) is str else characters(item) for item in value.values()]
        return sum(map(len, value)) + sum(sizes)
    if isinstance(value, list):
        return sum(map(characters, value))
    return len(value) if isinstance(value, str) else 1


def digest(*values: object) -> str:
    """A hex hash of JSON values, whatever the order of their keys. Stored ids depend on it: it must not change."""
    return hashlib.sha256(_CANONICAL.encode(values).encode()).hexdigest()
