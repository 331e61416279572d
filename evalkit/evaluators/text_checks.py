"""Yes-or-no checks on text: `regex_match`, `label_match` and the `string_check` grader."""

import itertools
import operator
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from evalkit.dataset.inputs import as_text, bare, label, references, with_spellings
from evalkit.dataset.slots import SLOT, fill, references_in, slot
from evalkit.display.wording import Finding, advised, sentences
from evalkit.errors import InputError
from evalkit.evaluators.base import Alternatives, Evaluator, Inputs, Verdict

REFERENCE = "{{ground_truth}}"
IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")  # 1 1/2 is not 11/2
BETWEEN_CHOICES = re.compile(r"[,;、\n]| and |(?<=\b\w)[ /・と]+(?=\w\b)")
# Each operation's test, and the kinds of reason for a pass and for a failure.
OPERATIONS: dict[str, tuple[Callable[[str, str], bool], str, str]] = {
    "eq": (operator.eq, "text_equals", "text_differs"),
    "ne": (operator.ne, "text_differs", "text_equals"),
    "like": (operator.contains, "text_contains", "text_lacks"),
    "ilike": (lambda text, part: part.casefold() in text.casefold(), "text_contains", "text_lacks"),
}


class StringCheck(Evaluator):
    verbatim = takes_text = True

    def configure(self) -> None:
        self.operation = self._one_of("operation", OPERATIONS)
        text, reference = str(self.parameters["input"]), str(self.parameters["reference"])
        if unfilled := [name for name in SLOT.findall(f"{text} {reference}") if not references_in(slot(name))]:
            raise InputError(f"has {slot(unfilled[0])}, which names no column. Write {slot('item.' + unfilled[0])}.")
        if text == reference or (not reference and "like" in self.operation):
            raise InputError(f"has the reference {reference!r}, so every row would end alike. Give it another.")

    def read(self, inputs: Inputs) -> Inputs:
        """The two templates, filled from the row: the reference once for each acceptable answer."""
        texts = {name: as_text(name, value, verbatim=True) for name, value in inputs.items()}
        text, template = fill(str(self.parameters["input"]), texts), str(self.parameters["reference"])
        slots = [name for name in dict.fromkeys(references_in(template)) if name in inputs]
        choices = [with_spellings(references(inputs[name], verbatim=True)) or [texts[name]] for name in slots]
        if text.lstrip().startswith("["):  # the answer is a list itself
            choices = [
                [*each, inputs[name]] if isinstance(inputs[name], str) else each
                for name, each in zip(slots, choices, strict=True)
            ]
        filled = [fill(template, dict(zip(slots, each, strict=True))) for each in itertools.product(*choices)]
        return {"input": text, "acceptable": filled}

    def score(self, input: str, acceptable: list[str]) -> Verdict:
        holds, yes, no = OPERATIONS[self.operation]
        passed = (all if self.operation == "ne" else any)(holds(input, reference) for reference in acceptable)
        return Verdict(passed=passed, reason=Finding(yes if passed else no))


class RegexMatch(Evaluator):
    verbatim = True

    def configure(self) -> None:
        given = self.parameters["patterns"]
        patterns = [given] if isinstance(given, str) else given
        if not isinstance(patterns, list) or not patterns or not all(isinstance(p, str) and p for p in patterns):
            raise InputError(f"has the patterns {patterns!r}. Give a list of regular expressions, none of them empty.")
        spellings = dict.fromkeys(["ground_truth", "item.ground_truth"], REFERENCE)
        self.patterns = [fill(pattern, spellings) for pattern in patterns]
        for pattern in self.patterns:
            try:
                re.compile(pattern.replace(REFERENCE, "x"))
            except re.error as error:
                raise InputError(f"has the pattern {pattern!r}, which is not a regular expression: {error}.") from None
            if not re.search(r"[$^]|\(\?<?[=!]|\\[ABZb]", pattern) and re.search(pattern, ""):
                raise InputError(f"has the pattern {pattern!r}, which matches every answer. Make it need some text.")
            if REFERENCE in pattern:
                self.spec = replace(self.spec, needs=[["response", "ground_truth"]])

    def score(self, response: str, ground_truth: str = "") -> Verdict:
        for pattern in self.patterns:
            if re.search(pattern.replace(REFERENCE, re.escape(ground_truth)), response):
                return Verdict(passed=True, reason=Finding("pattern_matches", pattern=pattern))
        return Verdict(passed=False, reason=Finding("no_pattern_matches"))


class LabelMatch(Evaluator):
    """Passes when the answer is the reference label.

    It ignores case, width, spaces that part no digits, a final full stop, and quotes, brackets or Markdown round the
    whole label. 7.0 is 7. Every other symbol counts. Of a list of references, `references="any"` accepts any one, and
    "all" needs the answer to give each and no other. Left unsaid it is "any", but a list that may mean all is refused.
    """

    version = "2"

    def configure(self) -> None:
        self.references = "references" in self.parameters and self._one_of("references", ("any", "all"))

    def read(self, inputs: Inputs) -> Inputs:
        """Where all the references are wanted, each side becomes one label: its choices in order."""
        read = super().read(inputs)
        if self.references == "all":
            return {name: ", ".join(sorted(_choices(inputs[name]))) for name in read}
        return read

    def refusal(self, inputs: Inputs) -> str | None:
        if self.references or not isinstance(inputs["ground_truth"], Alternatives):
            return None
        listed = set(map(label, inputs["ground_truth"]))
        are_options = len(listed) > 1 and all(len(each) == 1 and each <= "ン" for each in listed)  # and not kanji
        chosen = set() if label(inputs["response"]) in listed else _choices(inputs["response"])
        chooses_several = len(chosen & listed) > max(1, len(chosen) / 2)
        if are_options or chooses_several:
            fault = "the ground_truth is a list, which may mean any one of its labels or all of them."
            return sentences(fault, advised("any_or_all"))
        return None

    def grade(self, /, **inputs: Any) -> Verdict:
        if why := self.refusal(inputs):  # the check could not see a generated answer
            raise LookupError(why)
        return super().grade(**inputs)

    def score(self, response: str, ground_truth: str) -> Verdict:
        given, expected = label(response), label(ground_truth)
        passed = IDLE_SPACE.sub("", given) == IDLE_SPACE.sub("", expected)
        shown = {"given": repr(given)[:80], "expected": repr(expected)[:80]}
        reason = Finding("right_label" if passed else "wrong_label", **shown)
        labels = {"expected_label": expected, "given_label": expected if passed else given[:80]}
        return Verdict(passed=passed, reason=reason, details=labels)


def _choices(value: Any) -> set[str]:
    """The labels in a list, or in text such as "a, c"."""
    parts = (part for each in references(value) for part in BETWEEN_CHOICES.split(bare(each).strip("[]")))
    return set(map(label, parts)) - {""}
