"""Which row of one dataset answers the same question as which row of another."""

import itertools
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from evalkit.dataset import Dataset
from evalkit.dataset.fields import categorical_fields, folded, sure_role_of
from evalkit.dataset.ids import comparable, positions
from evalkit.dataset.repeats import has_repeats, questions_of
from evalkit.display.wording import advised, sentences
from evalkit.results.frames import groups_frame

HOW_ROWS_PAIR = "Rows pair by id, or else by question and reference answer, which must be the same in both runs."
OTHER_IDS = sentences(
    "The same ids stand for other questions or reference answers, as when a file is sorted and numbered again.",
    advised("pair_by_question"),
)
HASHED_ID = re.compile(r"([0-9a-f]{12})-\d+")  # with no id column: a hash of the question, then the row's number
DOCUMENT_NAME = re.compile(r"doc|file|url|path|source|article|ticket|image|text|passage|文書|本文")
PROSE = re.compile(r"[^\W\d_]{2,}\s|[^\0-\u2dff]{3}")  # a word, or about one in an unspaced script
FEWEST_WORDS = 3
# The share of one side's documents that the other must have too. A retrieved context can recur by chance.
SHARED, SHARED_CONTEXT = 0.5, 0.9
Places = dict[str, int]  # by the id of a pair, the index of its row in a dataset
Topic = tuple[str, ...]  # a row's question, then the documents that it is about


class Rows(NamedTuple):
    data: Dataset
    ids: list[str]
    roles: Mapping[str, str]


class PairedRows(NamedTuple):
    """A row with no partner is on one side only."""

    baseline: Places
    candidate: Places
    shared: list[str]  # the ids on both sides
    changed: set[str]  # those of them whose question or reference answer differs
    topics: dict[str, Topic]  # by id; empty unless a side repeats a question and has no id column


def pair_rows(baseline: Rows, candidate: Rows) -> PairedRows:
    """By id. Repeats pair with their question's other answers, and rows that share a question by their document."""
    old, new = _with_repeats_of(candidate, baseline), _with_repeats_of(baseline, candidate)
    topics: dict[str, Topic] = {}
    if _repeats_a_question(baseline) or _repeats_a_question(candidate):
        columns = _document_columns(baseline, candidate)
        old_topics, new_topics = _topics(baseline, columns.keys()), _topics(candidate, columns.values())
        if columns:
            renumbered = _renumbered(old_topics, new_topics)
            old = {renumbered[row_id]: at for row_id, at in old.items()}
            old_topics = {renumbered[row_id]: topic for row_id, topic in old_topics.items()}
        topics = {row_id: (row_id,) for row_id in old | new} | new_topics | old_topics

    shared = sorted(old.keys() & new.keys())
    changed = set()
    for role in {"query", "ground_truth"} & baseline.roles.keys() & candidate.roles.keys():
        old_values, new_values = (list(side.data.values(side.roles[role])) for side in (baseline, candidate))
        for row_id in shared:
            before, after = old_values[old[row_id]], new_values[new[row_id]]
            if before != after and comparable(before) != comparable(after):
                changed.add(row_id)
    return PairedRows(old, new, shared, changed, topics)


def question_of(row_id: str) -> str:
    hashed = HASHED_ID.fullmatch(row_id)
    return hashed[1] if hashed else row_id


def _with_repeats_of(other: Rows, rows: Rows) -> Places:
    """Where the other side has more repeats of a question, our answers to it stand for them in turn."""
    if not has_repeats(other.data):
        return {row_id: at for at, row_id in enumerate(rows.ids)}
    theirs = positions(questions_of(other.data, other.ids))
    places: Places = {}
    for question, own in positions(questions_of(rows.data, rows.ids)).items():
        ids = [other.ids[at] for at in theirs.get(question, ())]
        has_enough = has_repeats(rows.data) and len(own) >= len(ids)
        if has_enough or not ids:
            ids = [rows.ids[at] for at in own]
        places.update(zip(ids, itertools.cycle(own)))
    return places


def _repeats_a_question(rows: Rows) -> bool:
    return "id" not in rows.roles and len(set(map(question_of, rows.ids))) < len(rows.ids)


def _document_columns(baseline: Rows, candidate: Rows) -> dict[str, str]:
    """The columns in which both sides were given the same documents: the baseline's name, and the candidate's."""
    has_own_ids = "id" in candidate.roles or has_repeats(baseline.data) or has_repeats(candidate.data)
    if has_own_ids or not _repeats_a_question(baseline):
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
        before, after = set(_texts(baseline, column)), set(_texts(candidate, theirs))
        is_prose = statistics.median(len(PROSE.findall(f"{text[:200]} ")) for text in before) >= FEWEST_WORDS
        shared = len(before & after) / min(len(before), len(after))
        if (is_named_so or is_prose) and shared >= (SHARED_CONTEXT if is_context else SHARED):
            found[column] = theirs
    return found


def _texts(rows: Rows, column: str) -> list[str]:
    return groups_frame(rows.data, pd.Index(rows.ids), [column])[column].tolist()


def _topics(rows: Rows, columns: Iterable[str]) -> dict[str, Topic]:
    topics = zip(map(question_of, rows.ids), *(_texts(rows, column) for column in columns), strict=True)
    return dict(zip(rows.ids, topics, strict=True))


def _renumbered(baseline: Mapping[str, Topic], candidate: Mapping[str, Topic]) -> dict[str, str]:
    """For each id of the baseline, the candidate's id for the same topic, or else one that it does not use.

    The number in a hashed id shifts with any column or row that differs between the sides, so it cannot be trusted.
    """
    # Where no document of a question is on both sides, other passages were retrieved, and they tell no rows apart.
    told_apart = {topic[0] for topic in set(baseline.values()) & set(candidate.values())}

    def ids_by_topic(topics: Mapping[str, Topic]) -> dict[Topic, Sequence[str]]:
        ids = sorted(topics, key=_number)
        keys = (topic if topic[0] in told_apart else topic[:1] for topic in map(topics.__getitem__, ids))
        return {topic: [ids[at] for at in places] for topic, places in positions(keys).items()}

    partners, unused = ids_by_topic(candidate), itertools.count(max(map(_number, candidate)) + 1)
    renumbered: dict[str, str] = {}
    for topic, ids in ids_by_topic(baseline).items():
        spare = (f"{topic[0]}-{number}" for number in unused)
        renumbered.update(zip(ids, itertools.chain(partners.get(topic, []), spare), strict=False))
    return renumbered


def _number(row_id: str) -> int:
    return int(row_id.rpartition("-")[2])
