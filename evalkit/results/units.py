"""Which rows are one piece of evidence: the turns of a conversation, and the repeats of a question."""

import re
import statistics
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from evalkit.dataset import Dataset
from evalkit.dataset.fields import categorical_fields, folded, sure_role_of
from evalkit.dataset.repeats import has_repeats
from evalkit.dataset.trials import Trials
from evalkit.results.frames import group_texts

HASHED_ID = re.compile(r"([0-9a-f]{12})-\d+")  # with no id column: a hash of the question, then the row's number
DOCUMENT_NAME = re.compile(r"doc|file|url|path|source|article|ticket|image|text|passage|文書|本文")
PROSE = re.compile(r"[^\W\d_]{2,}\s|[^\0-\u2dff]{3}")  # a word, or about one in an unspaced script
FEWEST_WORDS = 3
# The share of one side's documents that the other must have too. A retrieved context can recur by chance.
SHARED, SHARED_CONTEXT = 0.5, 0.9
Topic = tuple[str, ...]  # a row's question, then the documents that it is about


class Rows(NamedTuple):
    data: Dataset
    ids: list[str]
    roles: Mapping[str, str]


def question_of(row_id: str) -> str:
    hashed = HASHED_ID.fullmatch(row_id)
    return hashed[1] if hashed else row_id


def repeats_a_question(rows: Rows) -> bool:
    return "id" not in rows.roles and len(set(map(question_of, rows.ids))) < len(rows.ids)


def document_columns(baseline: Rows, candidate: Rows) -> dict[str, str]:
    """The columns in which both sides were given the same documents: the baseline's name, and the candidate's."""
    has_own_ids = "id" in candidate.roles or has_repeats(baseline.data) or has_repeats(candidate.data)
    if has_own_ids or not repeats_a_question(baseline):
        return {}
    data, context = baseline.data, baseline.roles.get("context")
    others = [column for column in data.columns if column not in baseline.roles.values() and not sure_role_of(column)]
    categories = categorical_fields(data.rows, set(data.columns) - set(others))
    found = {}
    for column in [*others, context] if context else others:
        is_context = column == context
        is_named_so = is_context or DOCUMENT_NAME.search(folded(column))
        theirs = candidate.roles.get("context") if is_context else candidate.data.find_field(column)
        if not theirs or (column in categories and not is_named_so):
            continue
        before, after = set(group_texts(baseline.data, column)), set(group_texts(candidate.data, theirs))
        is_prose = statistics.median(len(PROSE.findall(f"{text[:200]} ")) for text in before) >= FEWEST_WORDS
        shared = len(before & after) / min(len(before), len(after))
        if (is_named_so or is_prose) and shared >= (SHARED_CONTEXT if is_context else SHARED):
            found[column] = theirs
    return found


def topics_of(rows: Rows, columns: Iterable[str]) -> dict[str, Topic]:
    topics = zip(map(question_of, rows.ids), *(group_texts(rows.data, column) for column in columns), strict=True)
    return dict(zip(rows.ids, topics, strict=True))


def questions_in(rows: Rows, trials: Trials | None) -> Sequence[Hashable]:
    """Each row's question: as its trials say; else its id or, with no id column, its words and its documents."""
    if trials:
        return trials.questions
    if "query" in rows.roles and repeats_a_question(rows):
        return list(topics_of(rows, document_columns(rows, rows)).values())
    return rows.ids
