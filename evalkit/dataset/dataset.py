"""Rows as they were in the file, with where each came from."""

import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from evalkit.dataset import fields as names
from evalkit.dataset.conversation import read
from evalkit.dataset.fields import Row, field_value, folded, has_values, lies_in, role_of, sure_role_of
from evalkit.dataset.groups import with_objects_opened
from evalkit.dataset.ids import hashed_ids, positions
from evalkit.dataset.strict import digest, strict_json
from evalkit.dataset.values import JsonCell, id_text, text
from evalkit.display import blocks
from evalkit.display.wording import MOST_LISTED, Finding, advised, counted, did_you_mean, listed, restated, sentences
from evalkit.errors import InputError, ServiceError
from evalkit.files import AnyPath, user_path, write_text

Found = TypeVar("Found")
GENERATION = "evalkit_generation"  # where a file keeps each answer's part of `Dataset.generation`


@dataclass(frozen=True)
class Generation:
    """How the answers were made. It stays out of the rows: equal answers are equal data, however long they took."""

    variant: dict[str, Any]  # the model and the prompt
    spent: list[dict[str, Any] | None]  # for each row: latency, tokens and cost


def refusal(name: str, problems: Sequence[str]) -> InputError:
    """One error for a file: its first problems, each of which starts with its place, then a count of the rest."""
    rest = len(problems) - MOST_LISTED
    counts = [f"{name} has {counted(rest, 'more problem')}."] if rest > 0 else []
    return InputError(*(sentences(f"{name}:", problem) for problem in problems[:MOST_LISTED]), *counts)


@dataclass(repr=False, eq=False)
class Dataset:
    """Made by `load`. Treat the rows as read-only: `with_column` makes a changed copy."""

    rows: list[Row]
    name: str
    notes: list[str]
    places: Sequence[int]
    unit: str
    source: Path | None = None  # the file, resolved
    turns: str | None = None  # which turns of a conversation to score; see `turns.py`
    uncut: "Dataset | None" = None  # the data before that choice, since a mapping may yet name another conversation
    ids: list[str] | None = None  # set where the rows alone would give other ids, as a part of the data might
    generation: Generation | None = None
    # Where the answers were generated: the columns that came with them, and those that were filled in before them.
    # An older column may fill a slot or name a slice. It is never a score or a label of these answers.
    answer_columns: Sequence[str] = ()
    older_columns: Sequence[str] = ()
    json_cells: Sequence[JsonCell] = ()  # held so that none is parsed twice

    def __post_init__(self) -> None:
        self._found: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        title = f"{self.name}: {counted(len(self), 'row')}; columns {listed(self.columns)}"
        return "\n".join([title, *self._findings()])

    def _repr_html_(self) -> str:
        first = [{column: glimpse(row.get(column)) for column in self.columns[:12]} for row in self.rows[:5]]
        title = f"{self.name}: {counted(len(self), 'row')}, {counted(len(self.columns), 'column')}"
        table = blocks.table(first, self.columns, "ek-peek")
        return blocks.card(title, [table], map(blocks.private, self._findings())).html

    def _findings(self) -> list[str]:
        roles = [f"{role} = {' or '.join(map(repr, found))}" for role, found in self.candidates.items()]
        return [f"Roles: {', '.join(roles) or 'none found'}", *self.notes]

    def where(self, index: int) -> Finding:
        """The row's place in its source, such as "line 4"."""
        return Finding(f"at_{self.unit}", number=self.places[index])

    def value(self, index: int, field: str) -> Any:
        """The value of a column, dotted path or derived field, or None."""
        return field_value(self.rows[index], field)

    def values(self, field: str) -> Iterator[Any]:
        """That field's value in each row."""
        return (field_value(row, field) for row in self.rows)

    def once(self, key: Hashable, work: Callable[[], Found]) -> Found:
        """What `work` finds out about these rows, which is kept under that key."""
        if key not in self._found:
            self._found[key] = work()
        return self._found[key]

    @cached_property
    def columns(self) -> list[str]:
        """The names in the source, in their order there."""
        return list(dict.fromkeys(itertools.chain.from_iterable(self.rows)))

    @cached_property
    def fields(self) -> list[str]:
        """All that a mapping can name: columns, parts of a conversation, and dotted paths."""
        derived = [field for field in names.DERIVED if has_values(self.rows, field)]
        in_json_text = names.nested_fields(with_objects_opened(self.rows[:100], ()) or [])
        return list(dict.fromkeys([*self.columns, *derived, *names.nested_fields(self.rows), *in_json_text]))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the rows, in order."""
        return hashlib.sha256("".join(map(digest, self.rows)).encode()).hexdigest()

    def find_field(self, name: str) -> str | None:
        """The field of that name, else the only one that differs from it by case or spaces. "a+b" joins two."""
        for path in (name, re.sub(r"\[(\d+)\]", r".\1", name)):
            if path in self.columns or (names.JOIN not in path and has_values(self.rows, path)) or path in self.fields:
                return path
        near = [field for field in self.fields if folded(field) == folded(name)]
        if not near and "+" in name:
            parts = [self.find_field(part.strip()) or "" for part in name.split("+")]
            near = [names.JOIN.join(parts)] if all(parts) else []
        return near[0] if len(near) == 1 else None

    def field(self, name: str, advice: str = "") -> str:
        """As `find_field`, but raises InputError, ending in `advice`, if there is none."""
        if found := self.find_field(name):
            return found
        raise InputError(sentences(self.lacks(name), advice))

    def lacks(self, name: str) -> str:
        """The sentences that say that there is no such field."""
        near = did_you_mean(name, self.fields)
        deeper = [restated(note) for note in self.notes if isinstance(note, Finding) and note.kind == "rows_deeper"]
        return " ".join([f"{self.name} has no column {name!r}.{near} Columns found: {listed(self.columns)}.", *deeper])

    def is_older(self, field: str) -> bool:
        """Whether the field was filled in before the answers were generated, and so says nothing about them."""
        return lies_in(field, self.older_columns)

    @cached_property
    def candidates(self) -> dict[str, list[str]]:
        """For each role that was found, the fields that could play it."""
        return names.candidates(self.rows, self.columns, self.fields)

    @cached_property
    def roles(self) -> dict[str, str]:
        """The roles that exactly one field could play."""
        return {role: found[0] for role, found in self.candidates.items() if len(found) == 1}

    @property
    def sure_roles(self) -> dict[str, str]:
        """The roles, without a reference whose name, such as `target`, means that only once an evaluator reads it."""
        return {role: field for role, field in self.roles.items() if role != "ground_truth" or sure_role_of(field)}

    def row_ids(self, mapping: Mapping[str, str] | None = None) -> list[str]:
        """The id column as text, else a hash of query and ground truth and an occurrence number."""
        if self.ids is not None:
            return self.ids
        roles = self.roles_with(mapping)
        if "id" in roles:
            return self._given_ids(self.field(roles["id"]))
        if "ground_truth" not in self.sure_roles.keys() | (mapping or {}).keys():
            roles.pop("ground_truth", None)
        ways = {
            role: field for role, field in roles.items() if role in ("query", "ground_truth", "context", "response")
        }
        return list(self.once(("ids", frozenset(ways.items())), lambda: self._hashed_ids(ways)))

    def _hashed_ids(self, roles: Mapping[str, str]) -> list[str]:
        answers = [roles["response"]] if "response" in roles else self.candidates.get("response", [])
        outputs = [*answers, *(field for field in self.fields if role_of(field) in ("messages", "tool_calls"))]
        with_outputs = {column for column in self.columns if any(lies_in(field, [column]) for field in outputs)}
        others = sorted((column for column in self.columns if column not in with_outputs), key=folded)
        identity = [roles["query"], roles.get("ground_truth")] if "query" in roles else others
        # Rows that ask the same are numbered by what a new answer is least likely to change.
        categories = [column for column in others if folded(column) in names.CATEGORY_NAMES]
        contexts = [roles["context"]] if "context" in roles else []
        labels = sorted(names.categorical_fields(self.rows, with_outputs), key=folded)
        return hashed_ids(self.rows, identity, [*categories, *contexts, *labels, *others, *answers])

    def remarks(self, mapping: Mapping[str, str] | None = None) -> list[str]:
        """Sentences about duplicate rows and the mix of categories."""
        roles = self.roles_with(mapping)
        copies = [
            Finding("repeats", place=self.where(at), first=self.where(first))
            for first, *rest in self._alike([column for column in self.columns if column != roles.get("id")])
            for at in rest
        ]
        said: list[str] = [Finding("duplicates", rows=len(copies), copies=listed(copies, 5))] if copies else []
        inputs = [*roles.values(), *(field for found in self.candidates.values() for field in found)]
        for column in names.categorical_fields(self.rows, inputs)[:5]:
            counts = Counter(text(field_value(row, column)).strip() or "(blank)" for row in self.rows)
            mix = [f"{value} ({count:,})" for value, count in counts.most_common()]
            said.append(Finding("mix", column=column, values=listed(mix, 10)))
        return said

    def with_column(self, name: str, values: Iterable[Any]) -> "Dataset":
        """A copy in which that column holds `values`, one for each row."""
        try:
            column = [strict_json(value) for value in values]
        except ValueError as problem:
            raise InputError(f"Column {name!r} {problem}") from None
        if len(column) != len(self):
            raise InputError(f"{self.name} has {counted(len(self), 'row')}, but {name!r} has {len(column):,} values.")
        rows = [{**row, name: value} for row, value in zip(self.rows, column, strict=True)]
        for row in rows:
            if row[name] is None and field_value(row, name) is not None:
                row[name] = ""  # or the conversation's old answer would stand in for the missing one
        turns = None if self.uncut else self.turns
        older = [column for column in self.older_columns if column != name]
        return replace(self, rows=rows, notes=list(self.notes), turns=turns, uncut=None, older_columns=older)

    def only(self, indexes: Sequence[int]) -> "Dataset":
        """A copy that has these rows."""

        def chosen(values: Sequence[Any]) -> list[Any]:
            return [values[at] for at in indexes]

        made = self.generation and Generation(self.generation.variant, chosen(self.generation.spent))
        kept: dict[str, Any] = {"rows": chosen(self.rows), "places": chosen(self.places), "notes": list(self.notes)}
        return replace(self, **kept, turns=None, uncut=None, ids=self.ids and chosen(self.ids), generation=made)

    def expanded(self, made: Sequence[Sequence[Row]], note: str) -> "Dataset":
        """A copy in which each row gives way to those that were `made` of it, which may be none or several."""
        rows = list(itertools.chain.from_iterable(made))
        places = [place for place, new in zip(self.places, made, strict=True) for _ in new]
        return replace(self, rows=rows, places=places, notes=[*self.notes, note], ids=None, generation=None)

    def to_frame(self) -> Any:
        """The rows as an object-typed DataFrame, so that pandas retypes nothing."""
        import pandas as pd

        return pd.DataFrame({column: [row.get(column) for row in self.rows] for column in self.columns}, dtype=object)

    def to_jsonl(self, path: AnyPath) -> Path:
        """Write readable UTF-8. The file appears whole or not at all, so it is safe to write over the source."""
        target = user_path(path)
        try:
            write_text(target, map(_json_line, self._with_generation()))
        except OSError as error:
            raise ServiceError(f"Could not write {target}: {error.strerror}.") from error
        return target

    def roles_with(self, mapping: Mapping[str, str] | None) -> dict[str, str]:
        """The roles found, overridden by `mapping`. A name that matches no field is kept, for the check to report.

        An empty name says that no field plays the role.
        """
        mapped = {role: name and (self.find_field(name) or name) for role, name in (mapping or {}).items()}
        answers = [field for field in self.candidates.get("response", []) if field not in mapped.values()]
        roles = self.roles | ({"response": answers[0]} if len(answers) == 1 else {}) | mapped
        return {role: field for role, field in roles.items() if field}

    def _alike(self, columns: list[str]) -> list[list[int]]:
        """Groups of rows that are equal in these columns. Only those whose plain cells match are hashed whole."""
        plain = [hash(tuple(cell for cell in map(row.get, columns) if type(cell) in (str, int))) for row in self.rows]
        counts = Counter(plain)
        suspects = [at for at, key in enumerate(plain) if counts[key] > 1]
        alike = positions(digest(*map(self.rows[at].get, columns)) for at in suspects)
        return [[suspects[at] for at in group] for group in alike.values()]

    def _with_generation(self) -> Iterable[Row]:
        if not (self.generation or self.older_columns):
            return self.rows
        generation = self.generation or Generation({}, [None] * len(self))
        # Each row names these, so that any part of the file still does. A prompt can be long, and is written once.
        columns = {"answer_columns": self.answer_columns, "older_columns": self.older_columns}
        records = [(spent or {}) | columns for spent in generation.spent]
        records[0]["variant"] = generation.variant
        return (row | {GENERATION: record} for row, record in zip(self.rows, records, strict=True))

    def _given_ids(self, field: str) -> list[str]:
        ids = list(map(id_text, self.values(field)))
        if all(ids) and len(set(ids)) < len(ids):  # the trials of a question share its id
            for column in [
                column for column in self.columns if re.fullmatch(names.ROLES["trials"], names.spelling(column))
            ]:
                ids = [f"{row_id}#{id_text(trial)}" for row_id, trial in zip(ids, self.values(column), strict=True)]
        problems = []
        for row_id, indexes in positions(ids).items():
            if not row_id or len(indexes) > 1:
                found = f"the same {field!r}, {row_id[:80]!r}" if row_id else f"no {field!r}"
                places = listed([self.where(index) for index in indexes])
                verb = "have" if len(indexes) > 1 else "has"
                problems.append(sentences(f"{places} {verb} {found}.", advised("give_ids")))
        if problems:
            raise refusal(self.name, problems)
        return ids


def glimpse(value: Any) -> str:
    whole = " / ".join(part.content for part in read(value) if part.kind == "text") or text(value)
    return whole if len(whole) <= 80 else f"{whole[:80]} …"


def _json_line(row: Row) -> str:
    line = json.dumps(row, ensure_ascii=False, allow_nan=False)
    # Other readers split records at these.
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", line) + "\n"
