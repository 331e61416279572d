"""`rank`: several variants against a baseline, and against each other."""

import functools
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.comparison.changes import Pairs
from evalkit.comparison.compare import Comparison
from evalkit.comparison.decision import MARGIN, Margin, margins_of
from evalkit.comparison.pairing import Pairing
from evalkit.display import blocks, tables
from evalkit.display.wording import Finding
from evalkit.errors import InputError
from evalkit.files import AnyPath, user_path
from evalkit.results.gate import Gate, refuse_bad_options
from evalkit.results.naming import Naming
from evalkit.results.run import Run, load_run
from evalkit.results.slices import each_slice
from evalkit.results.spending import headline_figures
from evalkit.results.summary import EVERY_EVALUATOR, all_pass, estimate
from evalkit.stats.significance import ALPHA
from evalkit.store.experiment import members_of, run_folders
from evalkit.store.folder import RunFolder
from evalkit.store.records import LOST, SCORED

FIRST_LOOK = 50  # questions, at which an experiment first looks for losers; each later look has twice as many
Runs = Mapping[str, Run | AnyPath] | Iterable[Run | AnyPath] | AnyPath


@dataclass(frozen=True)
class Standard:
    """What a variant has to meet. `gates` and `confidence` are as for `Run.gate`, and the rest as for `compare`."""

    gates: Sequence[str] = ()
    confidence: float | None = None
    max_skipped: float = 0.1
    margin: Margin = MARGIN
    by: Sequence[str] = ()
    cluster: str | None = None
    pass_marks: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        refuse_bad_options(self.confidence or None, self.max_skipped)
        for name in ("gates", "by"):
            given = getattr(self, name) or ()
            object.__setattr__(self, name, [given] if isinstance(given, str) else list(given))

    def gate(self, run: Run) -> Gate | None:
        options: dict[str, Any] = {"confidence": self.confidence or None, "max_skipped": self.max_skipped}
        return run.gate(self.gates, cluster=self.cluster, **options) if self.gates else None

    def compare(self, baseline: Run, candidate: Run, tried: int = 1) -> Comparison:
        columns = list(self.by) or None
        return Comparison(baseline, candidate, self.margin, columns, self.cluster or None, self.max_skipped, tried)


class Ranking(blocks.Shown):
    """The first run is the baseline. Runs are ranked by the share of rows that pass every evaluator."""

    def __init__(self, runs: Mapping[str, Run], standard: Standard, path: Path | None = None) -> None:
        self.runs = {name: run.with_thresholds(standard.pass_marks) for name, run in runs.items()}
        self.standard, self.path = standard, path
        self.baseline, *rivals = self.runs
        first = self.runs[self.baseline]
        self.evaluators = [name for name in first.measures if all(name in run.measures for run in self.runs.values())]
        if not self.evaluators:
            raise InputError("No evaluator is in every run. Score them all with one definition.")
        self.margin = min(margins_of(standard.margin, first.measures)[name] for name in self.evaluators)
        self.gates = {name: standard.gate(run) for name, run in self.runs.items()}
        self._tried = {name: len(rivals) * _looks_taken(self.runs[name], first) for name in rivals}
        self.comparisons = {name: standard.compare(first, self.runs[name], self._tried[name]) for name in rivals}
        self._passes = {
            name: all_pass([run.by_evaluator[e] for e in self.evaluators]) for name, run in self.runs.items()
        }
        self._unscored = [name for name in self.runs if not self.outcomes(name).isin(SCORED).any()]
        self.order = sorted(self.runs, key=self._standing, reverse=True)
        self.may_ship = [name for name in self.order if name in rivals and self._passed(name)]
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
        pairs = math.comb(len(self.runs), 2)
        standing = [name for name in self.order if not _was_beaten(self.runs[name])]
        standing = [name for name in standing if not (name == self.baseline and self.is_better(self.best))]
        standing = [name for name in standing if name == self.baseline or self.comparisons[name].decision != "hold"]
        standing = [name for name in standing if name == self.best or name not in self._unscored]
        return [name for name in standing if name == self.best or pairs * self._p_worse(name) >= ALPHA]

    @functools.cached_property
    def cheapest(self) -> str | None:
        """The cheapest that may ship and is shown to be within the margin of the best. None without prices."""
        costs = {name: self.runs[name].spending["cost"].mean(skipna=False) for name in self.may_ship}
        rivals = max(len(self.may_ship) - 1, 1)
        for name in sorted((name for name in costs if not math.isnan(costs[name])), key=costs.__getitem__):
            if name == self.best or self._pairs(self.best, name).levels(rivals)["low"] > -self.margin:
                return name
        return None

    def summary(self) -> pd.DataFrame:
        """A line for each variant, the highest first and stopped ones last."""
        lines = {}
        for name in self.order:
            run, passes, gate = self.runs[name], self._passes[name], self.gates[name]
            rate, low, high = estimate(passes, EVERY_EVALUATOR, "pass_rate", run.clusters(self.standard.cluster))
            lines[name] = {
                "rows": len(run.rows),
                "pass_rate": rate,
                "low": low,
                "high": high,
                "decision": self.comparisons[name].decision if name in self.comparisons else "baseline",
                **headline_figures(run.spending),
                "stopped": bool(run.manifest.stopped),
                "cost_per_answer": run.spending["cost"].mean(),
                "better": self.is_better(name),
                "tied": name in self.tied,
                "gates": "" if gate is None else gate.outcome,
                "incomplete": int(passes["outcome"].isin(LOST).sum()),
                "scored": int(passes["outcome"].isin(SCORED).sum()),
            }
        return pd.DataFrame.from_dict(lines, orient="index").rename_axis("name")

    def slices(self) -> pd.DataFrame:
        """Each variant's pass rate within each slice, those where the variants differ most first."""
        first, lines = self.runs[self.baseline], {}
        columns = self.standard.by or first.slice_columns(self.standard.cluster)
        for name in self.order:
            run, outcome = self.runs[name], self._passes[name]["outcome"]
            having = [column for column in columns if run.groupable.find_field(column)]
            for column, value, chosen in each_slice(run.groups(having)):
                scored = outcome[chosen & outcome.isin(SCORED).to_numpy()]
                lines[column, value, name] = (scored == "pass").mean()
        if not lines:
            return pd.DataFrame(columns=self.order)
        rates = pd.Series(lines).rename_axis(["column", "value", None]).unstack().reindex(columns=self.order)
        spread = rates.max(axis="columns") - rates.min(axis="columns")
        return rates.loc[spread.sort_values(ascending=False, kind="stable").index]

    def outcomes(self, name: str) -> pd.Series:
        """Whether each of that variant's rows passed every evaluator."""
        return self._passes[name]["outcome"]

    def is_better(self, name: str) -> bool:
        """Whether more of its rows pass than the baseline's, by more than chance among this many variants."""
        if name == self.baseline:
            return False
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
        if others := [name for name in self.tied if name != self.best]:
            yield Finding("tied", best=self.best, names=others)
        if self.cheapest and len(self.may_ship) > 1:
            yield Finding("cheapest", name=self.cheapest, margin=self.margin)
        chosen, now = (self.runs[name].spending["cost"].mean() for name in (self.cheapest or self.best, self.baseline))
        if self.may_ship and now < chosen and self.baseline in self.tied:
            yield Finding("baseline_is_cheaper", name=self.cheapest or self.best, baseline=self.baseline)
        if stopped := [name for name in self.order if self.runs[name].manifest.stopped]:
            yield Finding("stopped_early", names=stopped)
        if self._unscored:
            yield Finding("no_score_in", names=self._unscored)

    @property
    def remarks(self) -> Iterator[Finding]:
        """Why each variant got its decision, and what else a reader should know."""
        for name in self.order:
            if name in self.comparisons:
                yield self.against_the_baseline(name)
        if len(self.comparisons) > 1:
            yield Finding("corrected", count=len(self.comparisons))
        unpriced = [name for name in self.may_ship if self.runs[name].spending["cost"].isna().any()]
        if unpriced and self.cheapest:
            yield Finding("unpriced", names=unpriced)
        if any(list(run.measures) != self.evaluators for run in self.runs.values()):
            yield Finding("shared_only", names=self.evaluators)

    def against_the_baseline(self, name: str) -> Finding:
        """What its comparison found. It does not say ship, which also takes the gates."""
        clauses = self.comparisons[name].decided.findings
        return Finding("variant_decision", name=name, baseline=self.baseline, clauses=clauses)

    def _standing(self, name: str) -> tuple[bool, float, float]:
        """Rows without a result count as failed, so no error, skip or absence raises a variant. Cost breaks ties."""
        run, outcome = self.runs[name], self._passes[name]["outcome"]
        first, theirs = self.runs[self.baseline].questions, self._passes[self.baseline]["outcome"]
        judged_there = {first[str(row_id)] for row_id in theirs.index[theirs != "skipped"]}
        asked = float(((outcome != "skipped") | pd.Series(run.questions).isin(judged_there)).sum())
        if not run.manifest.stopped:
            own = set(run.questions.values())
            asked += len(set(self.runs[self.baseline].questions.values()) - own) * len(outcome) / len(own)
        cost = run.spending["cost"].mean()
        return not run.manifest.stopped, (outcome == "pass").sum() / max(asked, 1), 0 if math.isnan(cost) else -cost

    def _passed(self, name: str) -> bool:
        return self.comparisons[name].passed and (self.gates[name] is None or bool(self.gates[name]))

    def _p_worse(self, name: str) -> float:
        pairs = self._pairs(self.best, name)
        return pairs.p_rose(-pairs.most)

    def _pairs(self, old: str, new: str) -> Pairs:
        return Pairing(self.runs[old], self.runs[new]).all_pass(self.evaluators, self.standard.cluster)

    def _view(self) -> blocks.Block:
        lead = " ".join(finding.words() for finding in self.findings)
        unnamed = Naming(list(self.runs.values()), self.standard.by, row_text=False)
        notes = [blocks.worded(remark, unnamed) for remark in self.remarks]
        table = blocks.table(tables.ranking_lines(self.summary(), self.best))
        return blocks.card(lead, [table], notes, "ship" if self.may_ship else "inconclusive")


def rank(runs: Runs, gates: Iterable[str] = (), **standard: Any) -> Ranking:
    """Rank runs or their folders, by name or in a list, against the first. An experiment's folder stands for its runs.

    A variant may ship if it passes the `gates` and `compare` says so. `confidence`, `max_skipped`, `margin`, `by` and
    `cluster` are as for `Report`.
    """
    path = user_path(runs) if isinstance(runs, str | os.PathLike) and members_of(runs) else None
    return Ranking(named_runs(runs), Standard(gates, **standard), path)  # type: ignore[arg-type]


def ranking_of(folder: Path, baseline: AnyPath, rivals: Sequence[AnyPath], standard: Standard) -> Ranking:
    """Rank a run's or an experiment's folder among other runs, which are held to its thresholds."""
    runs = named_runs(filter(None, [baseline, folder, *rivals]))
    marks = {m.name: m.threshold for m in RunFolder(run_folders(folder)[0]).existing_manifest().measures}
    return Ranking({name: run.held_to(marks) for name, run in runs.items()}, standard, folder)


def runs_in(result: Run | Ranking) -> list[Run]:
    """A ranking's runs, or the one run."""
    return list(result.runs.values()) if isinstance(result, Ranking) else [result]


def named_runs(runs: Runs) -> dict[str, Run]:
    """Each run under a name that tells it from the others."""
    named: list[tuple[str, Run]] = []
    if isinstance(runs, Mapping):
        named = [(str(name), load_run(run)) for name, run in runs.items()]
    else:
        for each in [runs] if isinstance(runs, str | os.PathLike | Run) else runs:
            taken = {run.path.resolve() for _, run in named}  # one of an experiment's runs may be named as baseline
            members = [(name, run) for name, run in _members(each) if run.path.resolve() not in taken]
            named += members or [((run := load_run(each)).name, run)]
    if not named:
        raise InputError("There are no runs to rank.")
    folders = Counter(run.path.resolve() for _, run in named)
    if twice := [folder.name for folder, count in folders.items() if count > 1]:
        raise InputError(f"The run {twice[0]} is given twice. Name each once; the first is the baseline.")
    names = distinct([run.path.resolve().parent / name for name, run in named])
    is_taken = Counter(name for name, _ in named)
    return {name if is_taken[name] == 1 else longer: run for (name, run), longer in zip(named, names, strict=True)}


def distinct(paths: Sequence[Path]) -> list[str]:
    """The shortest end of each path that tells it from the others."""

    def ending(path: Path) -> str:
        others = [other for other in paths if other != path]
        depths = (n for n in range(1, len(path.parts)) if all(other.parts[-n:] != path.parts[-n:] for other in others))
        return "-".join(path.parts[-next(depths, 1) :])

    return list(map(ending, paths))


def looks(questions: int) -> list[int]:
    """The numbers of questions at which an experiment looks for losers."""
    return [size for size in (FIRST_LOOK * 2**n for n in range(32)) if size < questions]


def _was_beaten(run: Run) -> bool:
    """Whether it was stopped for being worse than the leader. Format 2 does not record why one was stopped."""
    why = run.manifest.stopped
    return why.kind == "lost_to_leader" if isinstance(why, Finding) else bool(why)


def _looks_taken(run: Run, baseline: Run) -> int:
    """A stopped run was caught at its worst, so its comparison has to allow for every look."""
    return max(len(looks(len(set(baseline.questions.values())))), 1) if run.manifest.stopped else 1


def _members(folder: Run | AnyPath) -> list[tuple[str, Run]]:
    if isinstance(folder, Run) or not (members := members_of(folder)):
        return []
    if not members.finished:
        raise InputError(f"The experiment in {folder} is not finished. Repeat its call, which goes on from there.")
    return [(name, load_run(user_path(folder) / inner)) for name, inner in members.folders.items()]
