"""Tells a sentence that states something from courtesy, a refusal, a referral elsewhere and filler."""

import functools
import re
import threading
from importlib import resources

import numpy as np

from evalkit.evaluators.embedded import models, terms

CLAUSE = re.compile(r",? (?=but\b)|, (?=(?:and|so|though|although|however)\b)|; |—|(?<=\D) [-–] ")

_learning = threading.Lock()


def kind(sentence: str, query: str, model: models.Model, doubt: float = 0) -> str:
    """One of the sections of `kinds.txt`. A sentence that comes within `doubt` of being a statement counts as one."""
    with _learning:
        names, centre, examples, weights = _learn(model)
    votes = dict(zip(names, _kernel(_unit(models.run(model, sentence) - centre), examples) @ weights, strict=True))
    if terms.missing_quantities(sentence, query):
        return "statement"
    best = max(votes, key=lambda name: votes[name])
    return "statement" if doubt and votes[best] - votes["statement"] < doubt else best


def clauses(sentence: str, query: str, model: models.Model, doubt: float = 0) -> list[tuple[str, str]]:
    """Each clause and its kind, so that an apology cannot hide the claim that follows it."""
    parts = [part.strip() for part in CLAUSE.split(sentence) if part.strip()]
    return [(part, kind(part, query, model, doubt)) for part in parts]


@functools.cache
def _learn(model: models.Model) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """Kernel ridge regression, which has a closed form and so gives the same weights every time."""
    content = resources.files(__package__).joinpath("kinds.txt").read_text(encoding="utf-8")
    sections = {name: lines.strip().splitlines() for name, lines in re.findall(r"\[(\w+)\]([^\[]+)", content)}
    vectors = np.array([models.run(model, line) for lines in sections.values() for line in lines])
    targets = np.eye(len(sections)).repeat([len(lines) for lines in sections.values()], axis=0)
    centre = vectors.mean(axis=0)
    examples = _unit(vectors - centre)
    weights = np.linalg.solve(_kernel(examples, examples) + 0.5 * np.eye(len(examples)), targets)
    return list(sections), centre, examples, weights


def _kernel(vectors: np.ndarray, examples: np.ndarray) -> np.ndarray:
    # einsum stays on this thread, where `@` would wake a pool of BLAS threads
    return np.exp(2 * np.einsum("...i,ji->...j", vectors, examples) - 1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
