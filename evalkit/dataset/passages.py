"""The passages of a context, in whatever shape a retriever saved them."""

import re
from typing import Any

from evalkit.dataset.fields import role_of
from evalkit.dataset.values import first, is_blank, structured, text

PASSAGE_PATHS = (
    "text.value text content.text content.0.text content page_content kwargs.page_content node.text chunk passage body "
    "snippet"
)
ABOUT_A_PASSAGE = re.compile(
    r"(?i)^(lc|type|title|source|file|path|page|chunk|start|end|rank|distance|similarity)|(id|index|score|ur[il])$"
)
NOTHING_RETRIEVED = "(Nothing was retrieved.)"


def passages(value: Any) -> list[str]:
    """The passages of a context. Text is one passage, whatever separators it holds."""
    parsed = structured(value)
    if isinstance(parsed, list):
        if isinstance(value, str) and not all(isinstance(item, str | dict | list | None) for item in parsed):
            return [value]  # "[1]" is a citation, not a list of passages
        return [passage for item in parsed for passage in passages(item)]
    if isinstance(parsed, dict):
        if isinstance(inner := first(parsed, PASSAGE_PATHS.split()), str):
            facts = [f"{key}: {held}" for key, held in parsed.items() if _is_fact(key, held) and held != inner]
            return ["\n".join([inner, *facts])] if inner.strip() or facts else []
        lists = [inner for key, inner in parsed.items() if role_of(key) == "context" or key == "retrievalResults"]
        if len(lists) == 1:
            return passages(lists[0])
    return [] if is_blank(value) else [text(value)]  # a record, such as a product's, is evidence as it is


def _is_fact(key: str, value: Any) -> bool:
    """Whether a passage's other field could be evidence, such as a price, and is not about the passage itself."""
    return isinstance(value, str | int | float) and value != "" and not ABOUT_A_PASSAGE.search(key)
