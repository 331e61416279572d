"""Tables for Excel, in which users' text stays text."""

import csv
import fnmatch
import hashlib
import json
import re
import sys
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.dataset import load
from evalkit.dataset.ids import comparable
from evalkit.errors import InputError, ServiceError
from evalkit.files import AnyPath, replacing, user_path
from evalkit.store.cache import Cache

MOST_CHARACTERS, MOST_ROWS, MOST_DIGITS = 32_767, 1_048_575, 15  # Excel's limits
LABEL = re.compile("label|human|annotat|ラベル", re.IGNORECASE)
FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
NUMBER = re.compile(r"-\d+(\.\d+)?")
UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def export(frame: pd.DataFrame, path: AnyPath) -> Path:
    """Write a DataFrame as .xlsx, or as .csv in the UTF-8 that Excel recognises. No cell becomes a formula.

    A file that holds someone's labels is never replaced.
    """
    target = user_path(path)
    writers = {".csv": _write_csv, ".xlsx": _write_xlsx}
    if target.suffix.lower() not in writers:
        raise InputError(f"Cannot export to {target.name}: the name must end in .csv or .xlsx.")
    frame = frame.reset_index() if any(frame.index.names) else frame
    if target.is_file() and _keeps_labels(target, frame):
        print(f"{target.name} holds these rows with labels, so it is left as it is.", file=sys.stderr)
        return target
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    lines = [[_value(cell) for cell in line] for line in [list(frame.columns), *cells]]
    try:
        with replacing(target) as draft:
            writers[target.suffix.lower()](lines, draft)
    except OSError as error:
        raise ServiceError(f"Cannot write {target}: {error.strerror}. Close it if it is open in Excel.") from error
    with closing(Cache()) as cache:
        cache.put({_content_key(target): True})
    return target


def _keeps_labels(target: Path, frame: pd.DataFrame) -> bool:
    """Whether the file is this frame with labels filled in. Raises InputError if it holds labels of anything else."""
    refusal = f"{target} may hold labels that exporting would erase. Choose another name, or delete it."
    if _has_more_sheets(target):
        raise InputError(refusal)
    with closing(Cache()) as cache:
        is_untouched = bool(cache.get([_content_key(target)]))
    try:
        held = load(target)
    except InputError:  # it has no rows, or someone has reworked it
        if "label" in frame.columns and not is_untouched:
            raise InputError(refusal) from None
        return False
    new = {
        str(column): [_as_read(cell) for cell in frame[column].astype(object).where(frame[column].notna(), None)]
        for column in frame.columns
    }
    old = {column: [_as_read(cell) for cell in held.values(column)] for column in held.columns}
    changed = [column for column, cells in old.items() if any(cells) and cells != new.get(column)]
    emptied = [column for column in changed if not any(new.get(column, []))]
    # Where someone may have edited the file, any column that would be lost could be theirs.
    if not ("label" in emptied if is_untouched else emptied or any(map(LABEL.search, changed))):
        return False
    if "row_id" in new and sorted(new["row_id"]) == sorted(old.get("row_id", [])) and not any(new.get("label", [1])):
        return True
    raise InputError(refusal)


def _as_read(cell: Any) -> str:
    return comparable(_value(cell)).lstrip("'")


def _content_key(path: Path) -> str:
    """Under this key the cache remembers that evalkit wrote exactly these bytes."""
    return f"export {hashlib.sha256(path.read_bytes()).hexdigest()}"


def _has_more_sheets(target: Path) -> bool:
    if not zipfile.is_zipfile(target):
        return False
    with zipfile.ZipFile(target) as workbook:
        return len(fnmatch.filter(workbook.namelist(), "xl/worksheets/*.xml")) > 1


def _value(cell: Any) -> Any:
    if isinstance(cell, dict | list):
        return json.dumps(cell, ensure_ascii=False)
    exact = isinstance(cell, float | None) or (isinstance(cell, int) and abs(cell) < 10**MOST_DIGITS)
    return cell if exact else str(cell)


def _write_csv(lines: list[list[Any]], target: Path) -> None:
    def defused(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell

    with target.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        csv.writer(file).writerows([defused(cell) for cell in line] for line in lines)


def _write_xlsx(lines: list[list[Any]], target: Path) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    if len(lines) > MOST_ROWS + 1:
        raise InputError(f"A sheet holds {MOST_ROWS:,} rows, and this table has {len(lines) - 1:,}. Export it as .csv.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")
    sheet.freeze_panes = "A2"

    def as_text(value: str) -> Any:
        value = UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        notice = " … [cut to fit Excel; the run folder has it whole]"
        if len(value) > MOST_CHARACTERS:
            value = value[: MOST_CHARACTERS - len(notice)] + notice
        if not value.startswith(("=", "#")):
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # or it would be a formula or an error
        return cell

    for line in lines:
        sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in line])
    book.save(target)
