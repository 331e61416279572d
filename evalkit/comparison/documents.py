"""With no id column, rows that ask the same question are told apart by the document that each is about."""

import itertools
import re
import statistics
from collections import defaultdict

from evalkit.dataset.fields import categorical_fields, folded, role_of
from evalkit.results.run import Run

SHARED = 0.9  # of the baseline's documents, which the candidate must have been given too
DOCUMENT_NAME = re.compile(r"doc|file|url|path|source|article|ticket|image|text|passage|文書|本文")
PROSE = re.compile(r"[^\W\d_]{2,}\s|[^\0-\u2dff]{3}")  # a word, or about one in an unspaced script
FEWEST_WORDS = 3
HASHED_ID = re.compile(r"([0-9a-f]{12})-\d+")


def question_of(row_id: str) -> str:
    return hashed[1] if (hashed := HASHED_ID.fullmatch(row_id)) else row_id


def repeats_a_question(run: Run) -> bool:
    return "id" not in run.manifest.roles and len(set(map(question_of, run.rows))) < len(run.rows)


def document_columns(baseline: Run, candidate: Run) -> list[str]:
    """The context, and columns of prose or named like documents, if both runs were given the same."""
    if "id" in candidate.manifest.roles or not repeats_a_question(baseline):
        return []
    roles = baseline.manifest.roles
    others = [column for column in baseline.data.columns if column not in roles.values() and not role_of(column)]
    labels = categorical_fields(baseline.data.rows, set(baseline.data.columns) - set(others))
    found = []
    for column in [*others, *filter(None, [roles.get("context")])]:
        is_named = column == roles.get("context") or DOCUMENT_NAME.search(folded(column))
        if (column in labels and not is_named) or not (theirs := candidate.groupable.find_field(column)):
            continue
        before, after = set(baseline.groups([column])[column]), set(candidate.groups([theirs])[theirs])
        words = statistics.median(len(PROSE.findall(f"{value[:200]} ")) for value in before)
        if (is_named or words >= FEWEST_WORDS) and len(before & after) >= SHARED * len(before):
            found.append(column)
    return found


def matched_by_document(baseline: Run, candidate: Run, columns: list[str]) -> Run:
    """The baseline, with each row under the id that the candidate gives to the same question and document.

    An id only numbers the rows of a question, and the numbers shift with any column or row that differs between runs.
    """
    if not columns:
        return baseline
    theirs = _by_document(candidate, columns)
    ids: dict[str, str] = {}
    for key, rows in _by_document(baseline, columns).items():
        ids |= dict(zip(rows, theirs.get(key, ()), strict=False))
    free = defaultdict(list)
    for row_id in sorted(candidate.rows.keys() - set(ids.values()), key=_number, reverse=True):
        free[question_of(row_id)].append(row_id)
    unused = itertools.count(max(map(_number, candidate.rows)) + 1)
    for row_id in sorted(baseline.rows.keys() - ids.keys(), key=_number):  # such as those with other passages retrieved
        question = question_of(row_id)
        ids[row_id] = free[question].pop() if free[question] else f"{question}-{next(unused)}"
    return baseline if all(old == new for old, new in ids.items()) else baseline.renamed(ids)


def _by_document(run: Run, columns: list[str]) -> dict[tuple[str, ...], list[str]]:
    documents = run.groups([run.groupable.field(column) for column in columns])
    found = defaultdict(list)
    for row_id, *cells in sorted(documents.itertuples(), key=lambda line: _number(line[0])):
        found[question_of(row_id), *cells].append(row_id)
    return found


def _number(row_id: str) -> int:
    return int(row_id.rpartition("-")[2])
