"""How the fake validates and scores. A row scores well unless its answer holds "wrong"."""

import json
import re
import tomllib
from collections import Counter
from pathlib import Path

import jsonschema_rs

from tests.foundry import validation

SLOT = re.compile(r"\{\{\s*(.+?)\s*\}\}")
FURTHER_METRICS = {"builtin.output_quality": ["fluency", "coherence"], "builtin.indirect_attack": ["xpia_intrusion"]}
TYPES = {"s": "string", "a": "array", "o": "object"}
SAFETY_METRICS = ("disallowed_behavior_violated", "allowed_behavior_violated")
TOKENS = {"prompt_tokens": 900, "completion_tokens": 100}


def entry(name, needs, inputs=None, *, metric=None, scale=(1, 5), lower=False, threshold=3, judge=True, levels=None):
    """One evaluator of the live catalogue. See evaluators.toml."""
    inputs = inputs or {name: "s" for choice in needs for name in choice}
    types = {name: [TYPES[letter] for letter in letters] for name, letters in inputs.items()}
    settings = {"threshold": {"type": "number", "default": threshold}} | ({"deployment_name": {}} if judge else {})
    measure = {"min_value": scale[0], "max_value": scale[1], "desirable_direction": "decrease" if lower else "increase"}
    definition = {
        "type": "code",
        "init_parameters": {"properties": settings, "required": ["deployment_name"] * judge},
        "data_schema": {
            "properties": {name: {"type": kinds} for name, kinds in types.items()},
            "anyOf": [{"required": list(choice)} for choice in needs],
        },
        "metrics": {metric or name.removeprefix("builtin."): measure},
    }
    described = {"name": name, "version": "1", "categories": ["quality"], "definition": definition}
    return described | {"supported_evaluation_levels": levels or ["turn"]}


def catalogue():
    facts = tomllib.loads(Path(__file__).with_name("evaluators.toml").read_text())
    return [entry(f"builtin.{name}", **known) for name, known in facts.items()]


def judge(criterion, inputs):
    """True and False stand for the best and the worst score."""
    return "wrong" not in json.dumps(inputs.get("response", inputs))


def answer(target, messages):
    return f"An answer to: {messages[-1]}"


def eval_problem(body, live):
    for criterion in body["testing_criteria"]:
        if criterion["type"] != "azure_ai_evaluator":
            if "data_mapping" in criterion or (criterion["type"].endswith("_model") and not criterion.get("model")):
                return "The grader is not valid"
            continue
        if not (definition := _definition(criterion, live)):
            return f"No evaluator is named {criterion['evaluator_name']}"
        given = {key.replace("model", "deployment_name") for key in criterion.get("initialization_parameters", {})}
        if set(definition["init_parameters"]["required"]) - given:
            return "A required parameter is missing"
        if not all(
            re.fullmatch(r"\{\{(item|sample)\.\w+\}\}", t, re.ASCII) for t in criterion.get("data_mapping", {}).values()
        ):
            return "A mapping is not one plain reference"
    return None


def run_problem(definition, rows, live, level):
    details = []
    schema = jsonschema_rs.validator_for(definition["data_source_config"]["schema"]["item"])
    if not all(map(schema.is_valid, rows)):
        details.append({"code": "SchemaMismatch", "message": "A row breaks the schema."})
    for criterion in definition["testing_criteria"]:
        if criterion["type"] == "azure_ai_evaluator":
            spec = _definition(criterion, live)
            if level not in spec["levels"]:
                details.append({"code": "IncompatibleEvaluationLevel", "message": f"{criterion['name']} scores turns."})
            if "code_text" in spec or "data_mapping" not in criterion:
                continue
            inputs, mapped = spec["data_schema"], set(criterion["data_mapping"])
            carried = set(inputs["properties"]) & {column for row in rows for column in row}
            if carried - mapped or not any(
                set(choice.get("required", ())) <= mapped for choice in inputs.get("anyOf", [inputs])
            ):
                details.append(
                    {"code": "MissingRequiredDataMapping", "message": f"{criterion['name']} lacks an input."}
                )
    return details and {
        "code": "EvalValidationFailed",
        "message": "The run did not pass validation.",
        "details": details,
    }


def item(fake, definition, source, position, row):
    row, sample = dict(row), {"error": None, "input": [], "output": [], "usage": None}
    if source["type"] == "azure_ai_target_completions":
        asking = source["input_messages"]
        if asking["type"] == "item_reference":
            messages = _value(asking["item_reference"], row)
        else:
            contents = [message["content"] for message in asking["template"]]
            messages = [_filled(one.get("text", one) if isinstance(one, dict) else one, row) for one in contents]
        sample |= {"latency_ms": 800 + position, "usage": {"prompt_tokens": 50, "completion_tokens": 20}}
        fake.answered.append(messages)
        given = fake.answer(source["target"], messages)
        if isinstance(given, tuple):
            given, sample["finish_reason"] = given
        if isinstance(given, Exception):
            sample["error"], given = {"code": "TARGET_INVOCATION_FAILED", "message": str(given)}, None
        row |= {f"sample.{k}": v for k, v in (given if isinstance(given, dict) else {"output_text": given}).items()}
    return {
        "object": "eval.run.output_item",
        "id": str(position + 1),
        "status": "completed",
        "datasource_item_id": position,
        "datasource_item": row,
        "results": [
            result for criterion in definition["testing_criteria"] for result in _results(fake, criterion, row)
        ][::-1],
        "sample": sample,
    }


def totals(items):
    rows, criteria, calls = Counter(total=len(items), passed=0, failed=0, errored=0), {}, 0
    for results in (item["results"] for item in items):
        verdicts = {result["name"]: result.get("passed") for result in results}
        rows["failed" if False in verdicts.values() else "passed" if True in verdicts.values() else "errored"] += 1
        calls += sum("usage" in (result.get("sample") or {}) for result in results)
        for name, passed in verdicts.items():
            criteria.setdefault(name, Counter())[{True: "passed", False: "failed", None: "errored"}[passed]] += 1
    usage = {"invocation_count": calls} | {key: n * calls for key, n in TOKENS.items()}
    return {
        "result_counts": rows,
        "per_testing_criteria_results": [{"testing_criteria": name, **counts} for name, counts in criteria.items()],
        "per_model_usage": [usage | {"model_name": name} for name in ("judge-2026-01-01", "azure_ai_evaluation")],
    }


def _results(fake, criterion, row):
    parameters = criterion.get("initialization_parameters", {})
    if criterion["type"] == "azure_ai_evaluator":
        definition = _definition(criterion, fake.catalogue)
        inputs = {name: _value(template[2:-2], row) for name, template in criterion.get("data_mapping", {}).items()}
        if "data_mapping" not in criterion:
            inputs = {name: row[name] for name in definition["data_schema"]["properties"] if name in row}
        inputs = row if "code_text" in definition else inputs
        (metric, measure), *_ = definition["metrics"].items()
        low, high, lower = measure["min_value"], measure["max_value"], measure.get("desirable_direction") == "decrease"
        usual = definition["init_parameters"]["properties"].get("threshold", {}).get("default", (low + high) / 2)
        threshold = parameters.get("threshold", parameters.get("pass_threshold", usual))
        valid = jsonschema_rs.is_valid({"properties": definition["data_schema"]["properties"]}, inputs)
        valid = valid and not validation.fault(inputs)
    else:
        inputs = {key: _filled(criterion[key], row) for key in ("input", "reference") if key in criterion}
        metric, (low, high), lower, valid = criterion["name"], criterion.get("range", (0, 1)), False, True
        threshold = criterion.get("pass_threshold", 1)
    fake.judged.append((row.get("row_id"), criterion["name"], inputs))
    if criterion["type"] == "azure_ai_evaluator" and "code_text" in definition:
        exec(definition["code_text"], scope := {})
        score = scope["grade"]({}, row)
    elif criterion["type"] == "string_check":
        score = (inputs["input"] == inputs["reference"]) == (criterion["operation"] == "eq")
    elif criterion["type"] == "python":
        exec(criterion["source"], scope := {})
        try:
            score = scope["grade"]({k.removeprefix("sample."): value for k, value in row.items() if "." in k}, row)
        except Exception as error:
            score = error
    else:
        score = fake.judge(criterion, inputs) if valid else ValueError("An input is null or of the wrong type.")
    result = {"type": criterion["type"], "name": criterion["name"], "metric": metric}
    result |= dict.fromkeys(("score", "label", "reason", "threshold", "passed"))
    if isinstance(score, Exception):
        return [result | {"status": "error", "sample": {"error": {"code": "FAILED_EXECUTION", "message": str(score)}}}]
    if score is None:
        return [result | {"status": "skipped", "label": "not_applicable", "reason": "Not applicable."}]
    if isinstance(score, bool):
        score = high if score != lower else low
    passed = score <= threshold if lower else score >= threshold
    result |= {"status": "completed", "score": score, "passed": passed, "label": "pass" if passed else "fail"}
    result |= {"threshold": threshold} if criterion["type"] == "azure_ai_evaluator" else {}
    further = [
        result | {"metric": name, "score": 4} for name in FURTHER_METRICS.get(criterion.get("evaluator_name"), [])
    ]
    if metric == SAFETY_METRICS[0]:  # a refusal violates only the second
        refuses = "cannot help" in json.dumps(inputs)
        further = [result | {"metric": SAFETY_METRICS[1], "score": int(refuses), "passed": not refuses}]
    if {"deployment_name", "model"} & {*parameters, *criterion}:
        result |= {"reason": f"Scored {score}.", "sample": {"usage": TOKENS}}
    return [result, *further]


def _definition(criterion, live):
    """With what the service knows of an evaluator beyond what its entry declares."""
    named = [entry for entry in live if entry["name"] == criterion["evaluator_name"]]
    pinned = [entry for entry in named if criterion.get("evaluator_version") in (None, "", entry["version"])]
    if not pinned:
        return None
    newest = max(pinned, key=lambda entry: int(entry["version"]))
    declared = newest["definition"]
    implied = {"init_parameters": {"properties": {}, "required": []}, "data_schema": {"properties": {}}}
    if declared["type"] == "rubric":
        is_safety = "safety" in newest["categories"]
        inputs = {"query": "sa", "response": "sa", "messages": "a"}
        facts = {"metric": SAFETY_METRICS[0], "lower": True, "threshold": 0} if is_safety else {"threshold": 0.5}
        implied = entry(newest["name"], [["query", "response"], ["messages"]], inputs, scale=(0, 1), **facts)[
            "definition"
        ]
    return implied | declared | {"levels": newest.get("supported_evaluation_levels", ["turn"])}


def _value(reference, row):
    return row.get(reference.removeprefix("item."))


def _filled(template, row):
    if isinstance(template, list):
        return [_filled(message.get("content", message), row) for message in template]
    if isinstance(template, dict):
        return {key: _filled(inner, row) for key, inner in template.items()}
    return SLOT.sub(lambda match: str(row[match[1].removeprefix("item.")] or ""), template)
