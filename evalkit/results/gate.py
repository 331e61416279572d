"""Gates: rules read as typed, and tested on a run. Lost rows can block a pass, and never earn one."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from operator import countOf
from typing import Any, Literal, NamedTuple, Protocol, get_args

import pandas as pd

from evalkit.dataset import Dataset
from evalkit.dataset.trials import Trials
from evalkit.display import blocks, tables
from evalkit.display.wording import Finding, say
from evalkit.errors import GateError, InputError
from evalkit.results.answer_texts import Answered
from evalkit.results.labels import AT_RANDOM, IN_PAIRS, Label, Labels
from evalkit.results.reliability import chance_range, tallies
from evalkit.results.rules import STATISTICS, Rule, parse_rules, refuse_untestable
from evalkit.results.spending import statistic_of, timed_outcome
from evalkit.results.summary import corrected_rate, estimate, lost_rows, mean_of, value_range
from evalkit.results.units import Rows
from evalkit.stats.intervals import bounded_interval
from evalkit.store.records import LOST, Measure

GateOutcome = Literal["fail", "inconclusive", "pass"]  # from worst to best


@dataclass(frozen=True)
class RuleResult:
    tested: Rule
    outcome: GateOutcome
    value: float  # with lost rows counted against the rule
    low: float
    high: float
    findings: list[Finding]
    lost_rows: str = ""  # their ids and causes; a cause may quote row text

    @property
    def rule(self) -> str:
        return str(self.tested)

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


class Gated(Answered, Protocol):
    """What rules need of a Run."""

    @property
    def by_evaluator(self) -> dict[str, pd.DataFrame]: ...
    @property
    def spending(self) -> pd.DataFrame: ...
    @property
    def groupable(self) -> Dataset: ...
    @property
    def trials(self) -> Trials | None: ...
    @property
    def trial_groups(self) -> dict[str, str]: ...
    @property
    def is_generated(self) -> bool: ...
    @property
    def unanswered(self) -> int: ...
    def clusters(self, column: str | None) -> pd.Series | None: ...
    def outcomes(self, evaluators: Iterable[str], labels: Any = None) -> dict[str, str]: ...


@dataclass(frozen=True)
class Terms:
    """What a run's rules are tested on, besides the results."""

    clusters: pd.Series | None
    confidence: float | None
    max_skipped: float
    on_sample: bool  # its rate only estimates that of all the rows, so the interval has to clear the bar
    has_unversioned: bool  # repeating the call would ask a function with no version afresh on every row


class Counted(NamedTuple):
    """One evaluator on the rows that a rule covers, without those that it skipped."""

    results: pd.DataFrame
    measure: Measure
    labels: Mapping[str, Label]


class Sample(NamedTuple):
    """The pass rate that a sample of labels shows."""

    ids: Collection[str]
    is_random: bool  # a comparison's draw leans to disputed answers, so it never decides, and its rate is not the run's
    rate: float
    low: float
    high: float
    contradicts_the_judge: bool


def gate_of(
    run: Gated, texts: list[str], confidence: float | None, max_skipped: float, cluster: str | None, labels: Any
) -> Gate:
    """See `Run.gate`."""
    refuse_bad_options(confidence, max_skipped)
    if not texts:
        raise InputError('A gate needs a rule, such as "pass_rate >= 0.8".')
    rules, people = parse_rules(texts, run.measures), Labels.of([run], labels)
    on_sample = run.manifest.sample is not None
    if not on_sample:
        refuse_untestable(rules, Rows(run.data, list(run.rows), run.manifest.roles), run.is_generated)
    confidence = confidence or (0.95 if on_sample else None)
    terms = Terms(run.clusters(cluster), confidence, max_skipped, on_sample, run.manifest.has_unversioned)
    settings = run.trials.settings if run.trials else []
    return Gate([_apply(run, one, terms, people) for rule in rules for one in rule.for_each(settings, run.groupable)])


def _apply(run: Gated, rule: Rule, terms: Terms, labels: Labels) -> RuleResult:
    inside = rule.covers(run.groupable)
    if not any(inside):
        return _untested(rule, "none_in_the_sample")
    if rule.is_on_spending:
        return _on_spending(rule, run.spending[inside], terms.on_sample)
    given = {name: labels.on(run, name) for name in ([rule.evaluator] if rule.evaluator else run.measures)}
    outcomes = dict(compress(run.outcomes(given).items(), inside))
    if set(outcomes.values()) == {"skipped"}:
        return _untested(rule, "every_row_skipped")

    def counted(name: str) -> Counted:
        results = run.by_evaluator[name][inside]
        results = results[results["outcome"] != "skipped"]
        labelled = {row_id: label for row_id, label in given[name].items() if row_id in results.index}
        return Counted(results, run.measures[name], labelled)

    if rule.statistic in STATISTICS:
        result = _on_scores(rule, counted(rule.evaluator), terms)
    else:
        result = _on_trials(rule, tallies(outcomes, run.trial_groups), terms)
        if any(given.values()):
            corrected = dict(compress(run.outcomes(given, given).items(), inside))
            again = _on_trials(rule, tallies(corrected, run.trial_groups), terms)
            overruled = sum(outcomes[row_id] != corrected[row_id] for row_id in outcomes)
            result = _unless_overruled(result, again, "trials_overruled", overruled)
        for name in filter(given.get, given):
            result = _unless_contradicted(result, counted(name), terms)
    return _with_what_is_unseen(result, outcomes.values(), terms, run.unanswered)


def _outcome(rule: Rule, least: float, most: float) -> GateOutcome:
    met = [rule.holds(least), rule.holds(most)]
    return "pass" if all(met) else "inconclusive" if any(met) else "fail"


def _untested(rule: Rule, why: str) -> RuleResult:
    return RuleResult(rule, "inconclusive", math.nan, math.nan, math.nan, [Finding(why)])


def _on_scores(rule: Rule, counted: Counted, terms: Terms) -> RuleResult:
    result = _by_the_judge(rule, counted.results, counted.measure, terms)
    if counted.labels and rule.statistic == "pass_rate":
        return _by_people(result, rule, counted, terms)
    return _unless_contradicted(result, counted, terms)


def _with_what_is_unseen(result: RuleResult, outcomes: Collection[str], terms: Terms, unanswered: int) -> RuleResult:
    """Too many skipped rows, or questions with no answer, leave any rule on scores in doubt."""
    if skipped := countOf(outcomes, "skipped"):
        result = result.adding(Finding("skipped", count=skipped, rows=len(outcomes)))
        if skipped / len(outcomes) > terms.max_skipped:
            result = result.adding(Finding("too_many_skipped", max_skipped=terms.max_skipped), "inconclusive")
    if unanswered and result.outcome == "pass":
        result = result.adding(Finding("questions_unanswered", questions=unanswered), "inconclusive")
    return result


def _by_the_judge(rule: Rule, counted: pd.DataFrame, measure: Measure, terms: Terms) -> RuleResult:
    rows, level = len(counted), terms.confidence or 0.95
    least, most = (mean_of(values) for values in value_range(counted, measure, rule.statistic))
    _, low, high = estimate(counted, measure, rule.statistic, terms.clusters, level)
    value = least if rule.sign.startswith(">") else most
    outcome = _outcome(rule, low, high) if terms.confidence else _outcome(rule, least, most)

    kind = "pass_rate" if rule.statistic == "pass_rate" else "mean"
    if math.isnan(low):
        kind = "unbounded_mean" if math.isfinite(value) else "unknown_mean"
    findings = [Finding(kind, value=value, rows=rows, level=level, low=low, high=high)]
    counts = counted["outcome"].value_counts()
    if lost := [Finding(cause, count=counts[cause], rows=rows) for cause in LOST if cause in counts]:
        findings.append(Finding("incomplete", causes=lost))
    if terms.confidence and math.isnan(low):
        outcome = "inconclusive"
        findings.append(Finding("no_interval"))
    elif outcome == "inconclusive":
        retry = "retry_lost_with_resume" if terms.has_unversioned else "retry_lost"
        findings.append(Finding("spans_bar" if terms.confidence else retry))
    if terms.on_sample and outcome == "inconclusive":
        findings.append(Finding("only_a_sample"))
    return RuleResult(rule, outcome, value, low, high, findings, lost_rows(counted))


def _by_people(judged: RuleResult, rule: Rule, counted: Counted, terms: Terms) -> RuleResult:
    """A random sample of labels decides if it can. Any labels can put the judge's outcome in doubt."""
    result, sample = judged, _best_sample(counted, terms)
    if sample:
        figures = {"value": sample.rate, "low": sample.low, "high": sample.high}
        if sample.is_random:
            result = judged.adding(Finding("rate_by_labels", rows=len(sample.ids), **figures))
        outcome = _outcome(rule, sample.low, sample.high) if sample.is_random else "inconclusive"
        may_be_stale = any(counted.labels[row_id].is_by_id for row_id in sample.ids)
        if outcome == "pass" != judged.outcome and may_be_stale:
            return result.adding(Finding("labels_by_id"), "inconclusive")
        if outcome != "inconclusive":
            return result.adding(Finding("labels_decide"), outcome)
        ends_otherwise = rule.holds(sample.rate) != (judged.outcome == "pass")
        if judged.outcome != "inconclusive" and (sample.contradicts_the_judge or ends_otherwise):
            return result.adding(Finding("labels_contradict"), "inconclusive")

    results, sampled = counted.results, sample.ids if sample else ()
    picked = {key: "pass" if label.passed else "fail" for key, label in counted.labels.items() if key not in sampled}
    outcomes = results["outcome"].mask(results.index.isin(picked), results.index.to_series().map(picked))
    again = _by_the_judge(rule, results.assign(outcome=outcomes), counted.measure, terms)
    return _unless_overruled(result, again, "rate_overruled", int((outcomes != results["outcome"]).sum()))


def _best_sample(counted: Counted, terms: Terms) -> Sample | None:
    """Of the labels whose rows were chosen most nearly at random. None if they give no estimate."""
    chosen = max([IN_PAIRS, *(label.chosen for label in counted.labels.values())])
    passed = {row_id: label.passed for row_id, label in counted.labels.items() if label.chosen == chosen}
    if not passed:
        return None
    rate, low, high = corrected_rate(counted.results, passed, terms.clusters, terms.confidence or 0.95)
    contradicts = not low <= estimate(counted.results, counted.measure, "pass_rate", None)[0] <= high
    return None if math.isnan(rate) else Sample(passed.keys(), chosen == AT_RANDOM, rate, low, high, contradicts)


def _unless_overruled(result: RuleResult, again: RuleResult, kind: str, rows: int) -> RuleResult:
    """`again` is the rule's result with labels in place of the judge's verdicts on that many rows."""
    if result.outcome in ("inconclusive", again.outcome):
        return result
    return result.adding(Finding(kind, rows=rows, value=again.value), "inconclusive")


def _unless_contradicted(result: RuleResult, counted: Counted, terms: Terms) -> RuleResult:
    """A rule on a mean or on trials is in doubt if a sample of labels shows that its judge's pass rate is wrong."""
    sample = _best_sample(counted, terms)
    if result.outcome == "inconclusive" or not (sample and sample.contradicts_the_judge):
        return result
    if not sample.is_random:
        return result.adding(Finding("labels_contradict"), "inconclusive")
    facts = {"evaluator": counted.measure.name, "rows": len(sample.ids), "value": sample.rate}
    return result.adding(Finding("judge_contradicted", **facts), "inconclusive")


def _on_trials(rule: Rule, counts: Mapping[str, Counter[str]], terms: Terms) -> RuleResult:
    """`counts` are the outcomes of each question's trials."""
    least, most = chance_range(counts, k=int(rule.statistic[5:]), needs_all="^" in rule.statistic)
    level = terms.confidence or 0.95
    clusters = None if terms.clusters is None else terms.clusters[list(counts)]
    low, high = bounded_interval(least, most, (0, 1), clusters, level)
    value = mean_of(least if rule.sign.startswith(">") else most)
    outcome = _outcome(rule, low, high) if terms.confidence else _outcome(rule, mean_of(least), mean_of(most))
    figures = {"value": value, "level": level, "low": low, "high": high}
    findings = [Finding("of_trials", statistic=rule.statistic, questions=len(counts), **figures)]
    if lacking := int((least != most).sum()):
        findings.append(Finding("trials_lacking", questions=lacking))
    if terms.confidence and outcome == "inconclusive":
        findings.append(Finding("spans_bar"))
    if terms.on_sample and outcome == "inconclusive":
        findings.append(Finding("only_a_sample"))
    return RuleResult(rule, outcome, value, low, high, findings)


def _on_spending(rule: Rule, frame: pd.DataFrame, on_sample: bool) -> RuleResult:
    """A row for which the figure is not known could have taken anything."""
    spending = frame[rule.evaluator]
    known = spending.dropna().to_numpy()
    least, most = (statistic_of(spending.fillna(end).to_numpy(), rule.statistic) for end in (0, math.inf))
    if on_sample:  # the other rows can only add to a total or a maximum, and could move the rest either way
        least, most = least if rule.statistic in ("total", "max") else 0, math.inf
    outcome = _outcome(rule, least, most)
    value = statistic_of(known, rule.statistic)
    findings = [Finding("spent", quantity=rule.evaluator, statistic=rule.statistic, value=value, rows=len(known))]
    if unknown := len(spending) - len(known):
        findings = [*findings[: len(known)], Finding(f"{rule.evaluator}_unknown", rows=unknown)]
    if on_sample and outcome == "inconclusive":
        findings.append(Finding("spent_on_a_sample"))
    if rule.evaluator == "latency":
        outcome, cautions = timed_outcome(frame, rule.statistic, rule.holds, outcome)
        findings += cautions
    return RuleResult(rule, outcome, value, math.nan, math.nan, findings)


def refuse_bad_options(confidence: float | None = None, max_skipped: float = 0) -> None:
    if confidence is not None and not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and under 1, such as 0.95; found {confidence!r}.")
    refuse_bad_share("max_skipped", max_skipped)


def refuse_bad_share(name: str, share: float) -> None:
    if not isinstance(share, int | float) or not 0 <= share <= 1:
        raise InputError(f"{name} is a share from 0 to 1, such as 0.05; found {share!r}.")
