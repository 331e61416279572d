"""Rows from one sheet of an Excel workbook."""

import functools
import io
import re
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

import python_calamine

from evalkit.dataset.fields import names_an_exchange
from evalkit.dataset.readers.collector import Reading
from evalkit.dataset.readers.grid import Grid, read_grid, top_rows
from evalkit.dataset.strict import MAX_FILE_BYTES, strict_json
from evalkit.display.wording import Finding, advised, did_you_mean, listed, sentences
from evalkit.errors import InputError

MAX_CELLS = 20_000_000
TOO_MANY_CELLS = f"the sheet spans more than {MAX_CELLS:,} cells, which is the limit. Split it, or delete stray cells."
MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
FILLED = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]+)(\d+)"[^<>]*(?<!/)>(?!</)')
ZEROS, PERCENT = re.compile("00+"), re.compile(r"0(\.0+)?%")  # the formats that change what a number reads as
BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
NO_RESULT = re.compile(rb'<c r="([A-Z]+)(\d+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>')


def read_workbook(content: bytes, wanted: str | int | None, reading: Reading) -> None:
    reading.unit = "row"
    try:
        book = Workbook(content, reading)
        title, grid = _choose(book, wanted, reading)
        markup = book.markup(title)
        merged = [(_place(column), int(first), int(last)) for column, first, last in MERGED.findall(markup)]
        _fill_merged(grid, merged, reading)
    except InputError:
        raise
    except Exception as error:  # a damaged archive can fail anywhere in zipfile, the XML parser or calamine
        raise reading.error(f"it is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV.") from error
    for column, place in NO_RESULT.findall(markup) if b"<f" in markup else ():
        advice = "Open and save the workbook in Excel; if the cell is meant as text, export the data as CSV or JSONL."
        reading.refuse(int(place), f"has a formula with no saved result in column {column.decode()}. {advice}")
    if len(book.is_visible) > 1:
        reading.notes.append(Finding("read_sheet", sheet=title, sheets=listed(list(book.is_visible))))
    read_grid(grid, reading)


class Workbook:
    """calamine reads the values. It tells of no number format or formula, so those come from the markup."""

    def __init__(self, content: bytes, reading: Reading) -> None:
        self._archive, self._reading = zipfile.ZipFile(io.BytesIO(content)), reading
        if sum(part.file_size for part in self._archive.infolist()) > MAX_FILE_BYTES:
            raise reading.error(f"it unpacks to more than {MAX_FILE_BYTES:,} bytes, which is the limit. Split it.")
        self._values = python_calamine.load_workbook(io.BytesIO(content))
        links = {link.get("Id"): link.attrib["Target"] for link in self._elements("xl/_rels/workbook.xml.rels", "*")}
        self._parts, self.is_visible = {}, {}
        for sheet in self._elements("xl/workbook.xml", "sheets/{*}sheet"):
            part = next(links[link] for name, link in sheet.items() if name.endswith("}id"))
            if "chartsheets/" not in part:
                self._parts[sheet.attrib["name"]] = str(PurePosixPath("/xl", part)).lstrip("/")
                self.is_visible[sheet.attrib["name"]] = sheet.get("state", "visible") == "visible"

    def markup(self, title: str) -> bytes:
        return self._archive.read(self._parts[title])

    def grid(self, title: str) -> Grid:
        markup = self.markup(title)
        filled = FILLED.findall(markup)
        width = max(map(_place, {column for column, _ in filled}), default=0)
        if width * max((int(place) for _, place in filled), default=0) > MAX_CELLS:  # calamine would allot them all
            raise self._reading.error(TOO_MANY_CELLS)
        sheet = self._values.get_sheet_by_name(title, load_merged_cells=False)
        lines = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        rows = {at: list(map(_plain, cells)) for at, cells in enumerate(lines, 1) if any(c is not None for c in cells)}
        for place, column, number_format in self._formatted(markup):
            if place in rows and column <= len(rows[place]):
                rows[place][column - 1] = _shown(rows[place][column - 1], number_format)
        return list(rows.items())

    def _formatted(self, markup: bytes) -> Iterator[tuple[int, int, str]]:
        """The row, column and format of each cell that is padded with zeros or is a percentage."""
        formats = BUILT_IN_FORMATS | {
            each.attrib["numFmtId"]: each.attrib["formatCode"] for each in self._elements("xl/styles.xml", "numFmts/*")
        }
        for at, style in enumerate(self._elements("xl/styles.xml", "cellXfs/*")):
            number_format = formats.get(style.get("numFmtId", ""), "")
            if ZEROS.fullmatch(number_format) or PERCENT.fullmatch(number_format):
                cells = re.findall(rb'<(?:\w+:)?c (?=[^<>]*\bs="%d")[^<>]*?\br="([A-Z]+)(\d+)"' % at, markup)
                yield from ((int(place), _place(column), number_format) for column, place in cells)

    def _elements(self, part: str, path: str) -> list[ElementTree.Element]:
        if part not in self._archive.namelist():
            return []
        return ElementTree.fromstring(self._archive.read(part)).findall(f"{{*}}{path}")


def _choose(book: Workbook, wanted: str | int | None, reading: Reading) -> tuple[str, Grid]:
    titles = list(book.is_visible)
    if wanted is not None:
        if wanted not in titles and wanted not in range(len(titles)):
            raise reading.error(f"no sheet {wanted!r} among {listed(titles)}.{did_you_mean(str(wanted), titles)}")
        title = wanted if isinstance(wanted, str) else titles[wanted]
        return title, book.grid(title)
    grids = {title: book.grid(title) for title in titles if book.is_visible[title]}
    tops = {title: top_rows(grid) for title, grid in grids.items()}
    tables = [title for title, top in tops.items() if len(top) > 1]
    tables = [title for title in tables if names_an_exchange(tops[title][0][1])] or tables or titles[:1]
    if len(tables) > 1:
        found = listed(list(map(repr, tables)))
        raise reading.error(sentences(f"sheets {found} each hold a table.", advised("choose_a_sheet", sheet=tables[0])))
    return tables[0], grids.get(tables[0]) or book.grid(tables[0])


def _place(column: bytes) -> int:
    """A is 1, and AA is 27."""
    return functools.reduce(lambda place, letter: 26 * place + letter - ord("@"), column, 0)


def _plain(value: Any) -> Any:
    if value is None or type(value) is str:
        return value
    if isinstance(value, python_calamine.CellError):
        return value.value
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 1e16 else strict_json(value)


def _shown(value: Any, number_format: str) -> Any:
    """As text where the number alone would not be what was typed: 0420, 15%."""
    if ZEROS.fullmatch(number_format):
        return str(value).zfill(len(number_format)) if type(value) is int else value
    return f"{Decimal(str(value)).scaleb(2):f}%" if type(value) in (int, float) else value


def _fill_merged(grid: Grid, ranges: list[tuple[int, int, int]], reading: Reading) -> None:
    """A value merged down several rows belongs to each of them. One merged across stays in its first column."""
    rows, top = dict(grid), top_rows(grid)
    bottom = max(rows, default=0)
    if sum(max(min(last, bottom) - first, 0) for _, first, last in ranges) > MAX_CELLS:
        raise reading.error(TOO_MANY_CELLS)
    for column, first, last in ranges:
        if first in rows and column <= len(rows[first]) and last > first:
            for place in range(first + 1, min(last, bottom) + 1):
                if place in rows and not (top and first == top[0][0]):
                    rows[place][column - 1] = rows[first][column - 1]
            reading.note_change(first, Finding("merged_cell"))
