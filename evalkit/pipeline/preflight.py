"""Refuse, before anything is spent, the gates and comparisons that could not be applied afterwards."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from evalkit.comparison.decision import margins_of
from evalkit.comparison.paired_runs import shared_measures
from evalkit.comparison.pairing import OTHER_IDS, pair_rows, why_none_pair
from evalkit.comparison.standard import Standard
from evalkit.dataset.spending import spending_fields
from evalkit.display.wording import advised, counted, sentences
from evalkit.errors import InputError, gathered
from evalkit.files import user_path
from evalkit.pipeline.check import Check
from evalkit.results.labels import refuse_older_labels
from evalkit.results.rules import Rule, parse_rules, refuse_untestable, unreachable
from evalkit.results.run import load_run, with_thresholds
from evalkit.results.summary import measure_named
from evalkit.results.units import Rows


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
        gated = rivals if rivals and not baseline else list(checks.values())
        problems += _unmeasured(rules, gated)
        for each in gated:
            refuse_untestable(rules, Rows(each.data, each.ids, each.roles), bool(each.variant))
        if standard.confidence:
            rows = max(len(each.sample or each.ids) for each in checks.values())
            problems += unreachable(rules, rows, standard.confidence)
    with gathered(problems):
        with_thresholds(measures, standard.pass_marks)
    with gathered(problems):
        margins_of(standard.margin, measures)
    for rival in rivals:
        problems += _unpaired(check.data.name, Rows(check.data, check.ids, check.roles), rival)
    if baseline:
        with gathered(problems):
            earlier = load_run(baseline)
            by = [column for column in by if not earlier.data.find_field(column)]  # either run may have the column
            home = earlier.path.resolve().parent if rivals else earlier.path.resolve()
            if run_dir and user_path(run_dir).resolve() == home:
                problems.append(f"The baseline and the run are one folder, {baseline}. Give the run its own.")
            problems += _unpaired("the baseline", Rows(earlier.data, list(earlier.rows), earlier.manifest.roles), check)
            shared_measures(earlier.measures, measures)
    columns = filter(None, [*by, standard.cluster])
    problems += [check.data.lacks(column) for column in columns if not check.data.find_field(column)]
    for name, source in (labels or {}).items():
        with gathered(problems):
            measure_named(name, measures)
            having = [each for each in checks.values() if each.data.find_field(source)]
            for each in having:
                refuse_older_labels(each.data, each.data.field(source), each.variant)
            if not having and not user_path(source).is_file():
                problems.append(f"The labels for {name} are in no file of that name. {check.data.lacks(source)}")
    if problems:
        raise InputError(*problems)


def _unpaired(other_name: str, other: Rows, check: Check) -> Iterator[str]:
    """A comparison in which most rows cannot pair would be paid for and settle nothing."""
    ours = Rows(check.data, check.ids, check.roles)
    rows = pair_rows(other, ours)
    name, shared, changed = check.data.name, len(rows.shared), len(rows.changed)
    if not shared:
        yield sentences(f"{name} shares no row with {other_name}.", why_none_pair(other, ours, rows))
    elif changed > shared / 2:
        yield sentences(f"Of {counted(shared, 'row')} of {name}, {changed:,} differ in {other_name}.", OTHER_IDS)


def _unmeasured(rules: Iterable[Rule], checks: Sequence[Check]) -> Iterator[str]:
    """Rules on latency or cost that no run could pass, for want of the figure."""
    generated = [check for check in checks if check.variant or check.data.generation]
    recorded = [figure for check in checks if not check.variant for figure in spending_fields(check.data, check.roles)]
    # A function may hand back its own cost.
    may_cost = [check for check in generated if check.variant.get("prices") or not check.variant.get("is_model")]
    for rule in [rule for rule in rules if rule.is_on_spending]:
        if any(rule.evaluator in figure for figure in recorded):
            continue
        if not generated:
            yield f"Gate rule '{rule}' is about generating the answers, of which the file has no record."
        elif rule.evaluator == "cost" and not may_cost:
            yield advised("give_prices", rule=rule)
