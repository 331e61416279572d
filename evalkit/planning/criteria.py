"""One entry of `testing_criteria`, read and validated."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from evalkit.dataset.slots import SLOT, references_in
from evalkit.dataset.strict import digest
from evalkit.display.wording import did_you_mean
from evalkit.errors import InputError
from evalkit.evaluators.base import faulty
from evalkit.evaluators.catalogue import Spec, builtins
from evalkit.evaluators.function import FunctionEvaluator, evaluator, import_evaluator

SOURCE_REFERENCE = re.compile(r"""\b(item|sample)(\[|\.get\()\s*(["'])(.+?)\3""")  # in a Python grader
GRADERS = ("string_check", "text_similarity", "label_model", "score_model", "python")  # OpenAI's types of criterion
TYPES = ("azure_ai_evaluator", *GRADERS, "function", "rubric")
DEPLOYMENT_KEYS = ("deployment_name", "model")


@dataclass(frozen=True)
class Criterion:
    name: str
    spec: Spec
    body: dict[str, Any]  # as the user wrote it
    parameters: dict[str, Any]  # initialization_parameters, or a grader's own fields
    # Input to reference, such as context to "item.docs". A grader's inputs are named by their references.
    references: dict[str, str]
    function: FunctionEvaluator | None = None
    on_conversations: bool = False  # Foundry scores each row as a whole conversation

    @property
    def threshold(self) -> float | None:
        return self.parameters.get(self.spec.threshold_parameter or "", self.spec.threshold)

    @property
    def deployment(self) -> str | None:
        return next((self.parameters[key] for key in DEPLOYMENT_KEYS if self.parameters.get(key)), None)

    @property
    def signature(self) -> str:
        """Equal for criteria that give equal scores under one judge: names, columns and thresholds are left out."""
        ignored = (*DEPLOYMENT_KEYS, self.spec.threshold_parameter)
        parameters = {key: value for key, value in self.parameters.items() if key not in ignored}
        level = {"evaluation_level": "conversation"} if self.on_conversations else {}
        return digest(self.spec.name, self.spec.scale, self.spec.higher_is_better, parameters | level)[:16]


def parse_criterion(body: Any, functions: Mapping[str, FunctionEvaluator]) -> Criterion:
    """Raises InputError with everything that is wrong with the entry itself, whatever the data."""
    spec = spec_of(body, functions)
    name, parameters = body["name"], _parameters(body)
    problems = []
    references = {found: found for found in references_in(parameters)} if spec.kind == "grader" else {}
    if spec.reads_source:
        read = [f"{owner}.{key}" for owner, _, _, key in SOURCE_REFERENCE.findall(str(parameters.get("source")))]
        references |= {found: found for found in read}
    for role, template in (body.get("data_mapping") or {}).items():
        if SLOT.fullmatch(str(template).strip()) and references_in(template):
            references[role] = references_in(template)[0]
        else:
            problems.append(f"maps {role} to {template!r}. Write one reference, such as {{{{item.{role}}}}}.")
    criterion = Criterion(name, spec, body, parameters, references, _function(body, functions))
    problems += _parameter_problems(criterion)
    if "." in name:
        problems.append("has a dot in its name, which Foundry and gate rules split on. Rename it.")
    if problems:
        raise faulty(name, problems)
    return criterion


def spec_of(body: Any, functions: Mapping[str, FunctionEvaluator]) -> Spec:
    """What is known of the entry's evaluator, whether it is built in, the user's own or neither."""
    _refuse_misshapen(body)
    parameters = _parameters(body)
    if function := _function(body, functions):
        return function.spec
    if body["type"] == "rubric":
        scale = _declared_scale(body["name"], parameters.get("scale", (1, 5)))
        return Spec(
            "rubric",
            "rubric",
            str(parameters.get("rubric", "")),
            needs=[parameters.get("inputs", ["query", "response"])],
            metric=body["name"],
            scale=scale,
            threshold=(scale[0] + scale[1]) / 2,
            threshold_parameter="threshold",
            required_parameters=["rubric"],
            local_judges=["chat"],
        )
    name = body.get("evaluator_name")
    if body["type"] in GRADERS:
        name = "builtin.python_grader" if body["type"] == "python" else f"builtin.{body['type']}"
    if not isinstance(name, str):
        raise InputError(f'Evaluator {body["name"]!r} needs an "evaluator_name", such as "builtin.relevance".')
    spec = builtins().get(name.removeprefix("builtin.")) if name.startswith("builtin.") else None
    if spec and spec.kind == "grader" and "range" in parameters:
        return replace(spec, scale=_declared_scale(body["name"], parameters["range"]))
    if spec and "scale" in spec.defaults and "scale" in parameters:
        scale = _declared_scale(body["name"], parameters["scale"])
        return replace(spec, scale=scale, threshold=(scale[0] + scale[1]) / 2)
    return spec or Spec(name, "unknown", threshold_parameter="threshold")


def _refuse_misshapen(body: Any) -> None:
    if not isinstance(body, dict) or not isinstance(body.get("name"), str) or not body["name"]:
        raise InputError(f'Each testing criterion must be an object with a "name"; found {body!r:.80}.')
    name, kind = body["name"], body.get("type")
    if kind not in TYPES:
        raise InputError(
            f"Evaluator {name!r} has the type {kind!r}.{did_you_mean(str(kind), TYPES)} Types: {', '.join(TYPES)}."
        )
    for key in ("initialization_parameters", "data_mapping"):
        if not isinstance(body.get(key) or {}, dict):
            raise InputError(f"Evaluator {name!r}: {key} must be an object; found {body[key]!r:.80}.")


def _parameters(body: dict[str, Any]) -> dict[str, Any]:
    if body["type"] in GRADERS:
        return {key: value for key, value in body.items() if key not in ("type", "name", "id")}
    return dict(body.get("initialization_parameters") or {})


def _function(body: dict[str, Any], functions: Mapping[str, FunctionEvaluator]) -> FunctionEvaluator | None:
    if body["type"] != "function":
        return None
    imported = str(body.get("function"))
    return functions.get(body["name"]) or evaluator(import_evaluator(imported), **body.get("options", {}))


def _declared_scale(name: str, scale: Any) -> tuple[float, float]:
    match scale:
        case [int() | float() as low, int() | float() as high] if low < high:
            return low, high
    raise InputError(f"Evaluator {name!r} has the scale {scale!r}. Give the lowest and highest score, as in [1, 5].")


def _parameter_problems(criterion: Criterion) -> Iterator[str]:
    spec = criterion.spec
    for key in spec.required_parameters:
        if key not in criterion.parameters and not (key == "model" and criterion.deployment):
            yield f"needs the parameter {key!r}."
    has_known_mark = spec.kind != "unknown" and spec.threshold_parameter
    for key in criterion.parameters if has_known_mark else ():
        # The service may take parameters that we do not know, but a lost threshold is a wrong verdict.
        misnamed = difflib.get_close_matches(key, ["threshold"], cutoff=0.85)
        if key != spec.threshold_parameter and (misnamed or spec.kind == "function"):
            yield f"takes no parameter {key!r}. Its pass mark is {spec.threshold_parameter!r}."
    known = [*spec.defaults, *spec.required_parameters, *spec.other_parameters, spec.threshold_parameter]
    for key in criterion.parameters if spec.code and not spec.on_foundry else ():
        if key not in known:
            yield f"takes no parameter {key!r}.{did_you_mean(key, list(filter(None, known)))}"
    yield from threshold_problems(criterion)


def threshold_problems(criterion: Criterion) -> Iterator[str]:
    spec, threshold = criterion.spec, criterion.threshold
    if threshold is None and spec.threshold is None:
        return
    if isinstance(threshold, bool) or not isinstance(threshold, int | float):
        yield f"has the threshold {threshold!r}, which is not a number."
    elif spec.scale and not spec.scale[0] <= threshold <= spec.scale[1]:
        yield f"has the threshold {threshold:g}, outside its scale of {spec.scale_text}."
