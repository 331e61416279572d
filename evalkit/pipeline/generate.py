"""`generate`: fill in the answers, from a Python function or from a chat model and a prompt."""

import sys
import threading
import uuid
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from evalkit.chat.model import ChatJudge
from evalkit.dataset import Dataset, load
from evalkit.dataset.dataset import Generation
from evalkit.dataset.repeats import repeated
from evalkit.dataset.strict import digest
from evalkit.dataset.turns import arranged
from evalkit.display.wording import counted, listed
from evalkit.errors import InputError, ServiceError
from evalkit.evaluators.fingerprint import fingerprint
from evalkit.files import AnyPath, user_path
from evalkit.pipeline.asking import Asking, Given, keys_for, requests_for
from evalkit.pipeline.variant import Source, Variant
from evalkit.planning.answers import as_asked, with_answers
from evalkit.store.cache import Cache
from evalkit.store.records import Usage, added_up


def generate(
    data: Any,
    source: Source,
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

    A function's parameters name the columns it reads; it returns the answer, or a dict of columns that has `response`.
    For a chat model, `prompt` is text or a Path, and may have `{{column}}` slots. With one for the question it is the
    user's message. Otherwise it is the system message, and the question follows it. A row that fails raises
    ServiceError, unless `allow_failures` leaves its answer empty.

    A chat model's answers are reused while the same model answers. A function may have changed in ways that its code
    does not show, so it is asked every row again, unless it has a `version` or `resume` goes on from its last call.
    """
    source = ChatJudge(source) if isinstance(source, str) else source
    variant = Variant(source, prompt, version=version)
    _refuse_misuse(out, max_concurrency)
    data, described, version = arranged(load(data), mapping), variant.described(), variant.declared_version
    mapping = {role: data.field(name) for role, name in (mapping or {}).items()}
    data = repeated(data, mapping, repeats)
    roles = data.roles_with(mapping)
    requests = requests_for(source, data, roles, described["prompt"])
    is_resumable = isinstance(source, ChatJudge) or version is not None
    again = "Repeat the same call" if is_resumable or resume else "Repeat the call with resume=True"
    given: dict[str, Given] = {}
    usage: list[Usage] = []

    with closing(Cache(cache)) as store:
        keys = keys_for(requests, stamp_of(source, version) if is_resumable else _attempt(store, source, out, resume))
        asking = Asking(source, dict(zip(keys, requests, strict=True)), store, given.update, usage.append)
        try:
            asking.run(threading.Event(), progress, most=max_concurrency)
        except ServiceError as error:
            raise ServiceError(f"{error} {again} to keep the answers so far.") from None
        except KeyboardInterrupt:
            print(f"{again} to keep the answers so far.", file=sys.stderr)
            raise
    failed = [f"{data.where(at)} ({asking.failures[key]})" for at, key in enumerate(keys) if key in asking.failures]
    lacking = f"Generation failed for {counted(len(failed), 'row')}: {listed(failed, 5)}."
    if failed and not allow_failures:
        raise ServiceError(
            f"{lacking} {again} to ask for only these, "
            "or pass allow_failures=True to leave their answers empty, which fails them."
        )
    data = as_asked(data, roles, requests, add=False) if described["prompt"] else data
    answered = with_answers(data, roles, [given[key]["answer"] if key in given else None for key in keys])
    answered.generation = Generation(described, [given[key]["spent"] if key in given else None for key in keys])
    if failed:
        answered.notes.append(f"{lacking} Their answers are empty.")
    if out:
        answered.source = answered.to_jsonl(out).resolve()
        answered.name = answered.source.name
    if models := asking.serving - {""}:
        answered.notes.append(f"Answered by {listed(sorted(models))}.")
    for remark in filter(None, [progress and _summary(len(given), asking.reused, usage), failed and lacking]):
        print(remark, file=sys.stderr)
    return answered


def stamp_of(source: Source, version: object) -> str:
    """Equal for sources that are known to answer alike."""
    return digest(source.name if isinstance(source, ChatJudge) else fingerprint(source), str(version))


def _summary(answers: int, reused: int, usage: list[Usage]) -> str:
    said = f"{counted(answers - reused, 'new answer')}, {reused:,} kept from before"
    for total in added_up(usage):
        said += f"; {total.prompt_tokens + total.completion_tokens:,} tokens"
        said += f", costing {total.cost:,.4g}" if total.cost else ""
    return f"{said}."


def _attempt(store: Cache, function: Any, out: AnyPath | None, resume: bool) -> str:
    """What the answers of a function with no version are filed under: a name for this call, which `resume` finds."""
    key = digest("attempt", fingerprint(function), str(out and user_path(out).resolve()))
    attempt = (resume and store.get([key]).get(key)) or uuid.uuid4().hex
    store.put({key: attempt})
    return attempt


def _refuse_misuse(out: Any, most: Any) -> None:
    if out and Path(out).suffix != ".jsonl":
        raise InputError(f"out must name a .jsonl file; found {str(out)!r}.")
    if most is not None and (not isinstance(most, int) or most < 1):
        raise InputError(f"max_concurrency must be 1 or more; found {most!r}.")
