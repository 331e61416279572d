"""An eval body against data: every problem, or else the tasks that it calls for."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from evalkit.answers.rows import REFERENCES
from evalkit.dataset import Dataset
from evalkit.dataset.fields import role_of
from evalkit.dataset.repeats import REPEAT, has_repeats
from evalkit.dataset.slots import references_in
from evalkit.dataset.trials import trials_in
from evalkit.dataset.turns import arranged, cluster_column, unscored_turns
from evalkit.display.wording import Finding, advised, listed, sentences
from evalkit.errors import gathered
from evalkit.evaluators.function import FunctionEvaluator
from evalkit.planning.binding import Binding, bind, columns_not_brought
from evalkit.planning.columns import RECORDED_ROLES, TEXT_ROLES, UnmappedInput, once_each
from evalkit.planning.criteria import parse_criterion
from evalkit.planning.plan import Backend, Step, Task
from evalkit.planning.readability import misreadings
from evalkit.planning.schema import schema_problems
from evalkit.store.records import Result

KNOWN_ROLES = (*TEXT_ROLES, *RECORDED_ROLES, *REFERENCES, "retrieved_ids")


class Drafted(NamedTuple):
    """A definition, as far as one could be made."""

    body: dict[str, Any]  # Foundry's eval body
    functions: Mapping[str, FunctionEvaluator]  # by criterion name
    problems: list[str]
    mapping: Mapping[str, str]  # the user's own


@dataclass(repr=False)
class Work:
    """A definition bound to rows."""

    definition: Mapping[str, Any]  # the eval body
    data: Dataset
    ids: list[str]
    roles: dict[str, str]
    steps: list[Step]
    tasks: list[Task]
    decided: list[Result]  # skipped rows and empty answers: they need no judge
    notes: list[str]  # about the data and the mapping; kept with the run
    problems: list[str]


def check_body(drafted: Drafted, data: Dataset, backend: Backend | None, has_stand_ins: bool = False) -> Work:
    """`backend` is None until one is chosen. With `has_stand_ins` the answers are made up, and are not validated."""
    body, problems = drafted.body, list(drafted.problems)
    if not body["testing_criteria"] and not problems:
        problems.append(sentences("There are no evaluators.", advised("name_an_evaluator")))

    data = arranged(data, mapping_in(body))
    roles, bindings = _roles(body, data, problems), []
    made_up = data.answer_columns if has_stand_ins else ()
    for entry in body["testing_criteria"]:
        with gathered(problems):
            binding = bind(parse_criterion(entry, drafted.functions), data, backend.assign if backend else None, roles)
            step = binding.step
            real = {name: found for name, found in step.fields.items() if found not in made_up or name == "response"}
            faults = [*columns_not_brought(binding, data), *misreadings(replace(step, fields=real), data, roles)]
            problems += faults
            bindings += [] if faults else [binding]
    names = Counter(binding.step.measure.name for binding in bindings)
    problems += [f"{n} evaluators are named {name!r}. Give each its own name." for name, n in names.items() if n > 1]

    schema = body["data_source_config"].get("item_schema") or {}
    missing = [problem.column for problem in problems if isinstance(problem, UnmappedInput)]
    problems += schema_problems(data, schema, roles.get("response"), [*made_up, *missing])
    unused = {role: "" for role, column in mapping_in(body).items() if not column}
    ids = [str(index) for index in range(len(data))]  # so that faulty ids hide no other problem
    with gathered(problems):
        ids = data.row_ids(unused | roles)

    notes = [*data.notes, *(note for binding in bindings for note in binding.notes), *data.remarks(roles)]
    if not all(binding.step.criterion.on_conversations for binding in bindings):
        notes += unscored_turns(data, roles)
    if trials := trials_in(data, roles):
        notes += [Finding("settings_pooled", column=column) for column in trials.settings]
    tasks, decided = _sort_rows(bindings, data, ids, problems, notes)
    steps = [binding.step for binding in bindings]
    return Work(body, data, ids, roles, steps, tasks, decided, list(dict.fromkeys(notes)), once_each(problems))


def on_real_answers(checked: Work, data: Dataset) -> Work:
    """Work that was checked on stand-ins, now for these answered rows.

    They are paid for, so a fault in one is that row's. Its only `problems` are the columns that no answer brought.
    """
    assert data.ids is not None
    roles = _roles(checked.definition, data, [])
    functions = {step.measure.name: step.criterion.function for step in checked.steps if step.criterion.function}
    assigned = {step.measure.name: step.assignment for step in checked.steps}
    criteria = [parse_criterion(step.criterion.body, functions) for step in checked.steps]
    bindings = [bind(one, data, lambda criterion: assigned[criterion.name], roles) for one in criteria]
    tasks, decided = _sort_rows(bindings, data, data.ids, [], [])
    problems = [problem for binding in bindings for problem in columns_not_brought(binding, data)]
    steps = [binding.step for binding in bindings]
    return Work(checked.definition, data, data.ids, roles, steps, tasks, decided, [], problems)


def columns_in(drafted: Drafted) -> dict[str, str]:
    """The column for each input, as far as that can be told before there are answers."""
    read = {role: name for role, name in mapping_in(drafted.body).items() if not name.startswith("sample.")}
    return {role: name for role, name in (read | dict(drafted.mapping)).items() if name or role != "response"}


def mapping_in(body: Mapping[str, Any]) -> dict[str, str]:
    """The column for each input: as the user mapped it, else as the first criterion reads it."""
    mapping: dict[str, str] = {}
    for entry in reversed(body["testing_criteria"]):
        match entry:
            case {"data_mapping": dict(templates)}:
                read = [(role, found) for role in templates for found in references_in(templates[role])]
                mapping |= {role: found.removeprefix("item.") for role, found in read}
            case {"reference": template}:  # a grader's
                names = [found.removeprefix("item.") for found in references_in(template)]
                mapping |= {role: name for name in names if (role := role_of(name)) == "ground_truth"}
    metadata = body.get("metadata", {})
    return mapping | {role: column for role in RECORDED_ROLES if (column := metadata.get(f"{role}_column")) is not None}


def _roles(body: Mapping[str, Any], data: Dataset, problems: list[str]) -> dict[str, str]:
    """The field for each role: as it is mapped, else by its name. A generated answer takes the place of the file's."""
    roles = dict(data.sure_roles)
    for role, column in mapping_in(body).items():
        if not column:
            if not (role == "response" and data.answer_columns):
                roles.pop(role, None)
        elif (found := data.find_field(column)) and role in KNOWN_ROLES:
            roles[role] = found
        elif f"{role}_column" in body.get("metadata", {}):
            problems.append(f"{role} is mapped to {column!r}, but {data.lacks(column)}")
    if data.is_older(roles.get("tool_calls", "")):
        del roles["tool_calls"]
    ours, newer = roles.get("response", ""), data.roles.get("response", "")
    if (
        ours.startswith("inputs.")
        and newer.startswith("outputs.")
        and "response_column" not in body.get("metadata", {})
    ):
        fault = f"The definition reads {ours!r}, but the app's answers in {data.name} are in {newer!r}."
        problems.append(sentences(fault, advised("choose_the_response", column=newer)))
    if has_repeats(data):
        roles["repeat"] = REPEAT
    return roles | ({"cluster": column} if (column := cluster_column(data) or "") else {})


def _sort_rows(
    bindings: list[Binding], data: Dataset, ids: list[str], problems: list[str], notes: list[str]
) -> tuple[list[Task], list[Result]]:
    tasks, decided = [], []
    places: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for index, row_id in enumerate(ids):
        for binding in bindings:
            sorted_row = binding.task_or_result(data, index, row_id)
            if isinstance(sorted_row, Task):
                tasks.append(sorted_row)
            else:
                decided.append(sorted_row)
                places[sorted_row.evaluator, sorted_row.outcome, sorted_row.reason].append(data.where(index))

    fed = {task.step.measure.name for task in tasks} | {r.evaluator for r in decided if r.outcome == "fail"}
    for (name, outcome, reason), where in places.items():
        if name not in fed:
            problems.append(
                f"Evaluator {name!r} can score no row of {data.name}. "
                f"{reason} ({listed(where, 3)}) Fill the column or map another."
            )
        elif outcome == "skipped":
            notes.append(Finding("skips_rows", evaluator=name, rows=len(where), places=listed(where), reason=reason))
        else:
            notes.append(Finding("fails_rows", rows=len(where), places=listed(where), reason=reason))
    return tasks, decided
