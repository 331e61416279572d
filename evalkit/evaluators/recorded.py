"""Scores that the data already holds, so that any tool's results can be gated, compared and reported."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evalkit.dataset.slots import slot
from evalkit.dataset.values import is_blank, structured, text
from evalkit.dataset.verdicts import read_verdict
from evalkit.evaluators.base import Evaluator, Inputs, Verdict

NO_SCORE = ("nan", "null", "none", "n/a", "na", "(failed)", "error", "not applicable", "not_applicable")
PASSING = ' List the words that pass, as in passing=["Correct"].'
VAGUE_NAMES = ("value", "score", "result", "pass", "outputs", "scores")


def recorded(
    column: str,
    scale: Sequence[float] = (0, 1),
    threshold: float | None = None,
    name: str | None = None,
    *,
    higher_is_better: bool = True,
    reason: str | None = None,
    passing: Sequence[Any] | None = None,
) -> dict[str, Any]:
    """An evaluator that reads its scores from a column: numbers on `scale`, or words such as pass and fail.

    The middle of the scale passes by default. `reason` names a column of explanations. `passing` lists the values that
    pass, where the column has words of its own; any other value fails.
    """
    telling = [step for step in re.split("[./]", column) if step not in VAGUE_NAMES and not step.isdecimal()]
    parameters = {"scale": list(scale), "higher_is_better": higher_is_better}
    if passing is not None:
        parameters["passing"] = [passing] if isinstance(passing, str) else list(passing)
    columns = {"score": column} | ({"reason": reason} if reason else {})
    return {
        "type": "azure_ai_evaluator",
        "name": name or (telling or ["score"])[-1],
        "evaluator_name": "builtin.recorded",
        "initialization_parameters": parameters | ({} if threshold is None else {"threshold": threshold}),
        "data_mapping": {role: slot(f"item.{field}") for role, field in columns.items()},
    }


class Recorded(Evaluator):
    judge = "recorded in the data"

    def configure(self) -> None:
        self.spec = replace(self.spec, higher_is_better=bool(self.parameters.get("higher_is_better", True)))
        self.low, self.high = self.spec.scale or ()

    def refusal(self, inputs: Inputs) -> str | None:
        try:
            found = self._score(inputs.get("score"))
        except ValueError:
            inside = structured(inputs["score"])
            fields = f" Name one of the fields inside it: {', '.join(inside)}." if isinstance(inside, dict) else ""
            return f"the score is neither a number nor a word such as pass or fail.{fields or PASSING}"
        if found is not None and not self.low <= found <= self.high:
            return f"the score is outside {self.low:g} to {self.high:g}. Give its scale, as in scale=(1, 5)."
        return None

    def score(self, score: Any = None, reason: str = "") -> Verdict:
        if (found := self._score(score)) is None:
            raise LookupError("the data holds no score for this row")
        return Verdict(found, reason=reason)

    def _score(self, value: Any) -> float | None:
        word, passing = text(value).strip().casefold(), self.parameters.get("passing")
        if is_blank(value) or (word in NO_SCORE and passing is None):
            return None
        if (passed := read_verdict(value, self.spec.higher_is_better, passing)) is not None:
            return self.high if passed == self.spec.higher_is_better else self.low
        return (self.low + self.high) / 2 if word == "p" else float(word)  # Inspect's P is partly correct
