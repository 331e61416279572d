"""Check a run before any work, whoever is to give its answers."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from evalkit.chat.model import ANSWER_TOKENS, ChatJudge, rough_tokens
from evalkit.dataset import Dataset, load
from evalkit.dataset.inputs import words
from evalkit.dataset.repeats import repeated
from evalkit.dataset.strict import digest
from evalkit.dataset.turns import arranged
from evalkit.dataset.values import text
from evalkit.display.wording import counted
from evalkit.errors import InputError
from evalkit.pipeline.answering import Answering
from evalkit.pipeline.asking import keys_for, requests_for
from evalkit.pipeline.define import Evaluators, checked, columns_read, reusable
from evalkit.pipeline.generate import stamp_of
from evalkit.pipeline.variant import Source, Variant
from evalkit.planning.answers import as_asked, columns_of, with_answers
from evalkit.planning.check import Check
from evalkit.planning.columns import REFERENCES, UnmappedInput
from evalkit.planning.plan import Backend
from evalkit.planning.prompts import Request, Roles
from evalkit.store.records import Usage

NOTHING_TO_REPEAT = "repeats needs a model or a function to answer. A file's answers do not vary."


def foresee(
    data: Any,
    definition: Evaluators,
    backend: Backend,
    variant: Variant | None = None,
    repeats: int = 1,
    sample: int | None = None,
    mapping: Mapping[str, str] | None = None,
    thresholds: Mapping[str, float] | None = None,
) -> Check:
    """Raises InputError with every problem. The arguments are those of `evaluate`."""
    definition = reusable(definition)
    check_of = partial(checked, definition=definition, sample=sample, mapping=mapping, thresholds=thresholds)
    _refuse_misuse(backend, variant, repeats)
    if variant is None and repeats == 1:
        return check_of(data, backend=backend)
    data = load(data)
    columns = columns_read(data, definition, mapping)
    data = repeated(arranged(data, columns), columns, repeats)
    if variant is None:
        return check_of(data, backend=backend)

    described = variant.described()
    source: Any = variant.source
    if isinstance(source, str | Mapping):
        source = backend.answering(source, described["prompt"])
    if isinstance(source, ChatJudge):
        source = source.apart_from(getattr(backend, "judge", None))
    if isinstance(source, ChatJudge) or callable(source):
        questions = replace(data, ids=data.row_ids(columns))
        check = _answering(questions, data.roles_with(columns), source, variant, partial(check_of, backend=backend))
        return _estimated(check.sampled(sample))
    in_the_cloud = check_of(data, backend=source)
    in_the_cloud.variant.update(described)
    in_the_cloud.review.answering = [usage.at(variant.prices) for usage in in_the_cloud.review.answering]
    return in_the_cloud


def _refuse_misuse(backend: Backend, variant: Any, repeats: int) -> None:
    if not isinstance(variant, Variant | None):
        raise InputError(f'A variant is like ek.Variant("gpt-4.1-mini", "Be brief."); found {variant!r:.80}.')
    if variant and backend.target:
        raise InputError("The backend has a target, so it takes no variant. Name the target in ek.Variant instead.")
    if repeats != 1 and not (variant or backend.target):
        raise InputError(NOTHING_TO_REPEAT)


def _answering(
    data: Dataset, roles: Roles, source: Source, variant: Variant, check_of: Callable[..., Check]
) -> Answering:
    described, version = variant.described(), variant.declared_version
    requests = requests_for(source, data, roles, described["prompt"])
    keys = keys_for(requests, stamp_of(source, version))
    is_function = not isinstance(source, ChatJudge)
    data = as_asked(data, roles, requests, add=True) if described["prompt"] else data

    def on_stand_ins(supposed: Mapping[str, str]) -> Check:
        answers = _stand_ins(requests, keys, supposed, is_function)
        return check_of(with_answers(data, roles, answers), made=list(columns_of(answers[0], roles)))

    # A function may hand back what the data lacks, such as the context that it retrieved. These are column to role.
    supposed = {"context": "context"} if is_function and "context" not in {*roles, *data.candidates} else {}
    try:
        check = on_stand_ins(supposed)
    except InputError as error:
        unmapped = [problem for problem in error.problems if isinstance(problem, UnmappedInput)]
        more = {one.column: one.role for one in unmapped if one.role not in (*REFERENCES, "query", "response")}
        if not (is_function and more):
            raise
        check = on_stand_ins(supposed := supposed | more)

    reads = [(step.criterion.spec, name, found) for step in check.steps for name, found in step.fields.items()]
    # A score that the data holds is about the answer that the data came with.
    scores = [found for spec, name, found in reads if name in spec.may_be_blank]
    if scores and not is_function:
        raise InputError(f"The scores in {scores[0]!r} are not about the answers of {variant.model}. Use a judge.")
    needed = [found for spec, name, found in reads if found in supposed and name not in spec.optional]
    blank = {"response": ""} | dict.fromkeys([*(found for _, _, found in reads if found in supposed), *scores])
    parts = {part.name: getattr(check.whole or check, part.name) for part in dataclasses.fields(Check)}
    parts["data"] = with_answers(data, roles, [blank] * len(data))
    parts["variant"], parts["review"] = described | {"identity": digest(keys)}, check.review
    return Answering(
        **parts,
        source=source,
        is_repeatable=not is_function or version is not None,
        requests=dict(zip(check.ids, zip(keys, requests, strict=True), strict=True)),
        places={role: column for column, role in supposed.items()} | dict(roles),
        made=list(columns_of(blank, roles)),
        awaited=list(dict.fromkeys([*needed, *scores])),
    )


def _stand_ins(
    requests: Sequence[Request], keys: Sequence[str], supposed: Mapping[str, str], is_function: bool
) -> list[Any]:
    """Answers that any evaluator can read. Each repeats its question, for its language, and no two are pooled."""
    may_call_tools = is_function or any("tools" in request for request in requests)
    answers: list[Any] = []
    for request, key in zip(requests, keys, strict=True):
        question = words(request.get("messages") or next(iter(request.values())), "query")[:600]
        said = f"{question} {int(key[:8], 16)}"
        as_object = json.dumps({"answer": said}, ensure_ascii=False)
        # One answer as messages shows the check that there may be calls. They are slow to read, so the rest are text.
        response = [{"role": "assistant", "content": as_object}] if may_call_tools and not answers else as_object
        others = {column: None if role == "score" else [said] for column, role in supposed.items()}
        answers.append({"response": response, **others})
    return answers


def _estimated(check: Answering) -> Answering:
    """With the answers that are still to be paid for. Those that are cached show which scores are too."""
    assert check.backend is not None
    asked = {row_id: check.requests[row_id] for row_id in check.sample or check.ids}
    with closing(check.cache()) as cache:
        held = cache.get(key for key, _ in asked.values())
    known = {row_id: check.changes(row_id, held[key]) for row_id, (key, _) in asked.items() if key in held}
    if known:
        work = check.work_on(known)
        steps = dict(zip(check.steps, work.steps, strict=True))
        unknown = [replace(task, step=steps[task.step]) for task in check.tasks if task.row_id not in known]
        check.review = check.backend.review([*work.tasks, *unknown])
        check.review.savings.append(f"{counted(len(known), 'answer')} will come from the cache, at no cost.")
    sizes = [rough_tokens(text(request)) for row_id, (_, request) in asked.items() if row_id not in known]
    if isinstance(check.source, ChatJudge):
        check.source.key()  # raises if one is needed and there is none
        usage = Usage(check.source.name, len(sizes), sum(sizes), ANSWER_TOKENS * len(sizes))
        check.review.answering.append(usage.at(check.variant["prices"]))
    else:
        check.review.answering.append(Usage(check.variant["model"], len(sizes)))
    return check
