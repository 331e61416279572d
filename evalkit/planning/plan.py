"""The work that a check hands to a backend, and what a backend must provide."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from evalkit.chat.model import ChatJudge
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


@dataclass(frozen=True, eq=False)
class Step:
    """A criterion bound to the data's fields and to whoever scores it."""

    criterion: Criterion
    measure: Measure
    fields: dict[str, str]  # input to the field that holds it
    generated: dict[str, str]  # input to a reference that the backend fills, such as "sample.output_text"
    evaluator: Evaluator | None = None

    @property
    def assignment(self) -> Assignment:
        measure = self.measure
        return Assignment(measure.judge, measure.version, measure.note, self.criterion.spec, self.evaluator)

    def result(self, row_id: str, outcome: Outcome, score: float | None = None, **rest: Any) -> Result:
        """A score outside the scale, NaN included, makes an error and never a score."""
        m = self.measure
        if score is not None and m.low is not None and m.high is not None and not m.low <= score <= m.high:
            outcome, rest = "error", {"reason": f"The score {score!r} is outside the scale of {m.low:g} to {m.high:g}."}
            score = None
        stamp: dict[str, Any] = {"metric": m.metric, "threshold": m.threshold, "judge": m.judge, "version": m.version}
        return Result(row_id=row_id, evaluator=m.name, outcome=outcome, score=score, **stamp | rest)

    def no_answer(self, row_id: str) -> Result:
        return self.result(row_id, "fail", self.measure.worst, reason="There is no answer.", own_verdict=True)

    def no_evidence(self, row_id: str) -> Result:
        return self.result(row_id, "skipped", reason="The row has no context and no tool result.")


@dataclass(frozen=True, slots=True)
class Task:
    """One row to score on one criterion."""

    row_id: str
    where: str  # "line 4"
    step: Step
    inputs: dict[str, Any]  # values as in the data; a blank optional input is left out
    asked: dict[str, Any] | None = None  # the messages and tools for the backend's target

    def error(self, reason: str) -> Result:
        return self.step.result(self.row_id, "error", reason=reason)

    def judged(self, verdict: Verdict, reused: bool = False) -> Result:
        """The verdict as a result."""
        measure, score, passed = self.step.measure, verdict.score, verdict.passed
        if score is None and passed is None:
            return self.error("The evaluator gave neither a score nor a verdict.")
        if score is None:
            score = measure.best if passed else measure.worst
        assert score is not None
        passes = measure.passes(score) if passed is None else passed
        outcome: Outcome = "pass" if passes else "fail"
        given = {"reason": verdict.reason, "details": verdict.details, "own_verdict": passed is not None}
        return self.step.result(self.row_id, outcome, float(score), reused=reused, model=verdict.model, **given)


@dataclass
class Review:
    """What a backend foresees, before any work."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # shown by the check only
    savings: list[str] = field(default_factory=list)  # likewise: how much the cache will supply
    estimate: list[Usage] = field(default_factory=list)  # of the judges
    answering: list[Usage] = field(default_factory=list)  # of generating the answers


@dataclass(frozen=True)
class Job:
    name: str  # the definition's
    steps: Sequence[Step]
    tasks: Sequence[Task]  # those still to score
    folder: RunFolder  # for state, usage and generated answers
    record: Callable[[Sequence[Result]], None]  # saves at once; safe from any thread
    status: Callable[[str], None]  # a few words beside the progress bar
    stop: threading.Event  # once set, start nothing new and return soon
    wait: bool = True  # False: return as soon as a cloud run is started
    comes_back: bool = False  # the caller will soon wait, so the user need not be told of a run that goes on
    witnesses: Sequence[Task] = ()  # scored before, and there to ask again if nothing else shows a judge's model
    # For the backend to fill: today's models by evaluator, and its target's under binding.ANSWER.
    serving: dict[str, set[str]] = field(default_factory=dict)


class Backend(Protocol):
    @property
    def name(self) -> str:
        """For people: "local" or "Foundry"."""

    @property
    def target(self) -> dict[str, Any] | None:
        """What generates the answers, as JSON, if the backend does.

        It has a `prompt`, which gives each task its `asked`, or else `input_messages`, whose references become inputs.
        """

    def answering(self, model: str | Mapping[str, Any], prompt: str) -> "Backend | ChatJudge":
        """What a variant means by a model's name: this backend with that target, or a chat model to ask from here."""

    def assign(self, criterion: Criterion) -> Assignment:
        """Say who would score it, or raise InputError with what to use instead."""

    def review(self, tasks: Sequence[Task]) -> Review:
        """Find rows that cannot be scored and estimate the cost. Spends nothing and sends no row anywhere."""

    def score(self, job: Job) -> None:
        """Record results as they arrive. A task left without one counts as missing."""
