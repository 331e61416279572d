"""`rank`: several variants against a baseline, and against each other."""

import contextlib
import functools
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evalkit.comparison.changes import Pairs
from evalkit.comparison.compare import Comparison
from evalkit.comparison.decision import margins_of
from evalkit.comparison.lineup import aligned, by_name, opened
from evalkit.comparison.paired_runs import PairedRuns
from evalkit.comparison.standard import Standard, is_experiment
from evalkit.display import blocks, tables
from evalkit.display.wording import Finding
from evalkit.errors import InputError
from evalkit.files import AnyPath, user_path
from evalkit.results.labels import Labels
from evalkit.results.models import model_cautions
from evalkit.results.naming import Naming
from evalkit.results.run import Run, load_run
from evalkit.results.slices import each_slice
from evalkit.results.spending import headline_figures, statistic_of
from evalkit.results.summary import EVERY_EVALUATOR, estimate, mean_of
from evalkit.stats.significance import ALPHA
from evalkit.store.rankings import analysis_folder
from evalkit.store.records import LOST, SCORED

FIRST_LOOK = 50  # questions, at which an experiment first looks for losers; each later look has twice as many
Runs = Mapping[str, Run | AnyPath] | Iterable[Run | AnyPath] | AnyPath


class Ranking(blocks.Shown):
    """The first run is the baseline. Runs are ranked by the share of rows that pass every evaluator."""

    def __init__(
        self, runs: Mapping[str, Run], standard: Standard, path: Path | None = None, labels: Any = None
    ) -> None:
        self.runs = {name: run.with_thresholds(standard.pass_marks) for name, run in runs.items()}
        self.standard, self.path = standard, path
        self.baseline, *rivals = self.runs
        first = self.runs[self.baseline]
        self.evaluators = [name for name in first.measures if all(name in run.measures for run in self.runs.values())]
        if not self.evaluators:
            raise InputError("No evaluator is in every run. Score them all with one definition.")
        self.margin = min(margins_of(standard.margin, first.measures)[name] for name in self.evaluators)
        self.labels = Labels.of(list(self.runs.values()), labels)
        self.gates = {name: standard.gate(self.runs[name], self.labels) for name in rivals or self.runs}
        with contextlib.suppress(InputError):  # an older baseline may lack the slice or the trials that a rule tests
            self.gates[self.baseline] = None
            self.gates[self.baseline] = standard.gate(first, self.labels)
        # A stopped run was caught at its worst, so its comparison has to allow for every look.
        chances = max(len(looks(len(set(first.questions.values())))), 1)
        self._tried = {name: len(rivals) * (chances if runs[name].manifest.stopped else 1) for name in rivals}
        self.comparisons = {
            name: Comparison(first, self.runs[name], standard, self.labels, self._tried[name]) for name in rivals
        }
        self.outcomes = {name: run.outcomes(self.evaluators) for name, run in self.runs.items()}
        self._counts = {name: Counter(outcomes.values()) for name, outcomes in self.outcomes.items()}
        self._costs = self._costs_per_answer()
        self._unscored = [name for name, counts in self._counts.items() if counts.keys().isdisjoint(SCORED)]
        self.order = sorted(self.runs, key=self._standing, reverse=True)
        self.may_ship = [name for name in self.order if name in rivals and self._passed(name)]
        if self._is_overruled(*self.may_ship):
            self.may_ship.sort(key=lambda name: -self.comparisons[name].gain)
        self._unpriced = [name for name in self.may_ship if self.runs[name].spending["cost"].hasnans]
        self.best = next(iter(self.may_ship), self.baseline)

    @property
    def nearest(self) -> str:
        """The best, or if none may ship, the highest rival of which that is still open."""

        def is_ruled_out(name: str) -> bool:
            gate = self.gates[name]
            return self.comparisons[name].decision == "hold" or (gate is not None and gate.outcome == "fail")

        rivals = sorted((name for name in self.order if name != self.baseline), key=is_ruled_out)
        return next(iter([*self.may_ship, *rivals]), self.baseline)

    @functools.cached_property
    def tied(self) -> list[str]:
        """The names not shown to be worse than the best. Any could have come first, so every pair is allowed for."""
        return [name for name in self.order if self._is_tied(name)]

    @functools.cached_property
    def cheapest(self) -> str | None:
        """The cheapest that may ship and is shown to be within the margin of the best. None without prices."""
        priced = [name for name in self.may_ship if name not in self._unpriced]
        rivals = max(len(self.may_ship) - 1, 1)
        for name in sorted(priced, key=self._costs.__getitem__):
            if name == self.best:
                return name
            is_close = self._pairs(self.best, name).limits(rivals)["low"] > -self.margin
            if is_close and not (self._is_overruled(name, self.best) or self._people_prefer(self.best, to=name)):
                return name
        return None

    def summary(self) -> pd.DataFrame:
        """A line for each variant, the highest first and stopped ones last."""
        return self._summary.copy()

    @functools.cached_property
    def _summary(self) -> pd.DataFrame:
        lines = {}
        for name in self.order:
            run, counts, gate = self.runs[name], self._counts[name], self.gates[name]
            outcomes = pd.Series(self.outcomes[name], name="outcome", dtype=object).to_frame()
            rate, low, high = estimate(outcomes, EVERY_EVALUATOR, "pass_rate", run.clusters(self.standard.cluster))
            lines[name] = {
                "rows": len(run.rows),
                "pass_rate": rate,
                "low": low,
                "high": high,
                "decision": self.comparisons[name].decision if name in self.comparisons else "baseline",
                **headline_figures(run.spending),
                "stopped": bool(run.manifest.stopped),
                "cost_per_answer": self._costs[name],
                "better": self.is_better(name),
                "tied": name in self.tied,
                "gates": "" if gate is None else gate.outcome,
                "incomplete": sum(counts[outcome] for outcome in LOST),
                "scored": sum(counts[outcome] for outcome in SCORED),
            }
        return pd.DataFrame.from_dict(lines, orient="index").rename_axis("name")

    def slices(self) -> pd.DataFrame:
        """Each variant's pass rate within each slice, those where the variants differ most first."""
        first, lines = self.runs[self.baseline], {}
        columns = self.standard.by or first.slice_columns(self.standard.cluster)
        for name in self.order:
            run, outcomes = self.runs[name], np.array(list(self.outcomes[name].values()))
            having = [column for column in columns if run.groupable.find_field(column)]
            for column, value, chosen in each_slice(run.groups(having)):
                scored = outcomes[chosen & np.isin(outcomes, SCORED)]
                lines[column, value, name] = mean_of(scored == "pass")
        if not lines:
            return pd.DataFrame(columns=self.order)
        rates = pd.Series(lines).rename_axis(["column", "value", None]).unstack().reindex(columns=self.order)
        spread = rates.max(axis="columns") - rates.min(axis="columns")
        return rates.loc[spread.sort_values(ascending=False, kind="stable").index]

    def is_better(self, name: str) -> bool:
        """Whether more of its rows pass than the baseline's, by more than chance among this many variants."""
        if name == self.baseline:
            return False
        if self.comparisons[name].overruled:
            return self._people_prefer(name, to=self.baseline)
        pairs = self._pairs(self.baseline, name)
        return self._tried[name] * pairs.p_rose(pairs.least) < ALPHA

    @property
    def findings(self) -> Iterator[Finding]:
        """What was found, ready to be worded."""
        facts = {"best": self.best, "baseline": self.baseline}
        if not self.may_ship:
            yield Finding("none_may_ship", **facts)
        else:
            yield Finding("best_is_better" if self.is_better(self.best) else "best_may_ship", **facts)
        if self.may_ship:
            yield from self._alternatives()
        if stopped := [name for name in self.order if self.runs[name].manifest.stopped]:
            yield Finding("stopped_early", names=stopped)
        if errored := [name for name in self._unscored if self._counts[name]["error"]]:
            yield Finding("no_score_in", names=errored)
        if untried := [name for name in self._unscored if name not in errored]:
            yield Finding("never_scored", names=untried)
        yield from (Finding("note", caution=caution) for caution in model_cautions(self.runs.values()))

    def _alternatives(self) -> Iterator[Finding]:
        """Those that may be as good as the best, and why each of them that costs less was passed over."""
        if others := [name for name in self.tied if name != self.best]:
            yield Finding("tied", best=self.best, names=others)
        chosen = self.cheapest or self.best
        cheaper = [name for name in others if self._costs[name] < self._costs[chosen]]
        if self.cheapest and len(self.may_ship) > 1 and not (cheaper and chosen == self.best):
            yield Finding("cheapest", name=self.cheapest, margin=self.margin)
        if unproven := [name for name in cheaper if name in self.may_ship and name not in self._unpriced]:
            yield Finding("cheaper_unproven", names=unproven, best=self.best, margin=self.margin)
        if held := [name for name in cheaper if name not in (*self.may_ship, self.baseline)]:
            yield Finding("cheaper_but_held", names=held)
        if self.baseline in cheaper:
            yield Finding("baseline_is_cheaper", name=chosen, baseline=self.baseline)

    @property
    def prompts(self) -> dict[str, str]:
        """By name, for the variants whose answers evalkit generated."""
        return {name: run.manifest.variant["prompt"] for name, run in self.runs.items() if run.manifest.variant}

    @property
    def remarks(self) -> Iterator[Finding]:
        """Why each variant got its decision, and what else a reader should know."""
        for name in self.order:
            if name in self.comparisons:
                yield self.against_the_baseline(name)
                for caution in self.comparisons[name].answerer_changed():
                    yield Finding("variant_decision", name=name, baseline=self.baseline, clauses=[caution])
        if len(self.comparisons) > 1:
            yield Finding("corrected", count=len(self.comparisons))
        if self._unpriced and self.cheapest:
            yield Finding("unpriced", names=self._unpriced)
        if any(list(run.measures) != self.evaluators for run in self.runs.values()):
            yield Finding("shared_only", names=self.evaluators)

    def against_the_baseline(self, name: str) -> Finding:
        """What its comparison found. It does not say ship, which also takes the gates."""
        clauses = [one for one in self.comparisons[name].decided.findings if one.kind != "cautioned"]  # see `findings`
        return Finding("variant_decision", name=name, baseline=self.baseline, clauses=clauses)

    def _costs_per_answer(self) -> dict[str, float]:
        """On the baseline's rows that every variant which passed its comparison has, since questions differ in cost."""
        common = set(self.runs[self.baseline].rows)
        for comparison in self.comparisons.values():
            if comparison.passed:
                common &= {old for old, _ in comparison.paired.partners}
        rows = {
            name: {new for old, new in one.paired.partners if old in common} for name, one in self.comparisons.items()
        }
        return {
            name: statistic_of(self.runs[name].spending["cost"].loc[list(ids)].to_numpy(), "mean")
            for name, ids in (rows | {self.baseline: common}).items()
        }

    def _standing(self, name: str) -> tuple[bool, float, float]:
        """Rows without a result count as failed, so no error, skip or absence raises a variant. Cost breaks ties."""
        run, first, cost = self.runs[name], self.runs[self.baseline], self._costs[name]
        judged = {first.questions[key] for key, outcome in self.outcomes[self.baseline].items() if outcome != "skipped"}
        skipped = [run.questions[key] for key, outcome in self.outcomes[name].items() if outcome == "skipped"]
        rows: float = len(run.rows) - sum(question not in judged for question in skipped)
        coverage = self.comparisons[name].paired.coverage if name in self.comparisons else None
        if coverage and not run.manifest.stopped:
            lacking, asked = {*coverage.dropped, *coverage.awaited}, coverage.baseline.questions
            absent = {asked[row_id] for row_id in lacking & asked.keys()} - set(run.questions.values())
            rows += len(absent) * len(run.rows) / len(set(run.questions.values()))  # each with its usual repeats
        # Questions that the baseline was never asked may be easier, so they raise no variant either.
        new = coverage.new if coverage else []
        unshared = Counter(self.outcomes[name].get(row_id) for row_id in new)
        passed, rows = self._counts[name]["pass"] - unshared["pass"], rows - (unshared.total() - unshared["skipped"])
        return not run.manifest.stopped, passed / max(rows, 1), -math.inf if math.isnan(cost) else -cost

    def _passed(self, name: str) -> bool:
        return self.comparisons[name].passed and (self.gates[name] is None or bool(self.gates[name]))

    def _is_tied(self, name: str) -> bool:
        if name == self.best:
            return name not in self._unscored
        is_behind = self.is_better(self.best) if name == self.baseline else self.comparisons[name].decision == "hold"
        if is_behind or name in self._unscored or _was_beaten(self.runs[name]):
            return False
        if self._people_prefer(self.best, to=name):
            return False
        if self._is_overruled(name, self.best):
            return True
        pairs = self._pairs(self.best, name)
        return math.comb(len(self.runs), 2) * pairs.p_rose(-pairs.most) >= ALPHA

    def _is_overruled(self, *names: str) -> bool:
        """Whether people contradict the judge on any of them, so that its marks do not show which is better."""
        return any(self.comparisons[name].overruled for name in names if name in self.comparisons)

    def _people_prefer(self, name: str, to: str) -> bool:
        """Whether people's labels on some evaluator put it clearly ahead."""
        if not all(self.comparisons[each].by_people for each in {name, to} - {self.baseline}):
            return False
        comparison = Comparison(self.runs[to], self.runs[name], self.standard, self.labels, len(self.comparisons))
        return any(found.low > 0 for found in comparison.by_people.values())

    def _pairs(self, old: str, new: str) -> Pairs:
        """Whether each row passed every evaluator, in both."""
        if old == self.baseline:
            paired = self.comparisons[new].paired
        else:
            paired = PairedRuns(self.runs[old], self.runs[new], self.evaluators, self.standard.cluster)
        return paired.pass_rates(self.evaluators)

    def _view(self) -> blocks.Block:
        lead = " ".join(finding.words() for finding in self.findings)
        unnamed = Naming(list(self.runs.values()), self.standard.by, row_text=False)
        notes = [blocks.worded(remark, unnamed) for remark in self.remarks]
        table = tables.ranking_table(self.summary(), self.best, self.prompts)
        return blocks.card(lead, [table], notes, "ship" if self.may_ship else "inconclusive")


def rank(runs: Runs, gates: Iterable[str] | None = None, labels: Any = None, **standard: Any) -> Ranking:
    """Rank runs or their folders, by name or in a list, against the first.

    A variant may ship if it passes the `gates` and `compare` says so. `confidence`, `max_skipped`, `margin`, `by`,
    `cluster`, `allow` and `labels` are as for `Report`. An experiment's folder stands for its runs, and keeps those
    that are not given.
    """
    if isinstance(runs, Mapping):
        named = [(str(name), load_run(run)) for name, run in runs.items()]
        return Ranking(by_name(named), Standard().unless(gates=gates, **standard), labels=labels)
    sources = [runs] if isinstance(runs, str | os.PathLike | Run) else list(runs)
    experiment = next(filter(is_experiment, sources), None)
    path = user_path(experiment) if experiment and len(sources) == 1 else None
    return Ranking(opened(sources), Standard.of(experiment).unless(gates=gates, **standard), path, labels)


def ranking_of(folder: Path, baseline: AnyPath, rivals: Sequence[AnyPath], standard: Standard) -> Ranking:
    """Rank a run's or an experiment's folder among other runs.

    A notebook's parameters always have values, so only those that differ from the defaults count as given.
    """
    defaults = vars(Standard(confidence=0, cluster=""))
    given = {name: value for name, value in vars(standard).items() if value != defaults[name]}
    path = analysis_folder(folder, baseline, rivals)
    return Ranking(aligned(folder, baseline, rivals), Standard.of(folder).unless(**given), path)


def runs_in(result: Run | Ranking) -> list[Run]:
    """A ranking's runs, or the one run."""
    return list(result.runs.values()) if isinstance(result, Ranking) else [result]


def looks(questions: int) -> list[int]:
    """The numbers of questions at which an experiment looks for losers."""
    return [size for size in (FIRST_LOOK * 2**n for n in range(32)) if size < questions]


def _was_beaten(run: Run) -> bool:
    """Whether it was stopped for being worse than the leader. Format 2 does not record why one was stopped."""
    why = run.manifest.stopped
    return why.kind == "lost_to_leader" if isinstance(why, Finding) else bool(why)
