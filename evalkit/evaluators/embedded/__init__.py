"""The embedded judge: small models on this machine's CPU. `docs/embedded-judge.md` says how well it does."""

from collections.abc import Iterable
from typing import Any

from evalkit.evaluators.embedded import first, models
from evalkit.evaluators.embedded.language import is_english
from evalkit.evaluators.verdict import Verdict
from evalkit.hashing import digest

METHOD = 1
_JUDGES = {
    "groundedness": (first.groundedness, models.ENTAILMENT, models.MULTILINGUAL_ENTAILMENT),
    "relevance": (first.relevance, models.RANKER, models.MULTILINGUAL_RANKER),
    "intent_resolution": (first.relevance, models.RANKER, models.MULTILINGUAL_RANKER),
    "similarity": (first.similarity, models.EMBEDDER, models.MULTILINGUAL_EMBEDDER),
}
EVALUATORS = tuple(_JUDGES)


def version(evaluator: str) -> str:
    return f"{METHOD}-{digest([models.identity(model) for model in _JUDGES[evaluator][1:]])[:8]}"


def agreement(evaluator: str) -> str:
    return "Agreement with people has not been measured."


def unsupported(evaluator: str, inputs: dict[str, Any]) -> str | None:
    if sum(map(len, _texts(inputs))) > 1_000_000:
        return "is longer than 1,000,000 characters"
    return None


def downloads(evaluator: str, rows: Iterable[dict[str, Any]]) -> dict[str, int]:
    return {model.name: model.megabytes for model in _needed(evaluator, rows) if not models.on_disk(model)}


def prepare(evaluator: str, rows: Iterable[dict[str, Any]]) -> None:
    for model in _needed(evaluator, rows):
        models.fetch(model)


def score(evaluator: str, inputs: dict[str, Any]) -> Verdict:
    return _JUDGES[evaluator][0](inputs, _english(inputs))


def _needed(evaluator: str, rows: Iterable[dict[str, Any]]) -> set[models.Model]:
    return {_JUDGES[evaluator][1] if _english(row) else _JUDGES[evaluator][2] for row in rows}


def _english(inputs: dict[str, Any]) -> bool:
    return all(map(is_english, _texts(inputs)))


def _texts(inputs: dict[str, Any]) -> list[str]:
    return [inputs.get(role) or "" for role in ("query", "response", "ground_truth")] + inputs.get("context", [])
