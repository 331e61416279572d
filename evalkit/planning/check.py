"""The check: find every problem before any work, or say what will happen."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evalkit.dataset import Dataset
from evalkit.dataset.fields import role_of
from evalkit.dataset.slots import references_in
from evalkit.dataset.strict import digest
from evalkit.dataset.turns import arranged, cluster_column, unscored_turns
from evalkit.display import blocks
from evalkit.display.wording import counted, listed
from evalkit.errors import InputError, gathered
from evalkit.evaluators.function import FunctionEvaluator
from evalkit.planning.binding import Binding, Target, bind
from evalkit.planning.columns import RECORDED_ROLES, REFERENCES, TEXT_ROLES
from evalkit.planning.criteria import parse_criterion
from evalkit.planning.plan import Backend, Review, Step, Task
from evalkit.planning.schema import schema_problems
from evalkit.store.records import Result, Usage

ANSWERS_TO_COME = "The data has no answers yet: fill them in with ek.generate, or choose a Foundry target for the run."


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

    @property
    def estimate(self) -> list[Usage]:
        """The calls and tokens that each judge would be asked for."""
        return self.review.estimate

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

    def _remarks(self) -> list[str]:
        costs = [
            f"Estimate for {usage.model}: {counted(usage.calls, 'call')}, about {usage.prompt_tokens:,} prompt and "
            f"{usage.completion_tokens:,} reply tokens"
            + ("." if usage.cost is None else f", costing about {usage.cost:,.4g} at the prices given.")
            for usage in self.estimate
        ]
        judges = [f"{step.measure.name}: {step.measure.note}" for step in self.steps if step.measure.note]
        return [*costs, *self.review.notes, *self.notes, *judges]

    def __repr__(self) -> str:
        line = (
            "  {evaluator}: {to score:,} to score, {skipped:,} skipped, {empty:,} empty; judge: {judge}; reads {reads}"
        )
        return "\n".join([self._headline(), *(line.format_map(row) for row in self._table()), *self._remarks()])

    def _repr_html_(self) -> str:
        return blocks.card(self._headline(), [blocks.table(self._table())], map(blocks.private, self._remarks())).html


def check_body(
    body: Mapping[str, Any],
    functions: Mapping[str, FunctionEvaluator],
    data: Dataset,
    backend: Backend | None,
    sample: int | None = None,
    earlier_problems: Sequence[str] = (),
) -> Check:
    """Check an eval body against data, and a backend if one is chosen. Raises InputError listing every problem."""
    problems = list(earlier_problems)
    if sample is not None and (not isinstance(sample, int) or sample < 1):
        raise InputError(f"sample must be a number of rows, 1 or more; found {sample!r}.")
    if not body["testing_criteria"] and not problems:
        problems.append("There are no evaluators. Name at least one; ek.catalogue() lists them.")

    data = arranged(data, _mapping(body))
    target = backend.target if backend else _supposed_target(body, data)
    roles, bindings = _roles(body, data, problems), []
    for entry in body["testing_criteria"]:
        with gathered(problems):
            bindings.append(bind(parse_criterion(entry, functions), data, backend, target, roles))
    names = Counter(binding.step.measure.name for binding in bindings)
    problems += [f"{n} evaluators are named {name!r}. Give each its own name." for name, n in names.items() if n > 1]

    schema = body["data_source_config"].get("item_schema") or {}
    problems += schema_problems(data, schema, roles.get("response"), generated=target is not None)
    ids = [str(index) for index in range(len(data))]  # stand-ins, so that faulty ids hide no other problem
    with gathered(problems):
        ids = data.row_ids(roles)

    # Ordered by a hash of the id, so two prompts are tried on the same rows and a larger sample holds a smaller one.
    chosen = sorted(sorted(ids, key=digest)[:sample]) if sample and sample < len(ids) else None
    notes = [*data.notes, *(note for binding in bindings for note in binding.notes), *data.remarks(roles)]
    notes += unscored_turns(data, roles)
    tasks, decided = _sort_rows(bindings, data, ids, problems, notes)
    if chosen:
        wanted = set(chosen)
        tasks = [task for task in tasks if task.row_id in wanted]
        decided = [result for result in decided if result.row_id in wanted]
    review = backend.review(tasks) if backend else Review(notes=[ANSWERS_TO_COME] if target else [])
    if problems := list(dict.fromkeys(problems + review.problems)):
        raise InputError(*problems)
    steps = [binding.step for binding in bindings]
    return Check(body, backend, data, ids, chosen, roles, steps, tasks, decided, list(dict.fromkeys(notes)), review)


def _supposed_target(body: Mapping[str, Any], data: Dataset) -> Target:
    """Until a backend is chosen, answers that the data lacks are taken to be generated, by the most able target."""
    reads_sample = any(reference.startswith("sample.") for reference in references_in(body["testing_criteria"]))
    return {"type": "azure_ai_agent"} if reads_sample and "response" not in data.candidates else None


def _mapping(body: Mapping[str, Any]) -> dict[str, str]:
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
    return mapping | {role: column for role in RECORDED_ROLES if (column := metadata.get(f"{role}_column"))}


def _roles(body: Mapping[str, Any], data: Dataset, problems: list[str]) -> dict[str, str]:
    """The field for each role: as it is mapped, else by its name."""
    roles = dict(data.sure_roles)
    for role, column in _mapping(body).items():
        if (found := data.find_field(column)) and role in (*TEXT_ROLES, *RECORDED_ROLES, *REFERENCES, "retrieved_ids"):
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
