"""The embedded judge: small models on this machine's CPU. `docs/embedded-judge.md` says how well it does."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from evalkit.dataset.inputs import plain_inputs
from evalkit.dataset.strict import digest
from evalkit.evaluators.base import Evaluator, Inputs, Verdict
from evalkit.evaluators.catalogue import Spec
from evalkit.evaluators.embedded import answers, groundedness, language, models, similarity
from evalkit.evaluators.registry import USE_CHAT, USE_FOUNDRY

ADVICE = f"That is beyond the embedded judge. Use {USE_CHAT}, or {USE_FOUNDRY}."
METHOD = 8  # raise it with any change that moves a score: it keys the score cache
LONGEST = {"query": 50_000, "response": 20_000, "ground_truth": 20_000, "context": 200_000}  # characters

_JOBS = {  # the members of a team that each evaluator uses
    "groundedness": ("entailment", "second_opinion", "embedder"),
    "relevance": ("entailment", "embedder", "ranker"),
    "intent_resolution": ("entailment", "embedder", "ranker"),
    "similarity": ("entailment", "second_opinion", "embedder"),
}
_AGREEMENT = {
    "groundedness": "Agreement with people, in English (balanced accuracy): 0.88 on BEGIN dialogue and 0.77 on WiCE "
    "web pages; word overlap gets 0.89 and 0.66.",
    "relevance": "Agreement with people, in English (balanced accuracy): 0.88 on SelQA; word overlap gets 0.82.",
    "intent_resolution": "Not measured against people's ratings of intent. Balanced accuracy is 0.86 on SelQA, a proxy "
    "(word overlap 0.82), and 0.95 on 55 model-labelled support chats.",
    "similarity": "Agreement with people, in English (balanced accuracy): 0.90 on EVOUNA's short answers; word overlap "
    "gets 0.88. Longer ground truths have only model-labelled checks.",
}
_JUDGES = {
    "groundedness": groundedness.judge,
    "relevance": answers.relevance,
    "intent_resolution": answers.intent_resolution,
    "similarity": similarity.judge,
}


class Embedded(Evaluator):
    judge = "embedded judge"
    quick, cached = False, True
    concurrency = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def __init__(self, spec: Spec, parameters: Mapping[str, Any]) -> None:
        super().__init__(spec, parameters)
        self.note = _AGREEMENT[spec.name]  # the figures are those of benchmarks/embedded_agreement.py

    @property
    def version(self) -> str:
        used = self._models([models.ENGLISH, models.MULTILINGUAL])
        return f"{METHOD}-{digest([models.identity(model) for model in used])[:8]}"

    def wants(self, name: str) -> str:
        return "text"

    def read(self, inputs: Inputs) -> Inputs:
        reference = {name: self._converted(name, value) for name, value in inputs.items() if name == "ground_truth"}
        return plain_inputs(inputs) | reference

    def score(self, /, **inputs: Any) -> Verdict:
        """A score from 1 to 5 that passes at 3. Deterministic, and safe to call from many threads."""
        return _JUDGES[self.spec.name](inputs, team(inputs))

    def refusal(self, inputs: Inputs) -> str | None:
        texts = _texts(inputs)
        for role, text in texts.items():
            if len(text) > LONGEST[role]:
                return f"the {role} has {len(text):,} characters, over the limit of {LONGEST[role]:,}. {ADVICE}"
        unserved = next(filter(None, map(language.unserved, texts.values())), None)
        return f"the text is written in {unserved}. {ADVICE}" if unserved else None

    def downloads(self, rows: Iterable[Inputs]) -> dict[str, int]:
        return {model.name: model.megabytes for model in self._models(map(team, rows)) if not models.on_disk(model)}

    def prepare(self, rows: Iterable[Inputs]) -> None:
        for model in self._models(map(team, rows)):
            models.fetch(model)

    def _models(self, teams: Iterable[models.Team]) -> list[models.Model]:
        used = (getattr(each, job) for each in dict.fromkeys(teams) for job in _JOBS[self.spec.name])
        return list(dict.fromkeys(filter(None, used)))


def team(inputs: Inputs) -> models.Team:
    """The models for the row's language."""
    texts = _texts(inputs)
    # The row as a whole, and any part that is long enough to be sure of: a German context with an English answer.
    english = language.is_english(" ".join(texts.values()))
    english = english and all(
        language.is_english(text, fewest_words=15) for text in texts.values() if " | " not in text
    )
    return models.ENGLISH if english else models.MULTILINGUAL


def _texts(inputs: Inputs) -> dict[str, str]:
    given = {role: inputs.get(role) or "" for role in LONGEST}
    return {role: "\n".join(value) if isinstance(value, list) else value for role, value in given.items()}
