"""Row ids and the values of columns are row text. This says what stands for them where row text may not go."""

import functools
import re
from collections.abc import Iterable, Sequence

from evalkit.dataset.fields import CATEGORY_NAMES, folded
from evalkit.display.wording import Names
from evalkit.results.frames import BLANK
from evalkit.results.run import Run

LONGEST_NAME, LONGEST_LABEL, MOST_WORDS = 100, 48, 4  # the lengths are in bytes, so that Japanese counts for more
E_MAIL = re.compile(r"\w[@＠]\w")
# An address, a telephone or card number, or the end of a sentence.
NOT_A_LABEL = re.compile(r"[@＠]|://|^\+?\d[\d ().-]{7,}\d$|[.!?] |[!?。！？\n]|\w{3}\.$")


class Naming(Names):
    """Neutral labels, such as "row 17" for the 17th row and "group 2" for the second value to appear in a column.

    The values of the columns that the user named in `by` are kept. With `row_text`, so are ids and the values of
    columns that are named like categories. An e-mail address or a passage is never kept.
    """

    def __init__(self, runs: Sequence[Run], by: Iterable[str], row_text: bool) -> None:
        self._runs, self._by, self._row_text = runs, set(map(folded, by)), row_text
        self._groups: dict[str, dict[str, int]] = {}

    def row(self, row_id: str) -> str:
        return row_id if self._row_text and _is_label(row_id) else f"row {self._places[row_id]}"

    def group(self, column: str, value: str) -> str:
        is_asked_for = folded(column) in self._by and len(value.encode()) <= LONGEST_NAME and not E_MAIL.search(value)
        is_category = any(name in folded(column) for name in CATEGORY_NAMES) and _is_label(value)
        if value == BLANK or is_asked_for or (self._row_text and is_category):
            return value
        if column not in self._groups:
            having = [run for run in self._runs if run.data.find_field(column)]
            self._groups[column] = _numbered(folded(each) for run in having for each in run.groups([column])[column])
        return f"group {self._groups[column][folded(value)]}"

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return _numbered(row_id for run in self._runs for row_id in run.rows)


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names), 1)}


def _is_label(text: str) -> bool:
    return len(text.encode()) <= LONGEST_LABEL and len(text.split()) <= MOST_WORDS and not NOT_A_LABEL.search(text)
