"""Ask a chat model or a function for many answers, paced, retried and timed."""

import asyncio
import copy
import inspect
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from evalkit.chat.client import CUT_SHORT, Client
from evalkit.chat.loop import finish
from evalkit.chat.model import ChatJudge
from evalkit.chat.pacing import Busy, Failure, Limit, Pacer, Rejected, Transient, retry_after
from evalkit.dataset import Dataset
from evalkit.dataset.shapes import split_reasoning
from evalkit.dataset.strict import characters, digest, strict_json
from evalkit.dataset.values import first
from evalkit.display.progress import Progress, Watch, Watcher
from evalkit.evaluators.fingerprint import running
from evalkit.pipeline.variant import Source
from evalkit.planning.prompts import Request, Roles, arguments, chats
from evalkit.privacy import describe
from evalkit.store.cache import Cache
from evalkit.store.records import Usage

FUNCTION_THREADS = 16
# Where a function's `usage` may hold each figure, as the vendors' SDKs name them.
USAGE = {
    "prompt_tokens": ("usage.prompt_tokens", "usage.input_tokens"),
    "completion_tokens": ("usage.completion_tokens", "usage.output_tokens"),
    "cost": ("usage.cost",),
}
Given = dict[str, Any]  # the `answer`, and what was `spent` on it, which names the model


def requests_for(source: Source, data: Dataset, roles: Roles, prompt: str) -> list[Request]:
    return chats(data, roles, prompt) if isinstance(source, ChatJudge) else arguments(data, roles, source)


def keys_for(requests: Sequence[Request], stamp: str) -> list[str]:
    """What each answer is cached under. A repeated question is another draw, not a copy."""
    seen: Counter[str] = Counter()
    keys = []
    for request in map(digest, requests):
        seen[request] += 1
        keys.append(digest("answer", stamp, request, seen[request]))
    return keys


@dataclass
class Asking:
    """One round of requests, by key. `keep` is told of the answers as they come, whether new or from the cache."""

    source: Source
    requests: Mapping[str, Request]
    cache: Cache
    keep: Callable[[Mapping[str, Given]], None]
    spend: Callable[[Usage], None]
    failures: dict[str, str] = field(default_factory=dict)
    serving: set[str] = field(default_factory=set)  # the models that have replied
    reused: int = 0

    def run(self, stop: threading.Event, watch: Watch, label: str = "Generating", most: int | None = None) -> None:
        functions = [] if isinstance(self.source, ChatJudge) else [self.source]
        with closing(Watcher(Progress(len(self.requests), label=label), watch)) as watcher, running(functions):
            if ending := finish(self._run(most, stop, watcher), stop):
                raise ending

    async def _run(self, most: int | None, stop: threading.Event, watcher: Watcher) -> BaseException | None:
        source, held = self.source, self.cache.get(self.requests)
        models = {key: given["spent"].get("model", "") for key, given in held.items()}
        async with AsyncExitStack() as stack:
            if isinstance(source, ChatJudge):
                client = await stack.enter_async_context(Client(source, self.spend))
                limit, self.serving = Limit(most) if most else source.limit(), client.models
            else:
                limit = Limit(most or FUNCTION_THREADS)
                threads = ThreadPoolExecutor(limit.most)
                stack.callback(threads.shutdown, wait=False)
                self.serving = {""}  # a function names no model, so there is none to confirm

            def reuse(keys: list[str]) -> None:
                self.keep({key: held[key] for key in keys})
                self.reused += len(keys)
                watcher.advance(answers=len(keys))

            async def answer(key: str) -> None:
                request = self.requests[key]
                given = await (
                    _chat(client, request) if isinstance(source, ChatJudge) else _call(source, request, threads)
                )
                if models.get(key) == given["spent"].get("model", ""):
                    return reuse([key])
                self.cache.put({key: given})
                self.keep({key: given})
                watcher.advance(answers=1)

            def size(key: str) -> int:
                return characters(self.requests[key])

            pacer = Pacer(answer, self.failures.__setitem__, size, limit, stop, watcher.status, bool(held))
            return await pacer.run_reusing(list(self.requests), models, self.serving, reuse)


async def _chat(client: Client, request: Request) -> Given:
    reply = await client.complete(request)
    if reply.is_cut:
        raise Failure(f"{CUT_SHORT} Raise it in the model's parameters.")  # asking again would buy the same
    reasoning, said = split_reasoning(reply.text or reply.refusal)
    calls = [{"role": "assistant", "content": said or None, "tool_calls": reply.tool_calls}]
    spent = {"latency": round(reply.seconds, 4), **reply.tokens, "model": reply.model}
    return strict_json(
        {
            "answer": calls if reply.tool_calls else said,
            "spent": spent | ({"reasoning": reasoning} if reasoning else {}),
        }
    )


async def _call(function: Callable[..., Any], request: Request, threads: ThreadPoolExecutor) -> Given:
    def timed() -> tuple[Any, float]:
        own = copy.deepcopy(request)
        started = time.perf_counter()
        return function(**own), time.perf_counter() - started

    try:
        answer, seconds = await asyncio.wrap_future(threads.submit(timed))
        if inspect.isawaitable(answer):
            started = time.perf_counter()
            answer = await answer
            seconds += time.perf_counter() - started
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
        answer = strict_json(answer)
    except ValueError as problem:
        raise Failure(f"The answer {problem}") from None
    figures = {name: first(answer, paths) for name, paths in USAGE.items()} if isinstance(answer, dict) else {}
    known = {name: figure for name, figure in figures.items() if isinstance(figure, int | float)}
    return {"answer": answer, "spent": {"latency": round(seconds, 4), **known}}
