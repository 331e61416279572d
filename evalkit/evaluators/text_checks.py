"""Yes-or-no checks on text: `regex_match` and the `string_check` grader."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from evalkit.dataset.conversation import said
from evalkit.dataset.slots import fill
from evalkit.errors import InputError
from evalkit.evaluators.base import Evaluator, Inputs, Verdict
from evalkit.evaluators.catalogue import Spec

REFERENCE = "{{ground_truth}}"
OPERATIONS: dict[str, tuple[Callable[[str, str], bool], str, str]] = {
    "eq": (operator.eq, "equals", "differs from"),
    "ne": (operator.ne, "differs from", "equals"),
    "like": (operator.contains, "contains", "does not contain"),
    "ilike": (lambda text, part: part.casefold() in text.casefold(), "contains", "does not contain"),
}


class StringCheck(Evaluator):
    def __init__(self, spec: Spec, parameters: Mapping[str, Any]) -> None:
        super().__init__(spec, parameters)
        self.operation = self._one_of("operation", OPERATIONS)

    def read(self, inputs: Inputs) -> Inputs:
        """The two templates, filled from the row."""
        texts = {reference: said(value) for reference, value in inputs.items()}
        return {name: fill(str(self.parameters[name]), texts) for name in ("input", "reference")}

    def score(self, input: str, reference: str) -> Verdict:
        holds, yes, no = OPERATIONS[self.operation]
        passed = holds(input, reference)
        return Verdict(passed=passed, reason=f"The text {yes if passed else no} the reference.")


class RegexMatch(Evaluator):
    def __init__(self, spec: Spec, parameters: Mapping[str, Any]) -> None:
        super().__init__(spec, parameters)
        given = parameters["patterns"]
        self.patterns = patterns = [given] if isinstance(given, str) else given
        if not isinstance(patterns, list) or not patterns or not all(isinstance(p, str) and p for p in patterns):
            raise InputError(f"has the patterns {patterns!r}. Give a list of regular expressions, none of them empty.")
        for pattern in patterns:
            try:
                re.compile(pattern.replace(REFERENCE, "x"))
            except re.error as error:
                raise InputError(f"has the pattern {pattern!r}, which is not a regular expression: {error}.") from None
            if REFERENCE in pattern:
                self.spec = replace(spec, needs=[["response", "ground_truth"]])

    def score(self, response: str, ground_truth: str = "") -> Verdict:
        for pattern in self.patterns:
            if re.search(pattern.replace(REFERENCE, re.escape(ground_truth)), response):
                return Verdict(passed=True, reason=f"The answer matches {pattern}")
        return Verdict(passed=False, reason="No pattern matches the answer.")
