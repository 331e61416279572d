"""Point an existing eval body at other columns, or move its thresholds."""

from collections.abc import Mapping
from typing import Any

from evalkit.definition.catalogue import Spec
from evalkit.definition.columns import RECORDED_ROLES, recorded, unknown_input
from evalkit.definition.criteria import GRADERS, parse_criterion, repointed
from evalkit.errors import InputError, did_you_mean
from evalkit.evaluators.function import FunctionEvaluator


def set_threshold(entry: dict[str, Any], spec: Spec, threshold: float) -> None:
    if not spec.threshold_parameter:
        raise InputError(f"Evaluator {entry['name']!r} answers yes or no, so it takes no threshold.")
    parameters = entry if entry["type"] in GRADERS else entry.setdefault("initialization_parameters", {})
    parameters[spec.threshold_parameter] = threshold


def adjust(
    body: dict[str, Any],
    functions: Mapping[str, FunctionEvaluator],
    mapping: Mapping[str, str],
    thresholds: Mapping[str, float],
) -> dict[str, Any]:
    """Returns the new body, and may change the one given."""
    if not mapping and not thresholds:
        return body
    criteria = {
        criterion.name: criterion
        for criterion in (parse_criterion(entry, functions) for entry in body["testing_criteria"])
    }
    inputs = {
        *RECORDED_ROLES,
        *(name.removeprefix("item.") for c in criteria.values() for name in (*c.spec.inputs, *c.references)),
    }
    problems = [
        f"The definition has no evaluator {name!r}.{did_you_mean(name, criteria)}"
        for name in thresholds
        if name not in criteria
    ]
    problems += [unknown_input(role, inputs) for role in mapping if role not in inputs]
    if problems:
        raise InputError(*problems)

    renamed = dict(mapping)  # old column to new
    for criterion in criteria.values():
        entry = criterion.body
        if criterion.name in thresholds:
            set_threshold(entry, criterion.spec, thresholds[criterion.name])
        if entry["type"] in GRADERS:
            entry |= repointed(entry, {f"item.{role}": f"item.{column}" for role, column in mapping.items()})
        for role, column in mapping.items():
            if role in criterion.references or role in criterion.spec.inputs:
                renamed[criterion.references.get(role, role).removeprefix("item.")] = column
                entry.setdefault("data_mapping", {})[role] = f"{{{{item.{column}}}}}"
    schema = body["data_source_config"].get("item_schema", {})
    if "properties" in schema:
        schema["properties"] = {renamed.get(name, name): rules for name, rules in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = list(dict.fromkeys(renamed.get(name, name) for name in schema["required"]))
    return body | {"metadata": body.get("metadata", {}) | recorded(mapping)}
