"""`generate`: the answering stage alone."""

import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalkit.answers.questions import Questions
from evalkit.answers.variant import Variant
from evalkit.backends.local.backend import Local
from evalkit.chat.model import ChatJudge
from evalkit.dataset import Dataset, load
from evalkit.dataset.fields import with_lists_joined
from evalkit.dataset.repeats import repeated
from evalkit.dataset.turns import arranged
from evalkit.display.wording import Finding, counted, listed, sentences
from evalkit.errors import InputError, ServiceError
from evalkit.files import AnyPath, content_key, user_path
from evalkit.pipeline.answer import answer, source_of
from evalkit.pipeline.call import calling
from evalkit.pipeline.reuse import stamp_for_one_call
from evalkit.store.cache import Cache
from evalkit.store.records import added_up
from evalkit.store.state import RunState


def generate(
    data: Any,
    source: ChatJudge | Callable[..., Any] | str,
    prompt: str | Path | None = None,
    out: AnyPath | None = None,
    *,
    repeats: int = 1,
    version: int | str | None = None,
    resume: bool = False,
    mapping: Mapping[str, str] | None = None,
    max_concurrency: int | None = None,
    allow_failures: bool = False,
    cache: bool = True,
    progress: bool = True,
) -> Dataset:
    """The data with new answers, `repeats` to each question, also written to `out` as JSONL.

    `out` replaces no file but an unedited one that `generate` wrote on this machine, and never the data's own.

    A function's parameters name the columns it reads; it returns the answer, or a dict of columns that has `response`.
    For a chat model, `prompt` is text or a Path, and may have `{{column}}` slots. With one for the question it is the
    user's message. Otherwise it is the system message, and the question follows it. A row that fails raises
    ServiceError, unless `allow_failures` leaves its answer empty.

    A chat model's answers are reused while the same model answers. A function may have changed in ways that its code
    does not show, so it is asked every row again, unless it has a `version` or `resume` goes on from its last call.
    """
    mapping = with_lists_joined(mapping)
    variant, data = Variant(source, prompt, version=version, concurrency=max_concurrency), arranged(load(data), mapping)
    target = user_path(out).resolve() if out else None
    if target:
        _refuse_to_replace(target, data)
    mapping = {role: data.field(name) for role, name in mapping.items()}
    answerer, state = source_of(variant, Local()), RunState()

    with calling(cache, False, progress, None, True, [] if answerer.is_versioned else [answerer.name]) as call:
        if not answerer.is_versioned:
            answerer.stamp = stamp_for_one_call(answerer, str(target), resume)
        questions = Questions(replace(repeated(data, mapping, repeats), ids=None), mapping, variant, answerer)
        failures = answer(questions, list(questions.by_id), state, call, call.cache)
        failed = [f"{questions.data.where(int(at))} ({why})" for at, why in failures.items()]
        lacking = Finding("generation_failed", rows=len(failed), failures=listed(failed, 5))
        if failed and not allow_failures:
            raise ServiceError(
                f"{lacking} Repeat the same call to ask for {'only these' if cache else 'every row again'}, "
                "or pass allow_failures=True to leave their answers empty, which fails them."
            )

    answered = questions.with_answers({at: state.answers.get(at) for at in questions.by_id})
    if failed:
        answered.notes.append(sentences(lacking, Finding("answers_left_empty")))
    if target:
        answered.source, answered.name = answered.to_jsonl(target), target.name
        with closing(Cache()) as written:
            written.put({content_key(target): True})
    if models := {each.model for each in state.answers.values()} - {""}:
        answered.notes.append(Finding("answered_by", models=listed(sorted(models))))
    for remark in filter(None, [progress and _summary(state), failed and lacking]):
        print(remark, file=sys.stderr)
    return answered


def _summary(state: RunState) -> str:
    said = f"{counted(state.new_answers, 'new answer')}, {len(state.answers) - state.new_answers:,} kept from before"
    for total in added_up(state.spent):
        said += f"; {total.prompt_tokens + total.completion_tokens:,} tokens"
        said += f", costing {total.cost:,.4g}" if total.cost else ""
    return f"{said}."


def _refuse_to_replace(out: Path, data: Dataset) -> None:
    """Any file but an earlier output may be the only copy of its questions, answers or labels."""
    if out.suffix != ".jsonl" or out.is_dir():
        raise InputError(f"out must name a .jsonl file; found {out.name!r}.")
    if out == data.source:
        raise InputError(f"The answers would replace {out.name}, which they are made from. Give out another name.")
    with closing(Cache()) as cache:
        if out.exists() and out.stat().st_size and not cache.get(content_key(out)):
            raise InputError(
                f"{out} was edited or comes from elsewhere, and the answers would erase it. "
                "Give out another name, or delete the file."
            )
