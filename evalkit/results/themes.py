"""Failures grouped by what went wrong, from the reasons that are already there: no call and no model."""

import math
import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import scipy

from evalkit.dataset.inputs import words
from evalkit.dataset.values import text
from evalkit.display.wording import Finding, Names, say
from evalkit.results.complaints import BROAD, Complaint, complaint_in, plain, words_of
from evalkit.results.slices import each_slice
from evalkit.stats.clusters import clusters
from evalkit.store.records import Result

Texts = Mapping[str, Mapping[str, Any]]  # by role, then by row id
ALIKE_REASONS, ALIKE_ANSWERS = 0.3, 0.5  # the mean cosine within a theme
BY_ANSWERS, OTHER = "Answers alike", "Other failures"
FEWEST_APART = 0.04  # the share of the failures that makes a theme, where the words are weak evidence
MOST_DETAILS, LONGEST_NAME = 3, 90
FAULTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Theme:
    evaluator: str
    name: str  # empty where the first of the details, which quotes a reason, has to serve
    details: list[str]  # words from the rows or their reasons
    row_ids: list[str]  # the example's first
    example: str
    slice: tuple[str, str] | None = None  # the column and value that most of the rows share, far beyond chance

    def words(self, names: Names | None = None, quoting: bool = True) -> str:
        """Its name, with the details if row text may be quoted."""
        said = say(self.name or "Reasons alike")
        if quoting and not self.name:
            said = say('"{words}"', words=self.details[0])
        elif quoting and self.details:
            said = say("{theme} ({details:first 3})", theme=said, details=self.details)
        if self.slice:
            column, value = self.slice
            named = {"column": (names or Names()).column(column), "value": (names or Names()).group(column, value)}
            said = say('{theme}, mostly where {column} is "{value}"', theme=said, **named)
        return said


def themes_frame(themes: Iterable[Theme]) -> pd.DataFrame:
    lines = [[theme.evaluator, theme.words(), len(theme.row_ids), theme.row_ids, theme.example] for theme in themes]
    return pd.DataFrame(lines, columns=["evaluator", "theme", "rows", "row_ids", "example"])


def themes_of(failures: Iterable[Result], texts: Texts, groups: pd.DataFrame) -> list[Theme]:
    """Each failure is in exactly one theme. The largest come first, and those that are like no other last."""
    by_evaluator = defaultdict(list)
    for result in sorted(failures, key=lambda result: result.row_id):
        by_evaluator[result.evaluator].append(result)
    slices = {(column, value): set(groups.index[chosen]) for column, value, chosen in each_slice(groups)}
    themes = [
        replace(theme, slice=_home(theme.row_ids, slices, len(groups)))
        for results in by_evaluator.values()
        for theme in _themes(results, texts)
    ]
    return sorted(themes, key=lambda theme: (theme.name == OTHER, -len(theme.row_ids), theme.evaluator, theme.name))


def _themes(results: Sequence[Result], texts: Texts) -> Iterator[Theme]:
    """A finding's kind gives its theme. Other reasons are grouped by their words, and failing that the answers are."""
    ours: dict[str, list[tuple[Result, str]]] = defaultdict(list)
    worded, silent = list[Result](), list[Result]()
    for result in results:
        if fault := next(_faults_in(result.reason), None):
            theme, detail = fault
            ours[theme].append((result, detail))
        elif result.reason.strip() and not isinstance(result.reason, Finding):
            worded.append(result)
        else:
            silent.append(result)
    yield from (_of_our_own(name, members, texts) for name, members in ours.items())

    complaints = [_off_the_topic(complaint_in(r.reason), r.row_id, texts, texts) for r in worded]
    found, others = _grouped(worded, complaints, ALIKE_REASONS)
    for kind, _, members in found:
        yield _theme(kind, [] if kind else [_as_name(complaint_in(members[0].reason).clause)], members, texts)

    answers = [Complaint("", "", words_of(words(texts["response"][result.row_id]))) for result in silent]
    answers = [_off_the_topic(one, r.row_id, texts, ["query"]) for one, r in zip(answers, silent, strict=True)]
    found, unlike = _grouped(silent, answers, ALIKE_ANSWERS)
    for _, details, members in found:
        if len(members) >= max(3, FEWEST_APART * len(silent)):
            yield _theme(BY_ANSWERS, details, members, texts)
        else:  # a few answers share a word by chance
            unlike += members
    if others or unlike:
        yield _theme(OTHER, [], [*others, *unlike], texts)


def _faults_in(value: Any) -> Iterator[tuple[str, str]]:
    """The theme and the detail of each fault in a finding, or in the findings that it is made of."""
    if isinstance(value, Finding) and value.kind in FAULTS:
        fault = FAULTS[value.kind]
        yield fault["theme"], value.facts.get(fault.get("detail"), "")
    elif isinstance(value, Finding | list):
        for inner in value.facts.values() if isinstance(value, Finding) else value:
            yield from _faults_in(inner)


def _of_our_own(name: str, members: Sequence[tuple[Result, str]], texts: Texts) -> Theme:
    """Each member comes with its detail, such as a tool. The example is the lowest score with the commonest one."""
    counts = Counter(detail for _, detail in members if detail)
    ordered = [result for result, _ in sorted(members, key=lambda member: (-counts[member[1]], member[0].score or 0))]
    return _theme(name, [detail[:40] for detail, _ in counts.most_common(MOST_DETAILS)], ordered, texts)


def _theme(name: str, details: list[str], members: Sequence[Result], texts: Texts) -> Theme:
    first = members[0]
    answer = words(texts["response"][first.row_id])
    example = answer if name == BY_ANSWERS or not first.reason.strip() else first.reason
    return Theme(first.evaluator, name, details, [result.row_id for result in members], example)


def _as_name(clause: str) -> str:
    first = " ".join(re.split(r"(?<=\w{3})[.;] |。", clause)[0].split()).rstrip(".")
    return first if len(first) <= LONGEST_NAME else f"{first[:LONGEST_NAME]}…"


def _off_the_topic(said: Complaint, row_id: str, texts: Texts, roles: Iterable[str]) -> Complaint:
    """Without the words of the row itself, which say what the question was about and not what went wrong."""
    row = plain(" ".join(text(texts[role][row_id])[:4000] for role in roles))
    own = {stem: word for stem, word in said.words.items() if (stem if len(word) > 4 else word) not in row}
    return said._replace(words=own)


def _grouped(
    results: Sequence[Result], complaints: Sequence[Complaint], alike: float
) -> tuple[list[tuple[str, list[str], list[Result]]], list[Result]]:
    """Each group's kind, telling words and members, the most typical first; and the results that are in none."""
    holders = Counter(stem for complaint in complaints for stem in complaint.words)
    bags = []
    for kind, _, wording in complaints:
        bag = {stem: 1.0 for stem in wording if holders[stem] > 1}
        as_much_as_the_words = math.sqrt(len(bag) or 1)
        bags.append(bag | ({kind: as_much_as_the_words} if kind and kind not in BROAD else {}))
    numbers, closeness = clusters(bags, alike)
    typical_first = sorted(range(len(results)), key=lambda at: -closeness[at])
    places = defaultdict(list)
    for at in typical_first:
        places[numbers[at] if numbers[at] >= 0 else -1 - at].append(at)

    merged: dict[tuple[str, int | None], list[int]] = defaultdict(list)
    for number, members in sorted(places.items(), key=lambda group: -len(group[1])):
        kind, votes = Counter(complaints[at].kind for at in members).most_common(1)[0]
        kind = kind if 2 * votes > len(members) else ""
        has_own_words = bool(_telling([complaints[at].words for at in members], holders, 0.6))
        is_large = len(members) >= max(3, FEWEST_APART * len(results))
        stands_alone = has_own_words and is_large if kind in BROAD else not kind and len(members) > 1
        merged[("", number) if stands_alone else (kind, None)] += members
    others = [results[at] for at in merged.pop(("", None), [])]
    groups = [
        (kind, _telling([complaints[at].words for at in members], holders), [results[at] for at in members])
        for (kind, _), members in merged.items()
    ]
    return groups, others


def _telling(wordings: Sequence[Mapping[str, str]], holders: Mapping[str, int], share: float = 0.4) -> list[str]:
    """The words that many of these share and few others have."""
    inside = Counter(stem for wording in wordings for stem in wording)
    shared = [stem for stem, count in inside.items() if count >= max(2, share * len(wordings))]
    best = sorted(shared, key=lambda stem: (-(inside[stem] ** 2) / holders[stem], -len(stem), stem))[:MOST_DETAILS]
    return [next(wording[stem] for wording in wordings if stem in wording) for stem in best]


def _home(row_ids: Sequence[str], slices: Mapping[tuple[str, str], set[str]], rows: int) -> tuple[str, str] | None:
    chances = {}
    for key, members in slices.items():
        inside, share = len(members.intersection(row_ids)), len(members) / rows
        if inside >= 3 and inside / len(row_ids) > max(0.5, 1.5 * share):
            chances[key] = scipy.special.bdtrc(inside - 1, len(row_ids), share)
    likeliest = min(chances, key=chances.__getitem__, default=None)
    return likeliest if likeliest and chances[likeliest] * len(slices) < 0.01 else None
