"""A gate's rules, as typed, and those that could never be tested."""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from evalkit.dataset import Dataset
from evalkit.dataset.fields import folded
from evalkit.dataset.groups import group_text, groups_in, with_objects_opened
from evalkit.dataset.inputs import label
from evalkit.dataset.spending import spending_question
from evalkit.dataset.trials import trials_in
from evalkit.display.wording import did_you_mean, listed, sentences
from evalkit.errors import InputError
from evalkit.results.spending import QUANTITIES, STATISTIC
from evalkit.results.summary import measure_named, scale_of
from evalkit.results.units import Rows, questions_in
from evalkit.stats.intervals import Units
from evalkit.stats.significance import rows_to_clear
from evalkit.store.records import Measure

RULE = re.compile(
    r"(?:(?P<name>[^.<>=]+)\.)?(?P<statistic>[^.<>=]+?)\s*(?P<sign>[<>]=?)\s*(?P<bar>-?\d*\.?\d+)\s*(?P<percent>%?)"
)
SIGNS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
STATISTICS = ("pass_rate", "mean")
OF_TRIALS = re.compile(r"pass([@^])([1-9]\d*)")
WHERE = re.compile(r"(?i)(.*?)\s+where\s+(.+?)\s*==?\s*(.+)")
LONGEST_SHOWN = 40  # characters of a setting; a longer one may be a prompt, which is row text


@dataclass(frozen=True)
class Rule:
    evaluator: str  # empty where a rule on trials is about passing every evaluator
    statistic: str
    sign: str
    bar: float
    is_on_spending: bool = False  # `evaluator` is then latency, cost or tokens
    where: tuple[tuple[str, str], ...] = ()  # the column and the value that its rows have
    shown: tuple[tuple[str, str], ...] = ()  # the same, with a stand-in for a value that may be row text

    def holds(self, value: float) -> bool:
        return bool(SIGNS[self.sign](value, self.bar))

    def __str__(self) -> str:
        rule = f"{self.evaluator}.{self.statistic} {self.sign} {self.bar:g}".removeprefix(".")
        conditions = " and ".join(f"{column} = {value}" for column, value in self.shown)
        return f"{rule} where {conditions}" if conditions else rule

    def on(self, column: str, value: str, shown: str) -> "Rule":
        return replace(self, where=(*self.where, (column, value)), shown=(*self.shown, (column, shown)))

    def covers(self, data: Dataset) -> list[bool]:
        return rows_where(self.where, data)

    def for_each(self, settings: Iterable[str], data: Dataset) -> list["Rule"]:
        """A rate over several filters or prompts is that of none of them, so each has to meet the rule."""
        rules = [self]
        for column in [column for column in settings if folded(column) not in [folded(own) for own, _ in self.where]]:
            values = dict.fromkeys(group_text(column, cell) for cell in data.values(column))
            shown = {one: one if len(one) <= LONGEST_SHOWN else f"#{n}" for n, one in enumerate(values, 1)}
            rules = [rule.on(column, value, shown[value]) for rule in rules for value in values]
        return [rule for rule in rules if any(rule.covers(data))] or [self]


def rows_where(conditions: Iterable[tuple[str, str]], data: Dataset) -> list[bool]:
    """Whether each row has these values in these columns. Letter case does not matter, and each tag counts."""
    inside = [True] * len(data)
    for column, value in conditions:
        cells = [group_text(column, cell) for cell in data.values(data.field(column))]
        matching = {cell for cell in set(cells) if label(value) in map(label, [cell, *groups_in(cell)])}
        inside = [so_far and cell in matching for so_far, cell in zip(inside, cells, strict=True)]
    return inside


def unreachable(rules: Iterable[Rule], rows: int, confidence: float) -> list[str]:
    """Rules that even a perfect run of this size could not pass."""
    problems = []
    for rule in rules:
        if rule.statistic == "pass_rate" and rule.sign.startswith(">") and rule.bar > 0:
            needed = rows_to_clear(Units.of([1.0]), 0, rule.bar, confidence)
            if needed is None or needed > rows:
                cure = f"needs {needed:,} rows, and there are {rows:,}" if needed else "cannot prove it"
                fault = f"Gate rule '{rule}' cannot pass at confidence {confidence:g}"
                problems.append(f"{fault}: even a perfect run {cure}.")
    return problems


def parse_rules(texts: Iterable[str], measures: Mapping[str, Measure]) -> list[Rule]:
    """A rule that names no evaluator applies to each. Raises InputError with every fault."""
    rules, problems = [], []
    for text in texts:
        try:
            rules += _parse(text, measures)
        except InputError as error:
            problems.append(f"Gate rule {text!r}: {error}")
    if problems:
        raise InputError(*problems)
    return rules


def refuse_untestable(rules: Iterable[Rule], rows: Rows, is_generated: bool) -> None:
    """A rule on no rows, on trials that the data lacks, or on a figure whose column or unit is in doubt."""
    data, _, roles = rows
    for rule in rules:
        fault = ""
        if rule.where:
            fault = _why_empty(rule, replace(data, rows=with_objects_opened(data.rows, roles.values()) or data.rows))
        if match := OF_TRIALS.fullmatch(rule.statistic):
            most = max(Counter(questions_in(rows, trials_in(data, roles))).values())
            if most < int(match[2]):
                fault = f"No question has more trials than {most}. Use repeats=, or a column named trial."
        if rule.is_on_spending and not is_generated:
            fault = fault or spending_question(data, roles, rule.evaluator)
        if fault:
            raise InputError(sentences(f"Gate rule '{rule}':", fault))


def _why_empty(rule: Rule, data: Dataset) -> str:
    [(column, value)] = rule.where
    if not (field := data.find_field(column)):
        return data.lacks(column)
    if any(rule.covers(data)):
        return ""
    held = list(dict.fromkeys(name for cell in data.values(field) for name in groups_in(group_text(column, cell))))
    return f"No row has {value!r} in {column!r}.{did_you_mean(value, held)} It holds: {listed(held, 10)}."


def _parse(text: str, measures: Mapping[str, Measure]) -> list[Rule]:
    if sliced := WHERE.fullmatch(str(text).strip()):
        column, value = (part.strip("'\"") for part in sliced.group(2, 3))
        return [rule.on(column, value, value) for rule in _parse(sliced[1], measures)]
    match = RULE.fullmatch(str(text).strip())
    if not match:
        raise InputError('It cannot be read. Write it like "groundedness.pass_rate >= 0.8" or "violence.mean <= 1".')
    name, statistic = match["name"], match["statistic"]
    if name is None and statistic in QUANTITIES and statistic not in measures:
        raise InputError(f"It must say what to test, such as {statistic}.p95 or {statistic}.total.")
    if name is None and statistic in measures:
        raise InputError(f"It must say what to test: {statistic}.pass_rate or {statistic}.mean.")
    bar = round(float(match["bar"]) / (100 if match["percent"] else 1), 12)
    if name in QUANTITIES and not (name in measures and statistic in STATISTICS):
        if not STATISTIC.fullmatch(statistic) or match["percent"]:
            example = f"{name}.p95 <= 2"
            raise InputError(f"A rule holds the total, mean, max or a percentile of {name} to a number: {example}.")
        return [Rule(name, statistic, match["sign"], bar, is_on_spending=True)]
    if OF_TRIALS.fullmatch(statistic):
        if not 0 <= bar <= 1:
            raise InputError(f"{statistic} runs from 0 to 1. Write a rate as 0.8 or 80%.")
        return [Rule(measure_named(name, measures).name if name else "", statistic, match["sign"], bar)]
    if statistic not in STATISTICS:
        raise InputError(
            f"A rule tests pass_rate, mean, pass^K or pass@K, not {statistic!r}.{did_you_mean(statistic, STATISTICS)}"
        )
    rules = [Rule(each, statistic, match["sign"], bar) for each in ([name] if name else measures)]
    for rule in rules:
        low, high = scale_of(measure_named(rule.evaluator, measures), statistic)
        if not low <= bar <= high:
            advice = " Write a rate as 0.8 or 80%." if statistic == "pass_rate" else ""
            raise InputError(f"{rule.evaluator}.{statistic} runs from {low:g} to {high:g}.{advice}")
    return rules
