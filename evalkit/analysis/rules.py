"""Gate rules, read as typed."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from evalkit.errors import InputError, did_you_mean, listed
from evalkit.results.result import Measure

RULE = re.compile(
    r"(?:(?P<name>[^.<>=]+)\.)?(?P<statistic>[^.<>=]+?)\s*(?P<sign>[<>]=?)\s*(?P<bar>-?\d*\.?\d+)\s*(?P<percent>%?)"
)
SIGNS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
STATISTICS = ("pass_rate", "mean")


@dataclass(frozen=True)
class Rule:
    evaluator: str
    statistic: str
    sign: str
    bar: float

    def holds(self, value: float) -> bool:
        return bool(SIGNS[self.sign](value, self.bar))

    def __str__(self) -> str:
        return f"{self.evaluator}.{self.statistic} {self.sign} {self.bar:g}"


def parse_rules(texts: Iterable[str], measures: Mapping[str, Measure]) -> list[Rule]:
    """A rule that names no evaluator applies to each. Raises InputError with every fault."""
    rules, problems = [], []
    for text in texts:
        try:
            rules += _parse(text, measures)
        except InputError as error:
            problems.append(f"Gate rule {text!r} {error}")
    if problems:
        raise InputError(*problems)
    return rules


def refuse_bad_options(confidence: float | None = None, max_skipped: float = 0, margin: float = 0) -> None:
    if confidence is not None and not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and under 1, such as 0.95; found {confidence!r}.")
    for name, share in {"max_skipped": max_skipped, "margin": margin}.items():
        if not 0 <= share <= 1:
            raise InputError(f"{name} is a share from 0 to 1, such as 0.05; found {share!r}.")


def _parse(text: str, measures: Mapping[str, Measure]) -> list[Rule]:
    match = RULE.fullmatch(str(text).strip())
    if not match:
        raise InputError('cannot be read. Write it like "groundedness.pass_rate >= 0.8" or "violence.mean <= 1".')
    name, statistic = match["name"], match["statistic"]
    if name is None and statistic in measures:
        raise InputError(f"must say what to test: {statistic}.pass_rate or {statistic}.mean.")
    if name is not None and name not in measures:
        raise InputError(
            f"names no evaluator of this run.{did_you_mean(name, measures)} It has: {listed(list(measures))}."
        )
    if statistic not in STATISTICS:
        raise InputError(f"tests {statistic!r}; a rule tests pass_rate or mean.{did_you_mean(statistic, STATISTICS)}")
    bar = round(float(match["bar"]) / (100 if match["percent"] else 1), 12)
    rules = [Rule(each, statistic, match["sign"], bar) for each in ([name] if name else measures)]
    for rule in rules:
        measure = measures[rule.evaluator]
        low, high = (0, 1) if statistic == "pass_rate" else (measure.low, measure.high)
        if low is not None and high is not None and not low <= bar <= high:
            advice = " Write a rate as 0.8 or 80%." if statistic == "pass_rate" else ""
            raise InputError(
                f"compares with {bar:g}, but {rule.evaluator}.{statistic} runs from {low:g} to {high:g}.{advice}"
            )
    return rules
