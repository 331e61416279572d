"""A Definition: Foundry's own eval body, made once and run on any data."""

import contextlib
import copy
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from evalkit.answers.variant import Variant
from evalkit.backends.local.backend import Local
from evalkit.dataset import Dataset, load
from evalkit.dataset.fields import with_lists_joined
from evalkit.dataset.slots import references_in
from evalkit.dataset.strict import strict_json
from evalkit.dataset.turns import arranged
from evalkit.display import blocks
from evalkit.errors import InputError
from evalkit.evaluators.function import FunctionEvaluator
from evalkit.files import AnyPath, read_text, user_path, write_text
from evalkit.pipeline.check import Check, check_run
from evalkit.pipeline.stand_ins import on_stand_ins
from evalkit.planning.binding import ANSWER
from evalkit.planning.check import Drafted, check_body, columns_in, mapping_in
from evalkit.planning.columns import once_each, recorded
from evalkit.planning.criteria import parse_criterion
from evalkit.planning.infer import Draft, Wanted, adjust
from evalkit.planning.plan import Backend
from evalkit.planning.schema import edit_schema

FORMAT_VERSION = 1
BODY = ("name", "data_source_config", "testing_criteria")
USUAL = ("groundedness", "intent_resolution", "similarity", "f1_score")  # none needs an account


@dataclass(repr=False)
class Definition(blocks.Shown):
    """What to measure, in the terms of Foundry's SDK. `define` makes one from evaluator names and data."""

    name: str
    data_source_config: dict[str, Any]
    testing_criteria: list[dict[str, Any]]
    metadata: dict[str, str] = field(default_factory=dict)
    functions: dict[str, FunctionEvaluator] = field(default_factory=dict, compare=False)  # by criterion name

    def __post_init__(self) -> None:
        shapes = {"name": str, "data_source_config": Mapping, "testing_criteria": list | tuple, "metadata": Mapping}
        for key, shape in shapes.items():
            if not isinstance(getattr(self, key), shape):
                raise InputError(f"The definition's {key} has the wrong shape: {getattr(self, key)!r:.80}.")
        # The SDK's model classes are mappings, and become the dicts that they stand for.
        self.data_source_config, self.testing_criteria = strict_json([self.data_source_config, self.testing_criteria])

    def to_dict(self) -> dict[str, Any]:
        """The body of Foundry's `evals.create`."""
        body = {key: getattr(self, key) for key in BODY}
        return copy.deepcopy(body | ({"metadata": self.metadata} if self.metadata else {}))

    def check(self, data: Any, backend: Backend | None = None, *, sample: int | None = None) -> Check:
        """Raise InputError listing every problem, or say what a run would do. Nothing is spent."""
        return checked(load(data), self, backend, sample=sample)

    def adjusted(
        self, mapping: Mapping[str, str] | None = None, thresholds: Mapping[str, float] | None = None
    ) -> "Definition":
        """A copy that reads these inputs from other columns, or has other thresholds."""
        _refuse_non_dicts(mapping=mapping, thresholds=thresholds)
        body = adjust(self.to_dict(), self.functions, with_lists_joined(mapping), thresholds or {})
        return Definition(**body, functions=self.functions)

    def save(self, path: AnyPath) -> None:
        """Write it as JSON, for `load_definition`."""
        stored = json.dumps({"format_version": FORMAT_VERSION, **self.to_dict()}, ensure_ascii=False, indent=2)
        write_text(user_path(path), [stored, "\n"])

    def _view(self) -> blocks.Block:
        rows = []
        for body in self.testing_criteria:
            try:
                criterion = parse_criterion(body, self.functions)
            except InputError as error:
                rows.append({"evaluator": str(error), "scale": "", "threshold": "", "reads": ""})
                continue
            reads = ", ".join(reference.removeprefix("item.") for reference in criterion.references.values())
            threshold = "" if criterion.threshold is None else f"{criterion.threshold:g}"
            scale = criterion.spec.scale_text
            rows.append({"evaluator": criterion.name, "scale": scale, "threshold": threshold, "reads": reads})
        return blocks.card(f"Definition: {self.name}", [blocks.table(rows)])


Evaluators = Definition | Mapping[str, Any] | Iterable[Wanted]


def define(
    data: Any,
    evaluators: Iterable[Wanted],
    mapping: Mapping[str, str] | None = None,
    *,
    name: str | None = None,
    thresholds: Mapping[str, float] | None = None,
    parameters: Mapping[str, Mapping[str, Any]] | None = None,
    schema: Mapping[str, Mapping[str, Any]] | None = None,
) -> Definition:
    """Infer the schema and the mapping from the data.

    An evaluator is a built-in or custom name, a function, "module:function", or a criterion dict, whole or partial.
    `mapping` gives the column for an input, a list of columns to join, or "" for none. `thresholds` and `parameters`
    are keyed by evaluator.
    `schema` corrects what is inferred for a column, as in {"context": {"type": "array", "required": True}}.
    """
    definition, problems = _draft(load(data), evaluators, mapping, name, thresholds, parameters)
    if problems:
        raise InputError(*once_each(problems))
    edit_schema(definition.data_source_config["item_schema"], schema or {})
    return definition


def usual_evaluators(data: Dataset, mapping: Mapping[str, str]) -> list[str]:
    """The first two usual ones that the data can feed. Failing that, one that asks only for questions and answers."""
    fed: list[str] = []
    for name in USUAL:
        with contextlib.suppress(InputError):
            read = references_in(define(data, [name], mapping).testing_criteria)
            if all(found.startswith("item.") or found == ANSWER for found in read):
                fed.append(name)
        if len(fed) == 2:
            break
    return fed or ["intent_resolution"]


def load_definition(path: AnyPath) -> Definition:
    """Read a saved definition, or a bare Foundry eval body."""
    try:
        stored = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"The definition {path} is not valid JSON: {error}.") from error
    if isinstance(stored, dict) and stored.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {stored['format_version']}; this evalkit reads {FORMAT_VERSION}. Upgrade evalkit."
        )
    return _from_body(stored, str(path))


def backend_or_default(backend: Any) -> Backend:
    if backend is not None and (isinstance(backend, type) or not hasattr(backend, "assign")):
        raise InputError(
            f"backend must be ek.Local(), ek.Local(judge=ek.ChatJudge(...)) or ek.Foundry(); found {backend!r:.80}."
        )
    return backend or Local()


def checked(
    data: Dataset,
    definition: Evaluators,
    backend: Backend | None,
    variant: Variant | None = None,
    repeats: int = 1,
    sample: int | None = None,
    mapping: Mapping[str, str] | None = None,
    thresholds: Mapping[str, float] | None = None,
) -> Check:
    """Define, if given evaluators, and check, with the problems of both steps in one error."""
    draft = partial(_drafted, reusable(definition), mapping, thresholds)
    return check_run(data, draft, backend_or_default(backend), variant, repeats, sample)


def checked_without_backend(data: Dataset, definition: Definition) -> Check:
    """Answers that the data lacks are taken to come from a function, which can hand back anything."""
    drafted = _drafted(definition, None, None, data, False)
    reads_answers = any(found.startswith("sample.") for found in references_in(definition.testing_criteria))
    lacks_answers = "response" not in data.candidates or mapping_in(drafted.body).get("response") == ""
    awaits_answers = reads_answers and lacks_answers
    if awaits_answers:
        columns = columns_in(drafted)
        data = arranged(data, columns)
        check = partial(check_body, drafted, backend=None, has_stand_ins=True)
        work = on_stand_ins(data, data.roles_with(columns), "function", "", check)
    else:
        work = check_body(drafted, data, None)
    if work.problems:
        raise InputError(*work.problems)
    return Check(**vars(work), backend=None, awaits_answers=awaits_answers)


def columns_read(data: Dataset, definition: Evaluators, mapping: Mapping[str, str] | None) -> dict[str, str]:
    """The column for each input, as far as that can be told before there are answers."""
    return columns_in(_drafted(definition, mapping, None, data, False))


def reusable(definition: Evaluators) -> Evaluators:
    """An iterator of evaluators could be read only once."""
    return list(definition) if isinstance(definition, Iterator) else definition


def _drafted(
    definition: Evaluators,
    mapping: Mapping[str, str] | None,
    thresholds: Mapping[str, float] | None,
    data: Dataset,
    needs_answers: bool,
) -> Drafted:
    problems: list[str] = []
    if isinstance(definition, Mapping):
        definition = _from_body(definition, "The dict")
    if not isinstance(definition, Definition):
        definition, problems = _draft(data, definition, mapping, None, thresholds, None, needs_answers)
    elif mapping or thresholds:
        definition = definition.adjusted(mapping, thresholds)
    return Drafted(definition.to_dict(), definition.functions, problems, with_lists_joined(mapping))


def _draft(
    data: Dataset,
    evaluators: Iterable[Wanted],
    mapping: Mapping[str, str] | None,
    name: str | None,
    thresholds: Mapping[str, float] | None,
    parameters: Mapping[str, Mapping[str, Any]] | None,
    needs_answers: bool = False,
) -> tuple[Definition, list[str]]:
    _refuse_non_dicts(mapping=mapping, thresholds=thresholds, parameters=parameters)
    if isinstance(evaluators, str):
        evaluators = evaluators.split(",")
    mapping = with_lists_joined(mapping)
    draft = Draft(arranged(data, mapping), mapping, needs_answers)
    draft.add([evaluators] if callable(evaluators) else evaluators, thresholds or {}, parameters or {})
    name = name or "-".join(body["name"] for body in draft.criteria)[:60] or "evaluation"
    made = Definition(name, draft.data_source_config(), draft.criteria, recorded(draft.mapping), draft.functions)
    return made, draft.problems


def _refuse_non_dicts(**given: Any) -> None:
    for name, value in given.items():
        if not isinstance(value, Mapping | None):
            example = '{"context": "docs"}' if name == "mapping" else '{"groundedness": ...}'
            raise InputError(f"{name} must be a dict, as in {example}; found {value!r:.80}.")


def _from_body(body: Any, source: str) -> Definition:
    if lacking := [key for key in BODY if not isinstance(body, Mapping) or key not in body]:
        raise InputError(f"{source} is not a definition: it lacks {', '.join(lacking)}.")
    return Definition(**{key: body[key] for key in BODY}, metadata=body.get("metadata") or {})
