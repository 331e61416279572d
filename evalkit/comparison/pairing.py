"""Which row of one dataset answers the same question as which row of another."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalkit.dataset.fields import spelling
from evalkit.dataset.ids import comparable, positions
from evalkit.dataset.repeats import has_repeats, questions_of
from evalkit.dataset.trials import has_question_column, numbering_columns, questions_by, trials_in
from evalkit.dataset.values import id_text
from evalkit.display.wording import advised, sentences
from evalkit.errors import InputError
from evalkit.results.units import Rows, Topic, document_columns, repeats_a_question, topics_of

HOW_ROWS_PAIR = "Rows pair by id, or else by question and reference answer, which must be the same in both runs."
OTHER_IDS = sentences(
    "The same ids stand for other questions or reference answers, as when a file is sorted and numbered again.",
    advised("pair_by_question"),
)
Places = dict[str, int]  # by the id of a pair, the index of its row in a dataset


class PairedRows(NamedTuple):
    """A row with no partner is on one side only."""

    baseline: Places
    candidate: Places
    shared: list[str]  # the ids on both sides
    changed: set[str]  # those of them whose question or reference answer differs
    topics: dict[str, Topic]  # by id; empty unless a side repeats a question and has no id column
    questions: dict[str, str]  # by id; empty unless a side has trials


def pair_rows(baseline: Rows, candidate: Rows) -> PairedRows:
    """By id. Repeats pair with their question's other answers, and rows that share a question by their document.

    Files with neither an id nor a question column pair by the column that numbers their rows.
    """
    old, new = _with_repeats_of(candidate, baseline), _with_repeats_of(baseline, candidate)
    topics: dict[str, Topic] = {}
    told_by = _key_columns(baseline, candidate)
    if told_by:
        old, new = _by_key(baseline, candidate, told_by)
    elif repeats_a_question(baseline) or repeats_a_question(candidate):
        columns = document_columns(baseline, candidate)
        old_topics, new_topics = topics_of(baseline, columns.keys()), topics_of(candidate, columns.values())
        if columns:
            renumbered = _renumbered(old_topics, new_topics)
            old = {renumbered[row_id]: at for row_id, at in old.items()}
            old_topics = {renumbered[row_id]: topic for row_id, topic in old_topics.items()}
        topics = {row_id: (row_id,) for row_id in old | new} | new_topics | old_topics

    shared = sorted(old.keys() & new.keys())
    changed = set()
    for old_field, new_field in _question_fields(baseline, candidate, is_by_key=bool(told_by)):
        old_values, new_values = list(baseline.data.values(old_field)), list(candidate.data.values(new_field))
        for row_id in shared:
            before, after = old_values[old[row_id]], new_values[new[row_id]]
            if before != after and comparable(before) != comparable(after):
                changed.add(row_id)
    questions: dict[str, str] = {}
    for side, places in ((candidate, new), (baseline, old)):
        if not questions and (trials := trials_in(side.data, side.roles)):
            questions = {row_id: trials.questions[at] for row_id, at in places.items()}
    return PairedRows(old, new, shared, changed, topics, questions)


def why_none_pair(baseline: Rows, candidate: Rows, rows: PairedRows) -> str:
    """The advice for two sides that share no question."""
    columns = [column for column in _shared_numbering(baseline, candidate) if column != candidate.roles.get("id")]
    if rows.shared or not columns:
        return OTHER_IDS if rows.shared else HOW_ROWS_PAIR
    return sentences(HOW_ROWS_PAIR, advised("pair_by_column", column=columns[0]))


def _shared_numbering(baseline: Rows, candidate: Rows) -> list[str]:
    """The numbering columns in which the sides have values in common, the one with the most first."""
    common = {}
    for column in set(numbering_columns(baseline.data)) & set(numbering_columns(candidate.data)):
        old, new = (set(map(id_text, side.data.values(column))) for side in (baseline, candidate))
        common[column] = len(old & new)
    return sorted((column for column in common if common[column] > 1), key=lambda column: (-common[column], column))


def _key_columns(baseline: Rows, candidate: Rows) -> list[str]:
    """What says which question a row is, where its id does not: in a file of trials, or in one with no question."""
    sides = baseline, candidate
    if any(has_repeats(side.data) for side in sides) or (
        "id" in candidate.roles and {*baseline.ids} == {*candidate.ids}
    ):
        return []
    for trials in filter(None, (trials_in(side.data, side.roles) for side in reversed(sides))):
        if all(trials.told_by[0] in {*side.roles, *side.data.columns} for side in sides):
            return [*trials.told_by, *(one for one in trials.settings if all(one in s.data.columns for s in sides))]
    if any({"id", "query"} & side.roles.keys() for side in sides):
        return []
    columns = _shared_numbering(baseline, candidate)[:1]
    for side in sides if columns else ():
        if len(set(questions_by(columns, side.data, side.roles))) < len(side.ids):
            raise InputError(
                f"{side.data.name} has no question column, and {columns[0]!r} repeats, so its rows cannot be paired. "
                "Give it an id column, or a column named trial."
            )
    return columns


def _by_key(baseline: Rows, candidate: Rows, told_by: Sequence[str]) -> tuple[Places, Places]:
    """Both sides under the candidate's ids. The side with fewer trials of a question has them stand in turn."""
    before, after = (positions(questions_by(told_by, side.data, side.roles)) for side in (baseline, candidate))
    is_even = len(set(map(len, after.values()))) == 1  # otherwise the trials that failed may have been left out
    old: Places = {}
    new = {row_id: at for at, row_id in enumerate(candidate.ids)}
    for question, places in before.items():
        ids = [candidate.ids[at] for at in after.get(question, ())]
        spare = [f"{question}, trial {number + 1}" for number in range(len(ids), len(places))]
        old |= dict(zip([*ids, *spare], itertools.cycle(places)))
        if ids and is_even:
            new |= dict(zip(spare, itertools.cycle(after[question])))
    return old, new


def _question_fields(baseline: Rows, candidate: Rows, is_by_key: bool) -> list[tuple[str, str]]:
    """On each side, the fields that have to be equal in a pair. A number alone could be another benchmark's."""
    roles = {"query", "ground_truth"} & baseline.roles.keys() & candidate.roles.keys()
    if is_by_key and not has_question_column(candidate.data, candidate.roles):
        roles.discard("query")
    fields = [(baseline.roles[role], candidate.roles[role]) for role in roles]
    if is_by_key and "query" not in candidate.roles:
        shared = set(baseline.data.fields) & set(candidate.data.fields)
        named = {field: spelling(field.rpartition(".")[2]) for field in shared}
        fields += [(field, field) for field in shared if named[field] in ("question", "query", "target")]
    return fields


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
