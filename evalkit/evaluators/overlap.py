"""How many words an answer shares with the reference. docs/evaluators.md says where these depart from Foundry's."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import takewhile

from evalkit.dataset.inputs import bare
from evalkit.display.wording import Finding
from evalkit.errors import InputError
from evalkit.evaluators import tokens
from evalkit.evaluators.base import Evaluator, Verdict

Words = Sequence[str]
ARTICLES = {"a", "an", "the"}
ROUGE_TYPES = ("rouge1", "rouge2", "rouge3", "rouge4", "rouge5", "rougeL")


class Overlap(Evaluator):
    version = "3"
    split: tokens.Splitter = staticmethod(tokens.bleu_words)

    def score(self, response: str, ground_truth: str) -> Verdict:
        response, ground_truth = bare(response), bare(ground_truth)
        if response.split() == ground_truth.split():  # the formulas give less to a short text, even against itself
            return Verdict(1.0, reason=Finding("same_as_reference"), details={"precision": 1.0, "recall": 1.0})
        in_other_script = tokens.in_other_script(response) or tokens.in_other_script(ground_truth)
        split = tokens.segments if in_other_script else self.split
        if split is not tokens.bleu_words and not (tokens.UNIT.search(response) and tokens.UNIT.search(ground_truth)):
            response, ground_truth = (tokens.UNIT.sub(" ", text) for text in (response, ground_truth))  # 5 may be $5
        return self.overlap(split(response), split(ground_truth))

    def overlap(self, answer: Words, reference: Words) -> Verdict:
        raise NotImplementedError


class F1(Overlap):
    split = staticmethod(tokens.f1_words)

    def overlap(self, answer: Words, reference: Words) -> Verdict:
        if not (
            ARTICLES.issuperset(answer) or ARTICLES.issuperset(reference)
        ):  # else "A" is the answer, and no article
            answer, reference = ([word for word in words if word not in ARTICLES] for words in (answer, reference))
        shared = _shared(answer, reference, 1)
        precision, recall = (shared / max(len(words), 1) for words in (answer, reference))
        score = 2 * shared / (len(answer) + len(reference)) if shared else 0.0
        reason = Finding("shared_words", shared=shared, answer=len(answer), reference=len(reference))
        return Verdict(score, reason=reason, details={"precision": precision, "recall": recall})


class Rouge(Overlap):
    split = staticmethod(tokens.rouge_words)

    def configure(self) -> None:
        self.rouge_type = self._one_of("rouge_type", ROUGE_TYPES)

    def overlap(self, answer: Words, reference: Words) -> Verdict:
        if self.rouge_type == "rougeL":
            n, shared = 1, _longest_common_subsequence(answer, reference)
        else:
            n = int(self.rouge_type.removeprefix("rouge"))
            shared = _shared(answer, reference, n)
        precision, recall = (shared / max(_runs(words, n), 1) for words in (answer, reference))
        score = 2 * precision * recall / (precision + recall) if shared else 0.0
        reason = Finding("match_covers", precision=precision, recall=recall)
        return Verdict(score, reason=reason, details={"precision": precision, "recall": recall})


class Bleu(Overlap):
    def overlap(self, answer: Words, reference: Words) -> Verdict:
        logs, misses = [], 0
        for n in range(1, 5):
            shared: float = 0 if misses else _shared(answer, reference, n)
            if not shared:
                if n == 1:
                    return Verdict(0.0)
                misses += 1
                shared = math.log(len(answer)) / (5 * 2**misses)  # Chen and Cherry's fourth smoothing method
            if shared:
                logs.append(math.log(shared / max(_runs(answer, n), 1)))
        brevity = min(0.0, 1 - len(reference) / len(answer))
        return Verdict(math.exp(brevity + math.fsum(logs) / 4))


class Gleu(Overlap):
    def overlap(self, answer: Words, reference: Words) -> Verdict:
        shared = sum(takewhile(bool, (_shared(answer, reference, n) for n in range(1, 5))))
        pool = sum(_runs(max(answer, reference, key=len), n) for n in range(1, 5))
        return Verdict(shared / pool if shared else 0.0)


class Meteor(Overlap):
    def configure(self) -> None:
        from nltk.corpus import wordnet

        self.weights = {key: self.parameters[key] for key in ("alpha", "beta", "gamma") if key in self.parameters}
        try:
            wordnet.ensure_loaded()
        except LookupError:
            advice = "Run `python -m nltk.downloader wordnet`, or score it on Foundry."
            raise InputError(f"needs WordNet. {advice}") from None

    def overlap(self, answer: Words, reference: Words) -> Verdict:
        from nltk.translate.meteor_score import single_meteor_score

        return Verdict(single_meteor_score(reference, answer, **self.weights))


def _runs(words: Words, n: int) -> int:
    return max(len(words) - n + 1, 0)


def _shared(answer: Words, reference: Words, n: int) -> int:
    """Runs of n words found in both, each counted as often as the side with fewer has it."""
    left, right = _ngrams(answer, n), _ngrams(reference, n)
    unmatched, shared = Counter(right), 0
    for run in filter(unmatched.get, left):
        unmatched[run] -= 1
        shared += 1
    return shared


def _ngrams(words: Words, n: int) -> Sequence[Hashable]:
    return words if n == 1 else list(zip(*[words[start:] for start in range(n)], strict=False))


def _longest_common_subsequence(answer: Words, reference: Words) -> int:
    """The bit-parallel form (Hyyrö 2004): one integer holds a whole row of the usual table."""
    places: dict[str, int] = {}
    for at, word in enumerate(reference):
        places[word] = places.get(word, 0) | 1 << at
    row = ones = (1 << len(reference)) - 1
    for word in answer:
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & ones
    return len(reference) - row.bit_count()
