"""Row ids that depend on neither the order of the rows, the container nor the answers. Run folders store them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from evalkit.dataset.conversation import questions, read, spoken
from evalkit.dataset.fields import Row, field_value
from evalkit.dataset.strict import digest
from evalkit.dataset.values import is_blank, structured, text


def id_text(value: Any) -> str:
    """7, 7.0 and "7" are one id; "007" is another."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if is_blank(value) else text(value).strip()


def positions(keys: Iterable[Hashable]) -> dict[Any, list[int]]:
    found = defaultdict(list)
    for index, key in enumerate(keys):
        found[key].append(index)
    return found


def hashed_ids(rows: Sequence[Row], identity: Sequence[str | None], tie_breakers: Sequence[str]) -> list[str]:
    """A hash of the `identity` fields, then the row's number among those that share it, in `tie_breakers` order."""

    def cells(index: int, fields: Sequence[str | None]) -> list[str]:
        return [comparable(field_value(rows[index], field)) if field else "" for field in fields]

    ids = [""] * len(rows)
    for key, indexes in positions(digest(*cells(index, identity))[:12] for index in range(len(rows))).items():
        if len(indexes) > 1:
            indexes.sort(key=lambda index: cells(index, tie_breakers))
        for occurrence, index in enumerate(indexes, 1):
            ids[index] = f"{key}-{occurrence}"
    return ids


def comparable(value: Any) -> str:
    """A value without what a change of container, or of system prompt, does to it."""
    value = structured(value)
    if parts := read(value):
        value = "\n".join(questions(parts)) or spoken(parts)
    if isinstance(value, dict):
        value = {key: item for key, item in sorted(value.items()) if item is not None}
    words = " ".join(unicodedata.normalize("NFC", id_text(value)).split())
    return words.lower().removesuffix(".0") if re.fullmatch(r"(?i)true|false|-?\d+\.0", words) else words
