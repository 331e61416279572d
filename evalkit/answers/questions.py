"""What a variant is asked for each row, and the cells that each of its replies fills in."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from evalkit.answers import rows
from evalkit.answers.sources import Question, Reply, Source
from evalkit.answers.variant import Variant
from evalkit.dataset import Dataset
from evalkit.dataset.dataset import Generation
from evalkit.dataset.fields import Row, field_value, role_of
from evalkit.dataset.strict import digest
from evalkit.dataset.values import is_blank
from evalkit.store.records import Answer


class Questions:
    """`data` holds the rows with empty answers. They go by its `ids` or, if it has none, by their positions."""

    def __init__(self, data: Dataset, mapping: rows.Roles, variant: Variant, source: Source) -> None:
        self.source, self.variant = source, variant.described()
        prompt = self.variant["prompt"]
        asked_with = [data.find_field(name) or name for name in source.reads(prompt)]
        data = rows.without_old_columns(data, data.roles_with(mapping), asked_with)
        self.roles = data.roles_with(mapping)
        requests = source.requests(data, self.roles, prompt)

        self.by_id: dict[str, Question] = {}
        times_asked: Counter[str] = Counter()
        for row_id, request in zip(data.ids or map(str, range(len(data))), requests, strict=True):
            asked = digest(request)
            times_asked[asked] += 1  # a repeated question is another draw, and not a copy
            self.by_id[row_id] = Question(row_id, digest("answer", source.stamp, asked, times_asked[asked]), request)
        self._index = {row_id: index for index, row_id in enumerate(self.by_id)}

        self.data = replace(data, answer_columns=(), generation=Generation(self.variant, [None] * len(data)))
        if prompt:
            self.data = rows.with_system_prompts(self.data, self.roles, requests)
        self.expect([])

    @functools.cached_property
    def identity(self) -> str:
        """Equal when the same source is asked the same things."""
        return digest([question.key for question in self.by_id.values()])

    def expect(self, columns: list[str]) -> None:
        """Empty these columns, like the response, since only the new answers may fill them in."""
        empty = rows.response_columns("", self.roles)
        empty |= {column: None for column in columns if column not in empty}
        self.data = rows.with_answers(self.data, self.roles, [empty] * len(self.data))
        self._column_for: dict[str, str] = {}

    def answer(self, row_id: str, reply: Reply) -> Answer:
        """The cells of the row that this reply gives or changes."""
        given = reply["answer"] if isinstance(reply["answer"], dict) else {"response": reply["answer"]}
        columns = rows.response_columns(given["response"], self.roles)
        brought = {self._column(name): value for name, value in given.items() if name != "response"}
        columns |= {column: value for column, value in brought.items() if column}
        row = self._row(row_id)
        new = rows.answered(row, self.roles, columns)
        changed = {column: value for column, value in new.items() if column in columns or value != row.get(column)}
        return Answer(changed, reply["spent"])

    def completed(self, answers: Mapping[str, Answer]) -> dict[str, Answer]:
        """Those that lack a column which other answers bring, with it emptied: the row's own is an old answer's."""
        brought = {column for answer in answers.values() for column in answer.columns} - {"messages", "conversation"}
        completed = {}
        for row_id, answer in answers.items():
            lacking = brought - answer.columns.keys()
            if old := [column for column in lacking if not is_blank(field_value(self._row(row_id), column))]:
                completed[row_id] = Answer(answer.columns | dict.fromkeys(old, ""), answer.spent)
        return completed

    def with_answers(self, answers: Mapping[str, Answer | None]) -> Dataset:
        """These rows of the data, with their answers. None leaves a row's answer empty."""
        part = self.data.only([self._index[row_id] for row_id in answers])
        cells = [answer.columns if answer else {} for answer in answers.values()]
        part.generation = Generation(self.variant, [answer and answer.spent for answer in answers.values()])
        conversations = ("messages", "conversation", self.roles.get("messages"))  # only their last turn is new
        brought = [column for columns in cells for column in columns if column not in conversations]
        emptied = dict.fromkeys(brought, "")
        answered = [row | (columns or emptied) for row, columns in zip(part.rows, cells, strict=True)]
        return rows.with_answered_rows(part, answered, brought)

    def _row(self, row_id: str) -> Row:
        return self.data.rows[self._index[row_id]]

    def _column(self, name: str) -> str:
        """Where a value that the source returns under this name goes. Empty for a reference, which it cannot set."""
        if name not in self._column_for:
            role = role_of(name)
            column = self.roles.get(role if role in (*rows.RETRIEVED, "tool_calls") else name, name)
            if column in rows.reference_columns(self.roles):
                column = ""
            elif rows.belongs_to_the_question(column, self.data, self.roles):
                column = rows.GENERATED + name
            self._column_for[name] = column
        return self._column_for[name]
