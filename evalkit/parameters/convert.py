"""Convert a parameter to its declared type. papermill guesses types, and its guesses lose information."""

import json
from typing import Any, get_args, get_origin

from evalkit.dataset.values import structured

WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
NAMES = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list, such as a,b",
    dict: "pairs, such as a=b,c=d",
}


def convert(value: Any, declared: Any) -> Any:
    """Raises ValueError saying what was expected."""
    kind, inner = get_origin(declared) or declared, get_args(declared)
    if kind not in NAMES:
        return value
    if kind in (list, dict) and isinstance(value, str):
        value = _split(structured(value), kind)
    if kind is list and isinstance(value, list | tuple):
        return [convert(item, inner[0] if inner else Any) for item in value]
    if kind is dict and isinstance(value, dict):
        return {key: convert(item, inner[1] if inner else Any) for key, item in value.items()}
    if kind is bool and str(value).lower() in WORDS:
        return WORDS[str(value).lower()]
    if kind in (int, float) and not isinstance(value, bool):
        try:
            return kind(str(value))
        except ValueError:
            pass
    if kind is str and isinstance(value, str):
        return value
    # By now papermill has read 1.10 as 1.1, so turning it back into text would be a guess.
    advice = " To pass text that looks like a number, use papermill's -r." if kind is str else ""
    raise ValueError(f"must be {NAMES[kind]}; found {json.dumps(value, default=repr)}.{advice}")


def _split(value: Any, kind: type) -> Any:
    if not isinstance(value, str):
        return value
    items = [item.strip() for item in value.split(",") if item.strip()]
    if kind is list:
        return items
    pairs = [item.partition("=") for item in items]
    return {key.strip(): item.strip() for key, _, item in pairs} if all(sign for _, sign, _ in pairs) else value
