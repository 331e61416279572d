"""The check: find every problem before any work, or say what will happen."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

from evalkit.dataset import Dataset
from evalkit.dataset.fields import role_of
from evalkit.dataset.repeats import REPEAT, first_questions, has_repeats, questions_of
from evalkit.dataset.slots import references_in
from evalkit.dataset.strict import digest
from evalkit.dataset.turns import arranged, cluster_column, unscored_turns
from evalkit.display import blocks
from evalkit.display.wording import counted, listed
from evalkit.errors import InputError, gathered
from evalkit.evaluators.function import FunctionEvaluator
from evalkit.planning.answers import as_asked
from evalkit.planning.binding import Binding, Target, bind
from evalkit.planning.columns import RECORDED_ROLES, REFERENCES, TEXT_ROLES
from evalkit.planning.criteria import parse_criterion
from evalkit.planning.plan import Backend, Review, Step, Task
from evalkit.planning.prompts import Request, chats, name_of
from evalkit.planning.readability import misreadings
from evalkit.planning.schema import schema_problems
from evalkit.store.records import Result, Usage, added_up

ANSWERS_TO_COME = "The data has no answers yet: when you run it, choose a model or a function to give them."


@dataclass(repr=False)
class Check:
    """What a run would do."""

    definition: Mapping[str, Any]  # the eval body
    backend: Backend | None  # None where only the data was checked
    data: Dataset
    ids: list[str]
    sample: list[str] | None  # the ids to try, if not all
    roles: dict[str, str]
    steps: list[Step]
    tasks: list[Task]
    decided: list[Result]  # skipped rows and empty answers: they need no judge
    notes: list[str]  # about the data and the mapping; kept with the run
    review: Review
    variant: dict[str, Any] = field(default_factory=dict)  # what answers, as the run records it
    whole: "Check | None" = None  # of every row, if this is of a sample

    def sampled(self, size: int | None) -> Self:
        """The same for that many questions. Its estimate stays as it is."""
        if size is not None and (not isinstance(size, int) or size < 1):
            raise InputError(f"sample must be a number of rows, 1 or more; found {size!r}.")
        whole = cast(Self, self.whole or self)
        questions = questions_of(self.data, self.ids)
        if not size or size >= len(set(questions)):
            return whole
        first = first_questions(questions, size)
        chosen = {row_id for row_id, question in zip(self.ids, questions, strict=True) if question in first}
        tasks = [task for task in whole.tasks if task.row_id in chosen]
        decided = [result for result in whole.decided if result.row_id in chosen]
        return replace(whole, sample=sorted(chosen), tasks=tasks, decided=decided, whole=whole)

    @property
    def estimate(self) -> list[Usage]:
        """The calls and tokens that each model would be asked for, to answer or to judge."""
        return added_up([*self.review.answering, *self.review.estimate])

    def _table(self) -> list[dict[str, Any]]:
        to_score = Counter(task.step.measure.name for task in self.tasks)
        decided = Counter((result.evaluator, result.outcome) for result in self.decided)
        lines = []
        for step in self.steps:
            name = step.measure.name
            reads = [role if role.endswith(found) else f"{role} from {found}" for role, found in step.fields.items()]
            counts = {"to score": to_score[name], "skipped": decided[name, "skipped"], "empty": decided[name, "fail"]}
            lines.append({"evaluator": name, **counts, "judge": step.measure.judge, "reads": ", ".join(reads)})
        return lines

    def _headline(self) -> str:
        rows = counted(len(self.data), "row")
        sampled = "" if self.sample is None else f"{len(self.sample):,} of "
        return f"Ready: {sampled}{rows} of {self.data.name}, {counted(len(self.steps), 'evaluator')}."

    def remarks(self) -> list[str]:
        """What a user should know first, apart from the estimate."""
        judges = [f"{step.measure.name}: {step.measure.note}" for step in self.steps if step.measure.note]
        return [*self.review.notes, *self.review.savings, *self.notes, *judges]

    def _lines(self) -> list[str]:
        return [*map(estimated, self.estimate), *self.remarks()]

    def __repr__(self) -> str:
        line = (
            "  {evaluator}: {to score:,} to score, {skipped:,} skipped, {empty:,} empty; judge: {judge}; reads {reads}"
        )
        return "\n".join([self._headline(), *(line.format_map(row) for row in self._table()), *self._lines()])

    def _repr_html_(self) -> str:
        return blocks.card(self._headline(), [blocks.table(self._table())], map(blocks.private, self._lines())).html


def estimated(usage: Usage) -> str:
    tokens = f", about {usage.prompt_tokens:,} prompt and {usage.completion_tokens:,} reply tokens"
    cost = "" if usage.cost is None else f", costing about {usage.cost:,.4g} at the prices given"
    return f"Estimate for {usage.model}: {counted(usage.calls, 'call')}{tokens if usage.prompt_tokens else ''}{cost}."


def check_body(
    body: Mapping[str, Any],
    functions: Mapping[str, FunctionEvaluator],
    data: Dataset,
    backend: Backend | None,
    sample: int | None = None,
    earlier_problems: Sequence[str] = (),
    made: Collection[str] = (),
) -> Check:
    """Check an eval body against data, and a backend if one is chosen. Raises InputError listing every problem.

    `made` names the columns that hold stand-ins, for what a model or a function will give during the run.
    """
    problems = list(earlier_problems)
    if not body["testing_criteria"] and not problems:
        problems.append("There are no evaluators. Name at least one; ek.catalogue() lists them.")

    data = arranged(data, mapping_in(body))
    target = backend.target if backend else _supposed_target(body, data)
    roles, bindings = _roles(body, data, problems, bool(target or made)), []
    unused = {role: "" for role, column in mapping_in(body).items() if not column}
    requests: list[Request] = []
    if target and "prompt" in target:
        with gathered(problems):
            requests = chats(data, roles, target["prompt"])
            if target["prompt"]:
                data = as_asked(replace(data, ids=data.row_ids(unused | roles)), roles, requests, add=True)
                roles = _roles(body, data, [], generates=True)
    for entry in body["testing_criteria"]:
        with gathered(problems):
            binding = bind(
                parse_criterion(entry, functions), data, backend.assign if backend else None, target, roles, made
            )
            given = {
                name: found for name, found in binding.step.fields.items() if found not in made or name == "response"
            }
            if misread := list(misreadings(replace(binding.step, fields=given), data, roles)):
                raise InputError(*misread)
            bindings.append(binding)
    names = Counter(binding.step.measure.name for binding in bindings)
    problems += [f"{n} evaluators are named {name!r}. Give each its own name." for name, n in names.items() if n > 1]

    schema = body["data_source_config"].get("item_schema") or {}
    made = [roles.get("response", "response")] if target else made
    problems += schema_problems(data, schema, roles.get("response"), made)
    ids = [str(index) for index in range(len(data))]  # stand-ins, so that faulty ids hide no other problem
    with gathered(problems):
        ids = data.row_ids(unused | roles)

    notes = [*data.notes, *(note for binding in bindings for note in binding.notes), *data.remarks(roles)]
    if not all(binding.step.criterion.on_conversations for binding in bindings):
        notes += unscored_turns(data, roles)
    tasks, decided = _sort_rows(bindings, data, ids, problems, notes)
    if requests:
        asked = dict(zip(ids, requests, strict=True))
        tasks = [replace(task, asked=asked[task.row_id]) for task in tasks]
    steps, notes = [binding.step for binding in bindings], list(dict.fromkeys(notes))
    variant = _described(target) if target else data.generation.variant if data.generation else {}
    check = Check(body, backend, data, ids, None, roles, steps, tasks, decided, notes, Review(), variant)
    check = check.sampled(sample)
    check.review = backend.review(check.tasks) if backend else Review(notes=[ANSWERS_TO_COME] if target else [])
    if problems := list(dict.fromkeys(problems + check.review.problems)):
        raise InputError(*problems)
    return check


def with_real_answers(check: Check, data: Dataset, made: Collection[str]) -> Check:
    """The work on answered rows. Those are paid for, so a fault in one is that row's and stops no run."""
    assert data.ids is not None
    roles = _roles(check.definition, data, [], generates=True)
    functions = {step.measure.name: step.criterion.function for step in check.steps if step.criterion.function}
    assigned = {step.measure.name: step.assignment for step in check.steps}
    criteria = [parse_criterion(step.criterion.body, functions) for step in check.steps]
    bindings = [bind(one, data, lambda criterion: assigned[criterion.name], None, roles, made) for one in criteria]
    tasks, decided = _sort_rows(bindings, data, data.ids, [], [])
    steps = [binding.step for binding in bindings]
    return Check(check.definition, check.backend, data, data.ids, None, roles, steps, tasks, decided, [], Review())


def _described(target: Mapping[str, Any]) -> dict[str, Any]:
    prompt = target.get("prompt", "")
    model = target.get("model") or target.get("name")
    named = {"prompt": prompt, "prompt_name": name_of(prompt)}
    return {"model": model, "is_model": True, **named, "identity": digest(target)}


def _supposed_target(body: Mapping[str, Any], data: Dataset) -> Target:
    """Until a backend is chosen, answers that the data lacks are taken to be generated, by the most able target."""
    reads_sample = any(reference.startswith("sample.") for reference in references_in(body["testing_criteria"]))
    lacks_answers = "response" not in data.candidates or mapping_in(body).get("response") == ""
    return {"type": "azure_ai_agent"} if reads_sample and lacks_answers else None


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


def _roles(body: Mapping[str, Any], data: Dataset, problems: list[str], generates: bool) -> dict[str, str]:
    """The field for each role: as it is mapped, else by its name. A generated answer takes the place of the file's."""
    roles = dict(data.sure_roles)
    for role, column in mapping_in(body).items():
        if not column:
            roles = {name: held for name, held in roles.items() if name != role or (generates and role == "response")}
        elif (found := data.find_field(column)) and role in (
            *TEXT_ROLES,
            *RECORDED_ROLES,
            *REFERENCES,
            "retrieved_ids",
        ):
            roles[role] = found
        elif f"{role}_column" in body.get("metadata", {}):
            problems.append(f"{role} is mapped to {column!r}, but {data.lacks(column)}")
    ours, newer = roles.get("response", ""), data.roles.get("response", "")
    if (
        ours.startswith("inputs.")
        and newer.startswith("outputs.")
        and "response_column" not in body.get("metadata", {})
    ):
        problems.append(
            f"The definition reads {ours!r}, but the app's answers in {data.name} are in {newer!r}. "
            f'Choose with mapping={{"response": "{newer}"}} (command line: --map response={newer}).'
        )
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
            notes.append(f"{name} skips {counted(len(where), 'row')} ({listed(where)}). {reason}")
        else:
            notes.append(f"{reason} That fails with the worst score: {counted(len(where), 'row')} ({listed(where)}).")
    return tasks, decided
