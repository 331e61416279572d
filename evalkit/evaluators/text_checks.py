"""Yes-or-no checks on text: `regex_match` and the `string_check` grader."""

import operator
import re
from collections.abc import Callable, Sequence

from evalkit.evaluators.base import Verdict

REFERENCE = "{{ground_truth}}"
OPERATIONS: dict[str, tuple[Callable[[str, str], bool], str, str]] = {
    "eq": (operator.eq, "equals", "differs from"),
    "ne": (operator.ne, "differs from", "equals"),
    "like": (operator.contains, "contains", "does not contain"),
    "ilike": (lambda text, part: part.casefold() in text.casefold(), "contains", "does not contain"),
}


def string_check(text: str, reference: str, operation: str) -> Verdict:
    holds, yes, no = OPERATIONS[operation]
    passed = holds(text, reference)
    return Verdict(passed=passed, reason=f"The text {yes if passed else no} the reference.")


def regex_match(response: str, patterns: Sequence[str], ground_truth: str = "") -> Verdict:
    for pattern in patterns:
        if re.search(pattern.replace(REFERENCE, re.escape(ground_truth)), response):
            return Verdict(passed=True, reason=f"The answer matches {pattern}")
    return Verdict(passed=False, reason="No pattern matches the answer.")


def pattern_problem(patterns: object) -> str | None:
    if not isinstance(patterns, list) or not patterns or not all(isinstance(p, str) and p for p in patterns):
        return f"has the patterns {patterns!r}. Give a list of regular expressions, none of them empty."
    for pattern in patterns:
        try:
            re.compile(pattern.replace(REFERENCE, "x"))
        except re.error as error:
            return f"has the pattern {pattern!r}, which is not a regular expression: {error}."
    return None
