"""Refuse the values that an evaluator would misread, before any is scored."""

from collections.abc import Iterator, Mapping
from typing import Any

from evalkit.dataset import Dataset
from evalkit.dataset.conversation import read, tool_calls
from evalkit.dataset.fields import field_value, nested_fields, role_of
from evalkit.dataset.inputs import as_list, is_understood
from evalkit.dataset.turns import misplaced_references, unanswered
from evalkit.dataset.values import is_blank, structured
from evalkit.display.wording import advised, listed, sentences
from evalkit.evaluators.base import faulty
from evalkit.planning.plan import Step

SPOKEN = ("query", "response", "ground_truth")


def misreadings(step: Step, data: Dataset, roles: Mapping[str, str]) -> Iterator[str]:
    evaluator, spec = step.evaluator, step.criterion.spec
    by_field = {field: role for role, field in roles.items() if role in SPOKEN}
    for name, field in step.fields.items():
        role = name if name in SPOKEN else by_field.get(field) if "." in name else None
        # Foundry takes text for these. Until a backend is chosen, only a function is known to want something else.
        reader = evaluator or step.criterion.function
        wanted = reader.wants(name) if reader else "text" if spec.on_foundry and not spec.reads_source else ""
        if wanted == "text" and role:
            yield from _structures(data, field, role, verbatim=not evaluator or evaluator.verbatim)
        elif role == "response" and spec.needs_recorded_calls:
            yield from _structures(data, field, role, verbatim=True, may_be_calls=True)
        elif wanted in ("list", "dict") and role != "response":
            yield from _other_than(wanted, data, name, field, step.measure.name)
        if (role == "response" and name not in spec.may_be_empty) or (
            name == "messages" and evaluator and spec.asks_a_model
        ):
            yield from unanswered(data, field, roles.get("query", "query"))
    if evaluator:
        columns = {name: data.values(field) for name, field in {**roles, **step.fields}.items()}
        yield from faulty(step.measure.name, evaluator.faults_in(columns)).problems
    yield from misplaced_references(data, step.fields)
    if spec.may_be_blank and data.uncut and data.turns == "each":
        fault = f"Evaluator {step.measure.name!r} has one score for each conversation."
        yield sentences(fault, advised("use_turns", one="whole", other="last"))
    has_calls = "tool_calls" in step.fields or not spec.needs_recorded_calls
    if not has_calls and not any(read(v) or tool_calls(v) for v in data.values(step.fields.get("response", ""))):
        fault = f"Evaluator {step.measure.name!r} needs the calls that were made, but the answers are plain text."
        yield sentences(fault, advised("map_the_calls"))


def _structures(data: Dataset, field: str, role: str, verbatim: bool, may_be_calls: bool = False) -> Iterator[str]:
    values = dict(enumerate(data.values(field)))
    opened = {at: found for at, value in values.items() if isinstance(found := structured(value), dict | list)}
    unread = [at for at in opened if not is_understood(values[at], role)]
    unread = [at for at in unread if not (may_be_calls and tool_calls(values[at]))]
    # A model may write JSON now and then, or be asked to. A column of it is some structure that was saved as text.
    if verbatim or 2 * len(unread) <= sum(not is_blank(value) for value in values.values()):
        unread = [at for at in unread if not isinstance(values[at], str) or read(values[at])]
    if unread:
        rows = [{field: opened[at]} for at in unread[:20]]
        inside = [path for path in nested_fields(rows) if any(_is_text(field_value(row, path)) for row in rows)]
        example = next((path for path in inside if role_of(path.rpartition(".")[2]) == role), "".join(inside[:1]))
        unknown = [part.content for row in rows for part in read(row[field]) if part.kind == "unknown"]
        shown = listed(inside) or f"{unknown[:1]!r:.200}"
        yield sentences(
            f"Column {field!r} holds a structure that is neither text nor messages "
            f"({listed([data.where(at) for at in unread], 3)}). Inside it are: {shown}.",
            advised("map_the_text", role=role, field=example or "FIELD"),
        )


def _is_text(value: Any) -> bool:
    return value is not None and not isinstance(value, dict | list)


def _other_than(wanted: str, data: Dataset, name: str, field: str, evaluator: str) -> Iterator[str]:
    def fits(value: Any) -> bool:
        if wanted == "dict":
            return isinstance(structured(value), dict)
        return as_list(value) is not None or role_of(name) in (*SPOKEN, "context", "reference_contexts")

    if places := [
        data.where(at) for at, value in enumerate(data.values(field)) if not (is_blank(value) or fits(value))
    ]:
        example = '["a", "b"]' if wanted == "list" else '{"a": 1}'
        yield (
            f"Evaluator {evaluator!r} takes {name} as a {wanted}, but column {field!r} holds other text "
            f"({listed(places, 3)}). Write it as JSON, as in {example}."
        )
