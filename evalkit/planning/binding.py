"""Bind one criterion to the data's fields, and sort its rows into those to score and those already decided."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.answers.rows import GENERATED, QUESTION, REFERENCES
from evalkit.dataset import Dataset
from evalkit.dataset.conversation import answer_starts, as_azure, has_tool_results, tool_calls
from evalkit.dataset.fields import CONVERSATION_COLUMNS, CUT, field_value, has_values, lies_in
from evalkit.dataset.inputs import as_dict, is_no_answer, passages, references, words
from evalkit.dataset.shapes import messages_in
from evalkit.dataset.turns import with_history
from evalkit.dataset.values import is_blank, structured
from evalkit.display.wording import Finding, listed
from evalkit.errors import InputError, gathered
from evalkit.evaluators.catalogue import Spec
from evalkit.evaluators.ranking import has_none_relevant
from evalkit.planning.columns import TEXT_ROLES, answers_hold_tool_results, no_column, unmapped
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Assignment, Step, Task
from evalkit.store.records import Measure, Result

ANSWER = "sample.output_text"
TURN = ("query", "response")
WHOLE_OUTPUT = "output_items"  # the column for all that an agent did, beside its response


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
        inputs = {name: value for name, value in values.items() if self._is_given(name, value, data)}
        if spec.reads_whole_exchange and "query" in inputs:
            inputs |= _whole_exchange(data.rows[index], inputs, self.roles)
        may_lack = [*self.answers, *spec.may_be_blank]
        if spec.tool_results_are_context and step.fields.get("context") in data.answer_columns:
            may_lack.append("context")  # an app may hand back either that or tool results
        lacking = [name for name in self.required if name not in inputs and name not in may_lack]
        unanswered = any(self._is_unanswered(name, inputs) for name in self.answers)
        unanswered = unanswered and not structured(inputs.get("tool_calls"))
        # A system that failed may leave its context blank too, and skipping such a row would hide the failure.
        if unanswered and not any(self._is_reference(name) for name in lacking):
            return step.failed(row_id, Finding("no_answer"))
        reader = step.evaluator
        if reader and any(reader.wants(name) == "dict" and as_dict(inputs.get(name)) is None for name in self.answers):
            return step.failed(row_id, Finding("no_object"))
        if lacking:
            return step.result(row_id, "skipped", reason=Finding("row_lacks", column=step.fields[lacking[0]]))
        if spec.empty_context_fails and "context" in inputs and not passages(inputs["context"]):
            return step.failed(row_id, Finding("nothing_retrieved"))
        relies_on_tools = spec.tool_results_are_context and "context" not in inputs
        # Whether a whole conversation keeps to what was said in it can be judged without either.
        if (
            relies_on_tools
            and not step.criterion.on_conversations
            and not has_tool_results(inputs.get("response") or inputs.get("messages"))
        ):
            return step.result(row_id, "skipped", reason=Finding("no_evidence"))
        return Task(row_id, data, index, step, inputs)

    def _is_reference(self, name: str) -> bool:
        return name in REFERENCES or self.step.fields[name] == self.roles.get("ground_truth")

    def _is_unanswered(self, name: str, inputs: Mapping[str, Any]) -> bool:
        if name in self.step.criterion.spec.may_be_empty:
            return name not in inputs
        return is_no_answer(inputs.get(name))

    def _is_given(self, name: str, value: Any, data: Dataset) -> bool:
        spec, parsed = self.step.criterion.spec, structured(value)
        if not isinstance(parsed, list | dict):
            return not is_blank(value)
        if name == "context" or name in spec.may_be_empty:  # an empty list of passages: nothing was retrieved
            return True
        is_of_tools = name in self.required and name.endswith(("tool_calls", "tool_definitions"))
        if is_of_tools and self.step.fields[name] in data.answer_columns:  # an agent may have none, or call none
            return True
        is_code = spec.kind == "function" or spec.reads_source or spec.reads_the_row
        if is_code and name.removeprefix("item.") not in TEXT_ROLES:  # no tool calls, say, is something to judge
            return True
        if name == "relevant_ids":
            return not has_none_relevant(parsed)
        return bool(references(value)) if self._is_reference(name) else not is_blank(value)


def bind(
    criterion: Criterion, data: Dataset, assign: Callable[[Criterion], Assignment] | None, roles: Mapping[str, str]
) -> Binding:
    """Raises InputError with every problem of this criterion. `assign` is the backend's, once one is chosen."""
    problems, notes = list[str](), list[str]()
    assigned = Assignment("chosen at the run", "")
    with gathered(problems):
        assigned = assign(criterion) if assign else assigned
    references = _references(criterion, assigned.spec or criterion.spec, data, roles)
    criterion = replace(criterion, spec=assigned.spec or criterion.spec)
    is_in_the_cloud = assign is not None and assigned.evaluator is None
    if is_in_the_cloud and (whole := _as_conversation(criterion, references, data, roles)):
        references, criterion = whole, replace(criterion, on_conversations=True)
    spec = criterion.spec

    fields, answers = {}, []
    for name, reference in references.items():
        asked, is_sampled = reference.removeprefix("item."), reference.startswith("sample.")
        found = data.find_field(asked) or (_sampled_field(reference, data, roles) if is_sampled else None)
        is_response = name in ("response", "item.response") or reference == ANSWER
        if not found:
            role = "response" if is_response else name.removeprefix("item.").removeprefix("sample.")
            problems.append(no_column(data, criterion.name, role, None if is_sampled else asked, roles.values()))
            continue
        fields[name] = found
        is_ranking = name == "retrieved_ids" and name in spec.may_be_empty
        if is_response or is_ranking or (name not in TEXT_ROLES and found == roles.get("response")):
            answers.append(name)
        if found.strip() != asked and not is_sampled:
            notes.append(Finding("column_used_for", column=found, name=asked))

    problems += _older_columns(criterion, fields, data, roles)
    needed = next((names for names in spec.needs if set(names) <= set(references)), None)
    if spec.tool_results_are_context and needed is None and answers_hold_tool_results(data, fields.get("response")):
        needed = ["response"]
    if not references and not spec.needs and criterion.body["type"] == "azure_ai_evaluator" and assign:
        problems.append(f"Evaluator {criterion.name!r} would read no column. Give it a data_mapping.")
    if needed is None and spec.needs:
        problems += [_unmapped(criterion, data, name, roles) for name in spec.needs[0] if name not in references]
    problems += [
        f"Evaluator {criterion.name!r} would grade {fields[name]!r} against itself: it is both response and {name}."
        for name in ("context", "ground_truth")
        if name in fields and fields[name] == fields.get("response")
    ]
    if problems:
        raise InputError(*problems)
    for found in fields.values():
        if data.is_older(found) and found not in roles.values():
            notes.append(Finding("taken_as_the_questions", column=found))
    if "context" in fields and fields["context"] == roles.get("ground_truth"):
        notes.append(Finding("reference_as_context", evaluator=criterion.name, column=fields["context"]))

    # Inputs that the catalogue says nothing about (a grader's, a custom evaluator's) are all needed.
    is_known = spec.needs or spec.optional
    required = [name for name in fields if name in (needed or ()) or not is_known or name.startswith("item.")]
    step = Step(criterion, measure_of(criterion, assigned), fields, assigned.evaluator, assigned.project)
    return Binding(step, required, answers, notes, roles)


def columns_not_brought(binding: Binding, data: Dataset) -> Iterator[str]:
    """A problem for each column that the evaluator needs from the generated answers, and that none of them has."""
    step = binding.step
    if name := _left_by_the_old_answer(binding, data):
        old = step.fields[name]
        problem = (
            f"{step.measure.name} reads nothing that {_answerer(data)} gave, so it would score the file's own {old!r}. "
            f'Leave it out, or have a function return it: {{"response": ..., "{old}": ...}}.'
        )
        yield unmapped(problem, name, old)
    for name in binding.required:
        column = step.fields[name]
        if column not in data.answer_columns or column == binding.roles.get("response"):
            continue
        takes_tool_results = name == "context" and step.criterion.spec.tool_results_are_context
        has_evidence = takes_tool_results and answers_hold_tool_results(data, step.fields.get("response"))
        if not has_evidence and all(value in (None, "") for value in data.values(column)):
            problem = (
                f"The evaluators need {column!r}, which does not come with the answers of {_answerer(data)}. "
                f'Leave out {step.measure.name}, or have a function return it: {{"response": ..., "{column}": ...}}.'
            )
            yield unmapped(problem, name, column)


def _left_by_the_old_answer(binding: Binding, data: Dataset) -> str:
    """If the evaluator reads nothing of the new answers, the first input that it may be scoring in their place."""
    fields, roles = binding.step.fields.values(), binding.roles
    conversations = [roles.get("messages", "messages"), *CONVERSATION_COLUMNS]  # they gain the new answer
    if binding.answers or any(lies_in(field, conversations) or not data.is_older(field) for field in fields):
        return ""
    return next((name for name, field in binding.step.fields.items() if field not in map(roles.get, QUESTION)), "")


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
        counts_words=spec.counts_words,
    )


def _references(criterion: Criterion, spec: Spec, data: Dataset, roles: Mapping[str, str]) -> dict[str, str]:
    """The criterion's references, with those that depend on the backend's knowledge of it or on the data."""
    references = dict(criterion.references)
    is_unmapped = criterion.body["type"] == "azure_ai_evaluator" and not references
    if is_unmapped or (criterion.spec.kind == "unknown" and "messages" not in references):
        references = _inferred_references(spec, data, roles) | references
    if spec.asks_a_model and "messages" in spec.inputs and "response" not in spec.inputs:  # it has no turn to score
        references = {name: one for name, one in references.items() if name not in TURN}
    elif data.uncut and spec.asks_a_model and "messages" in references and "response" in roles:  # as `turns` cut it
        del references["messages"]
        references |= {role: f"item.{roles[role]}" for role in ("query", "response") if role in roles}
    if spec.needs_recorded_calls and "tool_calls" in roles:  # a definition may come from data that had none
        references.setdefault("tool_calls", f"item.{roles['tool_calls']}")
    if data.is_older(references.get("tool_calls", "").removeprefix("item.")):
        del references["tool_calls"]  # those serve as a reference, and the new ones are in the response
    if WHOLE_OUTPUT in data.answer_columns and "response" in references:
        # An agent's text alone shows neither its tool calls nor their results.
        has_context = "context" in references and has_values(data.rows, roles.get("context", ""))
        reads_tools = spec.reads_tool_calls or (spec.tool_results_are_context and not has_context)
        if reads_tools and ("response" in spec.takes_lists or not spec.on_foundry):
            references["response"] = f"item.{WHOLE_OUTPUT}"
    return references


def _inferred_references(spec: Spec, data: Dataset, roles: Mapping[str, str]) -> dict[str, str]:
    """Those of an evaluator's inputs that the data has under their usual names."""
    found = {name: f"item.{field}" for name in spec.inputs if (field := roles.get(name) or data.find_field(name))}
    if spec.reads_the_row:  # code gets every column that it names
        return found
    needed = next((names for names in spec.needs if set(names) <= found.keys()), next(iter(spec.needs), ()))
    rivals = TURN if "messages" in needed else ["messages"]  # Foundry takes one form or the other
    return {name: found[name] for name in (*needed, *spec.optional) if name in found and name not in rivals}


def _sampled_field(reference: str, data: Dataset, roles: Mapping[str, str]) -> str | None:
    """The column that holds a part of the answer, which Foundry's criteria call `sample.NAME`."""
    name = reference.removeprefix("sample.")
    if name in data.answer_columns:
        return name
    return roles.get("response" if reference == ANSWER or name == WHOLE_OUTPUT else name)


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


def _older_columns(
    criterion: Criterion, fields: Mapping[str, str], data: Dataset, roles: Mapping[str, str]
) -> Iterator[str]:
    """A problem for each column from before the generated answers that would be, or could be, taken for theirs."""
    for name, found in fields.items():
        if found in data.answer_columns or not data.is_older(found):
            continue
        newer = GENERATED + found if GENERATED + found.partition(".")[0] in data.answer_columns else None
        if name in criterion.spec.may_be_blank:
            advice = f"Theirs are in {newer!r}." if newer else "Use a judge."
            problem = f"The scores in {found!r} are not about the answers of {_answerer(data)}. {advice}"
            yield unmapped(problem, name, found)
        elif name == "retrieved_ids":
            yield f"The ids in {found!r} were not retrieved by {_answerer(data)}. Give the reference another name."
        elif newer and found not in map(roles.get, QUESTION):
            yield (
                f"Evaluator {criterion.name!r} reads {found!r}, which both the questions and {_answerer(data)} give. "
                "Rename one of the two, or take the column out of the questions."
            )


def _answerer(data: Dataset) -> str:
    return (data.generation and data.generation.variant.get("model")) or "the app"


def _unmapped(criterion: Criterion, data: Dataset, name: str, roles: Mapping[str, str]) -> str:
    if name not in data.roles:
        return no_column(data, criterion.name, name, taken=roles.values())
    return (
        f"Evaluator {criterion.name!r} needs {name}, but its data_mapping has only "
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
