"""Tables for Excel, in which users' text stays text."""

import functools
import json
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.dataset.guarded_csv import csv_text
from evalkit.display.wording import advised, sentences
from evalkit.errors import InputError, ServiceError
from evalkit.files import AnyPath, content_key, replacing, user_path
from evalkit.store.cache import Cache

MOST_CHARACTERS, MOST_ROWS, MOST_DIGITS = 32_767, 1_048_575, 15  # Excel's limits
MOST_POINTS, LINE_POINTS = 409, 15  # the height of the tallest row, and of a line
UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def export(frame: pd.DataFrame, path: AnyPath) -> Path:
    """Write a DataFrame as .xlsx, or as .csv in the UTF-8 that Excel recognises. No cell becomes a formula.

    A file that was edited is never replaced.
    """
    target = user_path(path)
    writers: dict[str, Callable[[list[list[Any]], Path], None]] = {".csv": _write_csv, ".xlsx": _write_xlsx}
    if target.suffix.lower() not in writers:
        raise InputError(f"Cannot export to {target.name}: the name must end in .csv or .xlsx.")
    is_sheet_to_label = "label" in frame and frame["label"].isna().all()
    if is_sheet_to_label:
        writers[".xlsx"] = functools.partial(_write_xlsx, to_label=frame.attrs.get("to_label", "Choose pass or fail."))
    frame = frame.reset_index() if any(frame.index.names) else frame
    with closing(Cache()) as cache:
        is_edited = target.is_file() and not cache.get(content_key(target))
    if is_edited:
        edited = f"{target} was edited or comes from elsewhere, and may hold labels"
        if not is_sheet_to_label:
            raise InputError(sentences(f"{edited} that exporting would erase.", advised("export_elsewhere")))
        # A notebook that exports a sheet and then reads its labels has to go on running once they are filled in.
        print(f"{edited}, so it is left as it is.", file=sys.stderr)
        return target
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    lines = [[_value(cell) for cell in line] for line in [list(frame.columns), *cells]]
    try:
        with replacing(target) as draft:
            writers[target.suffix.lower()](lines, draft)
    except OSError as error:
        raise ServiceError(f"Cannot write {target}: {error.strerror}. Close it if it is open in Excel.") from error
    with closing(Cache()) as cache:
        cache.put({content_key(target): True})
    return target


def _value(cell: Any) -> Any:
    if isinstance(cell, dict | list):
        return json.dumps(cell, ensure_ascii=False)
    exact = isinstance(cell, float | None) or (isinstance(cell, int) and abs(cell) < 10**MOST_DIGITS)
    return cell if exact else str(cell)


def _write_csv(lines: list[list[Any]], target: Path) -> None:
    target.write_text(csv_text(lines), encoding="utf-8-sig", errors="replace", newline="")


def _write_xlsx(lines: list[list[Any]], target: Path, to_label: str = "") -> None:
    """`to_label` is the instruction on a sheet that a person is to fill in."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    if len(lines) > MOST_ROWS + 1:
        raise InputError(f"A sheet holds {MOST_ROWS:,} rows, and this table has {len(lines) - 1:,}. Export it as .csv.")
    book = openpyxl.Workbook(write_only=not to_label)
    sheet = book.worksheets[0] if to_label else book.create_sheet("results")
    sheet.freeze_panes = "A2"
    for number, column in enumerate(zip(*lines[:200], strict=True), 1):
        sheet.column_dimensions[get_column_letter(number)].width = _width(column, is_wrapped=bool(to_label))
    if lines[0] and not to_label:
        sheet.auto_filter.ref = f"A1:{get_column_letter(len(lines[0]))}{len(lines)}"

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
    if to_label:
        _lay_out_for_a_person(sheet, lines, to_label)
    book.save(target)


def _lay_out_for_a_person(sheet: Any, lines: list[list[Any]], instruction: str) -> None:
    """Wrapped cells, a shade for every other question, and a list to choose each label from."""
    from openpyxl.comments import Comment
    from openpyxl.styles import Alignment, Font, PatternFill
    from openpyxl.worksheet.datavalidation import DataValidation

    choices = DataValidation(type="list", formula1='"pass,fail"', showInputMessage=True, prompt=instruction[:255])
    sheet.add_data_validation(choices)
    for header, *cells in sheet.columns:
        header.font = Font(bold=True)
        if header.value == "label" and cells:
            choices.add(f"{cells[0].coordinate}:{cells[-1].coordinate}")
    is_shaded = False
    for before, line, cells in zip(lines, lines[1:], sheet.iter_rows(min_row=2), strict=False):
        is_shaded ^= before[0] != line[0]
        widths = [sheet.column_dimensions[cell.column_letter].width for cell in cells]
        heights = list(map(_height, line, widths))  # LibreOffice does not fit a row to its text
        sheet.row_dimensions[cells[0].row].height = min(MOST_POINTS, max(heights))
        for cell, height in zip(cells, heights, strict=True):
            if height > MOST_POINTS:
                cell.comment = Comment("This text goes on. Double-click the cell to read all of it.", "evalkit")
            cell.alignment = Alignment(wrap_text=True, vertical="top")
            cell.fill = PatternFill("solid" if is_shaded else None, fgColor="EEF3F8")
    sheet.title, sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "to label", "landscape", 0
    sheet.sheet_properties.pageSetUpPr.fitToPage = True


def _width(column: Sequence[Any], is_wrapped: bool) -> int:
    """Room for the header and its filter button. Wrapped text gets more where a row could not show it all."""
    longest = max(len(str(cell or "").encode(errors="replace")) for cell in column)
    if is_wrapped and longest >= 150:
        return 55 if all(_height(cell, 55) <= MOST_POINTS for cell in column) else 100
    return max(12, len(str(column[0])) + 4, min(longest + 2, 32))


def _height(cell: Any, width: float) -> int:
    """A Japanese character is about as wide as the Latin letters that its bytes would make."""
    lines = sum(1 + int(len(line.encode(errors="replace")) / width) for line in str(cell).split("\n"))
    return LINE_POINTS * lines + 6
