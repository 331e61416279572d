"""Rows from JSON text: one object a line, objects over several lines, an array, or a document that holds one."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from evalkit.dataset.fields import names_an_exchange, role_of
from evalkit.dataset.readers.collector import Reading
from evalkit.dataset.readers.nested import ROW_KEYS, holds_exchanges, lists_of_rows
from evalkit.dataset.readers.spans import otlp_spans
from evalkit.dataset.shapes import is_messages
from evalkit.dataset.strict import TOO_DEEP, TOO_MANY_DIGITS
from evalkit.dataset.values import follow
from evalkit.display.wording import Finding, advised, listed, sentences

BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")


def is_json(text: str, suffix: str) -> bool:
    """By how the text starts. The extension only speaks for a JSON file whose first line is broken."""
    if re.match(r"""[\s\ufeff]*(\{\s*(["'}]|\w+\s*:|$)|\[\s*([\[\]{"]|$))""", text):
        return True
    return suffix in (".json", ".jsonl", ".ndjson") and bool(re.search(r"(?m)^[ \t\[]*\{", text[:100_000]))


def read_json(text: str, reading: Reading) -> None:
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    try:
        records = list(_records(text))
    except (ValueError, RecursionError):
        _report_broken(text, reading)
        return
    rows = _rows_of_document(records[0][1], reading) if len(records) == 1 else None
    if records and otlp_spans(records[0][1]):
        rows = [span for _, record in records for span in otlp_spans(record)]
    if rows is not None:
        reading.add_rows(rows)
        return
    records.reverse()
    while records:  # popped, so that the file is not held twice
        reading.add(*records.pop())


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        found[key] = ValueError(f"has the key {key!r} twice. Remove or rename one.")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _records(text: str) -> Iterator[tuple[int, Any]]:
    line, start, end = 1, 0, 0
    while (gap := BETWEEN_RECORDS.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        value, end = _DECODER.raw_decode(text, start)
        yield line, value


def _report_broken(text: str, reading: Reading) -> None:
    """Parse each record alone, so that one fault does not hide the next."""
    open_array = re.match(r"\s*\[(?!.*\][ \t]*\n\s*[\[{])", text)
    one_a_line = len(re.findall(r"(?m)^[ \t]*[\[{].", text)) >= len(re.findall(r"(?m)^[ \t]*\S", text)) / 2
    line = 1
    for piece in [text] if open_array else re.split("\n" if one_a_line else r"\n(?=[\[{])", text):
        try:
            for offset, value in _records(piece):
                if one_a_line and not open_array:
                    reading.add(line + offset - 1, value)
        except json.JSONDecodeError as error:
            at = min(error.pos, len(piece.rstrip()))
            near = piece[max(at - 25, 0) : at + 15].strip()
            advice = "Check its quotes, commas and brackets."
            if at == len(piece.rstrip()) or error.msg.startswith("Unterminated"):
                advice = "It looks cut off."
            elif piece.startswith(("//", "/*", "#", "```"), at):
                advice = "Remove the comment or code fence: JSON has neither."
            fault = error.msg.removesuffix(" at").removesuffix(" starting")
            reading.refuse(line + piece.count("\n", 0, at), f"is not valid JSON: {fault} near {near!r}. {advice}")
        except (ValueError, RecursionError) as error:
            reading.refuse(line, TOO_DEEP if isinstance(error, RecursionError) else TOO_MANY_DIGITS)
        line += piece.count("\n") + 1


def _rows_of_document(document: Any, reading: Reading) -> list[Any] | None:
    """The rows inside a file's only JSON value, or None if that value is itself a row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    if reading.path:
        return [document]
    if any(isinstance(value, ValueError) for value in document.values()):
        return None
    if (rows := _rows_of_columns(document)) is not None:
        reading.notes.append(Finding("columns_as_rows"))
        return rows
    lists = [value for key, value in document.items() if role_of(key) in ("query", "response")]
    if len(lists) > 1 and all(isinstance(value, list) and not is_messages(value) for value in lists):
        raise reading.error("the file lists columns, but not all are lists of one length. Give each a value per row.")
    if len(document) > 1 and all(_is_keyed_row(key, value) for key, value in document.items()):
        reading.notes.append(Finding("keys_as_ids"))
        return [{"id": key} | row for key, row in document.items()]
    return _listed_rows(document, reading)


def _listed_rows(document: dict[str, Any], reading: Reading) -> list[Any] | None:
    """The list nearest the top whose objects are named like rows, or else the nearest list of any objects."""
    found = {path: rows for path, rows in lists_of_rows(document).items() if rows is follow(document, path)}
    paths = [path for path, rows in found.items() if holds_exchanges(rows)]
    is_a_row = names_an_exchange(document) or "item" in document
    if is_a_row:
        paths = [path for path in paths if path in ROW_KEYS]
    paths = paths if paths or is_a_row else [path for path in found if path in document or len(found[path]) > 1]
    paths = [path for path in paths if path.count(".") == min(other.count(".") for other in paths)]
    if len(paths) > 1:
        fault = f"there are rows under each of {listed(paths)}."
        raise reading.error(sentences(fault, advised("choose_the_rows", path=paths[0])))
    if not paths:  # they may be keyed, or be lists of columns
        outer = [key for key in ROW_KEYS if isinstance(document.get(key), dict) and not is_a_row]
        return _rows_of_document(document[outer[0]], reading) if len(outer) == 1 else None
    reading.under = paths[0]
    reading.notes.append(Finding("rows_under", key=paths[0]))
    return found[paths[0]]


def _is_keyed_row(key: str, value: Any) -> bool:
    wrapper = key in ("item", "sample", "inputs", "outputs") or role_of(key)
    return not wrapper and isinstance(value, dict) and names_an_exchange(value)


def _rows_of_columns(document: dict[str, Any]) -> list[Any] | None:
    """pandas' default and "split" layouts, and the equal lists that ragas and Hugging Face use."""
    try:
        if {"columns", "data"} <= document.keys() <= {"columns", "data", "index"}:
            if not all(isinstance(row, list) for row in document["data"]):
                return None
            return [_object(list(zip(document["columns"], row, strict=True))) for row in document["data"]]
        columns = list(document.values())
        if all(isinstance(column, dict) and column and all(map(str.isdecimal, column)) for column in columns):
            columns = [[column[key] for key in columns[0]] for column in columns if column.keys() == columns[0].keys()]
        elif not names_an_exchange(document) or any(not isinstance(c, list) or is_messages(c) for c in columns):
            return None
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)] or None
    except (ValueError, TypeError):
        return None
