"""Write Foundry's eval body from evaluator names and data, or adjust one that exists."""

import copy
import difflib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from evalkit.answers.rows import RETRIEVED
from evalkit.dataset import Dataset
from evalkit.dataset.slots import repointed, slot
from evalkit.display.wording import did_you_mean
from evalkit.errors import InputError, gathered
from evalkit.evaluators.catalogue import Spec, builtins
from evalkit.evaluators.function import FunctionEvaluator, evaluator, import_evaluator
from evalkit.planning.columns import (
    RECORDED_ROLES,
    TEXT_ROLES,
    answers_hold_tool_results,
    doubt,
    no_column,
    recorded,
    unknown_input,
)
from evalkit.planning.criteria import GRADERS, parse_criterion, spec_of
from evalkit.planning.schema import infer_schema

Wanted = str | Mapping[str, Any] | Callable[..., Any]  # an evaluator, as a user may name one


@dataclass
class Draft:
    """The criteria that could be made, and the problems of the rest."""

    data: Dataset
    mapping: Mapping[str, str]
    needs_answers: bool  # otherwise they may yet be generated
    criteria: list[dict[str, Any]] = field(default_factory=list)
    functions: dict[str, FunctionEvaluator] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    inputs: set[str] = field(default_factory=lambda: {*TEXT_ROLES, *RECORDED_ROLES})  # what a mapping may name
    read: list[str] = field(default_factory=list)  # the criteria's references, such as "item.query"
    inferred: set[str] = field(default_factory=set)  # the inputs whose columns were chosen by their names

    def add(self, evaluators: Iterable[Wanted], thresholds: Mapping[str, float], parameters: Mapping[str, Any]) -> None:
        names = []
        for wanted in evaluators:
            with gathered(self.problems):
                body = self._body(wanted)
                names.append(body["name"])
                self._complete(body, thresholds.get(body["name"]), parameters.get(body["name"], {}))
                self.read += parse_criterion(body, self.functions).references.values()
                self.criteria.append(body)
        roles, read = self.data.roles_with(self.mapping), [name.removeprefix("item.") for name in self.read]
        self.problems += filter(None, (doubt(self.data, role, roles, read) for role in sorted(self.inferred)))
        self.problems += _strangers({**thresholds, **parameters}, names)
        for role, name in self.mapping.items():
            if role not in self.inputs:
                self.problems.append(unknown_input(role, self.inputs))
            elif name and not self.data.find_field(name):
                self.problems.append(f"{role} is mapped to {name!r}, but {self.data.lacks(name)}")

    def data_source_config(self) -> dict[str, Any]:
        roles = self.data.roles_with(self.mapping)
        names = [*(roles[role] for role in TEXT_ROLES if role in roles), *(r.removeprefix("item.") for r in self.read)]
        fields = [name for name in dict.fromkeys(names) if name in self.data.fields]
        schema = infer_schema(self.data, fields, [roles[role] for role in ("query", "response") if role in roles])
        sampled = {"include_sample_schema": True} if any(r.startswith("sample.") for r in self.read) else {}
        return {"type": "custom", "item_schema": schema, **sampled}

    def _body(self, wanted: Wanted) -> dict[str, Any]:
        if isinstance(wanted, Mapping):
            name = str(wanted.get("evaluator_name") or wanted.get("type")).removeprefix("builtin.")
            return {"type": "azure_ai_evaluator", "name": name, **copy.deepcopy(dict(wanted))}
        if callable(wanted) or (isinstance(wanted, str) and ":" in wanted):
            function = evaluator(wanted) if callable(wanted) else import_evaluator(wanted)
            self.functions[function.name] = function
            body = {"type": "function", "name": function.name, "function": wanted}
            return body | {"function": function.reference, "options": function.options} if callable(wanted) else body
        if not isinstance(wanted, str):
            raise InputError(f"An evaluator is a name, a function or a criterion dict; found {wanted!r:.80}.")
        name = wanted.strip().removeprefix("builtin.")
        if name in GRADERS:
            return {"type": name, "name": name}
        near = difflib.get_close_matches(name.casefold(), builtins(), cutoff=0.85)
        near += [known for known in builtins() if known.startswith(name.casefold())]
        if name not in builtins() and near and not wanted.startswith("builtin."):
            raise InputError(
                f"There is no evaluator named {name!r}. Did you mean {near[0]!r}? ek.catalogue() lists them "
                f'(evalkit evaluators). For a custom evaluator of that name, pass {{"evaluator_name": "{name}"}}.'
            )
        full_name = f"builtin.{name}" if name in builtins() else wanted.strip()
        return {"type": "azure_ai_evaluator", "name": name, "evaluator_name": full_name}

    def _complete(self, body: dict[str, Any], threshold: float | None, given: Mapping[str, Any]) -> None:
        spec = spec_of(body, self.functions)
        self.inputs.update(spec.inputs if spec.kind != "unknown" else self.mapping)
        is_grader = body["type"] in GRADERS
        written = body if is_grader else body.get("initialization_parameters") or {}
        if not isinstance(given, Mapping):
            raise InputError(f"The parameters of {body['name']!r} must be a JSON object; found {given!r:.80}.")
        parameters = {**spec.defaults, **written, **given}
        if is_grader:
            body |= parameters
            if "reference" in spec.required_parameters:
                usual = {"input": "response", "reference": "ground_truth"}
                unset = {key: role for key, role in usual.items() if key not in body}
                templates = self._templates(body["name"], unset.values(), ())
                body |= {key: templates[role] for key, role in unset.items()}
        else:
            if parameters:
                body["initialization_parameters"] = parameters
            if "data_mapping" not in body:
                body["data_mapping"] = self._data_mapping(body["name"], spec)
        if threshold is not None:
            set_threshold(body, spec, threshold)

    def _data_mapping(self, name: str, spec: Spec) -> dict[str, str]:
        if spec.kind == "unknown":
            return self._templates(name, (), ["query", "response", *(role for role in self.mapping if role != "id")])
        required = spec.needs[0] if spec.needs else ()
        needs_evidence = spec.tool_results_are_context and not self._field("context")
        if needs_evidence and answers_hold_tool_results(self.data, self._field("response")):
            required = ("query", "response")
        has_calls = spec.needs_recorded_calls and self._field("tool_calls")
        return self._templates(name, required, [role for role in spec.optional if self._field(role) or not has_calls])

    def _templates(self, name: str, required: Iterable[str], optional: Iterable[str]) -> dict[str, str]:
        templates, problems = {}, []
        candidates = {role: found for role, found in self.data.candidates.items() if role not in self.mapping}
        is_unanswered = not (self.needs_answers or "response" in candidates or self._field("response"))
        for role in dict.fromkeys([*required, *optional]):
            undecided = len(candidates.get(role, [])) > 1
            if found := self._field(role):
                templates[role] = slot(f"item.{found}")
                self.inferred |= {role} - self.mapping.keys()
            elif role == "response" and not undecided and not self.needs_answers:
                templates[role] = "{{sample.output_text}}"  # still to be generated; the check says how
            elif role in ("tool_definitions", *RETRIEVED) and role in required and is_unanswered and not undecided:
                templates[role] = slot(f"sample.{role}")  # of the agent or the function that is to answer
            elif role in required or undecided:
                problems.append(no_column(self.data, name, role, taken=self.mapping.values()))
        if problems:
            raise InputError(*problems)
        return dict(sorted(templates.items(), key=lambda item: item[0] != "query"))

    def _field(self, role: str) -> str | None:
        found = self.data.roles_with(self.mapping).get(role)
        return found or (None if role in self.mapping or self.data.candidates.get(role) else self.data.find_field(role))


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
    """The body, pointed at other columns and with other thresholds. The one given may be changed."""
    if not mapping and not thresholds:
        return body
    parsed = [parse_criterion(entry, functions) for entry in body["testing_criteria"]]
    inputs = set(RECORDED_ROLES)
    for criterion in parsed:
        inputs |= {name.removeprefix("item.") for name in (*criterion.spec.inputs, *criterion.references)}
    problems = _strangers(thresholds, [criterion.name for criterion in parsed])
    problems += [unknown_input(role, inputs) for role in mapping if role not in inputs]
    if problems:
        raise InputError(*problems)

    metadata = body.get("metadata", {}) | recorded(mapping)
    for role in [role for role, column in mapping.items() if not column]:
        for criterion in parsed:
            criterion.body.get("data_mapping", {}).pop(role, None)
    mapping = {role: column for role, column in mapping.items() if column}
    renamed = dict(mapping)  # old column to new
    for criterion in parsed:
        entry = criterion.body
        if criterion.name in thresholds:
            set_threshold(entry, criterion.spec, thresholds[criterion.name])
        if entry["type"] in GRADERS:
            entry |= repointed(entry, {f"item.{role}": f"item.{column}" for role, column in mapping.items()})
        for role, column in mapping.items():
            if role in criterion.references or (role in criterion.spec.inputs and role != "messages"):
                renamed[criterion.references.get(role, role).removeprefix("item.")] = column
                entry.setdefault("data_mapping", {})[role] = slot(f"item.{column}")
    schema = body["data_source_config"].get("item_schema", {})
    if "properties" in schema:
        schema["properties"] = {renamed.get(name, name): rules for name, rules in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = list(dict.fromkeys(renamed.get(name, name) for name in schema["required"]))
    return body | {"metadata": metadata}


def _strangers(given: Iterable[str], evaluators: Collection[str]) -> list[str]:
    problem = "A threshold or parameter is given for {!r}, which is not among the evaluators.{}"
    return [problem.format(name, did_you_mean(name, evaluators)) for name in given if name not in evaluators]
