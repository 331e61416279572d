"""The item schema: inferred from rows, and rows validated against it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jsonschema_rs

from evalkit.dataset import Dataset
from evalkit.dataset.values import is_blank
from evalkit.display.wording import listed
from evalkit.evaluators.structures import refuse_to_fetch

JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def type_rule(values: Iterable[Any]) -> dict[str, Any]:
    """The schema of a column that holds these values."""
    types = sorted({JSON_TYPES[type(value)] for value in values}) or ["string"]
    return {"type": types[0] if len(types) == 1 else types}


def as_any_of(rule: dict[str, Any]) -> dict[str, Any]:
    """A choice of types as Microsoft's samples write it."""
    return {"anyOf": [{"type": kind} for kind in rule["type"]]} if isinstance(rule["type"], list) else rule


def infer_schema(data: Dataset, fields: Iterable[str], expected: Collection[str]) -> dict[str, Any]:
    """Describe these fields. Those `expected` are required if every row has them; a row may lack the others."""
    properties, required = {}, []
    for field in fields:
        values = [value for value in data.values(field) if not is_blank(value)]
        properties[field] = type_rule(values)
        if field in expected and len(values) == len(data):
            required.append(field)
    return {"type": "object", "properties": properties, "required": required}


def edit_schema(schema: dict[str, Any], edits: Mapping[str, Mapping[str, Any]]) -> None:
    for column, edit in edits.items():
        rules = {key: rule for key, rule in edit.items() if key != "required"}
        schema["properties"].setdefault(column, {}).update(rules)
        if "required" in edit:
            others = [name for name in schema["required"] if name != column]
            schema["required"] = [*others, column] if edit["required"] else others


def schema_problems(data: Dataset, schema: Mapping[str, Any], answer: str | None, made: Collection[str]) -> list[str]:
    """One problem for each column and kind of fault, with its lines.

    A blank cell counts as absent. The exception is a blank `answer`: that is a failed row, not bad input.
    The columns that are `made` during the run are not validated.
    """
    rules = {key: value for key, value in schema.items() if key != "required"}
    try:
        jsonschema_rs.meta.validate(dict(schema))
        validator = jsonschema_rs.validator_for(rules, retriever=refuse_to_fetch)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return [f"item_schema is not a valid JSON Schema: {getattr(error, 'message', error)}."]

    required = [name for name in schema.get("required", []) if name not in made]
    fields = {name: data.find_field(name) for name in [*schema.get("properties", {}), *required]}
    problems = [f"The schema requires {name!r}, but {data.lacks(name)}" for name in required if not fields[name]]
    found = {name: field for name, field in fields.items() if field}
    renamed = set(found.values())
    faults: dict[str, list[str]] = defaultdict(list)
    for index, row in enumerate(data.rows):
        item = {column: value for column, value in row.items() if column not in renamed}
        item |= {name: data.value(index, field) for name, field in found.items()}
        item = {
            name: value for name, value in item.items() if name not in made and (value == [] or not is_blank(value))
        }
        for name in required:
            if name in found and name not in item and not (found[name] == answer and answer in row):
                faults[f"column {found[name]!r} is required by the schema but has no value"].append(data.where(index))
        for fault in () if validator.is_valid(item) else validator.iter_errors(item):
            if fault.instance != []:  # an empty list is present, but has no type to get wrong
                faults[_describe(fault)].append(data.where(index))
    return problems + [f"{data.name}, {listed(places)}: {fault}." for fault, places in faults.items()]


def _describe(fault: Any) -> str:
    column = ".".join(map(str, fault.instance_path))
    if not column:
        return f"the row breaks the schema ({fault.message:.200})"
    if fault.schema_path[-1] == "type":
        found = JSON_TYPES.get(type(fault.instance), "null")
        wanted = " or ".join(fault.kind.types)
        return f"column {column!r} holds a JSON {found} where the schema says {wanted}. Change the value or the schema"
    return f"column {column!r} breaks the schema's {fault.schema_path[-1]!r} rule"
