"""Rows from one sheet of an Excel workbook."""

import io
import re
import warnings
import zipfile
from decimal import Decimal
from itertools import islice
from typing import Any

from evalkit.dataset.fields import names_an_exchange
from evalkit.dataset.readers.collector import Reading
from evalkit.dataset.readers.grid import SAMPLE_ROWS, Grid, read_grid, top_rows
from evalkit.dataset.strict import MAX_FILE_BYTES, strict_json
from evalkit.display.wording import did_you_mean, listed
from evalkit.errors import InputError

MAX_CELLS = 20_000_000
TOO_MANY_CELLS = f"the sheet spans more than {MAX_CELLS:,} cells, which is the limit. Split it, or delete stray cells."
MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="(\w+:\w+)"')
NO_RESULT = re.compile(rb'<c r="([A-Z]+)(\d+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>')


def read_workbook(content: bytes, wanted: str | int | None, reading: Reading) -> None:
    import openpyxl

    reading.unit = "row"
    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_FILE_BYTES:
            raise reading.error(f"it unpacks to more than {MAX_FILE_BYTES:,} bytes, which is the limit. Split it.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheet = _choose(book.worksheets, wanted, reading)
            grid = _grid(sheet, reading)
        # Read-only mode, which keeps memory flat, tells of neither merged cells nor formulas.
        markup = sheet._get_source().read()
        _fill_merged(grid, [openpyxl.utils.range_boundaries(ref.decode()) for ref in MERGED.findall(markup)], reading)
    except InputError:
        raise
    except Exception as error:  # a damaged archive can fail anywhere in zipfile, the XML parser or openpyxl
        raise reading.error(f"it is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV.") from error
    for column, place in NO_RESULT.findall(markup):
        advice = "Open and save the workbook in Excel; if the cell is meant as text, export the data as CSV or JSONL."
        reading.refuse(int(place), f"has a formula with no saved result in column {column.decode()}. {advice}")
    if len(book.worksheets) > 1:
        reading.notes.append(f"Read sheet {sheet.title!r} of {listed(book.sheetnames)}.")
    read_grid(grid, reading)


def _choose(sheets: list[Any], wanted: str | int | None, reading: Reading) -> Any:
    titles = [sheet.title for sheet in sheets]
    if wanted is not None:
        if wanted not in titles and wanted not in range(len(sheets)):
            raise reading.error(f"no sheet {wanted!r} among {listed(titles)}.{did_you_mean(str(wanted), titles)}")
        return sheets[titles.index(wanted) if isinstance(wanted, str) else wanted]
    tops = {sheet: top_rows(_grid(sheet, reading, 4 * SAMPLE_ROWS)) for sheet in sheets}
    tables = [sheet for sheet, top in tops.items() if len(top) > 1 and sheet.sheet_state == "visible"]
    tables = [sheet for sheet in tables if names_an_exchange(tops[sheet][0][1])] or tables or sheets[:1]
    if len(tables) > 1:
        found = listed([repr(sheet.title) for sheet in tables])
        raise reading.error(f"sheets {found} each hold a table. Choose one with load(..., sheet={tables[0].title!r}).")
    return tables[0]


def _grid(sheet: Any, reading: Reading, most_rows: int | None = None) -> Grid:
    sheet.reset_dimensions()  # some programs record a wrong size, and rows beyond it would be lost
    grid: Grid = []
    width = 1
    for place, cells in enumerate(islice(sheet.iter_rows(), most_rows), 1):
        values = [_shown(cell) for cell in cells]
        while values and values[-1] is None:
            values.pop()
        width = max(width, len(values))
        if values:
            grid.append((place, values))
        if max(place, width * len(grid)) > MAX_CELLS:
            raise reading.error(TOO_MANY_CELLS)
    return [(place, values + [None] * (width - len(values))) for place, values in grid]


def _shown(cell: Any) -> Any:
    """A cell's value, as text where the number alone would not be what was typed: 0420, 15%, a date."""
    value = cell.value
    if isinstance(value, str):
        return re.sub(r"_x(00[01][0-9A-F]|005F)_", lambda match: chr(int(match[1], 16)), value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if type(value) in (int, float) and re.fullmatch(r"0(\.0+)?%", cell.number_format):
        return f"{Decimal(str(value)).scaleb(2):f}%"
    return strict_json(value)


def _fill_merged(grid: Grid, ranges: list[Any], reading: Reading) -> None:
    """A value merged down several rows belongs to each of them. One merged across stays in its first column."""
    rows, top = dict(grid), top_rows(grid)
    bottom = max(rows, default=0)
    if sum(max(min(last, bottom) - first, 0) for _, first, _, last in ranges) > MAX_CELLS:
        raise reading.error(TOO_MANY_CELLS)
    for column, first, _, last in ranges:
        if first in rows and column <= len(rows[first]) and last > first:
            for place in range(first + 1, min(last, bottom) + 1):
                if place in rows and not (top and first == top[0][0]):
                    rows[place][column - 1] = rows[first][column - 1]
            reading.note_change(first, "A merged cell was read into each of its rows")
