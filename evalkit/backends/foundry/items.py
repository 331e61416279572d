"""From the service's output items to results, and to a target's answers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from evalkit.answers.sources import Reply
from evalkit.backends.foundry.failures import explain, is_error
from evalkit.backends.foundry.project import Json
from evalkit.chat.replies import tokens_in, why_unfinished
from evalkit.dataset.conversation import azure_block, tool_calls
from evalkit.dataset.shapes import split_reasoning
from evalkit.dataset.strict import strict_json
from evalkit.dataset.values import is_blank
from evalkit.display.wording import Finding, listed, sentences
from evalkit.planning.binding import ANSWER, WHOLE_OUTPUT
from evalkit.planning.plan import Step
from evalkit.store.records import SCORED, Outcome, Result

ROW_ID = "row_id"
WORST_FIRST = ("fail", "error", "pass", "skipped")


def answer_column(reference: str) -> str:
    return "response" if reference == ANSWER else reference.removeprefix("sample.")


def results_in(items: Iterable[tuple[str, Json]], steps: Sequence[Step]) -> dict[tuple[str, str], Result]:
    """By row id and evaluator. The service may return a row more than once."""
    found: dict[tuple[str, Step], list[Result]] = defaultdict(list)
    for row_id, item in items:
        for step in steps:
            if result := _result(step, row_id, item):
                found[row_id, step].append(result)
    results = {}
    for (row_id, step), returned in found.items():
        scored = [result for result in returned if result.outcome in SCORED]
        if len({(result.outcome, result.score) for result in scored}) > 1:
            scored = [step.result(row_id, "error", reason=Finding("two_scores"))]
        results[row_id, step.measure.name] = scored[0] if scored else returned[-1]
    return results


def failure_in(item: Json) -> str:
    """Why the target gave no answer, if it gave none."""
    sample = item.get("sample") or {}
    if is_error(sample.get("error")) or ANSWER not in (item.get("datasource_item") or {}):
        return explain(sample.get("error"), "The target gave no answer.")
    return why_unfinished(sample.get("finish_reason")) or ""


def reply_in(item: Json, model: str, is_agent: bool) -> Reply:
    """The target's answer, with its reasoning set aside as for a model that is asked from this machine."""
    row, sample = item["datasource_item"], item.get("sample") or {}
    given = {key: value for key, value in row.items() if key.startswith("sample.") and not is_blank(value)}
    answer = strict_json({"response": ""} | {answer_column(key): value for key, value in given.items()})
    milliseconds = _number(sample.get("latency_ms"))
    spent: Json = {"latency": milliseconds and milliseconds / 1000, "model": model}
    if isinstance(answer["response"], str):
        spent["reasoning"], answer["response"] = split_reasoning(answer["response"])
    spent = {name: value for name, value in spent.items() if value}
    if is_agent:
        answer.setdefault(WHOLE_OUTPUT, [{"role": "assistant", "content": answer["response"]}])
        answer.setdefault("tool_calls", list(map(azure_block, tool_calls(answer[WHOLE_OUTPUT]))))
        answer.setdefault("tool_definitions", [])
    return {"answer": answer, "spent": spent | tokens_in(sample.get("usage"))}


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
                row_id, "error", reason=Finding("not_both_metrics", metrics=listed(spec.verdict_metrics))
            )
    if primary is None and len(entries) > 1 and spec.kind != "unknown":
        return step.result(row_id, "error", reason=Finding("other_metrics_only", metric=measure.metric))
    primary = primary or entries[0]
    read = _read(primary)
    outcome, score, details = read["outcome"], read["score"], primary.get("properties") or {}
    yes_or_no = (measure.low, measure.high) == (0, 1) and measure.yes_or_no
    if outcome in SCORED:
        # Whether 1 means found or clean is not documented for the yes-or-no safety evaluators.
        if yes_or_no and (score is None or spec.kind == "safety" or spec.verdict_metrics):
            score = measure.best if outcome == "pass" else measure.worst
        if score is None:
            return step.result(row_id, "error", reason=sentences(Finding("verdict_without_score"), read["reason"]))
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
