"""Tells a sentence that states something from courtesy, a refusal, a referral elsewhere and filler."""

import functools
import re
import threading
from importlib import resources

import numpy as np

from evalkit.evaluators.embedded import models, terms

DOUBT = 0.15
ADDRESS = re.compile(r"\w@\w|https?://|www\.")

_learning = threading.Lock()


def kind(sentence: str, query: str, model: models.Model, doubt: float = DOUBT) -> str:
    """The section of `kinds.txt` that a sentence belongs to. `doubt` favours statements."""
    if terms.missing_quantities(sentence, query) or ADDRESS.search(sentence):
        return "statement"
    with _learning:
        names, centre, examples, weights = _learn(model)
    votes = _kernel(_unit(models.run(model, sentence)[None] - centre), examples)[0] @ weights
    votes[names.index("statement")] += doubt
    return names[votes.argmax()]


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
    return np.exp(2 * np.einsum("ik,jk->ij", vectors, examples) - 1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
