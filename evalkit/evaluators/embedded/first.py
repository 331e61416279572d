"""The four evaluators in their plainest form."""

import math
import re
from typing import Any

from evalkit.evaluators.embedded import models
from evalkit.evaluators.verdict import Verdict


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _sentences(text: str) -> list[str]:
    return [part for part in re.split(r"(?<=[.!?。])\s+|\n+", text) if _words(part)]


def _scale(value: float, mark: float) -> float:
    return round(1 + 2 * max(value, 0) / mark if value < mark else 3 + 2 * (value - mark) / (1 - mark), 2)


def groundedness(inputs: dict[str, Any], english: bool) -> Verdict:
    model = models.ENTAILMENT if english else models.MULTILINGUAL_ENTAILMENT
    evidence = [sentence for passage in inputs["context"] for sentence in _sentences(passage)]
    support = {}
    for claim in _sentences(inputs["response"]):
        best = sorted(evidence, key=lambda sentence: -len(_words(sentence) & _words(claim)))[:2]
        odds = [math.exp(logit) for logit in models.run(model, " ".join(best), claim)]
        support[claim] = odds[models.load(model).labels.index("entailment")] / sum(odds)
    unsupported = [claim for claim, value in support.items() if value < 0.14]
    reason = f'The context does not support "{unsupported[0]}"' if unsupported else "The context supports it."
    return Verdict(_scale(min(support.values(), default=1), 0.14), None, reason, {"unsupported": unsupported})


def relevance(inputs: dict[str, Any], english: bool) -> Verdict:
    logit = models.run(models.RANKER if english else models.MULTILINGUAL_RANKER, inputs["query"], inputs["response"])[0]
    reason = "The response addresses the question." if logit >= 0 else "The response is about something else."
    return Verdict(_scale(1 / (1 + math.exp(-logit)), 0.5), None, reason)


def similarity(inputs: dict[str, Any], english: bool) -> Verdict:
    model = models.EMBEDDER if english else models.MULTILINGUAL_EMBEDDER
    pairs = zip(models.run(model, inputs["response"]), models.run(model, inputs["ground_truth"]), strict=True)
    cosine = sum(left * right for left, right in pairs)
    return Verdict(_scale(cosine, 0.6), None, f"The cosine with the ground truth is {cosine:.2f}.")
