"""Gates: rules read as typed, and tested on a run. Lost rows can block a pass, and never earn one."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from operator import countOf
from typing import Literal, get_args

import pandas as pd

from evalkit.display import blocks, tables
from evalkit.display.wording import Finding, say
from evalkit.errors import GateError, InputError
from evalkit.results.labels import AT_RANDOM, IN_PAIRS, Label
from evalkit.results.reliability import chance_range
from evalkit.results.rules import Rule
from evalkit.results.spending import statistic_of, timed_outcome
from evalkit.results.summary import corrected_rate, estimate, lost_rows, mean_of, value_range
from evalkit.stats.intervals import bounded_interval
from evalkit.store.records import LOST, Measure

GateOutcome = Literal["fail", "inconclusive", "pass"]  # from worst to best


@dataclass(frozen=True)
class RuleResult:
    rule: str
    outcome: GateOutcome
    value: float  # with lost rows counted against the rule
    low: float
    high: float
    findings: list[Finding]
    lost_rows: str = ""  # their ids and causes; a cause may quote row text

    @property
    def reason(self) -> str:
        return say("{all:sentences}", all=self.findings)

    def adding(self, finding: Finding, outcome: GateOutcome | None = None) -> "RuleResult":
        return replace(self, findings=[*self.findings, finding], outcome=outcome or self.outcome)


@dataclass(frozen=True, repr=False)
class Gate(blocks.Shown):
    """The answer of `Run.gate`. It is true only if every rule passed."""

    rules: list[RuleResult]

    @property
    def outcome(self) -> GateOutcome:
        """The worst of the rules' outcomes: "fail", "inconclusive" or "pass"."""
        return min((rule.outcome for rule in self.rules), key=get_args(GateOutcome).index)

    @property
    def passed(self) -> bool:
        """An inconclusive gate has not passed."""
        return self.outcome == "pass"

    @property
    def reason(self) -> str:
        """A line for each rule, which names any rows without a result."""
        return "\n".join(
            f"{rule.rule}: {rule.outcome}. {rule.reason}" + (f" Rows {rule.lost_rows}" if rule.lost_rows else "")
            for rule in self.rules
        )

    def to_frame(self) -> pd.DataFrame:
        """A line for each rule."""
        columns = ["rule", "outcome", "value", "low", "high", "reason", "lost_rows"]
        return pd.DataFrame({key: getattr(rule, key) for key in columns} for rule in self.rules).set_index("rule")

    def lines(self) -> tables.Lines:
        """The rules as a table for people, with no row text."""
        return [
            {say("rule"): rule.rule, say("outcome"): blocks.badge(rule.outcome), say("why"): rule.reason}
            for rule in self.rules
        ]

    def raise_unless_passed(self) -> None:
        """Raise GateError with the reason."""
        if not self.passed:
            raise GateError(self.reason)

    def __bool__(self) -> bool:
        return self.passed

    def _view(self) -> blocks.Block:
        title = f"Gate: {self.outcome}"
        lost = dict.fromkeys(f"No result for rows {rule.lost_rows}" for rule in self.rules if rule.lost_rows)
        card = blocks.card(title, [blocks.table(self.lines())], map(blocks.private, lost), self.outcome)
        return blocks.Block(card.html, f"{title}\n{self.reason}")


@dataclass(frozen=True)
class Terms:
    """What a run's rules are tested on, besides the results."""

    clusters: pd.Series | None
    confidence: float | None
    max_skipped: float
    on_sample: bool  # its rate only estimates that of all the rows, so the interval has to clear the bar
    has_unversioned: bool  # repeating the call would ask a function with no version afresh on every row
    unanswered: int  # questions of its experiment that its file has no row for


def apply_rule(
    rule: Rule, results: pd.DataFrame, measure: Measure, terms: Terms, labels: Mapping[str, Label]
) -> RuleResult:
    counted = results[results["outcome"] != "skipped"]
    if counted.empty:
        return RuleResult(str(rule), "inconclusive", math.nan, math.nan, math.nan, [Finding("every_row_skipped")])
    result = _by_the_judge(rule, counted, measure, terms)
    labels = {row_id: label for row_id, label in labels.items() if row_id in counted.index}
    if labels and rule.statistic == "pass_rate":
        return _by_people(result, rule, counted, measure, terms, labels)
    return unless_contradicted(result, counted, measure, terms, labels)


def with_what_is_unseen(result: RuleResult, outcomes: Collection[str], terms: Terms) -> RuleResult:
    """Too many skipped rows, or questions with no answer, leave any rule on scores in doubt."""
    if 0 < (skipped := countOf(outcomes, "skipped")) < len(outcomes):
        result = result.adding(Finding("skipped", count=skipped, rows=len(outcomes)))
        if skipped / len(outcomes) > terms.max_skipped:
            result = result.adding(Finding("too_many_skipped", max_skipped=terms.max_skipped), "inconclusive")
    if terms.unanswered and result.outcome == "pass":
        result = result.adding(Finding("questions_unanswered", questions=terms.unanswered), "inconclusive")
    return result


def _by_the_judge(rule: Rule, counted: pd.DataFrame, measure: Measure, terms: Terms) -> RuleResult:
    confidence = terms.confidence or (0.95 if terms.on_sample else None)
    rows, level = len(counted), confidence or 0.95
    least, most = (mean_of(values) for values in value_range(counted, measure, rule.statistic))
    _, low, high = estimate(counted, measure, rule.statistic, terms.clusters, level)
    value = least if rule.sign.startswith(">") else most
    met = [rule.holds(end) for end in ((low, high) if confidence else (least, most))]
    outcome: GateOutcome = "pass" if all(met) else "fail"

    kind = "pass_rate" if rule.statistic == "pass_rate" else "mean"
    if math.isnan(low):
        kind = "unbounded_mean" if math.isfinite(value) else "unknown_mean"
    findings = [Finding(kind, value=value, rows=rows, level=level, low=low, high=high)]
    counts = counted["outcome"].value_counts()
    if lost := [Finding(cause, count=counts[cause], rows=rows) for cause in LOST if cause in counts]:
        findings.append(Finding("incomplete", causes=lost))
    if confidence and math.isnan(low):
        outcome = "inconclusive"
        findings.append(Finding("no_interval"))
    elif any(met) and not all(met):
        outcome = "inconclusive"
        retry = "retry_lost_with_resume" if terms.has_unversioned else "retry_lost"
        findings.append(Finding("spans_bar" if confidence else retry))
    if terms.on_sample and outcome == "inconclusive":
        findings.append(Finding("only_a_sample"))
    return RuleResult(str(rule), outcome, value, low, high, findings, lost_rows(counted))


def _by_people(
    judged: RuleResult, rule: Rule, counted: pd.DataFrame, measure: Measure, terms: Terms, labels: Mapping[str, Label]
) -> RuleResult:
    """A random sample of labels decides if it can. Any labels can put the judge's outcome in doubt."""
    chosen, sample = _best_sample(labels)
    value, low, high = corrected_rate(counted, sample, terms.clusters, terms.confidence or 0.95)
    result, met = judged, [rule.holds(low), rule.holds(high)]
    if math.isnan(value):
        sample = {}
    else:
        result = judged.adding(Finding("rate_by_labels", rows=len(sample), value=value, low=low, high=high))
        if chosen == AT_RANDOM and met[0] == met[1]:  # a comparison's draw leans to disputed answers, so never decides
            return result.adding(Finding("labels_decide"), "pass" if all(met) else "fail")
        judges_rate = estimate(counted, measure, "pass_rate", None)[0]
        agree = low <= judges_rate <= high and rule.holds(value) == (judged.outcome == "pass")
        if judged.outcome != "inconclusive" and not agree:
            return result.adding(Finding("labels_contradict"), "inconclusive")

    picked = {key: "pass" if label.passed else "fail" for key, label in labels.items() if key not in sample}
    outcomes = counted["outcome"].mask(counted.index.isin(picked), counted.index.to_series().map(picked))
    again = _by_the_judge(rule, counted.assign(outcome=outcomes), measure, terms)
    if judged.outcome not in ("inconclusive", again.outcome):
        overruled = int((outcomes != counted["outcome"]).sum())
        return result.adding(Finding("rate_overruled", rows=overruled, value=again.value), "inconclusive")
    return result


def _best_sample(labels: Mapping[str, Label]) -> tuple[int, dict[str, bool]]:
    """The labels whose rows were chosen most nearly at random, and how that was."""
    chosen = max([IN_PAIRS, *(label.chosen for label in labels.values())])
    return chosen, {row_id: label.passed for row_id, label in labels.items() if label.chosen == chosen}


def unless_contradicted(
    result: RuleResult, results: pd.DataFrame, measure: Measure, terms: Terms, labels: Mapping[str, Label]
) -> RuleResult:
    """A rule on a mean or on trials is in doubt if a sample of labels shows that its judge's pass rate is wrong."""
    counted = results[results["outcome"] != "skipped"]
    _, sample = _best_sample({row_id: label for row_id, label in labels.items() if row_id in counted.index})
    if not sample or result.outcome == "inconclusive":
        return result
    value, low, high = corrected_rate(counted, sample, terms.clusters, terms.confidence or 0.95)
    if math.isnan(value) or low <= estimate(counted, measure, "pass_rate", None)[0] <= high:
        return result
    facts = {"evaluator": measure.name, "rows": len(sample), "value": value}
    return result.adding(Finding("judge_contradicted", **facts), "inconclusive")


def apply_to_trials(rule: Rule, counts: Mapping[str, Counter[str]], terms: Terms) -> RuleResult:
    """`counts` are the outcomes of each question's trials."""
    if not counts:
        return RuleResult(str(rule), "inconclusive", math.nan, math.nan, math.nan, [Finding("every_row_skipped")])
    least, most = chance_range(counts, k=int(rule.statistic[5:]), needs_all="^" in rule.statistic)
    confidence = terms.confidence or (0.95 if terms.on_sample else None)
    clusters = None if terms.clusters is None else terms.clusters[list(counts)]
    low, high = bounded_interval(least, most, (0, 1), clusters, confidence or 0.95)
    value = mean_of(least if rule.sign.startswith(">") else most)
    met = [rule.holds(end) for end in ((low, high) if confidence else (mean_of(least), mean_of(most)))]
    outcome: GateOutcome = "pass" if all(met) else "inconclusive" if any(met) else "fail"
    figures = {"value": value, "level": confidence or 0.95, "low": low, "high": high}
    findings = [Finding("of_trials", statistic=rule.statistic, questions=len(counts), **figures)]
    if lacking := int((least != most).sum()):
        findings.append(Finding("trials_lacking", questions=lacking))
    if terms.on_sample and outcome == "inconclusive":
        findings.append(Finding("only_a_sample"))
    return RuleResult(str(rule), outcome, value, low, high, findings)


def apply_to_spending(rule: Rule, frame: pd.DataFrame, on_sample: bool) -> RuleResult:
    """A row for which the figure is not known could have taken anything."""
    spending = frame[rule.evaluator]
    known = spending.dropna().to_numpy()
    least, most = (statistic_of(spending.fillna(end).to_numpy(), rule.statistic) for end in (0, math.inf))
    if on_sample:  # the other rows can only add to a total or a maximum, and could move the rest either way
        least, most = least if rule.statistic in ("total", "max") else 0, math.inf
    met = [rule.holds(least), rule.holds(most)]
    outcome: GateOutcome = "pass" if all(met) else "inconclusive" if any(met) else "fail"
    value = statistic_of(known, rule.statistic)
    findings = [Finding("spent", quantity=rule.evaluator, statistic=rule.statistic, value=value, rows=len(known))]
    if unknown := len(spending) - len(known):
        findings = [*findings[: len(known)], Finding(f"{rule.evaluator}_unknown", rows=unknown)]
    if on_sample and outcome == "inconclusive":
        findings.append(Finding("spent_on_a_sample"))
    if rule.evaluator == "latency":
        outcome, cautions = timed_outcome(frame, rule.statistic, rule.holds, outcome)
        findings += cautions
    return RuleResult(str(rule), outcome, value, math.nan, math.nan, findings)


def refuse_bad_options(confidence: float | None = None, max_skipped: float = 0) -> None:
    if confidence is not None and not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and under 1, such as 0.95; found {confidence!r}.")
    refuse_bad_share("max_skipped", max_skipped)


def refuse_bad_share(name: str, share: float) -> None:
    if not isinstance(share, int | float) or not 0 <= share <= 1:
        raise InputError(f"{name} is a share from 0 to 1, such as 0.05; found {share!r}.")
