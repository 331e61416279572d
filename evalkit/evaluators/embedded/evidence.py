"""Finds the sentences of a context that bear on a claim. Every sentence is searched, however long the context."""

import heapq
import math
from collections import Counter

from evalkit.evaluators.embedded import terms
from evalkit.evaluators.embedded.claims import PRONOUN
from evalkit.evaluators.embedded.text import sentences


class Evidence:
    def __init__(self, passages: list[str]) -> None:
        self.sentences: list[str] = []
        self._antecedents: list[int] = []  # for each sentence, the one that names what its pronoun stands for
        for passage in passages:
            for position, sentence in enumerate(sentences(passage)):
                refers_back = position and PRONOUN.match(sentence.text)
                self._antecedents.append(self._antecedents[-1] if refers_back else len(self.sentences))
                self.sentences.append(f"{sentence.lead[-100:]} {sentence.text}".strip())
        self.text = " ".join(self.sentences)
        self._words = [set(terms.words(sentence)) for sentence in self.sentences]
        self._counts = Counter(word for words in self._words for word in words)

    def __contains__(self, word: str) -> bool:
        return word in self._counts

    def ranked(self, claim: str, query: str, most: int = 12) -> list[int]:
        """Best first. A word that is already covered counts for less, so that each part of a claim finds its own."""
        weights = dict.fromkeys(terms.words(query), 0.2) | dict.fromkeys(terms.words(claim), 1.0)
        for word in weights:
            weights[word] *= math.log(1 + len(self._words) / (self._counts[word] or 1))
        left = heapq.nlargest(100, range(len(self._words)), key=lambda index: self._match(index, weights))
        order: list[int] = []
        while left and len(order) < most:
            best = max(left, key=lambda index: self._match(index, weights))
            left.remove(best)
            order.append(best)
            for word in self._words[best] & weights.keys():
                weights[word] *= 0.3
        return order

    def premise(self, ranked: list[int], most_bytes: int) -> str:
        """As many of the sentences as fit, and at least the first, in the context's order."""
        chosen: set[int] = set()
        for index in ranked:
            more = chosen | {index, self._antecedents[index]}
            if not chosen or sum(len(self.sentences[each].encode(errors="replace")) for each in more) <= most_bytes:
                chosen = more
        return " ".join(self.sentences[index] for index in sorted(chosen))

    def _match(self, index: int, weights: dict[str, float]) -> float:
        own, inherited = self._words[index], self._words[self._antecedents[index]]
        return sum(weight * (1 if word in own else 0.5 * (word in inherited)) for word, weight in weights.items())
