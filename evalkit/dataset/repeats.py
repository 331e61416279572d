"""Several answers to each question, as rows that know which question they repeat."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace

from evalkit.dataset.dataset import Dataset
from evalkit.dataset.strict import digest
from evalkit.errors import InputError

QUESTION, REPEAT = "repeat_of", "repeat"


def repeated(data: Dataset, roles: Mapping[str, str], repeats: int) -> Dataset:
    """Each row that many times, with ids such as q7#2."""
    if type(repeats) is not int or repeats < 1:
        raise InputError(f"repeats must be 1 or more; found {repeats!r}.")
    if repeats == 1:
        return data
    if taken := {QUESTION, REPEAT} & set(data.columns):
        raise InputError(
            f"{data.name} has a column {min(taken)!r}, which repeats would replace. Give each question once."
        )
    ids, id_field = data.row_ids(roles), roles.get("id", "id")
    draws = [(at, number) for at in range(len(data)) for number in range(1, repeats + 1)]
    rows = [data.rows[at] | {id_field: f"{ids[at]}#{n}", QUESTION: ids[at], REPEAT: n} for at, n in draws]
    return replace(data.only([at for at, _ in draws]), rows=rows, ids=None)


def has_repeats(data: Dataset) -> bool:
    return {QUESTION, REPEAT} <= set(data.columns)


def questions_of(data: Dataset, ids: list[str]) -> list[str]:
    """For each row, the id that it would have without repeats."""
    return list(map(str, data.values(QUESTION))) if has_repeats(data) else ids


def first_questions(questions: Iterable[str], count: int) -> set[str]:
    """By a hash of the id, so two prompts are tried on the same rows and a larger sample holds a smaller one."""
    return set(sorted(set(questions), key=_place_in_line)[:count])


_place_in_line = functools.lru_cache(maxsize=100_000)(digest)  # an experiment asks again at each look
