"""What every reader fills in: rows with their places, notes and problems."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from evalkit.dataset.dataset import GENERATION, Dataset, Generation, refusal
from evalkit.dataset.fields import Row, names_an_exchange
from evalkit.dataset.readers import exports, nested, spans
from evalkit.dataset.strict import MAX_COLUMNS, MAX_ROW_CHARACTERS, TOO_LONG, characters, strict_json
from evalkit.dataset.values import json_cells, parse
from evalkit.display.wording import Finding, listed, sentences
from evalkit.errors import InputError


class Reading:
    def __init__(self, path: str | None = None, header: bool | None = None) -> None:
        self.path, self.header = path, header  # `load`'s rows and header
        self.under = path or ""  # where in a document the rows are
        self.name = "rows"
        self.unit = "line"
        self.notes: list[str] = []
        self.empty_rows = 0
        self._rows: list[Row] = []
        self._places: list[int] = []
        self._problems: list[str] = []
        self._changes: defaultdict[str, list[int]] = defaultdict(list)

    def error(self, problem: str) -> InputError:
        return InputError(sentences(f"{self.name}:", problem))

    def refuse(self, place: int, problem: str) -> None:
        self._problems.append(f"{self.unit} {place} {problem}")

    def note_change(self, place: int, change: str) -> None:
        self._changes[change].append(place)

    def check_columns(self, names: list[str]) -> None:
        if len(names) > MAX_COLUMNS:
            raise self.error(f"there are {len(names):,} columns, and the limit is {MAX_COLUMNS:,}. Remove some.")
        if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
            raise self.error(f"more than one column is named {listed(repeated)}. Give each its own name.")

    def add_rows(self, rows: Iterable[Any]) -> None:
        self.unit = "row"
        for place, row in enumerate(rows, 1):
            self.add(place, row)

    def add(self, place: int, record: Any) -> None:
        try:
            rows = list(nested.rows_at(record, self.path)) if self.path else [record]
        except LookupError:
            found = listed(list(nested.lists_of_rows(record)))
            return self.refuse(place, f"has no list of objects at {self.path!r}. Lists found: {found or 'none'}.")
        for row in rows:
            self._add_row(len(self._rows) + 1 if self.path and self.unit == "row" else place, row)

    def _add_row(self, place: int, record: Any) -> None:
        changes: set[str] = set()
        if isinstance(record, dict) and "epoch" in record and "events" in record:
            record = {key: value for key, value in record.items() if key not in exports.INSPECT_LOGGING}
        try:
            row = strict_json(record, changes)
            if not isinstance(row, dict):
                raise ValueError(f'is {row!r:.40}, not an object. A row looks like {{"query": ..., "response": ...}}.')
            if characters(row) > MAX_ROW_CHARACTERS:
                raise ValueError(TOO_LONG)
        except ValueError as problem:
            self.refuse(place, str(problem))
            return
        for change in sorted(changes):
            self.note_change(place, change)
        if _is_wrapped(row):
            row = row.pop("item") | row
            self.note_change(place, Finding("item_opened"))
        if all(value is None for value in row.values()):
            self.empty_rows += 1
        else:
            self._rows.append(row)
            self._places.append(place)

    def finish(self) -> Dataset:
        if self._problems:
            raise refusal(self.name, self._problems)
        if not self._rows:
            raise self.error("there are no rows of data.")
        if self.empty_rows:
            self.notes.append(Finding("empty_rows", rows=self.empty_rows))
        for change, places in self._changes.items():
            self.notes.append(Finding(f"changed_at_{self.unit}", change=change, numbers=listed(places, 3)))
        if deeper := nested.further_rows(self._rows):
            self.notes.append(
                Finding("rows_deeper", paths=listed([f"{self.under}.{path}".lstrip(".") for path in deeper]))
            )
        generated = _generation(self._rows)
        dataset = self._converted(Dataset(self._rows, self.name, self.notes, self._places, self.unit, **generated))
        self.check_columns(dataset.columns)
        dataset.json_cells = json_cells(dataset.rows)
        return dataset

    def _converted(self, data: Dataset) -> Dataset:
        """Another tool's records as rows, if that is what the data holds."""
        columns = set(data.columns)
        if {"request", "spans"} <= columns:
            return replace(data, rows=list(map(exports.from_mlflow_trace, data.rows)))
        if "response" in columns:
            return data
        if {"epoch", "input", "output", "messages"} <= columns:
            has_epochs = len(set(map(str, data.values("id")))) < len(data)
            made = [[exports.from_inspect(row, has_epochs)] for row in data.rows]
            return data.expanded(made, Finding("read_inspect_log"))
        if "conversationTurns" in columns and "messages" not in columns:
            return data.expanded([[exports.from_bedrock_turns(row)] for row in data.rows], Finding("read_bedrock_rag"))
        if "modelResponses" in columns and any(data.values("modelResponses.1")):
            return data.expanded(list(map(exports.by_model, data.rows)), Finding("read_bedrock_models"))
        return spans.from_spans(data) if spans.holds_spans(data) else data


def _generation(rows: list[Row]) -> dict[str, Any]:
    """Take out of the rows what `generate` saved beside each answer, and return it as fields of a Dataset."""
    if not any(GENERATION in row for row in rows):
        return {}
    records = [found if isinstance(found := parse(row.pop(GENERATION, None)), dict) else {} for row in rows]
    variants = [record.pop("variant") for record in records if "variant" in record]
    columns = {
        kind: sorted({column for record in records for column in record.pop(kind, ())})
        for kind in ("answer_columns", "older_columns")
    }
    spent = [record or None for record in records]
    return {"generation": Generation(variants[0] if len(variants) == 1 else {}, spent), **columns}


def _is_wrapped(row: Row) -> bool:
    """Whether `item` is the Evals API's wrapper, and not a column about some item that the question concerns."""
    item = row.get("item")
    if not isinstance(item, dict) or item.keys() & row.keys():
        return False
    return names_an_exchange(item) or not names_an_exchange(row)
