"""Scores that the data already holds, so that any tool's results can be gated, compared and reported."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evalkit.dataset.slots import slot
from evalkit.dataset.values import is_blank, structured, text
from evalkit.evaluators.base import Evaluator, Inputs, Verdict

# Besides words, Inspect's letters: correct, incorrect and no answer. Its P, partly correct, is half the scale.
VERDICTS = dict.fromkeys(["pass", "passed", "true", "yes", "correct", "c"], True)
VERDICTS |= dict.fromkeys(["fail", "failed", "false", "no", "incorrect", "i", "n"], False)
NO_SCORE = ("nan", "null", "none", "n/a", "na", "(failed)", "error", "not applicable", "not_applicable")
VAGUE_NAMES = ("value", "score", "result", "pass", "outputs", "scores")


def recorded(
    column: str,
    scale: Sequence[float] = (0, 1),
    threshold: float | None = None,
    name: str | None = None,
    *,
    higher_is_better: bool = True,
    reason: str | None = None,
) -> dict[str, Any]:
    """An evaluator that reads its scores from a column: numbers on `scale`, or words such as pass and fail.

    The middle of the scale passes by default. `reason` names a column of explanations.
    """
    telling = [step for step in re.split("[./]", column) if step not in VAGUE_NAMES and not step.isdecimal()]
    parameters = {"scale": list(scale), "higher_is_better": higher_is_better}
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
            return f"the score is neither a number nor a word such as pass or fail.{fields}"
        if found is not None and not self.low <= found <= self.high:
            return f"the score is outside {self.low:g} to {self.high:g}. Give its scale, as in scale=(1, 5)."
        return None

    def score(self, score: Any = None, reason: str = "") -> Verdict:
        if (found := self._score(score)) is None:
            raise LookupError("the data holds no score for this row")
        return Verdict(found, reason=reason)

    def _score(self, value: Any) -> float | None:
        word = text(value).strip().casefold()
        if is_blank(value) or word in NO_SCORE:
            return None
        if word in ("true", "false", "yes", "no"):  # of a lower-is-better check, true is the fault that it found
            return self.high if VERDICTS[word] else self.low
        if word in VERDICTS:
            return self.high if VERDICTS[word] == self.spec.higher_is_better else self.low
        return (self.low + self.high) / 2 if word == "p" else float(word)
