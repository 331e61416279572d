"""The work that a check hands to a backend, and what a backend must provide."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from evalkit.answers.sources import Job, Source
from evalkit.answers.variant import Variant
from evalkit.chat.model import ChatJudge
from evalkit.dataset import Dataset
from evalkit.display.wording import Finding
from evalkit.evaluators.base import Evaluator, Verdict
from evalkit.evaluators.catalogue import Spec
from evalkit.planning.criteria import Criterion
from evalkit.store.folder import RunFolder
from evalkit.store.records import Measure, Outcome, Result, Usage


@dataclass(frozen=True)
class Assignment:
    """Who scores a criterion. Both names go into reports, so neither holds a secret, a path or a private address."""

    judge: str
    version: str
    note: str = ""  # shown by the check and in reports
    spec: Spec | None = None  # better knowledge than the catalogue's, such as a custom evaluator's scale
    evaluator: Evaluator | None = None  # where it is scored on this machine
    project: str = ""  # otherwise, a hash of the Foundry project that scores it


@dataclass(frozen=True, eq=False)
class Step:
    """A criterion bound to the data's fields and to whoever scores it."""

    criterion: Criterion
    measure: Measure
    fields: dict[str, str]  # input to the field that holds it
    evaluator: Evaluator | None = None
    project: str = ""  # these two are as in Assignment

    @property
    def assignment(self) -> Assignment:
        measure = self.measure
        return Assignment(
            measure.judge, measure.version, measure.note, self.criterion.spec, self.evaluator, self.project
        )

    def result(self, row_id: str, outcome: Outcome, score: float | None = None, **rest: Any) -> Result:
        """A score outside the scale, NaN included, makes an error and never a score."""
        m = self.measure
        if score is not None and m.low is not None and m.high is not None and not m.low <= score <= m.high:
            outcome, rest = "error", {"reason": Finding("off_the_scale", score=repr(score), low=m.low, high=m.high)}
            score = None
        stamp: dict[str, Any] = {"metric": m.metric, "threshold": m.threshold, "judge": m.judge, "version": m.version}
        return Result(row_id=row_id, evaluator=m.name, outcome=outcome, score=score, **stamp | rest)

    def at_todays_threshold(self, result: Result, then: float | None) -> Result | None:
        """A cloud result that was asked for under the threshold `then`. None if only the service could say."""
        measure = self.measure
        if then == measure.threshold or result.score is None:
            return result
        if None in (then, measure.threshold, measure.low):
            return None
        if replace(measure, threshold=then).passes(result.score) != (result.outcome == "pass"):
            return None  # the service did not go by the threshold
        return replace(result, outcome="pass" if measure.passes(result.score) else "fail", threshold=measure.threshold)

    def failed(self, row_id: str, reason: str) -> Result:
        """With the worst score, for what needs no judge."""
        return self.result(row_id, "fail", self.measure.worst, reason=reason, own_verdict=True)


@dataclass(slots=True)
class Task:
    """One row to score on one criterion."""

    row_id: str
    data: Dataset
    index: int  # of its row there
    step: Step
    inputs: dict[str, Any]  # values as in the data; a blank optional input is left out
    key: str = ""  # see Result.key; set once it is looked up

    @property
    def where(self) -> str:
        return self.data.where(self.index)

    @property
    def pair(self) -> tuple[str, str]:
        return self.row_id, self.step.measure.name

    def error(self, reason: str) -> Result:
        return self.step.result(self.row_id, "error", reason=reason)

    def judged(self, verdict: Verdict, reused: bool = False) -> Result:
        """The verdict as a result."""
        measure, score, passed = self.step.measure, verdict.score, verdict.passed
        if score is None and passed is None:
            return self.error(Finding("no_verdict"))
        if score is None:
            score = measure.best if passed else measure.worst
        assert score is not None
        passes = measure.passes(score) if passed is None else passed
        outcome: Outcome = "pass" if passes else "fail"
        given = {"reason": verdict.reason, "details": verdict.details, "model": verdict.model}
        known = {"own_verdict": passed is not None, "reused": reused, "key": self.key}
        return self.step.result(self.row_id, outcome, float(score), **given, **known)


@dataclass
class Review:
    """What a backend foresees, before any work."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # shown by the check only


@dataclass(frozen=True)
class ScoreJob(Job):
    folder: RunFolder
    name: str  # the definition's
    steps: Sequence[Step]
    tasks: Sequence[Task]
    record: Callable[[Sequence[Result]], None]  # saves at once
    models: Mapping[str, str]  # as `listed_models` gave them


class Backend(Protocol):
    """It scores the tasks that it is given. What is stored already is settled before, in `pipeline/reuse.py`."""

    name: str  # for people: "local" or "Foundry"
    cache: bool  # whether its work goes in the cache, and comes from it
    judge: ChatJudge | None
    variant: Variant | None  # what answers, if it was named with the backend

    def source(self, model: str | Mapping[str, Any]) -> Source | ChatJudge:
        """What a variant means by a model's name."""

    def assign(self, criterion: Criterion) -> Assignment:
        """Say who would score it, or raise InputError with what to use instead."""

    def review(self, tasks: Sequence[Task], unpaid: Sequence[Task]) -> Review:
        """Find the rows that cannot be scored, among those of the tasks that are `unpaid`. Sends no row anywhere."""

    def estimate(self, tasks: Sequence[Task]) -> list[Usage]:
        """What a call for each of these tasks would take."""

    def listed_models(self, steps: Sequence[Step], folder: RunFolder) -> dict[str, str]:
        """By evaluator, the model that would score it today, where a service lists that: empty if it will not say."""

    def score(self, job: ScoreJob) -> None:
        """Record results as they arrive. A task left without one counts as missing."""
