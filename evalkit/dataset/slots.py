"""Templates with slots, such as `{{item.query}}` in a criterion or `{{context}}` in a prompt."""

import re
from collections.abc import Mapping
from typing import Any

SLOT = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")


def slot(name: str) -> str:
    return "{{" + name + "}}"


def fill(template: str, values: Mapping[str, str]) -> str:
    """Fill the slots that `values` names. It is done in one pass, so braces in the values stay as they are."""
    return SLOT.sub(lambda match: values.get(match[1], match[0]), template)


def references_in(value: Any) -> list[str]:
    """Every `{{item.x}}` and `{{sample.x}}` in a JSON value, without the braces."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [found for inner in value for found in references_in(inner)]
    names = SLOT.findall(value) if isinstance(value, str) else []
    return [name for name in names if name.startswith(("item.", "sample."))]


def repointed(value: Any, renamed: Mapping[str, str]) -> Any:
    """A JSON value with the references in `renamed`, such as "item.x", changed for others."""
    if isinstance(value, dict):
        return {key: repointed(inner, renamed) for key, inner in value.items()}
    if isinstance(value, list):
        return [repointed(inner, renamed) for inner in value]
    if isinstance(value, str):
        return fill(value, {name: slot(renamed.get(name, name)) for name in references_in(value)})
    return value
