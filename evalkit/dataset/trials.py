"""Files that hold a question several times: as trials, by several raters, or under several filters or prompts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from evalkit.dataset.dataset import Dataset
from evalkit.dataset.fields import CUT, ROLES, spelling
from evalkit.dataset.ids import comparable
from evalkit.dataset.repeats import QUESTION
from evalkit.dataset.strict import digest
from evalkit.dataset.values import id_text

ROWS_A_QUESTION = 1.5  # with fewer, a column such as `model` is a category, and the repeats are chance


class Trials(NamedTuple):
    questions: list[str]  # each row's
    settings: list[str]  # the columns, such as a filter, under each of whose values the questions stand again


def trials_in(data: Dataset, roles: Mapping[str, str]) -> Trials | None:
    """A question is whatever repeats and, with the columns of trials and settings, tells all the rows apart."""
    trials, settings = (_columns_of(kind, data, roles) for kind in ("trials", "settings"))
    if not (trials or settings):
        return None

    def tells_apart(questions: Sequence[str], marks: list[list[str]]) -> bool:
        return len(set(zip(questions, *marks, strict=True))) == len(data)

    candidates = _questions(data, roles)
    fitting = [found for found in candidates if tells_apart(found, [*trials.values(), *settings.values()])]
    questions = min(fitting, key=lambda found: len(set(found)), default=[])
    if len(set(questions)) in (0, len(data)):
        return None
    for column in list(settings):
        others = [values for other, values in settings.items() if other != column]
        if tells_apart(questions, [*trials.values(), *others]):
            del settings[column]
    is_chance = settings and len(data) < ROWS_A_QUESTION * len(set(questions))
    return None if is_chance else Trials(questions, list(settings))


def numbering_columns(data: Dataset) -> list[str]:
    """Those that are named like doc_id or 問番号, and have a value in every row."""
    named = [column for column in data.columns if re.search(ROLES["numbering"], column)]
    return [column for column in named if all(map(id_text, data.values(column)))]


def has_question_column(data: Dataset, roles: Mapping[str, str]) -> bool:
    """A question that is taken from a conversation varies from trial to trial, as a simulated user's words do."""
    return "query" in roles and CUT not in data.columns and roles["query"].partition(".")[0] in data.columns


def _columns_of(kind: str, data: Dataset, roles: Mapping[str, str]) -> dict[str, list[str]]:
    inputs = {field for role, field in roles.items() if role != "repeat"}
    named = [column for column in data.columns if re.fullmatch(ROLES[kind], spelling(column)) and column not in inputs]
    values = {column: list(map(id_text, data.values(column))) for column in named}
    return {column: found for column, found in values.items() if 1 < len(set(found)) <= max(2, len(data) / 2)}


def _questions(data: Dataset, roles: Mapping[str, str]) -> Iterator[list[str]]:
    """Each way in which the rows might say which question they are."""
    for column in filter(None, [data.find_field(QUESTION), roles.get("id"), *numbering_columns(data)]):
        yield list(map(id_text, data.values(column)))
    for told_by in [("query", "ground_truth"), ("query", "ground_truth", "context")] if "query" in roles else ():
        cells = [map(comparable, data.values(roles[role])) for role in told_by if role in roles]
        yield [digest(*row)[:12] for row in zip(*cells, strict=True)]
