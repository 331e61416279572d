"""The embedded judge: small models on this machine's CPU. `docs/embedded-judge.md` says how well it does."""

from collections.abc import Iterable
from typing import Any

from evalkit.dataset.hashing import digest
from evalkit.evaluators.base import Verdict
from evalkit.evaluators.embedded import language, models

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
EVALUATORS = tuple(_JOBS)


def version(evaluator: str) -> str:
    """Changes whenever the scores would."""
    used = _models(evaluator, [models.ENGLISH, models.MULTILINGUAL])
    return f"{METHOD}-{digest([models.identity(model) for model in used])[:8]}"


def agreement(evaluator: str) -> str:
    """One line for reports. The figures are those of `benchmarks/embedded_agreement.py`."""
    return _AGREEMENT[evaluator]


def unsupported(evaluator: str, inputs: dict[str, Any]) -> str | None:
    """Why the row cannot be scored, as a clause. Loads no model."""
    texts = _texts(inputs)
    for role, text in texts.items():
        if len(text) > LONGEST[role]:
            return f"has a {role} of {len(text):,} characters, over the limit of {LONGEST[role]:,}"
    unserved = next(filter(None, map(language.unserved, texts.values())), None)
    return f"is written in {unserved}, which the models do not read" if unserved else None


def downloads(evaluator: str, rows: Iterable[dict[str, Any]]) -> dict[str, int]:
    """Megabytes by name, for the models that these rows need and this machine lacks. Never uses the network."""
    needed = _models(evaluator, map(team, rows))
    return {model.name: model.megabytes for model in needed if not models.on_disk(model)}


def prepare(evaluator: str, rows: Iterable[dict[str, Any]]) -> None:
    for model in _models(evaluator, map(team, rows)):
        models.fetch(model)


def score(evaluator: str, inputs: dict[str, Any]) -> Verdict:
    """A score from 1 to 5 that passes at 3. Deterministic, and safe to call from many threads."""
    from evalkit.evaluators.embedded import answers, groundedness, similarity  # these load numpy

    judges = {
        "groundedness": groundedness.judge,
        "relevance": answers.relevance,
        "intent_resolution": answers.intent_resolution,
        "similarity": similarity.judge,
    }
    return judges[evaluator](inputs, team(inputs))


def _models(evaluator: str, teams: Iterable[models.Team]) -> list[models.Model]:
    used = (getattr(each, job) for each in dict.fromkeys(teams) for job in _JOBS[evaluator])
    return list(dict.fromkeys(filter(None, used)))


def team(inputs: dict[str, Any]) -> models.Team:
    """The models for the row's language."""
    texts = _texts(inputs)
    # The row as a whole, and any part that is long enough to be sure of: a German context with an English answer.
    english = language.is_english(" ".join(texts.values()))
    english = english and all(
        language.is_english(text, fewest_words=15) for text in texts.values() if " | " not in text
    )
    return models.ENGLISH if english else models.MULTILINGUAL


def _texts(inputs: dict[str, Any]) -> dict[str, str]:
    return {role: inputs.get(role) or "" for role in LONGEST} | {"context": "\n".join(inputs.get("context") or [])}
