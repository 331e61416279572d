"""From the service's output items to results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evalkit.backends.foundry.failures import explain, is_error
from evalkit.backends.foundry.project import Json
from evalkit.dataset.conversation import has_tool_results, tool_calls
from evalkit.dataset.inputs import is_no_answer
from evalkit.dataset.shapes import split_reasoning
from evalkit.dataset.strict import strict_json
from evalkit.dataset.values import is_blank
from evalkit.display.wording import listed
from evalkit.planning.binding import ANSWER
from evalkit.planning.plan import Step, Task
from evalkit.store.records import SCORED, Answer, Outcome, Result

ROW_ID = "row_id"
WORST_FIRST = ("fail", "error", "pass", "skipped")
TWO_SCORES = "Foundry returned this row twice, with different scores."


def answer_column(reference: str) -> str:
    return "response" if reference == ANSWER else reference.removeprefix("sample.")


def holds_reasoning(answer: Answer) -> bool:
    """The run that gave such an answer graded its reasoning too, so another has to grade the answer alone."""
    return "reasoning" in answer.spent


class Harvest:
    """The results and generated answers of one cloud run."""

    def __init__(self, steps: Sequence[Step], generates: bool, answerer: str | None = None) -> None:
        self.steps, self.generates, self.answerer = steps, generates, answerer
        self.results: dict[tuple[str, str], Result] = {}
        self.answers: dict[str, Answer] = {}
        self.failures: dict[str, str] = {}  # why a row has no answer
        self._disputed: set[tuple[str, str]] = set()  # given two different scores, which no third can settle

    def add(self, row_id: str, item: Json) -> None:
        if row_id in self.answers:  # a second answer's scores would not describe the first
            return
        row, failure = item.get("datasource_item") or {}, (item.get("sample") or {}).get("error")
        # Without a target, `sample` can be a copy of one grader's, and says nothing about the others.
        if self.generates and (is_error(failure) or ANSWER not in row):
            reason = self.failures[row_id] = explain(failure, "The target gave no answer.")
            results = [step.result(row_id, "error", reason=reason) for step in self.steps]
        else:
            if self.generates:
                self.answers[row_id] = _answer(row, item.get("sample") or {}, self.answerer)
            answer = self.answers.get(row_id)
            steps = () if answer and holds_reasoning(answer) else self.steps
            found = (unjudgeable(step, row_id, answer) or _result(step, row_id, item) for step in steps)
            results = [result for result in found if result]
        for result in results:
            self._keep(result)

    def _keep(self, result: Result) -> None:
        key = result.row_id, result.evaluator
        held = self.results.setdefault(key, result)
        if held.outcome not in SCORED and key not in self._disputed:
            self.results[key] = result
        elif result.outcome in SCORED and (held.outcome, held.score) != (result.outcome, result.score):
            step = next(step for step in self.steps if step.measure.name == result.evaluator)
            self.results[key] = step.result(result.row_id, "error", reason=TWO_SCORES)
            self._disputed.add(key)


def unjudgeable(step: Step, row_id: str, answer: Answer | None) -> Result | None:
    """The check's rules for empty answers and missing evidence, applied once the answer has been generated."""
    if not answer or not step.generated:
        return None
    read = [answer.columns.get(answer_column(reference)) for reference in step.generated.values()]
    if is_no_answer(answer.columns["response"]) and not any(map(tool_calls, read)):
        return step.no_answer(row_id)
    relies_on_tools = step.criterion.spec.tool_results_are_context and "context" not in step.fields
    if relies_on_tools and not any(map(has_tool_results, read)):
        return step.no_evidence(row_id)
    return None


def on_answer(task: Task, answer: Answer) -> Task | Result:
    """A task for an evaluator on this machine, with the answer that the target gave."""
    if decided := unjudgeable(task.step, task.row_id, answer):
        return decided
    given = {name: answer.columns.get(answer_column(source)) for name, source in task.step.generated.items()}
    return replace(task, inputs=task.inputs | {name: [] if value is None else value for name, value in given.items()})


def _answer(row: Json, sample: Json, model: str | None) -> Answer:
    """With its reasoning set aside, as for a model that is asked from this machine."""
    given = {key: value for key, value in row.items() if key.startswith("sample.") and not is_blank(value)}
    columns = strict_json({"response": ""} | {answer_column(key): value for key, value in given.items()})
    spent = _spent(sample) | ({"model": model} if model else {})
    if isinstance(reply := columns["response"], str):
        reasoning, columns["response"] = split_reasoning(reply)
        spent |= {"reasoning": reasoning} if columns["response"] != reply else {}
    return Answer(columns, spent)


def _spent(sample: Json) -> Json:
    """The target's latency and tokens, where the service gives them."""
    milliseconds, usage = _number(sample.get("latency_ms")), sample.get("usage") or {}
    tokens = {kind: usage.get(kind) or 0 for kind in ("prompt_tokens", "completion_tokens")}
    return ({"latency": milliseconds / 1000} if milliseconds else {}) | (tokens if any(tokens.values()) else {})


def _result(step: Step, row_id: str, item: Json) -> Result | None:
    measure, spec = step.measure, step.criterion.spec
    entries = [strict_json(entry) for entry in item.get("results") or () if entry.get("name") == measure.name]
    if not entries:
        failure = (item.get("sample") or {}).get("error")
        return step.result(row_id, "error", reason=explain(failure)) if item.get("status") == "error" else None
    # An older run, fetched by import_run, has ROUGE as three results.
    primary = next((entry for entry in entries if entry.get("metric") in (measure.metric, "rouge_f1_score")), None)
    if spec.verdict_metrics:
        counted = [entry for entry in entries if entry.get("metric") in spec.verdict_metrics]
        primary = min(counted, key=lambda entry: WORST_FIRST.index(_read(entry)["outcome"]), default=None)
        if not primary or (len(counted) < len(spec.verdict_metrics) and _read(primary)["outcome"] != "fail"):
            return step.result(
                row_id, "error", reason=f"Foundry did not return both of {listed(spec.verdict_metrics)}."
            )
    if primary is None and len(entries) > 1 and spec.kind != "unknown":
        return step.result(row_id, "error", reason=f"Foundry returned other metrics, but not {measure.metric!r}.")
    primary = primary or entries[0]
    read = _read(primary)
    outcome, score, details = read["outcome"], read["score"], primary.get("properties") or {}
    yes_or_no = (measure.low, measure.high) == (0, 1) and measure.yes_or_no
    if outcome in SCORED:
        # Whether 1 means found or clean is not documented for the yes-or-no safety evaluators.
        if yes_or_no and (score is None or spec.kind == "safety" or spec.verdict_metrics):
            score = measure.best if outcome == "pass" else measure.worst
        if score is None:
            return step.result(row_id, "error", reason=f"Foundry gave a verdict but no score. {read['reason']}".strip())
    return step.result(
        row_id,
        outcome,
        score,
        threshold=measure.threshold if yes_or_no or read["threshold"] is None else read["threshold"],
        reason=read["reason"],
        details=details,
        other_metrics=[_read(entry) for entry in entries if entry is not primary],
    )


def _read(entry: Json) -> Json:
    """The verdict is the service's `passed`: directions vary, and some evaluators report a threshold they ignore."""
    status, failure = str(entry.get("status")).lower(), (entry.get("sample") or {}).get("error")
    reason = str(entry.get("reason") or "")
    outcome: Outcome
    if status == "skipped" or entry.get("label") == "not_applicable":
        outcome = "skipped"
    elif status in ("error", "errored") or is_error(failure) or not isinstance(entry.get("passed"), bool):
        outcome, reason = "error", explain([failure, reason])
    else:
        outcome = "pass" if entry["passed"] else "fail"
    return {
        "metric": entry.get("metric") or entry["name"],
        "outcome": outcome,
        "score": _number(entry.get("score")) if outcome in SCORED else None,
        "threshold": _number(entry.get("threshold")),
        "reason": reason,
    }


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) else None
