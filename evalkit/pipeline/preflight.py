"""Refuse, before anything is spent, the gates and comparisons that could not be applied afterwards."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from evalkit.comparison.calibration import refuse_others_labels
from evalkit.comparison.decision import margins_of
from evalkit.comparison.pairing import ASKED, HOW_ROWS_PAIR, OTHER_IDS, asked_differently, shared_measures
from evalkit.comparison.ranking import Standard
from evalkit.dataset import Dataset
from evalkit.dataset.repeats import questions_of
from evalkit.display.wording import counted
from evalkit.errors import InputError, gathered
from evalkit.files import user_path
from evalkit.planning.check import Check
from evalkit.results.gate import Rule, parse_rules, unreachable
from evalkit.results.run import load_run, with_thresholds
from evalkit.results.summary import measure_named


def refuse_unusable(
    checks: Mapping[str, Check],
    standard: Standard,
    run_dir: str = "",
    baseline: str = "",
    labels: Mapping[str, str] | None = None,
) -> None:
    """Raises InputError with every problem that the analysis of this run, or of these variants, would meet."""
    check, *rivals = checks.values()
    measures = {step.measure.name: step.measure for step in check.steps}
    by = list(standard.by)
    problems: list[str] = []
    with gathered(problems):
        rules = parse_rules(standard.gates, measures)
        problems += _unmeasured(rules, rivals if rivals and not baseline else checks.values())
        if standard.confidence:
            rows = max(len(each.sample or each.ids) for each in checks.values())
            problems += unreachable(rules, rows, standard.confidence)
    with gathered(problems):
        with_thresholds(measures, standard.pass_marks)
    with gathered(problems):
        margins_of(standard.margin, measures)
    for rival in rivals:
        problems += _unpaired(_side(check), _side(rival))
    if baseline:
        with gathered(problems):
            earlier = load_run(baseline)
            by = [column for column in by if not earlier.data.find_field(column)]  # either run may have the column
            home = earlier.path.resolve().parent if rivals else earlier.path.resolve()
            if run_dir and user_path(run_dir).resolve() == home:
                problems.append(f"The baseline and the run are one folder, {baseline}. Give the run its own.")
            theirs = _Side("the baseline", earlier.data, earlier.manifest.roles, list(earlier.questions.values()))
            problems += _unpaired(theirs, _side(check))
            shared_measures(earlier.measures, measures)
    for column in filter(None, [*by, standard.cluster]):
        problems += [check.data.lacks(column)] if not check.data.find_field(column) else []
    with gathered(problems):
        refuse_others_labels(labels or {}, bool(rivals), check.variant, check.data)
    for name, source in (labels or {}).items():
        with gathered(problems):
            measure_named(name, measures)
        if not (check.data.find_field(source) or user_path(source).is_file()):
            problems.append(f"The labels for {name} are in no file of that name. {check.data.lacks(source)}")
    if problems:
        raise InputError(*problems)


class _Side(NamedTuple):
    name: str
    data: Dataset
    roles: Mapping[str, str]
    questions: list[str]  # for each row, its id without repeats

    def values(self, role: str) -> dict[str, Any]:
        return dict(zip(self.questions, self.data.values(self.roles[role]), strict=True))


def _side(check: Check) -> _Side:
    return _Side(check.data.name, check.data, check.roles, questions_of(check.data, check.ids))


def _unpaired(old: _Side, new: _Side) -> Iterator[str]:
    """A comparison in which most rows cannot pair would be paid for and settle nothing."""
    shared = set(old.questions) & set(new.questions)
    roles = ASKED & old.roles.keys() & new.roles.keys()
    changed = asked_differently(shared, [(old.values(role), new.values(role)) for role in roles])
    if not shared:
        yield f"{new.name} shares no row with {old.name}. {HOW_ROWS_PAIR}"
    elif 2 * len(changed) > len(shared):
        yield f"Of {counted(len(shared), 'row')} of {new.name}, {len(changed):,} differ in {old.name}. {OTHER_IDS}"


def _unmeasured(rules: Iterable[Rule], checks: Iterable[Check]) -> Iterator[str]:
    """Rules on latency or cost that no run could pass, for want of the figure."""
    generated = [check for check in checks if check.variant or check.data.generation]
    # A function may hand back its own cost.
    may_cost = [check for check in generated if check.variant.get("prices") or not check.variant.get("is_model")]
    for rule in [rule for rule in rules if rule.is_on_spending]:
        if not generated:
            yield f"Gate rule '{rule}' is about generating the answers, of which the file has no record."
        elif rule.evaluator == "cost" and not may_cost:
            yield f"Gate rule '{rule}' needs the prices of the model that answers: prices= (--target-prices IN,OUT)."
