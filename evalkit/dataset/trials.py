"""Files that hold a question several times: as trials, by several raters, or under several filters or prompts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

from evalkit.dataset.dataset import Dataset
from evalkit.dataset.fields import CUT, ROLES, spelling
from evalkit.dataset.ids import comparable, reader
from evalkit.dataset.repeats import QUESTION
from evalkit.dataset.strict import digest
from evalkit.dataset.values import id_text

ROWS_A_QUESTION = 1.5  # with fewer, a column such as `model` is a category, and the repeats are chance


class Trials(NamedTuple):
    questions: list[str]  # each row's
    told_by: tuple[str, ...]  # the roles or columns that say which question it is
    settings: list[str]  # the columns, such as a filter, under each of whose values the questions stand again


def trials_in(data: Dataset, roles: Mapping[str, str]) -> Trials | None:
    """A question is whatever repeats and, with the columns of trials and settings, tells all the rows apart."""
    trials, settings = (_columns_of(kind, data, roles) for kind in ("trials", "settings"))
    if not (trials or settings):
        return None

    def tells_apart(questions: Sequence[str], marks: list[list[str]]) -> bool:
        return len(set(zip(questions, *marks, strict=True))) == len(data)

    candidates = {told_by: questions_by(told_by, data, roles) for told_by in _ways_to_tell(data, roles)}
    marks = [*trials.values(), *settings.values()]
    fitting = [(told_by, found) for told_by, found in candidates.items() if tells_apart(found, marks)]
    told_by, questions = min(fitting, key=lambda way: len(set(way[1])), default=((), []))
    if len(set(questions)) in (0, len(data)):
        return None
    for column in list(settings):
        others = [values for other, values in settings.items() if other != column]
        if tells_apart(questions, [*trials.values(), *others]):
            del settings[column]
    is_chance = settings and len(data) < ROWS_A_QUESTION * len(set(questions))
    return None if is_chance else Trials(questions, told_by, list(settings))


def questions_by(told_by: Sequence[str], data: Dataset, roles: Mapping[str, str]) -> list[str]:
    def column(field: str) -> list[str]:
        return data.once(("comparable", field), lambda: list(map(comparable, data.values(field), repeat(reader()))))

    cells = zip(*(column(roles.get(name, name)) for name in told_by), strict=True)
    return [digest(*row)[:12] if "query" in told_by else ", ".join(row) for row in cells]


def numbering_columns(data: Dataset) -> list[str]:
    """Those that are named like doc_id or 問番号, and have a value in every row."""
    named = [column for column in data.columns if re.search(ROLES["numbering"], column)]
    return [column for column in named if all(map(id_text, data.values(column)))]


def has_question_column(data: Dataset, roles: Mapping[str, str]) -> bool:
    """A question that is taken from a conversation varies from trial to trial, as a simulated user's words do."""
    return "query" in roles and CUT not in data.columns and roles["query"].partition(".")[0] in data.columns


def _columns_of(kind: str, data: Dataset, roles: Mapping[str, str]) -> dict[str, list[str]]:
    inputs = {field for role, field in roles.items() if role not in ("repeat", "system_message")}
    named = [column for column in data.columns if re.fullmatch(ROLES[kind], spelling(column)) and column not in inputs]
    values = {column: list(map(id_text, data.values(column))) for column in named}
    return {column: found for column, found in values.items() if 1 < len(set(found)) <= max(2, len(data) / 2)}


def _ways_to_tell(data: Dataset, roles: Mapping[str, str]) -> Iterator[tuple[str, ...]]:
    """Each way in which the rows might say which question they are."""
    columns = [data.find_field(QUESTION), "id" in roles and "id", *numbering_columns(data)]
    yield from ((column,) for column in columns if column)
    if "query" in roles:
        yield "query", "ground_truth"
        yield "query", "ground_truth", "context"
