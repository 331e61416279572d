"""Bind one criterion to the data's fields, and sort its rows into those to score and those already decided."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.dataset import Dataset
from evalkit.dataset.conversation import answer_starts, as_azure, has_tool_results, tool_calls
from evalkit.dataset.fields import CONVERSATION_COLUMNS, CUT, field_value
from evalkit.dataset.inputs import as_dict, is_no_answer, references, words
from evalkit.dataset.passages import passages
from evalkit.dataset.shapes import messages_in
from evalkit.dataset.slots import references_in
from evalkit.dataset.turns import with_history
from evalkit.dataset.values import is_blank, structured
from evalkit.display.wording import listed
from evalkit.errors import InputError, gathered
from evalkit.evaluators.catalogue import Spec
from evalkit.evaluators.ranking import has_none_relevant
from evalkit.planning.columns import REFERENCES, RETRIEVED, TEXT_ROLES, answers_hold_tool_results, no_column
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Assignment, Step, Task
from evalkit.store.records import Measure, Result

ANSWER = "sample.output_text"
TURN = ("query", "response")
ROLE_OF_SAMPLE = {ANSWER: "response", "sample.output_items": "response"}
Target = Mapping[str, Any] | None  # what generates the answers; see Backend.target


@dataclass
class Binding:
    step: Step
    required: list[str]  # a row without one of these inputs is skipped
    answers: list[str]  # the inputs that hold the answer under test
    notes: list[str] = field(default_factory=list)
    roles: Mapping[str, str] = field(default_factory=dict)

    def task_or_result(self, data: Dataset, index: int, row_id: str) -> Task | Result:
        step, spec = self.step, self.step.criterion.spec
        values = {name: data.value(index, found) for name, found in step.fields.items()}
        inputs = {name: value for name, value in values.items() if self._is_given(name, value)}
        if spec.reads_whole_exchange and "query" in inputs and not step.generated:
            inputs |= _whole_exchange(data.rows[index], inputs, self.roles)
        lacking = [name for name in self.required if name not in inputs and name not in self.answers]
        unanswered = any(self._is_unanswered(name, inputs) for name in self.answers)
        unanswered = unanswered and not structured(inputs.get("tool_calls"))
        # A system that failed may leave its context blank too, and skipping such a row would hide the failure.
        if unanswered and not any(self._is_reference(name) for name in lacking):
            return step.no_answer(row_id)
        reader = step.evaluator
        if reader and any(reader.wants(name) == "dict" and as_dict(inputs.get(name)) is None for name in self.answers):
            return step.result(row_id, "fail", step.measure.worst, reason="The answer is no object.", own_verdict=True)
        if lacking:
            return step.result(row_id, "skipped", reason=f"The row has no {step.fields[lacking[0]]}.")
        if spec.empty_context_fails and "context" in inputs and not passages(inputs["context"]):
            return step.result(row_id, "fail", step.measure.worst, reason="Nothing was retrieved.", own_verdict=True)
        relies_on_tools = spec.tool_results_are_context and "context" not in inputs and not step.generated
        # Whether a whole conversation keeps to what was said in it can be judged without either.
        if (
            relies_on_tools
            and not step.criterion.on_conversations
            and not has_tool_results(inputs.get("response") or inputs.get("messages"))
        ):
            return step.no_evidence(row_id)
        return Task(row_id, data.where(index), step, inputs)

    def _is_reference(self, name: str) -> bool:
        return name in REFERENCES or self.step.fields[name] == self.roles.get("ground_truth")

    def _is_unanswered(self, name: str, inputs: Mapping[str, Any]) -> bool:
        if name in self.step.criterion.spec.may_be_empty:
            return name not in inputs
        return is_no_answer(inputs.get(name))

    def _is_given(self, name: str, value: Any) -> bool:
        spec, parsed = self.step.criterion.spec, structured(value)
        if not isinstance(parsed, list | dict):
            return not is_blank(value)
        if name == "context" or name in spec.may_be_empty:  # an empty list of passages: nothing was retrieved
            return True
        is_code = spec.kind == "function" or spec.reads_source or spec.reads_the_row
        if is_code and name.removeprefix("item.") not in TEXT_ROLES:  # no tool calls, say, is something to judge
            return True
        if name == "relevant_ids":
            return not has_none_relevant(parsed)
        return bool(references(value)) if self._is_reference(name) else not is_blank(value)


def bind(
    criterion: Criterion,
    data: Dataset,
    assign: Callable[[Criterion], Assignment] | None,
    target: Target,
    roles: Mapping[str, str],
    made: Collection[str] = (),
) -> Binding:
    """Raises InputError with every problem of this criterion. `roles` gives the field of the query and the response.

    `assign` is the backend's, once one is chosen. `made` names the columns that are filled in during the run.
    """
    problems, notes = list[str](), list[str]()
    assigned = Assignment("chosen at the run", "")
    with gathered(problems):
        assigned = assign(criterion) if assign else assigned
    references = _references(criterion, assigned.spec or criterion.spec, data, target, roles)
    criterion = replace(criterion, spec=assigned.spec or criterion.spec)
    is_in_the_cloud = assign is not None and assigned.evaluator is None
    if is_in_the_cloud and not target and (whole := _as_conversation(criterion, references, data, roles)):
        references, criterion = whole, replace(criterion, on_conversations=True)
    spec, answer = criterion.spec, roles.get("response")

    fields, generated, answers = {}, {}, []
    for name, reference in references.items():
        asked = reference.removeprefix("item.")
        sampled = (
            ROLE_OF_SAMPLE.get(reference, reference.removeprefix("sample.")) if asked.startswith("sample.") else ""
        )
        found = data.find_field(asked) or roles.get(sampled)
        comes_from_target = sampled not in RETRIEVED or assign is None  # none of Foundry's hands back a context
        is_answer = (
            name in ("response", "item.response")
            or (name == "retrieved_ids" and name in spec.may_be_empty)
            or reference == ANSWER
            or (name not in TEXT_ROLES and found is not None and found == answer)
        )
        if target and ((is_answer and name != "retrieved_ids") or (sampled and comes_from_target)):
            generated[name] = reference if sampled else ANSWER
        elif found:
            fields[name] = found
            if is_answer:
                answers.append(name)
            if found.strip() != asked and not sampled:
                notes.append(f"Column {found!r} is used for {asked!r}.")
        else:
            role = "response" if is_answer and name != "retrieved_ids" else name.removeprefix("item.")
            problems.append(no_column(data, criterion.name, role, None if sampled else asked))

    if target and assign:
        problems += _old_answers(criterion, fields, data, roles, target)
    needed = next((names for names in spec.needs if set(names) <= set(references)), None)
    if spec.tool_results_are_context and needed is None and "response" in references:
        has_evidence = _is_agent(target) or answers_hold_tool_results(data, fields.get("response"))
        needed = ["response"] if has_evidence else None
    if not references and not spec.needs and criterion.body["type"] == "azure_ai_evaluator" and assign:
        problems.append(f"Evaluator {criterion.name!r} would read no column. Give it a data_mapping.")
    if needed is None and spec.needs:
        problems += [_unmapped(criterion, data, name) for name in spec.needs[0] if name not in references]
    problems += [
        f"Evaluator {criterion.name!r} would grade {fields[name]!r} against itself: it is both response and {name}."
        for name in ("context", "ground_truth")
        if name in fields and fields[name] == fields.get("response")
    ]
    if problems:
        raise InputError(*problems)
    if "context" in fields and fields["context"] == roles.get("ground_truth"):
        notes.append(f"{criterion.name} reads the reference answer, {fields['context']!r}, as its context.")

    # Inputs that the catalogue says nothing about (a grader's, a custom evaluator's, the target's) are all needed.
    is_known = spec.needs or spec.optional
    required = [name for name in fields if name in (needed or ()) or not is_known or name.startswith("item.")]
    required = [name for name in required if name not in spec.may_be_blank]
    if spec.tool_results_are_context and fields.get("context") in made:  # the app may hand back either
        required = [name for name in required if name != "context"]
    step = Step(criterion, measure_of(criterion, assigned), fields, generated, assigned.evaluator)
    return Binding(step, required, answers, notes, roles)


def measure_of(criterion: Criterion, assigned: Assignment) -> Measure:
    spec = criterion.spec
    low, high = spec.scale or (None, None)
    return Measure(
        name=criterion.name,
        evaluator=spec.name,
        metric=criterion.name if spec.kind == "grader" else spec.metric or spec.name.removeprefix("builtin."),
        low=low,
        high=high,
        higher_is_better=spec.higher_is_better,
        threshold=criterion.threshold,
        judge=assigned.judge,
        version=assigned.version,
        signature=criterion.signature,
        about=spec.about,
        note=assigned.note,
        yes_or_no=spec.threshold_parameter is None,
        safety=spec.safety or spec.kind == "safety",
    )


def _references(
    criterion: Criterion, spec: Spec, data: Dataset, target: Target, roles: Mapping[str, str]
) -> dict[str, str]:
    """The criterion's references, with what only the backend could add: a live evaluator's inputs, and a target's."""
    references = dict(criterion.references)
    is_unmapped = criterion.body["type"] == "azure_ai_evaluator" and not references
    if is_unmapped or (criterion.spec.kind == "unknown" and "messages" not in references):
        references = inferred_references(spec, data, roles, generates=target is not None) | references
    if data.uncut and spec.asks_a_model and "messages" in references and "response" in roles:  # as `turns` cut it
        del references["messages"]
        references |= {role: f"item.{roles[role]}" for role in ("query", "response") if role in roles}
    if spec.needs_recorded_calls and "tool_calls" in roles:  # a definition may come from data that had none
        references.setdefault("tool_calls", f"item.{roles['tool_calls']}")
    if (
        spec.tool_results_are_context
        and _is_agent(target)
        and references.get("context") == "sample.context"
        and "context" not in roles
    ):
        del references["context"]
    for found in references_in((target or {}).get("input_messages")):
        references[found] = f"item.{roles.get('query', 'query')}" if found == "item.query" else found
    # An agent's text alone shows neither its tool calls nor their results.
    reads_tools = spec.reads_tool_calls or (spec.tool_results_are_context and "context" not in references)
    takes_messages = "response" in spec.takes_lists or not spec.on_foundry
    if _is_agent(target) and spec.reads_the_row and "tool_calls" in spec.inputs:
        references["tool_calls"] = "sample.tool_calls"
    elif _is_agent(target) and reads_tools and "response" in references and takes_messages:
        references["response"] = "sample.output_items"
    if target and "tool_calls" in references:  # those in the file belong to some other answer
        references["tool_calls"] = "sample.tool_calls"
    return references


def inferred_references(spec: Spec, data: Dataset, roles: Mapping[str, str], generates: bool) -> dict[str, str]:
    """Those of an evaluator's inputs that the data has under their usual names."""
    found = {name: f"item.{field}" for name in spec.inputs if (field := roles.get(name) or data.find_field(name))}
    found |= {"response": ANSWER} if generates and "response" in spec.inputs else {}
    if spec.reads_the_row and not generates:  # code gets every column that it names
        return found
    needed = next((names for names in spec.needs if set(names) <= found.keys()), next(iter(spec.needs), ()))
    rivals = TURN if "messages" in needed else ["messages"]  # Foundry takes one form or the other
    return {name: found[name] for name in (*needed, *spec.optional) if name in found and name not in rivals}


def _as_conversation(
    criterion: Criterion, references: Mapping[str, str], data: Dataset, roles: Mapping[str, str]
) -> dict[str, str] | None:
    """The references with which Foundry is to score whole conversations, if it can and that is what was asked."""
    level, cuts = criterion.parameters.get("evaluation_level"), set(data.values(CUT))
    if not criterion.spec.scores_conversations or level == "turn":
        return None
    if "response" not in criterion.spec.inputs:  # it has no turn to score, as for a recording
        return dict(references)
    if "messages" in references and not cuts & {"last", "each"}:
        conversations = data.values(data.find_field(references["messages"].removeprefix("item.")) or "")
        has_turns = any(len(answer_starts(messages_in(messages))) > 1 for messages in conversations)
        return dict(references) if level or has_turns or "whole" in cuts else None
    if cuts == {"whole"} and "messages" in roles and "context" not in references:  # a context goes with one answer
        return {name: one for name, one in references.items() if name not in TURN} | {"messages": "item.messages"}
    return dict(references) if level else None


def _old_answers(
    criterion: Criterion, fields: Mapping[str, str], data: Dataset, roles: Mapping[str, str], target: Mapping[str, Any]
) -> Iterator[str]:
    """A problem for each column that holds, or is about, an answer that the file came with."""
    conversations = (*CONVERSATION_COLUMNS, roles.get("messages"))
    for name, found in fields.items():
        if name in references_in(target.get("input_messages")) or name.removeprefix("item.") in ("query", *REFERENCES):
            continue
        if name in criterion.spec.may_be_blank:
            yield f"The scores in {found!r} are not about the target's answers. Use a judge."
        elif (
            name == "messages"
            or found == roles.get("tool_calls")
            or (found in conversations and any(data.values(roles.get("response", ""))))
        ):
            yield (
                f"Evaluator {criterion.name!r} would score the file's {found!r}, not the target's answer. "
                "Have it read query and response instead."
            )


def _is_agent(target: Target) -> bool:
    return target is not None and target.get("type") == "azure_ai_agent"


def _unmapped(criterion: Criterion, data: Dataset, name: str) -> str:
    if name not in data.roles:
        return no_column(data, criterion.name, name)
    return (
        f"Evaluator {criterion.name!r} needs a {name}, but its data_mapping has only "
        f"{listed(list(criterion.references))}. "
        f'Add "{name}": "{{{{item.{data.roles[name]}}}}}".'
    )


def _whole_exchange(row: dict[str, Any], inputs: Mapping[str, Any], roles: Mapping[str, str]) -> dict[str, Any]:
    """The query and the response as messages, where other columns hold a system prompt, history or tool calls."""
    asked, response = with_history(row, roles), inputs.get("response")
    found = {"query": asked} if len(asked) > max(1, len(messages_in(inputs["query"]))) else {}
    calls = tool_calls(field_value(row, roles["tool_calls"])) if "tool_calls" in roles else []
    if calls and not tool_calls(response):
        said = messages_in(response) or [{"role": "assistant", "content": words(response, verbatim=True)}]
        found["response"] = [*as_azure(calls), *said]
    return found
