"""With no id column, rows that ask the same question are told apart by the document that each is about."""

import re
import statistics
from collections.abc import Iterable, Mapping
from itertools import chain, count

from evalkit.dataset.fields import categorical_fields, folded, sure_role_of
from evalkit.results.run import Run

# The share of one run's documents that the other must have too. A context may have been retrieved, and recur by chance.
SHARED, SHARED_CONTEXT = 0.5, 0.9
DOCUMENT_NAME = re.compile(r"doc|file|url|path|source|article|ticket|image|text|passage|文書|本文")
PROSE = re.compile(r"[^\W\d_]{2,}\s|[^\0-\u2dff]{3}")  # a word, or about one in an unspaced script
FEWEST_WORDS = 3
ByDocument = dict[tuple[str, ...], list[str]]  # row ids
HASHED_ID = re.compile(r"([0-9a-f]{12})-\d+")


def question_of(row_id: str) -> str:
    return hashed[1] if (hashed := HASHED_ID.fullmatch(row_id)) else row_id


def repeats_a_question(run: Run) -> bool:
    return "id" not in run.manifest.roles and len(set(map(question_of, run.rows))) < len(run.rows)


def document_columns(baseline: Run, candidate: Run) -> dict[str, str]:
    """The context, and columns of prose or named like documents, that both runs were given: each run's name for it."""
    if "id" in candidate.manifest.roles or not repeats_a_question(baseline):
        return {}
    roles, context = baseline.manifest.roles, baseline.manifest.roles.get("context")
    others = [column for column in baseline.data.columns if column not in roles.values() and not sure_role_of(column)]
    labels = categorical_fields(baseline.data.rows, set(baseline.data.columns) - set(others))
    found = {}
    for column in [*others, *filter(None, [context])]:
        is_named = column == context or DOCUMENT_NAME.search(folded(column))
        theirs = candidate.manifest.roles.get("context") if column == context else candidate.data.find_field(column)
        if not theirs or (column in labels and not is_named):
            continue
        before, after = set(baseline.groups([column])[column]), set(candidate.groups([theirs])[theirs])
        words = statistics.median(len(PROSE.findall(f"{value[:200]} ")) for value in before)
        shared = len(before & after) / min(len(before), len(after))
        if (is_named or words >= FEWEST_WORDS) and shared >= (SHARED_CONTEXT if column == context else SHARED):
            found[column] = theirs
    return found


def matched_by_document(baseline: Run, candidate: Run, columns: Mapping[str, str]) -> Run:
    """The baseline, with each row under the id that the candidate gives to the same question and document.

    An id only numbers the rows of a question, and the numbers shift with any column or row that differs between runs.
    """
    if not columns:
        return baseline
    ours, theirs = _by_document(baseline, columns.keys()), _by_document(candidate, columns.values())
    unused = count(max(map(_number, candidate.rows)) + 1)
    ids: dict[str, str] = {}
    for question, documents in ours.items():
        partners = theirs.get(question, {})
        if documents.keys().isdisjoint(partners):  # other passages were retrieved, so they tell no rows apart
            documents, partners = _pooled(documents), _pooled(partners)
        for document, rows in documents.items():
            spare = (f"{question}-{number}" for number in unused)
            ids.update(zip(rows, chain(partners.get(document, []), spare), strict=False))
    if all(old == new for old, new in ids.items()):
        return baseline
    return baseline.rearranged({ids.get(old, old): old for old in baseline.rows})


def _by_document(run: Run, columns: Iterable[str]) -> dict[str, ByDocument]:
    """Row ids by question, then by document."""
    found: dict[str, ByDocument] = {}
    for row_id, *cells in sorted(run.groups(columns).itertuples(), key=lambda line: _number(line[0])):
        found.setdefault(question_of(row_id), {}).setdefault(tuple(cells), []).append(row_id)
    return found


def _pooled(documents: ByDocument) -> ByDocument:
    return {(): sorted(chain(*documents.values()), key=_number)}


def _number(row_id: str) -> int:
    return int(row_id.rpartition("-")[2])
