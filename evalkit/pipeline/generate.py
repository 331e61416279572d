"""`generate`: fill in the answers, from a Python function or from a chat model and a prompt."""

import asyncio
import copy
import inspect
import re
import sys
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evalkit.chat.client import Client
from evalkit.chat.loop import finish
from evalkit.chat.model import ChatJudge
from evalkit.chat.pacing import Busy, Failure, Limit, Pacer, Rejected, Transient, retry_after
from evalkit.dataset import Dataset, load
from evalkit.dataset.conversation import as_chat, read
from evalkit.dataset.fields import from_conversation, with_answer_in_conversation
from evalkit.dataset.inputs import as_dict, as_list, as_text
from evalkit.dataset.shapes import messages_in
from evalkit.dataset.slots import SLOT, fill, slot
from evalkit.dataset.strict import characters, digest, strict_json
from evalkit.dataset.turns import arranged, with_history
from evalkit.dataset.values import is_blank
from evalkit.display.progress import progress_bar
from evalkit.display.wording import counted, listed
from evalkit.errors import InputError, ServiceError
from evalkit.evaluators.base import wanted_as
from evalkit.evaluators.fingerprint import fingerprint, running
from evalkit.evaluators.function import parameters_of
from evalkit.files import AnyPath, user_path
from evalkit.planning.columns import REFERENCES
from evalkit.privacy import describe
from evalkit.store.cache import Cache
from evalkit.store.records import Usage

FUNCTION_THREADS = 16


def generate(
    data: Any,
    source: ChatJudge | Callable[..., Any],
    prompt: str | None = None,
    out: AnyPath | None = None,
    *,
    version: int | str | None = None,
    resume: bool = False,
    mapping: Mapping[str, str] | None = None,
    max_concurrency: int | None = None,
    allow_failures: bool = False,
    cache: bool = True,
    progress: bool = True,
) -> Dataset:
    """The data with new answers, also written to `out` as JSONL.

    A function's parameters name the columns it reads; it returns the answer, or a dict of columns that has `response`.
    For a chat model, a `prompt` with `{{column}}` slots is the user's message; one without is the system message, and
    the query follows it. A row that fails raises ServiceError, unless `allow_failures` leaves its answer empty.

    A chat model's answers are reused while the same model answers. A function may have changed in ways that its code
    does not show, so it is asked every row again, unless it has a `version` or `resume` goes on from its last call.
    """
    data = arranged(load(data), mapping)
    _refuse_misuse(source, prompt, out, max_concurrency)
    roles = data.roles_with({role: data.field(name) for role, name in (mapping or {}).items()})
    requests = _chats(data, roles, prompt) if isinstance(source, ChatJudge) else _arguments(data, roles, source)

    with closing(Cache(cache)) as store, running([] if isinstance(source, ChatJudge) else [source]):
        stamp = (
            f"{source.name} {version}"
            if isinstance(source, ChatJudge)
            else _attempt(store, source, out, version, resume)
        )
        seen: Counter[str] = Counter()
        keys = []
        for request in map(digest, requests):
            seen[request] += 1  # a repeated question is another draw, not a copy
            keys.append(digest("answer and model", stamp, request, seen[request]))
        work = _Work(source, dict(zip(keys, requests, strict=True)), store)
        is_resumable = isinstance(source, ChatJudge) or version is not None or resume
        again = "Repeat the same call" if is_resumable else "Repeat the call with resume=True"
        stop = threading.Event()
        try:
            with progress_bar(len(keys), 0, "Generating", progress) as bar:
                if ending := finish(work.run(max_concurrency, stop, bar), stop):
                    raise ending
        except ServiceError as error:
            raise ServiceError(f"{error} {again} to keep the answers so far.") from None
        except KeyboardInterrupt:
            print(f"{again} to keep the answers so far.", file=sys.stderr)
            raise
        failed = [f"{data.where(at)} ({work.failures[key]})" for at, key in enumerate(keys) if key in work.failures]
        lacking = f"Generation failed for {counted(len(failed), 'row')}: {listed(failed, 5)}."
        if failed and not allow_failures:
            raise ServiceError(
                f"{lacking} {again} to ask for only these, "
                "or pass allow_failures=True to leave their answers empty, which fails them."
            )
        answered = _with_answers(data, roles, [work.answers.get(key) for key in keys])
        if failed:
            answered.notes.append(f"{lacking} Their answers are empty.")
        if out:
            answered.source = answered.to_jsonl(out).resolve()
            answered.name = answered.source.name
    if models := work.serving - {""}:
        answered.notes.append(f"Answered by {listed(sorted(models))}.")
    for remark in filter(None, [progress and work.summary(), failed and lacking]):
        print(remark, file=sys.stderr)
    return answered


@dataclass
class _Work:
    source: ChatJudge | Callable[..., Any]
    requests: dict[str, Any]
    store: Cache
    answers: dict[str, Any] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    spent: list[Usage] = field(default_factory=list)
    serving: set[str] = field(default_factory=set)  # the models that have replied
    reused: int = 0

    async def run(self, most: int | None, stop: threading.Event, bar: Any) -> BaseException | None:
        source, held = self.source, self.store.get(self.requests)
        async with AsyncExitStack() as stack:
            if isinstance(source, ChatJudge):
                most = most or source.max_concurrency
                client = await stack.enter_async_context(Client(source, self.spent.append))
                ask: Any = client.complete
                self.serving = client.models
            else:
                most = most or FUNCTION_THREADS
                threads = ThreadPoolExecutor(most)
                stack.callback(threads.shutdown, wait=False)
                self.serving = {""}  # a function names no model, so there is none to confirm

                async def ask(arguments: dict[str, Any]) -> tuple[Any, str]:
                    return await _call(source, arguments, threads), ""

            def reuse(keys: list[str]) -> None:
                self.answers |= {key: held[key]["answer"] for key in keys}
                self.reused += len(keys)
                bar.update(len(keys))

            async def answer(key: str) -> None:
                given, model = await ask(self.requests[key])
                if key in held and held[key]["model"] == model:
                    return reuse([key])
                self.answers[key] = given
                self.store.put({key: {"answer": given, "model": model}})
                bar.update()

            def size(key: str) -> int:
                return characters(self.requests[key])

            pacer = Pacer(answer, self.failures.__setitem__, size, Limit(most), stop, bar.set_postfix_str, bool(held))
            models = {key: entry["model"] for key, entry in held.items()}
            return await pacer.run_reusing(list(self.requests), models, self.serving, reuse)

    def summary(self) -> str:
        tokens = sum(usage.prompt_tokens + usage.completion_tokens for usage in self.spent)
        cost = sum(usage.cost or 0 for usage in self.spent)
        said = f"{counted(len(self.answers) - self.reused, 'new answer')}, {self.reused:,} kept from before"
        return said + (f"; {tokens:,} tokens" if tokens else "") + (f", costing {cost:,.4g}." if cost else ".")


async def _call(function: Callable[..., Any], arguments: dict[str, Any], threads: ThreadPoolExecutor) -> Any:
    try:
        answer = await asyncio.wrap_future(threads.submit(lambda: function(**copy.deepcopy(arguments))))
        answer = await answer if inspect.isawaitable(answer) else answer
    except (Exception, SystemExit) as error:
        # The errors of the usual HTTP clients and SDKs carry the response.
        response = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        if status in (429, 500, 502, 503, 504):
            kind = Busy if status == 429 else Transient
            raise kind(describe(error), retry_after(getattr(response, "headers", {}))) from None
        raise Rejected(describe(error)) from None
    if not isinstance(answer.get("response") if isinstance(answer, dict) else answer, str | int | float | list):
        raise Rejected(
            f'The function gave {type(answer).__name__}; return text, messages, or a dict with them as "response".'
        )
    try:
        return strict_json(answer)
    except ValueError as problem:
        raise Failure(f"The answer {problem}") from None


def _attempt(store: Cache, function: Callable[..., Any], out: AnyPath | None, version: object, resume: bool) -> str:
    """What a function's answers are filed under: its version, or else a name for this call, which `resume` finds."""
    if version is not None:
        return digest(fingerprint(function), str(version))
    key = digest("attempt", fingerprint(function), str(out and user_path(out).resolve()))
    attempt = (resume and store.get([key]).get(key)) or uuid.uuid4().hex
    store.put({key: attempt})
    return attempt


def _refuse_misuse(source: Any, prompt: Any, out: Any, most: Any) -> None:
    if not isinstance(source, ChatJudge) and not callable(source):
        raise InputError(f'The source must be a function, or like ek.ChatJudge("gpt-4.1-mini"); found {source!r:.80}.')
    if prompt is not None and not (isinstance(prompt, str) and isinstance(source, ChatJudge)):
        raise InputError("prompt is text for a chat model. A function holds its own prompt.")
    if out and Path(out).suffix != ".jsonl":
        raise InputError(f"out must name a .jsonl file; found {str(out)!r}.")
    if most is not None and (not isinstance(most, int) or most < 1):
        raise InputError(f"max_concurrency must be 1 or more; found {most!r}.")


def _with_answers(data: Dataset, roles: dict[str, str], answers: list[Any]) -> Dataset:
    given = [answer if isinstance(answer, dict) else {"response": answer} for answer in answers]
    stale = ["tool_calls"] if "tool_calls" in roles else []  # they belong to the old answers
    references = [roles[role] for role in (*REFERENCES, "reference_contexts") if role in roles]
    for name in dict.fromkeys([*(name for columns in given for name in columns), *stale]):
        if name != "response" and roles.get(name, name) in references:
            continue
        values = ["" if columns["response"] is None else columns.get(name) for columns in given]
        # Into the old values' field, so that they cannot be scored in place of the new ones.
        choices = [roles.get(name, name), name, "generated_answer"]
        data = data.with_column(next(column for column in choices if column not in references), values)
    rows = [
        with_answer_in_conversation(row, columns["response"]) for row, columns in zip(data.rows, given, strict=True)
    ]
    return replace(data, rows=rows)


def _values(data: Dataset, roles: dict[str, str], names: list[str]) -> list[dict[str, Any]]:
    fields = {name: roles.get(name) or data.field(name, "Name one with mapping=.") for name in names}
    rows = [{name: data.value(at, found) for name, found in fields.items()} for at in range(len(data))]
    for row, source in zip(rows, data.rows, strict=True):
        derived = from_conversation(source)
        for name in [name for name in row if derived and messages_in(row[name]) == derived["messages"]]:
            row[name] = derived.get("query") or row[name]  # the old answer is no part of the question
    if blank := [data.where(at) for at, row in enumerate(rows) if all(map(is_blank, row.values()))]:
        raise InputError(f"There is nothing to answer on {listed(blank)}: {' and '.join(fields.values())} is empty.")
    return rows


def _arguments(data: Dataset, roles: dict[str, str], function: Callable[..., Any]) -> list[Any]:
    parameters = parameters_of(function)
    names = [p.name for p in parameters if p.default is p.empty or p.name in roles or data.find_field(p.name)]
    if not names:
        raise InputError("The function takes no column. Name its parameters after those it reads, such as query.")
    optional = {p.name for p in parameters if p.default is not p.empty}
    rows = _values(data, roles, names)
    for parameter in parameters:
        if parameter.name in names and (
            read_as := {"list": as_list, "dict": as_dict}.get(wanted_as(parameter.annotation))
        ):
            for row in rows:
                found = None if is_blank(row[parameter.name]) else read_as(row[parameter.name])
                row[parameter.name] = row[parameter.name] if found is None else found
    return [{name: value for name, value in row.items() if not (name in optional and is_blank(value))} for row in rows]


def _chats(data: Dataset, roles: dict[str, str], prompt: str | None) -> list[Any]:
    if prompt and SLOT.search(prompt):
        names = [name.removeprefix("item.") for name in SLOT.findall(prompt)]
        return [[{"role": "user", "content": _filled(prompt, row)}] for row in _values(data, roles, names)]
    for name in re.findall(r"\{(\w+)\}", prompt or ""):
        if name in roles or data.find_field(name):
            raise InputError(f"The prompt holds {{{name}}}. A slot takes two braces: {slot(name)}.")
    chats = []
    for row, asked in zip(data.rows, _values(data, roles, ["query"]), strict=True):
        turns = as_chat(read(with_history(row | {roles.get("query", "query"): asked["query"]}, roles)))
        if prompt:
            turns = [{"role": "system", "content": prompt}, *(turn for turn in turns if turn["role"] != "system")]
        chats.append(turns)
    return chats


def _filled(prompt: str, row: dict[str, Any]) -> str:
    texts = {name: as_text(name, value, verbatim=True) for name, value in row.items()}
    return fill(prompt, texts | {f"item.{name}": words for name, words in texts.items()})
