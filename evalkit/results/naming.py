"""Row ids and the values of columns are row text. This says what stands for them where row text may not go."""

import functools
import re
from collections.abc import Iterable, Sequence

from evalkit.dataset.fields import folded
from evalkit.dataset.groups import BLANK, groups_in, is_named_like_a_category
from evalkit.display.wording import Names, say
from evalkit.results.run import Run

LONGEST_NAME, LONGEST_LABEL, MOST_WORDS = 100, 48, 4  # the lengths are in bytes, so that Japanese counts for more
E_MAIL = re.compile(r"\S[@＠]\w")
SENTENCE = re.compile(r"\w{3}[.!?] |[!?。！？\n]|\s.*\w{3}\.$|(?:[^\W_]+[ ,]+){8}")
CONTACT = re.compile(r"[@＠]|://|^\+?\d[\d ().-]{7,}\d$")  # an address, or a telephone or card number


class Naming(Names):
    """Neutral labels, such as "row 17" for the 17th row and "group 2" for the second value to appear in a column.

    The values of the columns that the user named in `by` are kept. With `row_text`, so are ids and the values of
    columns that are named like categories. An e-mail address or a passage is never kept.
    """

    def __init__(self, runs: Sequence[Run], by: Iterable[str], row_text: bool) -> None:
        self._runs, self._named, self._row_text = runs, list(by), row_text
        self._by = set(map(folded, self._named))
        self._groups: dict[str, dict[str, int]] = {}

    def row(self, row_id: str) -> str:
        if self._row_text and _is_label(row_id):
            return row_id
        # Pairing can give a row an id that neither run has.
        return say("row {n}", n=self._places.setdefault(row_id, len(self._places) + 1))

    def column(self, column: str) -> str:
        """A header, or the key of an object, can be row text too, as in `reviews.ann@example.com`."""
        is_header = any(column in run.data.columns for run in self._runs)
        is_asked_for = self._row_text or is_header or folded(column) in self._by
        if _is_name(column) and (is_asked_for or re.fullmatch(r"[\w.-]+", column)):
            return column
        return say("column {n}", n=self._columns[column])

    def group(self, column: str, value: str) -> str:
        is_asked_for = folded(column) in self._by and _is_name(value)
        is_category = is_named_like_a_category(column) and _is_label(value)
        if value == BLANK or is_asked_for or (self._row_text and is_category):
            return super().group(column, value)
        if column not in self._groups:
            having = [run for run in self._runs if run.groupable.find_field(column)]
            cells = (cell for run in having for cell in dict.fromkeys(run.group_of(column).values()))
            self._groups[column] = _numbered(folded(name) for cell in cells for name in groups_in(cell))
        return say("group {n}", n=self._groups[column][folded(value)])

    def notes(self) -> list[str]:
        """For after the text that has been worded, since "group 1" could be taken for a value."""
        note = say('"group 1" and the like stand for values that are left out here. --by COLUMN names them.')
        return [note] if self._groups else []

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return _numbered(row_id for run in self._runs for row_id in (*run.stored_rows, *run.rows))

    @functools.cached_property
    def _columns(self) -> dict[str, int]:
        return _numbered([*(field for run in self._runs for field in run.groupable.fields), *self._named])


def _is_name(text: str) -> bool:
    return len(text.encode()) <= LONGEST_NAME and not E_MAIL.search(text) and not SENTENCE.search(text)


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names), 1)}


def _is_label(text: str) -> bool:
    return (
        len(text.encode()) <= LONGEST_LABEL
        and len(text.split()) <= MOST_WORDS
        and not (CONTACT.search(text) or SENTENCE.search(text))
    )
