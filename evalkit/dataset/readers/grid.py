"""Rows from a grid of cells, and that grid from CSV or TSV text."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from statistics import median_high
from typing import Any

from evalkit.dataset.fields import names_an_exchange, role_of
from evalkit.dataset.guarded_csv import without_guards
from evalkit.dataset.readers.collector import Reading
from evalkit.dataset.strict import MAX_ROW_CHARACTERS, TOO_LONG
from evalkit.dataset.values import is_blank, text
from evalkit.display.wording import Finding, advised, counted, listed, sentences

Grid = list[tuple[int, list[Any]]]  # each row's place and cells

SEPARATORS = ",\t;|"
SAMPLE_ROWS = 50
TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average|mean|合計|総計|平均):?")
FIGURE = re.compile(r"[-+]?\d[\d.,]*%?")
SENTENCE = re.compile(r".{9}[?？。]|(\w+ ){3}\w+[.!]$|(\S+ ){8}")
QUOTED = re.compile(r'"(?:[^"]|"")*"')
UNIT = re.compile(r"[(\[（].{1,20}[)\]）]|[-%$€£¥]|m?s|sec|seconds|points|tokens|USD")


def _filled(cells: Sequence[Any]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def roles_named(cells: Sequence[Any]) -> int:
    return len({role_of(cell) for cell in cells} - {None})


def top_rows(grid: Grid) -> Grid:
    """The header and the first rows under it. A title is narrower than the header, which names the most roles."""
    top = list(islice((row for row in grid if _filled(row[1])), SAMPLE_ROWS))
    widths = [_filled(cells) for _, cells in top]
    roles = [roles_named(cells) for _, cells in top]
    widest_above = [0, *accumulate(widths, max)]
    wider = [at for at, width in enumerate(widths) if width > widest_above[at]]
    # One role's name could be chance, so such a row must be twice as wide as any title.
    headers = [at for at in wider if roles[at] > 1 or (roles[at] and widths[at] >= 2 * widest_above[at])]
    headers = headers or [at for at, count in enumerate(roles) if count >= min(widths[at], 2)]
    if headers:
        return top[max(headers, key=lambda at: (roles[at], widths[at] > 1)) :]
    usual_width = median_high(widths or [0])
    return top[next((at for at in wider if widths[at] > usual_width / 2), 0) :]


def read_grid(grid: Grid, reading: Reading) -> None:
    top = top_rows(grid)
    if not top:
        return
    start, header = top[0]
    if reading.header is False:
        start, header = 0, [f"column {at}" for at in range(1, len(header) + 1)]
    elif reading.header is None and _is_data(header, [cells for _, cells in top[1:] if len(cells) >= len(header)]):
        fault = f"{reading.unit} {start} looks like data, and not like column names: {listed(header, 6):.200}."
        raise reading.error(sentences(fault, advised("say_if_header")))
    if titles := [place for place, cells in grid if place < start and _filled(cells)]:
        where = Finding(f"at_{reading.unit}", number=start)
        reading.notes.append(Finding("header_at", place=where, rows=len(titles)))
    below = [(place, cells) for place, cells in grid if place > start and cells]
    body = [(place, cells) for place, cells in below if _filled(cells)]
    reading.empty_rows += len(below) - len(body)
    columns = _columns(header, body, reading)
    # One row that ends in a spare empty cell may have been shifted by a stray separator; all of them have not.
    even = len({len(cells) for _, cells in body}) == 1
    for place, cells in body:
        if [text(cell).lstrip("\ufeff") for cell in cells[:1]] + cells[1:] == header:
            reading.note_change(place, Finding("header_repeated"))
        elif place in (body[0][0], body[-1][0]) and _is_decoration(header, cells, last=place > body[0][0]):
            reading.note_change(place, Finding("decoration_row"))
        elif len(cells) > len(header) and (not even or _filled(cells[len(header) :])):
            advice = "Put double quotes round any cell that holds the separator."
            reading.refuse(place, f"has {len(cells)} fields, but the header has {len(header)}. {advice}")
        elif len(cells) <= max(columns):
            advice = f"It starts {cells[0][:20]!r}. Complete or remove it, or quote any cell that holds a line break."
            reading.refuse(place, f"has {counted(len(cells), 'field')}, but the header has {len(header)}. {advice}")
        else:
            reading.add(place, {name: None if cells[at] == "" else cells[at] for at, name in columns.items()})


def _is_data(first: list[Any], below: list[list[Any]]) -> bool:
    """Whether the first row is like the others: it has a sentence, a figure or a label where they have too."""
    if names_an_exchange(first) or first in below:
        return False
    alike = False
    for top, *cells in (list(map(text, column)) for column in zip(first, *below, strict=False)):
        are_figures = any(cells) and all(FIGURE.fullmatch(cell) for cell in cells if cell)
        if are_figures and top and not FIGURE.fullmatch(top):
            return False
        alike |= bool(top) and (are_figures or (top in cells and not role_of(top)) or bool(SENTENCE.search(top)))
    return alike


def _is_decoration(header: list[Any], cells: list[Any], last: bool) -> bool:
    """Whether the first or last row describes the table. One that asks or answers anything is data."""
    filled = [(role_of(name), text(cell).strip()) for name, cell in zip(header, cells, strict=False)]
    filled = [(role, cell) for role, cell in filled if cell]
    if not filled or not names_an_exchange(header):
        return False
    if last:
        figures = all(not role and re.fullmatch(r"[-+\d.,%\s]+", cell) for role, cell in filled[1:])
        return len(filled) > 1 and figures and bool(TOTAL.fullmatch(filled[0][1]))
    return all(re.fullmatch(":?-{3,}:?", cell) or (not role and UNIT.fullmatch(cell)) for role, cell in filled)


def _columns(header: list[Any], body: Grid, reading: Reading) -> dict[int, str]:
    """The name of each column by its position. One with neither name nor values is dropped."""
    unnamed = {at for at, name in enumerate(header) if is_blank(name)}
    used = {at for _, cells in body for at, cell in enumerate(cells) if at in unnamed and not is_blank(cell)}
    columns = {at: f"column {at + 1}" if at in used else text(name) for at, name in enumerate(header)}
    columns = {at: name for at, name in columns.items() if at in used or at not in unnamed}
    reading.check_columns(list(columns.values()))
    if unnamed - used:
        reading.notes.append(Finding("empty_columns", columns=len(unnamed - used)))
    if used:
        reading.notes.append(Finding("unnamed_values", columns=listed([repr(columns[at]) for at in sorted(used)])))
    return columns


def read_csv(content: str, reading: Reading) -> None:
    declared = re.match(r'(?i)"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', content)  # Excel's own hint
    content = content[declared.end() :] if declared else content
    previous_limit = csv.field_size_limit(MAX_ROW_CHARACTERS)
    try:
        separator = declared[1] if declared else max(SEPARATORS, key=lambda each: _fit(content, each))
        # A header typed as "a, b, c" says that the space belongs to the separator.
        names = [name for _, header in _sample(content, separator)[:1] for name in header[1:]]
        spaced = bool(names) and all(name.startswith(" ") for name in names)
        grid = list(_split(content, separator, reading, spaced))
    finally:
        csv.field_size_limit(previous_limit)
    if spaced:
        reading.notes.append(Finding("spaces_after_separators"))
    lines = without_guards([cells for _, cells in grid], content)
    read_grid([(place, cells) for (place, _), cells in zip(grid, lines, strict=True)], reading)


def _sample(content: str, separator: str) -> Grid:
    return top_rows(list(islice(_split(content, separator, Reading()), 4 * SAMPLE_ROWS)))


def _fit(content: str, separator: str) -> tuple[int, bool, float, int]:
    """How well a separator explains the top of the file."""
    top = [cells for _, cells in _sample(content, separator)] or [[]]
    width = len(top[0])
    return roles_named(top[0]), width > 1, sum(len(cells) == width for cells in top) / len(top), len(top)


def _is_plain_tsv(content: str) -> bool:
    """Whether each line is a whole row, and its quotes are not those that a program puts round a cell."""
    if "\t" not in content or '"' not in content:
        return False
    lines = [line.split("\t") for line in re.split(r"[\r\n]+", content) if line]
    if len(set(map(len, lines))) > 1 or all(map(QUOTED.fullmatch, lines[0])):
        return False
    with_quotes = [cell for cells in lines for cell in cells if '"' in cell]
    is_needed = any(re.search('[",]', cell[1:-1]) for cell in with_quotes)
    return not (is_needed and all(map(QUOTED.fullmatch, with_quotes)))


def _split(content: str, separator: str, reading: Reading, spaced: bool = False) -> Iterator[tuple[int, list[str]]]:
    lines = (match[0] for match in re.finditer(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", content))
    quoting: Any = csv.QUOTE_NONE if separator == "\t" and _is_plain_tsv(content) else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, quoting=quoting, strict=True)
    while True:
        place = reader.line_num + 1
        try:
            yield place, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            unclosed = 'has a quoted cell that is not closed properly. Close it, and write a quote inside it as "".'
            reading.refuse(place, TOO_LONG if "field limit" in str(error) else unclosed)
