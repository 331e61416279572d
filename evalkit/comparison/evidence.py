"""All that bears on a comparison's verdict: the judge's results, the answers themselves, and people's labels."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from evalkit.comparison import doubts
from evalkit.comparison.answers import AnswerChanges, by_words_found
from evalkit.comparison.changes import Change, Pairs, Subject, overall_changes, slice_changes, sliced
from evalkit.comparison.decision import Decision, decide, margins_of
from evalkit.comparison.paired_runs import PairedRuns
from evalkit.comparison.people import People
from evalkit.comparison.standard import Standard
from evalkit.dataset.groups import is_named_like_a_category
from evalkit.display.wording import Finding
from evalkit.results.labels import Labels
from evalkit.results.run import Run
from evalkit.store.records import Measure


class Tested(NamedTuple):
    """One set of verdicts on both runs, by evaluator, and what the tests make of it."""

    rates: Mapping[str, Pairs]
    overall: list[Change]
    slices: list[Change]
    harms: dict[Subject, Finding]

    @property
    def worse(self) -> dict[Subject, Change]:
        return {change.subject: change for change in (*self.overall, *self.slices) if change.verdict == "worse"}


class Evidence:
    """`candidate` is that run as it was given, with any rows that its sample left out."""

    def __init__(
        self,
        paired: PairedRuns,
        measures: Mapping[str, Measure],
        standard: Standard,
        labels: Labels,
        tried: int,
        candidate: Run,
    ) -> None:
        self.paired, self.measures, self.standard = paired, measures, standard
        self._tried, self._candidate = tried, candidate
        margins = margins_of(standard.margin, candidate.measures)
        self.margins = {name: margins[name] for name in measures}
        self.groups, self.watched, self._one_sided = self._slicing()
        self.scores = {name: paired.scores(measure) for name, measure in measures.items()}
        self.answers = AnswerChanges(paired, measures)
        self._safety = {name: paired.safety(name) for name, measure in measures.items() if measure.safety}
        self.judged = self._tested({name: paired.pass_rates([name]) for name in measures}, self._safety)

        chances = tried * max(1, sum(bool(labels.on(paired.runs[1], name)) for name in measures))
        blamed = self.judged.worse, self.judged.harms
        self.people = {}
        for name, rates in self.judged.rates.items():
            slices = functools.partial(sliced, {name: rates}, self.watched, doubts.FEWEST_WIPED_OUT)
            self.people[name] = People(paired, name, labels, self.margins[name], *blamed, slices, chances)

    def decision(self) -> Decision:
        """People's where their labels decide. Otherwise the judge's, if each second opinion agrees with it."""
        if fall := next(filter(None, (people.fall() for people in self.people.values())), None):
            return Decision("hold", [Finding("fell_by_people", subject=fall.subject.finding, points=-100 * fall.value)])
        decision = self._decide(self.judged)
        if decision.outcome != "inconclusive":
            for rates, doubt in self._second_opinions(decision.outcome):
                tested = self._tested(
                    {**self.judged.rates, **rates}, {n: rates.get(n, p) for n, p in self._safety.items()}
                )
                if self._decide(tested).outcome != decision.outcome:
                    return Decision("inconclusive", [doubt])
        return decision

    def _second_opinions(self, outcome: str) -> Iterator[tuple[dict[str, Pairs], Finding]]:
        """Other verdicts on the same answers, and what to say if they would end otherwise."""
        overruled = {name: people.overruled() for name, people in self.people.items() if any(people.labels)}
        if ids := sorted({row_id for _, changed in overruled.values() for row_id in changed}):
            rates = {name: self.paired.passes(*sides) for name, (sides, _) in overruled.items()}
            behind = {(one.evaluator, key) for one, change in self.judged.worse.items() for key in change.pairs.fallen}
            passed = [key for name, key in behind if (label := self.people[name].labels[1].get(key)) and label.passed]
            if outcome == "hold" and passed:
                yield rates, Finding("hold_overruled", passed=len(set(passed)), rows=len({key for _, key in behind}))
            else:
                yield rates, Finding("verdict_overruled", rows=len(ids), ids=ids, outcome=outcome)

        overlaps = {name: measure for name, measure in self.measures.items() if measure.counts_words}
        rates = {
            n: self.paired.passes(*(by_words_found(run, m) for run in self.paired.runs)) for n, m in overlaps.items()
        }
        if differing := [name for name in rates if (rates[name].least != self.judged.rates[name].least).any()]:
            yield rates, Finding("measures_length", evaluators=differing, outcome=outcome)

    def _tested(self, rates: Mapping[str, Pairs], safety: Mapping[str, Pairs]) -> Tested:
        set_aside = set(self.watched.columns) - set(self.groups.columns)
        changes = overall_changes(rates, self._tried), slice_changes(rates, self.groups, self._tried)
        return Tested(rates, *changes, doubts.harms(rates, self.watched, safety, set_aside))

    def _decide(self, tested: Tested) -> Decision:
        found = filter(None, self._doubts(tested))
        return decide(
            tested.overall, tested.slices, self.margins, self._one_sided, found, self._tried, self._is_settled
        )

    def _is_settled(self, subject: Subject) -> bool:
        return self.people[subject.evaluator].settles(subject)

    def _doubts(self, tested: Tested) -> Iterator[Finding | None]:
        """Each reason not to ship, other than a proven fall or a wide interval."""
        (baseline, candidate), max_skipped = self.paired.runs, self.standard.max_skipped
        for people in self.people.values():
            yield from people.contradictions.values()
        yield from self.paired.coverage.doubts(self.measures)
        yield from doubts.little_to_compare(baseline, candidate, self.measures)
        in_doubt = [name for name in self.measures if not self._is_settled(Subject(name))]
        for name, rates in tested.rates.items():
            skipped = sorted(set(self.paired.ids).difference(rates.ids))
            if len(skipped) / len(self.paired.ids) > max_skipped:
                yield Finding("mostly_skipped", evaluator=name, rows=len(skipped), ids=skipped, max_skipped=max_skipped)
            if name in in_doubt:
                measure = self.measures[name]
                yield doubts.hidden_fall(measure, self.judged.rates[name], self.scores[name], self.margins[name])
                yield from (doubts.lenient_judge(run, measure) for run in self.paired.runs)
        for name, measure in (baseline.measures | candidate.measures).items():
            if measure.safety and name not in self.measures:
                yield Finding("safety_in_one_run", evaluator=name)
        yield from (harm for subject, harm in tested.harms.items() if not self._is_settled(subject))
        # One unsafe answer matters, so no sample speaks for the rest, and each label counts as it stands.
        labelled = [name for name in self._safety if any(self.people[name].labels)]
        by_people = {name: self.paired.passes(*self.people[name].overruled(every=True)[0]) for name in labelled}
        yield from doubts.harms({}, self.watched, by_people).values()
        yield from (sign for sign in self.signs if sign.kind == "changed_in_kind")
        if len(in_doubt) > 1:
            margin = max(self.margins[name] for name in in_doubt)
            yield doubts.losses_add_up(self.paired.pass_rates(in_doubt), margin)
        for run in self.paired.runs:
            if run.manifest.stopped:
                yield Finding("stopped", run=run.name, why=run.manifest.stopped)
        yield doubts.beyond_the_sample(self._candidate, self.measures, self.standard.cluster or None)

    @functools.cached_property
    def signs(self) -> list[Finding]:
        passed: dict[str, bool] = {}
        for people in self.people.values():
            passed |= {key: label.passed and passed.get(key, True) for key, label in people.labels[1].items()}
        return list(self.answers.signs(self.standard.allow, passed))

    def _slicing(self) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
        """The columns to test, those to watch for harm, and the tested ones that only one run has."""
        by = self.standard.by
        tested, one_sided = self.paired.found_groups(self.standard.cluster or None, besides=by)
        watched = dict(tested)
        # A harmed row must not escape its category by being filed under another in the candidate.
        for column in filter(is_named_like_a_category, tested):
            named = self.paired.named_groups(column)
            watched[column] = [agreed or own for agreed, own in zip(tested[column], named, strict=True)]
        if by:  # naming columns chooses the tests, but harm in the other columns still counts
            tested = {column: self.paired.named_groups(column) for column in by}
            watched = tested | {column: groups for column, groups in watched.items() if column not in one_sided}
            one_sided = []
        ids = pd.Index(self.paired.ids, dtype=object)
        return pd.DataFrame(tested, ids, dtype=object), pd.DataFrame(watched, ids, dtype=object), one_sided
