"""CSV for a spreadsheet, in which no text is a formula, and the way back to the text as it was."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

FORMULA = re.compile(r"['\s]*[=+\-@＝＋－＠]|'*[\t\r]")  # with what looks guarded already, so that it can be undone
NO_FORMULA = re.compile(r"-\d+(\.\d+)?([^\W\d]+|[%°][CF]?|℃)?|-+")  # such as -5度
# Excel shows "- item" as #NAME?. With no bracket or operator it can call nothing, so a space is guard enough.
PLAIN_LIST = re.compile(r"- [\w\s\-.,:;?'%、。・「」]*")


def csv_text(lines: Sequence[Sequence[Any]]) -> str:
    """Only the header is quoted throughout. Other programs quote every line alike, which tells this text apart."""
    header, *rows = ([_guarded(cell) if isinstance(cell, str) else cell for cell in line] for line in lines)
    written = io.StringIO()
    csv.writer(written, quoting=csv.QUOTE_ALL).writerow(header)
    csv.writer(written).writerows(rows)
    return written.getvalue()


def without_guards(lines: list[list[str]], content: str) -> list[list[str]]:
    """The cells of `content` as `csv_text` was given them. In any other file, an apostrophe is the user's."""
    if not (lines and content.startswith('"')):
        return lines
    bare = [[cell[1:] if cell[1:] and _guarded(cell[1:]) == cell else cell for cell in line] for line in lines]
    return bare if bare != lines and csv_text(bare) == content else lines


def _guarded(cell: str) -> str:
    if not FORMULA.match(cell) or NO_FORMULA.fullmatch(cell):
        return cell
    return f" {cell}" if PLAIN_LIST.fullmatch(cell) else f"'{cell}"
