"""Look at the answers themselves, for changes that evaluators pass. It makes no call and downloads nothing."""

import functools
import math
import re
import statistics
import tomllib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import regex

from evalkit.comparison.paired_runs import PairedRuns
from evalkit.dataset.inputs import as_text, is_no_answer, label, references, words
from evalkit.dataset.language import identify
from evalkit.display.wording import UNSPACED, Finding, did_you_mean, listed
from evalkit.errors import InputError
from evalkit.results.run import Run
from evalkit.stats.significance import ALPHA
from evalkit.store.records import SCORED, Measure

KINDS = ("empty", "refusals", "language", "copied", "repeated", "length")
WRITTEN = tomllib.loads(Path(__file__).with_name("answers.toml").read_text(encoding="utf-8"))
REFUSAL, TURN = re.compile("|".join(WRITTEN["patterns"])), re.compile(WRITTEN["turn"])
ENGLISH, FOREIGN = (frozenset(WRITTEN[name].split()) for name in ("english", "foreign"))
OPENING = 200  # characters, within which a refusal is said
WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
# With `split`, this finds the same words in ASCII text, and far quicker.
ASCII_WORDS = "".join(letter.lower() if WORD.match(letter) else " " for letter in map(chr, range(128)))
KANA = re.compile("[ぁ-ん]")
RUN_OF_WORDS, LONG_COPY = 4, 80  # words
LIKE_LENGTH = 1.5  # within this ratio of the reference's length, an overlap metric's verdict is not down to length
FEWEST_TO_VOUCH = 5  # passing labels, with no failing one, that speak for all the rows behind a sign


def refuse_unknown_kinds(allow: Collection[str]) -> None:
    if unknown := [kind for kind in allow if kind not in KINDS]:
        raise InputError(f"allow takes {listed(KINDS)}; found {unknown[0]!r}.{did_you_mean(str(unknown[0]), KINDS)}")


class AnswerChanges:
    """Side 0 is the baseline, and side 1 the candidate."""

    def __init__(self, paired: PairedRuns, evaluators: Collection[str]) -> None:
        self.paired, self.evaluators = paired, evaluators
        self._answers = [run.values("response") for run in paired.runs]
        self._outcomes = [run.outcomes(evaluators) for run in paired.runs]
        has_answers = all("response" in run.manifest.roles for run in paired.runs)
        scored = [key for key in paired.ids if all(side.get(key) in SCORED for side in self._outcomes)]
        self._ids = scored if has_answers else []
        self._texts = [{key: words(side[key], verbatim=True) for key in self._ids} for side in self._answers]
        self._tests: dict[str, Callable[[int, str], bool]] = {
            "empty": lambda side, key: is_no_answer(self._answers[side][key]),
            "refusals": self._refuses,
            "language": self._is_in_another_language,
            "copied": lambda side, key: _is_copied(self._texts[side][key], self._contexts[side][key]),
            "repeated": lambda side, key: _repeats_itself(self._texts[side][key]),
        }

    def frame(self) -> pd.DataFrame:
        lines = {
            kind: [np.mean([test(side, key) for key in self._ids] or math.nan) for side in (0, 1)]
            for kind, test in self._tests.items()
        }
        return pd.DataFrame.from_dict(lines | {"length": self._lengths}, "index", columns=["baseline", "candidate"])

    def signs(self, allow: Collection[str], labels: Mapping[str, bool]) -> Iterator[Finding]:
        """Each kind that rose beyond chance where no evaluator saw it. `labels` are people's on the candidate."""
        differing = [key for key in self._ids if self._answers[0][key] != self._answers[1][key]]
        rates = self.paired.pass_rates(self.evaluators)
        for kind in [kind for kind in self._tests if kind not in allow]:
            if not (risen := self._only_in(1, kind, differing)):
                continue
            fallen = self._only_in(0, kind, differing)
            verdicts = [labels[key] for key in risen if key in labels]
            is_vouched_for = len(verdicts) >= FEWEST_TO_VOUCH and all(verdicts)
            risen = risen if is_vouched_for else [key for key in risen if not labels.get(key)]
            if rates.p_rose(1.0 * rates.ids.isin(risen) - rates.ids.isin(fallen)) >= ALPHA:
                continue
            what = Finding(f"more_{kind}", rows=len(risen))
            if is_vouched_for:
                yield Finding("vouched_for", what=what, rows=len(verdicts))
            else:
                yield Finding("changed_in_kind", what=what, ids=risen, allow=kind)

    def length_change(self) -> Finding | None:
        before, after = self._lengths
        return Finding("length_changed", before=before, after=after) if abs(after - before) >= before / 2 > 0 else None

    @functools.cached_property
    def _lengths(self) -> list[float]:
        return [statistics.median(map(len, side.values())) if side else math.nan for side in self._texts]

    def _only_in(self, side: int, kind: str, ids: list[str]) -> list[str]:
        """An empty answer fails, but a gain elsewhere can hide that. The other kinds count where they pass."""
        unnoticed = [key for key in ids if kind == "empty" or self._outcomes[side][key] == "pass"]
        return [key for key in unnoticed if self._tests[kind](side, key) and not self._tests[kind](1 - side, key)]

    def _refuses(self, side: int, key: str) -> bool:
        """Where the reference is a refusal too, refusing is the right answer."""
        answer = self._texts[side][key]
        if not (answer in self._stock_replies[side] or is_refusal(answer)):
            return False
        return not any(one == answer or is_refusal(one) for one in references(self._references[key]))

    @functools.cached_property
    def _stock_replies(self) -> list[set[str]]:
        """One sentence that is given to a tenth of all questions answers none of them, in any words or language."""
        often = max(10, len(self._ids) / 10)
        counted = [Counter(side.values()) for side in self._texts]
        if len(counted[0]) < len(self._ids) / 2:  # the task has few answers, as a classifier's does
            return [set(), set()]
        return [{text for text in side if side[text] >= often and _runs_of_words(text)} for side in counted]

    def _is_in_another_language(self, side: int, key: str) -> bool:
        """Than the reference's, and the one in which the baseline mostly answers such a question."""
        found = _language(self._texts[side][key])
        if not found or found == self._usual_language.get(self._asked_in[key], found):
            return False
        return found not in map(_language, references(self._references[key]))

    @functools.cached_property
    def _usual_language(self) -> dict[str, str]:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for key in self._ids:
            if found := _language(self._texts[0][key]):
                counts[self._asked_in[key]][found] += 1
        return {asked: answered.most_common(1)[0][0] for asked, answered in counts.items()}

    @functools.cached_property
    def _asked_in(self) -> dict[str, str]:
        return {key: _language(words(query, "query")) for key, query in self.paired.runs[0].values("query").items()}

    @functools.cached_property
    def _contexts(self) -> list[dict[str, Any]]:
        return [run.values("context") for run in self.paired.runs]

    @functools.cached_property
    def _references(self) -> dict[str, Any]:
        return self.paired.runs[1].values("ground_truth")


def is_refusal(answer: str) -> bool:
    said = answer[: 3 * OPENING].lower().replace("’", "'")
    found = REFUSAL.search(said, endpos=OPENING)
    return found is not None and not TURN.search(said, pos=found.end())


def by_words_found(run: Run, measure: Measure) -> dict[str, str]:
    """An overlap metric's outcomes if length did not count: by the share of the reference's words that are there."""
    outcomes, answers, acceptable = run.outcomes([measure.name]), run.values("response"), run.values("ground_truth")
    for key in [key for key, outcome in outcomes.items() if outcome in SCORED and answers[key] != acceptable[key]]:
        given = _without_articles(words(answers[key]))
        wanted = [found for found in map(_without_articles, references(acceptable[key])) if found]
        if wanted and not any(1 / LIKE_LENGTH <= len(given) / len(each) <= LIKE_LENGTH for each in wanted):
            found = max(len(set(each).intersection(given)) / len(set(each)) for each in wanted)
            outcomes[key] = "pass" if measure.passes(found) else "fail"
    return outcomes


def _words(text: str) -> list[str]:
    return text.translate(ASCII_WORDS).split() if text.isascii() else WORD.findall(label(text))


def _without_articles(text: str) -> list[str]:
    return [word for word in _words(text) if word not in {"a", "an", "the"}]


def _runs_of_words(text: str) -> list[tuple[str, ...]]:
    found = _words(text)
    return list(zip(*(found[at:] for at in range(RUN_OF_WORDS)), strict=False))


def _is_copied(answer: str, context: Any) -> bool:
    """To quote a sentence or two is to answer. Most of the context, or a long stretch and little else, is not."""
    if context is None or len(runs := _runs_of_words(answer)) < 2 * RUN_OF_WORDS:
        return False
    source = set(_runs_of_words(as_text("context", context)))
    quoted = source.intersection(runs)
    is_all_quoted = len(quoted) >= max(LONG_COPY, 0.9 * len(set(runs)))
    return is_all_quoted or len(quoted) >= max(2 * RUN_OF_WORDS, 0.8 * len(source))


def _repeats_itself(answer: str) -> bool:
    runs = _runs_of_words(answer)
    return len(runs) >= 2 * RUN_OF_WORDS and len(set(runs)) <= 0.6 * len(runs)


def _language(text: str) -> str:
    """Empty for a name, a figure or the like. Plain English and Japanese are not put to the detector, which is slow."""
    opening = text[:OPENING]
    found = set(_words(opening))
    if len(KANA.findall(opening)) > 1:
        return "ja"
    if len(found & ENGLISH) > len(found & FOREIGN):
        return "en"
    may_be_foreign = len(found & FOREIGN) > 1 or sum(not word.isascii() for word in found) > 1
    return identify(opening) if may_be_foreign and len(found) >= RUN_OF_WORDS else ""
