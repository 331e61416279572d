"""The first screen's sentences: a report's own findings, for a reader who has never heard of evalkit."""

import math
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evalkit.comparison.changes import Subject
from evalkit.display.wording import Finding, Names, findings_in, listed, say, share
from evalkit.results.gate import RuleResult
from evalkit.results.labels import answer_keys
from evalkit.results.rules import OF_TRIALS, Rule
from evalkit.store.records import SCORED, Measure

EVERYDAY = tomllib.loads(Path(__file__).with_name("everyday.toml").read_text(encoding="utf-8"))
CHECKS = EVERYDAY.pop("checks")
MOST_TARGETS = 2
PRAISE = ("ruled_out", "each_ruled_out", "improved", "slices_held")  # no reason for a hold, nor for a rank
BOUNDS = {">=": "at least {bar}", ">": "over {bar}", "<=": "at most {bar}", "<": "under {bar}"}
STATISTICS = {"mean": "for an average answer", "max": "for the worst answer", "total": "for all the answers together"}


def meaning(measure: Measure) -> str:
    """What a passing answer does, for a built-in evaluator."""
    return "" if measure.judge == "function" else say(CHECKS.get(measure.evaluator, ""))


def check_name(measure: Measure) -> str:
    """An evaluator that the user named keeps that name."""
    own_name = measure.name.replace("_", " ")
    return quoted((measure.name == measure.evaluator and meaning(measure)) or own_name)


def quoted(name: str) -> str:
    return say("“{name}”", name=name)


class Point(NamedTuple):
    """A finding that has everyday words."""

    kind: str
    facts: dict[str, Any]
    subject: Subject | None  # the evaluator and the slice that it is about


class Briefing:
    """`names` decides whether groups of rows are called by their values."""

    def __init__(self, report: Any, names: Names) -> None:
        self._report, self._names = report, names
        self._measures = (report.baseline.measures if report.baseline else {}) | report.run.measures
        self._new = quoted(report.rivalry.nearest) if report.rivalry else say("the new version")
        self._points = [point for finding in report.findings for point in self._points_in(finding)]
        if report.unscored:  # any figure would be of answers that nothing checked
            self._points = self._points[:1]
        # What the decision turns on, where that is one evaluator.
        deciding = next(point for point in self._points if point.kind != "judge_overruled")
        self.focus = None if report.outcome in ("ship", "scored") else deciding.subject

    def introduction(self) -> str:
        checks = [self._explained(measure) for measure in self._report.run.measures.values()]
        tested = say("The AI's answers to a set of test questions were checked.")
        if rivalry := self._report.rivalry:
            tested = say(
                "{count} versions of the AI were compared on a set of test questions.", count=len(rivalry.runs)
            )
        elif self._report.comparison is not None:
            tested = say("The current and the new version of the AI were compared on the same test questions.")
        return say("{tested} Each answer got only these checks: {checks:first 6}.", tested=tested, checks=checks)

    def why(self) -> list[str]:
        reasons = self._worded("why")
        if self._report.rivalry and not self._report.passed:
            reasons[0] = say("Even {new}, which comes closest, is held back. {why}", new=self._new, why=reasons[0])
        return reasons

    def what_to_do(self, fault: str) -> str:
        """`fault` is the theme of most of the answers that the decision turns on, if they have one."""
        report, steps = self._report, self._worded("next")
        if report.outcome == "scored":
            return steps[0]
        if report.passed:
            go = say("switch to {new}", new=self._new) if report.baseline else say("go ahead and ship")
            if steps:
                return say("{step} If all is well, {go}.", step=steps[0], go=go)
            if self._agreement_by_check():
                return say("You can {go}.", go=go)
            return say("You can {go}. To be safe, have someone read a few of the answers first.", go=go)
        stay = say("Keep the current version for now.") if report.baseline else say("Do not ship yet.")
        step = next(iter(steps), say("Have the team read the details below."))
        commonest = [say("The most common fault in them: {fault}.", fault=quoted(say(fault)))] if fault else []
        return say("{all:sentences}", all=[stay, step, *commonest])

    def people(self) -> str:
        """Whether anyone has read the answers, and what they found."""
        report, found = self._report, []
        for name, agreed in self._agreement_by_check().items():
            facts = {"rows": len(agreed), "agreed": sum(agreed) / len(agreed), "check": self._check(name)}
            found.append(say("On {check}, they marked {rows:answer} and agreed on {agreed:share}.", **facts))
        for finding in () if report.comparison is None else report.comparison.checks:
            if finding.kind == "change_by_people":
                where = self._facts(Point(finding.kind, {}, _subject_of(finding)))["where"]
                found.append(self._change_by_people(finding.facts["found"].value, where))
        if found:
            return say("{all:sentences}", all=[say("Yes, people marked some answers themselves."), *found])
        if set(report.run.judges.values()) == {"recorded in the data"}:
            return say("Not known. The marks came with the data, and this report cannot tell who gave them.")
        return say("No. The checks are automatic, and can be wrong.")

    def _agreement_by_check(self) -> dict[str, list[bool]]:
        """For each answer of either version that people marked, whether they agreed with the check."""
        report, agreed = self._report, defaultdict[str, dict[str, bool]](dict)
        for run in filter(None, [report.baseline, report.run]):
            for name, results in run.results_of.items():
                for row_id, label in report.labels.on(run, name).items():
                    if (outcome := results[row_id].outcome) in SCORED:
                        agreed[name][answer_keys(run, name)[row_id]] = label.passed == (outcome == "pass")
        return {name: list(by_answer.values()) for name, by_answer in agreed.items()}

    def _change_by_people(self, change: float, where: str) -> str:
        facts = {"count": abs(100 * change), "where": where}
        if round(100 * change) == 0:
            return say("By their marks, about as many answers pass{where} as before.", where=where)
        if change < 0:
            return say("By their marks, about {count:.0f} fewer answers in every 100 pass{where} than before.", **facts)
        return say("By their marks, about {count:.0f} more answers in every 100 pass{where} than before.", **facts)

    def _points_in(self, finding: Finding) -> Iterator[Point]:
        if finding.kind == "bars_unmet" or (finding.kind == "all_bars_met" and self._report.passed):
            gate = self._report.gate
            deciding = [result for result in gate.rules if result.outcome == gate.outcome]
            for result in deciding[:MOST_TARGETS]:
                yield from self._target_points(result)
            if more := len(deciding[MOST_TARGETS:]):
                yield Point("more_targets", {"count": more}, None)
        left_out = () if self._report.passed and not self._report.rivalry else PRAISE
        for part in findings_in(finding):
            if part.kind in EVERYDAY and part.kind not in left_out:
                yield Point(part.kind, part.facts, _subject_of(part))

    def _target_points(self, result: RuleResult) -> Iterator[Point]:
        rule = result.tested
        if not math.isnan(result.value):
            kind, facts = _target_facts(rule, result.value)
            facts["where"] = "".join(_for_the(column, value) for column, value in rule.shown)
            subject = Subject("" if rule.is_on_spending else rule.evaluator)
            for column, value in rule.where[:1]:
                subject = subject._replace(column=self._report.run.groupable.field(column), value=value)
            yield Point(kind, facts, subject)
        for finding in result.findings:
            yield from self._points_in(finding)

    def _worded(self, part: str) -> list[str]:
        """Each point's `why`, or its `next`. A target in doubt is settled by what put it in doubt."""
        points = [point for point in self._points if part in EVERYDAY[point.kind]]
        if part == "next" and self._report.outcome != "fail":
            points = [point for point in points if not point.kind.startswith("target_")]
        return [say(EVERYDAY[point.kind][part], **self._facts(point)) for point in points]

    def _facts(self, point: Point) -> dict[str, Any]:
        evaluator, column, value = point.subject or Subject("")
        return {
            "new": self._new,
            "New": self._new[0].upper() + self._new[1:],
            "check": self._check(evaluator) if evaluator else "",
            "where": self._where(column, value) if column and "where" not in point.facts else "",
            "checks": listed(list(map(self._check, point.facts.get("evaluators", ()))), 3),
            "versions": listed(list(map(quoted, point.facts.get("names", ()))), 3),
        } | point.facts

    def _check(self, evaluator: str) -> str:
        return check_name(self._measures[evaluator])

    def _explained(self, measure: Measure) -> str:
        """A check that goes by the user's name for it, with whatever is known of its meaning."""
        name, known = check_name(measure), meaning(measure) or say(measure.about)
        return say("{name} ({about})", name=name, about=known.rstrip(".")) if known not in name else name

    def _where(self, column: str, value: str) -> str:
        return _for_the(self._names.column(column), self._names.group(column, value))


def _for_the(column: str, value: str) -> str:
    return say(" for the {column} “{value}”", column=column, value=value)


def _subject_of(finding: Finding) -> Subject | None:
    facts = finding.facts["subject"].facts if "subject" in finding.facts else finding.facts
    return Subject(facts["evaluator"], *facts.get("group", ())) if "evaluator" in facts else None


def _target_facts(rule: Rule, value: float) -> tuple[str, dict[str, Any]]:
    is_a_share = not rule.is_on_spending and rule.statistic != "mean"
    shown, bar = (share(one) if is_a_share else f"{one:,.4g}" for one in (value, rule.bar))
    if shown == bar and value != rule.bar:  # a miss must not be rounded into a hit
        shown = f"{value:.3%}" if is_a_share else f"{value:.8g}"
    facts = {"value": shown, "target": say(BOUNDS[rule.sign], bar=bar)}
    if trials := OF_TRIALS.fullmatch(rule.statistic):
        return "target_all_trials" if trials[1] == "^" else "target_any_trial", facts | {"trials": trials[2]}
    if rule.is_on_spending:
        within = say("or less for {percent}% of the answers", percent=rule.statistic[1:])
        statistic = say(STATISTICS[rule.statistic]) if rule.statistic in STATISTICS else within
        return f"target_{rule.evaluator}", facts | {"statistic": statistic}
    return f"target_{rule.statistic}", facts
