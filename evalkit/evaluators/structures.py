"""Checks that compare structures and not their text: `json_match` and `tool_calls_match`."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import jsonschema_rs

from evalkit.dataset import conversation
from evalkit.dataset.inputs import NOT_JSON, as_json, as_list, definitions, words
from evalkit.dataset.shapes import PATHS, Part, call_of, is_messages, messages_in
from evalkit.dataset.values import is_blank, structured, text
from evalkit.display.wording import Finding, did_you_mean, listed
from evalkit.errors import InputError
from evalkit.evaluators.base import Evaluator, Inputs, Verdict

HOW_TO_WRITE_CALLS = 'Write it as in [{"name": "search", "arguments": {"q": 1}}].'
MOST_FAULTS, MOST_ARGUMENTS = 5, 3  # that a reason names
CONSTRAINTS = re.compile(  # the keywords of JSON Schema that can fail a value
    r"type|enum|const|required|not|if|then|else|pattern|multipleOf|contains|propertyNames|(all|any|one)Of|\$\w*[rR]ef"
    r"|dependen\w+|(min|max|exclusive)\w+|(additional|pattern|unevaluated|prefix|unique)?([pP]roperties|[iI]tems)"
)
ANNOTATIONS = re.compile(r"\$\w+|x-.*|definitions|components|default|examples?|discriminator")
CALL_KEYS = {step for part in ("name", "arguments", "call_id") for path in PATHS[part] for step in path.split(".")}
CALL_KEYS |= {"type", "description", "reasoning", "output"}  # these are about the call


class JsonMatch(Evaluator):
    version = "2"

    def configure(self) -> None:
        self.schema = self.parameters.get("schema")
        if self.schema is None:
            self.spec = replace(self.spec, needs=[["response", "ground_truth"]])
            return
        try:
            jsonschema_rs.meta.validate(self.schema)
            self._validator()
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise InputError(f"has a schema that is not valid: {getattr(error, 'message', error)}.") from None
        rules = self.schema if isinstance(self.schema, dict) else {}
        unknown = [key for key in rules if not (CONSTRAINTS.fullmatch(key) or ANNOTATIONS.fullmatch(key))]
        if ignored := [key for key in unknown if isinstance(rules[key], dict | list) and key != "propertyOrdering"]:
            advice = 'Give the schema itself, with no wrapper, and its fields under "properties".'
            raise InputError(f"has a schema in which {ignored[0]!r} is no keyword, and would be ignored. {advice}")
        if not any(
            CONSTRAINTS.fullmatch(key) and text(rule) not in ("true", "[]", "{}") for key, rule in rules.items()
        ):
            raise InputError(
                'has a schema that constrains nothing. Write it as in {"type": "object", "required": ["a"]}.'
            )

    def refusal(self, inputs: Inputs) -> str | None:
        if "ground_truth" in inputs and self.schema is None and _expected(inputs["ground_truth"]) is NOT_JSON:
            return "the ground truth is not JSON. Mend it, or compare text with string_check."
        return None

    def score(self, response: Any, ground_truth: Any = NOT_JSON) -> Verdict:
        expected = _expected(ground_truth)
        given = as_json(response)
        if given is NOT_JSON and expected is not NOT_JSON and as_json(ground_truth) is NOT_JSON:
            given = _expected(response)  # pandas wrote the reference as Python text, so the answer too
        if isinstance(ground_truth, dict | list):  # Parquet pads an object with a null for each key of the other rows
            given, expected = _without_nulls(given, expected), _without_nulls(expected, given)
        verdict = self._verdict(given, expected)
        if verdict.passed or not messages_in(given):
            return verdict
        return self.score(words(given), ground_truth) if words(given) != response else verdict

    def _verdict(self, given: Any, expected: Any) -> Verdict:
        if given is NOT_JSON:
            return Verdict(passed=False, reason=Finding("not_json"))
        if self.schema is not None and (fault := next(self._validator().iter_errors(given), None)):
            place = ".".join(map(str, fault.instance_path)) or Finding("top_level")
            return Verdict(passed=False, reason=Finding("breaks_schema", place=place, message=fault.message[:200]))
        if expected is not NOT_JSON and (found := next(differences(given, expected), None)):
            return Verdict(passed=False, reason=Finding("json_differs", difference=found))
        return Verdict(passed=True, reason=Finding("fits_schema" if expected is NOT_JSON else "json_matches"))

    def _validator(self) -> Any:
        """Made for each use, since an executor cannot be sent one."""
        return jsonschema_rs.validator_for(self.schema, retriever=refuse_to_fetch)  # type: ignore[arg-type]


class ToolCallsMatch(Evaluator):
    def configure(self) -> None:
        given = {**self.spec.defaults, **self.parameters}
        self.order, self.arguments, only = given["order"], given["arguments"], given.get("only") or []
        self.only = [only] if isinstance(only, str) else only
        if not isinstance(self.order, bool) or not isinstance(self.arguments, bool):
            raise InputError(f"has order={self.order!r} and arguments={self.arguments!r}. Each is true or false.")
        if not isinstance(self.only, list) or not all(isinstance(name, str) for name in self.only):
            raise InputError(f"has only={only!r}. Give a list of tools' names.")

    def refusal(self, inputs: Inputs) -> str | None:
        for name in ("expected_tool_calls", "tool_calls"):
            items = as_list(inputs.get(name, []))
            if items is None or not all(map(_is_call, items)):
                return f"{name} is not a list of calls. {HOW_TO_WRITE_CALLS}"
        expected = as_list(inputs.get("expected_tool_calls", [])) or []
        if self.arguments and (keys := [key for item in expected for key in _dropped_keys(item)]):
            return f"{keys[0]!r} in expected_tool_calls would not be checked. {HOW_TO_WRITE_CALLS}"
        return None

    def faults_in(self, columns: Mapping[str, Iterable[Any]]) -> Iterator[str]:
        if not self.only:
            return
        known = {tool["name"] for cell in columns.get("tool_definitions", ()) for tool in definitions(cell)}
        for name in self.spec.inputs:
            lists = (cell if name == "response" else as_list(cell) for cell in columns.get(name, ()))
            known |= {call.name for calls in lists for call in conversation.tool_calls(calls)}
        for name in sorted(set(self.only) - known):
            yield f"has {name!r} in only, but no row expects, calls or defines it.{did_you_mean(name, known)}"

    def score(self, expected_tool_calls: Any, response: Any = None, tool_calls: Any = None) -> Verdict:
        made = self._counted(response if conversation.tool_calls(response) else as_list(tool_calls or []))
        expected = self._counted(as_list(expected_tool_calls))
        missing, extra = [], list(made)
        for call in sorted(expected, key=lambda call: call.content is None):  # a bare name takes what is left
            if (match := next((at for at, each in enumerate(extra) if self._fits(each, call)), None)) is None:
                missing.append(call)
            else:
                del extra[match]
        details = {"wrong_calls": _stored(extra), "unmet_calls": _stored(missing)}
        faults = list(_faults(missing, extra, made, expected))
        if not faults and self.order and not all(map(self._fits, made, expected)):
            faults = [Finding("other_order", tools=[call.name for call in made])]
        if faults:
            kind = "calls_differ_and_more" if len(faults) > MOST_FAULTS else "calls_differ"
            return Verdict(passed=False, reason=Finding(kind, faults=faults[:MOST_FAULTS]), details=details)
        return Verdict(passed=True, reason=Finding("calls_match" if made else "no_calls"))

    def _counted(self, value: Any) -> list[Part]:
        return [call for call in conversation.tool_calls(value) if not self.only or call.name in self.only]

    def _fits(self, made: Part, expected: Part) -> bool:
        checks_arguments = self.arguments and expected.content is not None
        return made.name == expected.name and not (checks_arguments and any(_other_arguments(made, expected)))


def _faults(missing: list[Part], extra: list[Part], made: list[Part], expected: list[Part]) -> Iterator[Finding]:
    """Each expected call that is `missing` is held against the nearest `extra` call of its tool, if there is one."""
    unmade, unwanted = dict(enumerate(missing)), dict(enumerate(extra))
    gaps = {
        (wanted, given): list(_other_arguments(extra[given], missing[wanted]))
        for wanted, given in itertools.product(unmade, unwanted)
        if missing[wanted].name == extra[given].name
    }
    for wanted, given in sorted(gaps, key=lambda pair: len(gaps[pair])):
        if wanted in unmade and given in unwanted:
            del unmade[wanted], unwanted[given]
            found = listed(gaps[wanted, given], MOST_ARGUMENTS)
            yield Finding("other_arguments", tool=missing[wanted].name, difference=found)
    made_to, expected_of = (Counter(call.name for call in calls) for calls in (made, expected))
    for tool in dict.fromkeys(call.name for call in unmade.values()):
        kind = "called_too_seldom" if made_to[tool] else "not_called"
        yield Finding(kind, tool=tool, made=made_to[tool], expected=expected_of[tool])
    for tool in dict.fromkeys(call.name for call in unwanted.values()):
        kind = "called_too_often" if expected_of[tool] else "unexpected_call"
        yield Finding(kind, tool=tool, made=made_to[tool], expected=expected_of[tool])


def _stored(calls: list[Part]) -> list[dict[str, Any]]:
    """For the report to mark."""
    return [{"name": call.name, "arguments": call.content} for call in calls]


def differences(given: Any, expected: Any, path: str = "") -> Iterator[Finding]:
    """Each way in which two JSON values differ, as a clause. 1 is 1.0, but is not true or "1"."""
    if isinstance(given, dict) and isinstance(expected, dict):
        yield from (Finding("lacks_key", key=f"{path}{key}") for key in expected if key not in given)
        yield from (Finding("extra_key", key=f"{path}{key}") for key in given if key not in expected)
        for key in filter(given.__contains__, expected):
            yield from differences(given[key], expected[key], f"{path}{key}.")
    elif isinstance(given, list) and isinstance(expected, list) and len(given) == len(expected):
        for at, pair in enumerate(zip(given, expected, strict=True)):
            yield from differences(*pair, f"{path}{at}.")
    elif isinstance(given, list) and isinstance(expected, list) and path:
        yield Finding("other_length", key=path[:-1], given=len(given), expected=len(expected))
    elif given != expected or isinstance(given, bool) != isinstance(expected, bool):
        given, expected = (json.dumps(value, ensure_ascii=False, default=str)[:120] for value in (given, expected))
        yield Finding("other_value_for" if path else "other_value", key=path[:-1], given=given, expected=expected)


def _other_arguments(made: Part, expected: Part) -> Iterator[Finding]:
    given = made.content or {}
    return differences(_without_nulls(given, expected.content), _without_nulls(expected.content, given))


def _is_call(item: Any) -> bool:
    """Whether it is a message, or a call that is not written as code and keeps no object under an unknown key."""
    if is_messages([item]):
        return True
    call = next(iter(conversation.tool_calls([item])), None)
    if call is None or re.search(r"[({=]", call.name):
        return False
    return not any(isinstance(item.get(key), dict) and key not in PATHS["result"] for key in _dropped_keys(item))


def _dropped_keys(item: Any) -> list[str]:
    """In a call that gives no arguments, the keys that may hold them."""
    call = call_of(item) if isinstance(item, dict) and not is_messages([item]) else None
    if call is None or call.content is not None:
        return []
    fields = item | (item["function"] if isinstance(item.get("function"), dict) else {})
    return [key for key, held in fields.items() if key not in CALL_KEYS and not is_blank(held)]


def _without_nulls(value: Any, other: Any) -> Any:
    """The value without the keys that are null in it and absent from the other."""
    if isinstance(value, dict) and isinstance(other, dict):
        kept = {key: held for key, held in value.items() if held is not None or key in other}
        return {key: _without_nulls(held, other.get(key)) for key, held in kept.items()}
    if isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        return list(map(_without_nulls, value, other))
    return value


def refuse_to_fetch(address: str) -> Any:
    raise ValueError(f"it refers to {address}, and evalkit fetches nothing; put that schema inline")


def _expected(value: Any) -> Any:
    parsed = as_json(value)
    return structured(value) if parsed is NOT_JSON and structured(value) is not value else parsed
