"""Row ids that depend on neither the order of the rows, the container nor the answers. Run folders store them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from evalkit.dataset.conversation import questions, read, spoken
from evalkit.dataset.fields import Row, field_value
from evalkit.dataset.shapes import Message, Part, messages_in, parts_of
from evalkit.dataset.strict import digest
from evalkit.dataset.values import id_text, structured

RETYPED = re.compile(r"(?i)true|false|-?\d+\.0")  # as pandas or Excel rewrites a value


def positions(keys: Iterable[Hashable]) -> dict[Any, list[int]]:
    found = defaultdict(list)
    for index, key in enumerate(keys):
        found[key].append(index)
    return found


def reader() -> Callable[[Any], Iterator[Part]]:
    """As `read`, for rows that share their messages, as those that are cut from one conversation do."""
    known: dict[int, tuple[Message, list[Part]]] = {}  # each message is held, so that no other can take its id

    def read_once(value: Any) -> Iterator[Part]:
        for message in messages_in(value):
            if id(message) not in known:
                known[id(message)] = message, parts_of([message])
            yield from known[id(message)][1]

    return read_once


def hashed_ids(rows: Sequence[Row], identity: Sequence[str | None], tie_breakers: Sequence[str]) -> list[str]:
    """A hash of the `identity` fields, then the row's number among those that share it, in `tie_breakers` order."""
    read_once = reader()

    def cells(index: int, fields: Sequence[str | None]) -> list[str]:
        return [comparable(field_value(rows[index], field), read_once) if field else "" for field in fields]

    ids = [""] * len(rows)
    for key, indexes in positions(digest(*cells(index, identity))[:12] for index in range(len(rows))).items():
        if len(indexes) > 1:
            indexes.sort(key=lambda index: cells(index, tie_breakers))
        for occurrence, index in enumerate(indexes, 1):
            ids[index] = f"{key}-{occurrence}"
    return ids


def comparable(value: Any, read: Callable[[Any], Iterable[Part]] = read) -> str:
    """A value without what a change of container, or of system prompt, does to it."""
    value = structured(value)
    if isinstance(value, dict | list) and (parts := list(read(value))):
        value = "\n".join(questions(parts)) or spoken(parts)
    if isinstance(value, dict):
        value = {key: item for key, item in sorted(value.items()) if item is not None}
    words = " ".join(unicodedata.normalize("NFC", id_text(value)).split())
    return words.lower().removesuffix(".0") if RETYPED.fullmatch(words) else words
