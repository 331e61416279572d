"""`load`: from a file, a DataFrame or a list to a Dataset. A file's kind is told by its content."""

import codecs
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalkit.dataset.dataset import Dataset
from evalkit.dataset.readers.collector import Reading
from evalkit.dataset.readers.exports import inspect_samples
from evalkit.dataset.readers.grid import read_csv
from evalkit.dataset.readers.json_text import is_json, read_json
from evalkit.dataset.readers.xlsx import read_workbook
from evalkit.dataset.strict import MAX_FILE_BYTES
from evalkit.dataset.turns import CHOICES, TURNS, arranged
from evalkit.display.wording import Finding, advised, did_you_mean, sentences
from evalkit.errors import InputError
from evalkit.files import decode, user_path


def load(
    source: Any,
    *,
    encoding: str | None = None,
    sheet: str | int | None = None,
    turns: str | None = None,
    rows: str | None = None,
    header: bool | None = None,
) -> Dataset:
    """Read a JSONL, JSON, CSV, TSV, xlsx or Parquet file, a DataFrame or a list of dicts, without retyping a value.

    `encoding` overrides the one detected, and `sheet` names a workbook's sheet. A malformed source raises an
    InputError that names each bad line; it is never half read.

    `rows` is the dotted path to rows that lie deeper, and `header` says whether a table's first line names its columns.

    `turns` says what to score of a conversation: the "last" answered turn, "each" as a row, or the "whole" of it.
    """
    if turns not in (None, *TURNS):
        raise InputError(sentences(f"turns cannot be {turns!r}.", CHOICES))
    if isinstance(source, Dataset) and turns in (None, source.turns):
        return source
    data = (
        (source.uncut or source)
        if isinstance(source, Dataset)
        else _read(source, encoding, sheet, Reading(rows, header))
    )
    return arranged(replace(data, turns=turns) if turns else data)


def _read(source: Any, encoding: str | None, sheet: str | int | None, reading: Reading) -> Dataset:
    if isinstance(source, str | os.PathLike):
        path = user_path(source)
        reading.name = os.fsencode(path.name).decode(errors="replace")
        _read_file(path, encoding, sheet, reading)
        return replace(reading.finish(), source=path.resolve())
    if hasattr(source, "iloc") and source.ndim == 2:  # a DataFrame, told without the cost of importing pandas
        reading.name = "DataFrame"
        _read_frame(source, reading)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes) and not hasattr(source, "read"):
        reading.add_rows(source)
    else:
        raise InputError(f"Data must be a file's path, a DataFrame or a list of dicts, not {type(source).__name__}.")
    return reading.finish()


def _read_file(path: Path, encoding: str | None, sheet: str | int | None, reading: Reading) -> None:
    content = _bytes_of(path)
    if content.startswith(b"PK\x03\x04"):
        _read_archive(content, sheet, reading)
    elif content.startswith(b"\xd0\xcf\x11\xe0"):
        raise reading.error("it is an old (.xls) or password-protected workbook. Save it as plain xlsx or CSV.")
    elif sheet is not None:
        raise reading.error(advised("sheet_of_no_workbook", sheet=sheet))
    elif content.startswith(b"PAR1\x15"):
        _read_parquet(content, reading)
    else:
        text = _decode(content, encoding, reading)
        del content
        (read_json if is_json(text, path.suffix.lower()) else read_csv)(text, reading)


def _read_archive(content: bytes, sheet: str | int | None, reading: Reading) -> None:
    if b"_journal/start.json" not in content and b"summaries.json" not in content:
        return read_workbook(content, sheet, reading)
    try:
        samples = inspect_samples(content)
    except Exception as error:  # the archive, its compression and its JSON each have their own errors
        raise reading.error(f"it is not a readable Inspect log ({error}).") from error
    reading.add_rows(samples)


def _bytes_of(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes, which is the limit. Split it.")
        if path.is_dir() or path.is_char_device():
            raise InputError(f"{path} is not a file. Give the path of a JSONL, JSON, CSV, xlsx or Parquet file.")
        return path.read_bytes()
    except FileNotFoundError:
        hint = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        raise InputError(f"There is no file {path.absolute()}.{hint}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Could not read {path!s:.200}: {getattr(error, 'strerror', error)}") from error


def _decode(content: bytes, encoding: str | None, reading: Reading) -> str:
    guessed = encoding is None
    try:
        text, encoding = decode(content, encoding)
    except LookupError:
        raise reading.error(f"{encoding!r} is not an encoding. Try 'utf-8', 'cp932' or 'cp1252'.") from None
    except ValueError as problem:
        raise reading.error(sentences(f"{problem}.", advised("name_the_encoding"))) from None
    name = codecs.lookup(encoding).name
    if name.startswith(("utf-16", "utf-32")):
        reading.notes.append(Finding("read_as", encoding=name))
    elif not (name.startswith("utf-8") or text.isascii()) and (first := re.search(r"[^\x00-\x7f].{0,20}", text)):
        # These encodings are told apart by statistics, so show the user what the guess led to.
        sample = text[max(first.start() - 10, 0) : first.end()].strip()
        reading.notes.append(Finding("read_as_guessed", encoding=name, sample=sample))
        if guessed:
            print(f"{reading.name}: {reading.notes[-1]}", file=sys.stderr)
    return text.removesuffix("\x1a")  # the end-of-file mark of old DOS tools


def _read_parquet(content: bytes, reading: Reading) -> None:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise reading.error("reading Parquet needs pyarrow. Install it with `pip install pyarrow`.") from None
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        reading.check_columns(file.schema_arrow.names)
        reading.add_rows(row for batch in file.iter_batches(1_000) for row in batch.to_pylist())
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise reading.error(f"it is not a readable Parquet file ({error}). Export it again.") from error


def _read_frame(frame: Any, reading: Reading) -> None:
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    names = [".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns]
    reading.check_columns(names)
    columns = [frame.iloc[:, at].array for at in range(len(names))]
    reading.add_rows(dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))
